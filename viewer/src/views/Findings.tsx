// Findings, what holds their memory, and the way to their evidence.

import type { JSX } from "preact";

import { poolState } from "../app/identities";
import { NO_SELECTION, type Session, type ViewModel, useViewModel } from "../app/model";
import { BLANK, type State } from "../app/state";
import type * as Data from "../data/types";
import { processName, sentence, size } from "../format";
import { Source } from "../inspect/Source";
import { Advice, Bar, Location, Size } from "../ui/figures";
import { Link } from "../ui/Link";

export function isProblem(finding: Data.Finding | undefined): finding is Data.Finding {
  return finding !== undefined && finding.severity !== "info";
}

/** The state that shows just what a finding describes, whatever was chosen before. */
export function evidence(model: ViewModel, { link }: Data.Finding): State {
  const subject = model.overview.subjects.find(({ id }) => id === link.subject) ?? model.subject;
  return {
    ...BLANK,
    ...poolState(model.overview, subject),
    process: model.processInfo.id,
    view: link.view,
    at: link.at ? model.with(NO_SELECTION, subject).address(link.at) : undefined,
    site: link.site ?? undefined,
    search: link.search ?? undefined,
    over: link.over_range ? "range" : undefined,
  };
}

/** The state that opens a process on its own first problem. */
export function overviewOf(process: Data.ProcessInfo | undefined): State {
  return { ...BLANK, view: "overview", process: process?.id };
}

function Head({ finding, children }: { finding: Data.Finding; children: JSX.Element }) {
  const { kind, severity, location, saving_bytes: saving } = finding;
  return (
    <div class="finding-head">
      <span class={`pill ${severity}`}>{kind.replaceAll("-", " ")}</span>
      {location && <Location path={location.file} line={location.line} parts={1} />}
      {saving !== null && <b>{size(saving)} to gain</b>}
      {children}
    </div>
  );
}

function EvidenceLink({ finding }: { finding: Data.Finding }) {
  const model = useViewModel();
  return (
    <Link session={model} to={evidence(model, finding)} class="spacer">
      Evidence →
    </Link>
  );
}

/** The first problem of a process, in full. */
export function Cause({ finding }: { finding: Data.Finding }): JSX.Element {
  const { site } = finding.link;
  return (
    <div class="post-mortem" data-figure="cause">
      <div>
        <Head finding={finding}>
          <EvidenceLink finding={finding} />
        </Head>
        <h1 class="sentence">
          <Advice text={finding.summary} />
        </h1>
        <p class="advice">
          <Advice text={finding.action} />
        </p>
        <Holders nodes={finding.held_by} />
      </div>
      {site && <Source line={site} />}
    </div>
  );
}

export function FindingList({ findings }: { findings: Data.Finding[] }): JSX.Element {
  return (
    <ol class="findings">
      {findings.map((finding) => (
        <Item finding={finding} link={<EvidenceLink finding={finding} />} />
      ))}
    </ol>
  );
}

/** Findings of any process, each with the way to that process. */
export function SharedFindingList(props: {
  session: Session;
  findings: Data.SharedFinding[];
}): JSX.Element {
  const link = (process: Data.ProcessInfo | undefined) => (
    <Link session={props.session} to={overviewOf(process)} class="spacer">
      {process && processName(process)} →
    </Link>
  );
  return (
    <ol class="findings">
      {props.findings.map(({ finding, process }) => (
        <Item finding={finding} link={link(props.session.contents.processes[process])} />
      ))}
    </ol>
  );
}

function Item({ finding, link }: { finding: Data.Finding; link: JSX.Element }) {
  return (
    <li>
      <Head finding={finding}>{link}</Head>
      <p>
        <Advice text={finding.summary} />
      </p>
      <p class="dim">
        <Advice text={finding.action} />
      </p>
      <Holders nodes={finding.held_by} />
    </li>
  );
}

export function Unjudged({ unjudged }: { unjudged: Data.Unjudged[] }): JSX.Element[] {
  return unjudged.map(({ reason, kinds }) => (
    <p class="doubt">{sentence(`not judged, because ${reason}: ${kinds.join(", ")}`)}</p>
  ));
}

/** The paths that keep blocks live, as a tree. */
export function Holders({ nodes }: { nodes: Data.HolderNode[] | null }): JSX.Element | null {
  if (!nodes?.length) return null;
  const most = nodes[0]?.bytes ?? 0;
  return (
    <table class="holders" aria-label="Held by">
      <caption>Held by, with the bytes that were found when it was last searched</caption>
      {nodes.map(({ name, depth, bytes, is_estimate: isEstimate, cycle }) => (
        <tr aria-level={depth + 1}>
          <td class="wide" style={{ paddingLeft: 18 * depth }}>
            {depth > 0 && <span class="dim">└ </span>}
            <code>{name}</code>
            {cycle && (
              <span class="context">
                {" "}
                in a cycle through <code>{cycle}</code>
              </span>
            )}
          </td>
          <td class="figure">
            {isEstimate && <span class="dim">about </span>}
            <Size bytes={bytes} />
          </td>
          <td>
            <Bar part={bytes} whole={most} />
          </td>
        </tr>
      ))}
    </table>
  );
}
