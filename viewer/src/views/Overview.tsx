// The answer first: why memory ran out or where it peaked, and then what to change.

import type { JSX } from "preact";

import { NO_CHOICE, ViewModelContext, useViewModel } from "../app/model";
import type { State } from "../app/state";
import type { SiteRow, PoolSetInfo } from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { capitalised, count, naturalOrder, quoted, subjectName } from "../format";
import { shareColumn, siteColumn } from "../inspect/tables";
import { Plot } from "../plot/Plot";
import { Count, Size, Tiles } from "../ui/figures";
import { Link } from "../ui/Link";
import { Loaded } from "../ui/states";
import { Table } from "../ui/Table";
import { Cause, FindingList, isProblem, SharedFindingList, Unjudged } from "./Findings";
import { Ledgers } from "./Ledgers";
import { PostMortem } from "./PostMortem";

const LARGEST_SITES = { search: "", sort: "bytes", ascending: false, limit: 8 } as const;
const TO_TIMELINE: State = { view: "timeline", over: undefined, search: undefined, tab: undefined };

export function Overview(): JSX.Element {
  const live = useViewModel();
  // It describes the peak or the failure, whatever instant another view has picked.
  const model = live.with({ at: undefined, over: undefined, range: undefined });
  const [first] = model.overview.findings;
  const hasLedgers = model.overview.ledgers.length > 0;
  return (
    <ViewModelContext.Provider value={model}>
      <div class="page">
        <Command />
        <Elsewhere />
        {!model.fatal && isProblem(first) && (
          <section class={`card hero ${first.severity}`}>
            <Cause finding={first} />
          </section>
        )}
        <section class={model.fatal ? "card hero critical" : "card hero"}>
          {model.fatal ? <PostMortem oom={model.fatal} /> : <Peak />}
          {model.subject.has_timeline && (
            <Plot height={isProblem(first) ? 180 : 230} by={model.by} isPreview />
          )}
        </section>
        <div class="halves">
          <div class="column">
            <Findings />
            {hasLedgers ? <Ledgers /> : <Pools />}
          </div>
          <div class="column">
            <LargestSites />
            {hasLedgers && <Pools />}
          </div>
        </div>
      </div>
    </ViewModelContext.Provider>
  );
}

function Command() {
  const { processInfo, contents, overview } = useViewModel();
  const { command, host, ending, pid } = processInfo;
  const properties = [
    pid !== null && `pid ${pid}`,
    host,
    ending,
    overview.events > 0 && `${count(overview.events)} events`,
  ];
  return (
    <p class="command">
      <b>{contents.files[processInfo.file]?.name}</b>
      <code title={command.join(" ")}>
        {[processInfo.program, ...command.slice(1).map(quoted)].join(" ")}
      </code>
      <span class="dim spacer">{properties.filter(Boolean).join(" · ")}</span>
    </p>
  );
}

function Peak() {
  const model = useViewModel();
  const { subject, overview } = model;
  const isKnown = subject.peak_bytes !== null;
  const figures = {
    [subject.samples_reserved ? "Peak reserved, at least" : "Peak reserved"]:
      subject.peak_reserved_bytes ?? undefined,
    "Peak RSS": overview.peak_rss_bytes ?? undefined,
    "Live at the end": subject.before_teardown_bytes,
    Allocations: <Count number={subject.allocations} />,
  };
  return (
    <div class="headline">
      <div>
        <div class="kicker">Peak of {subjectName(subject)}</div>
        <h1 data-figure="peak">
          <Size bytes={subject.peak_bytes} />
          {isKnown && subject.has_timeline && <small> at {model.time(subject.peak.ns)}</small>}
          {!isKnown && <small> this input does not tell it</small>}
        </h1>
      </div>
      <Tiles figures={figures} />
    </div>
  );
}

/** The first problem of all that is open, if this process does not have it. */
function Elsewhere() {
  const model = useViewModel();
  const [lead] = model.contents.findings;
  const [own] = model.overview.findings;
  if (!lead || !isProblem(lead.finding)) return null;
  const isShared = lead.process === model.about.process || lead.finding.link.site !== null;
  const isOwn =
    isShared && own?.kind === lead.finding.kind && own.link.site === lead.finding.link.site;
  if (isOwn) return null;
  return (
    <section class={`card ${lead.finding.severity}`} aria-label="First problem of the job">
      <h2>The first problem of the whole job</h2>
      <SharedFindingList session={model} findings={[lead]} />
    </section>
  );
}

function Findings() {
  const { overview, fatal } = useViewModel();
  const { findings, unjudged } = overview;
  const [first] = findings;
  const isAbove = isProblem(first) && (!fatal || first.link.subject === fatal.subject);
  const rest = findings.slice(Number(isAbove));
  if (isAbove && rest.length + unjudged.length === 0) return null;
  return (
    <section class="card">
      <h2>{isAbove ? "Other findings" : "Findings"}</h2>
      {!isProblem(first) && <p>No problem was found in this process.</p>}
      <Unjudged unjudged={unjudged} />
      <FindingList findings={rest} />
    </section>
  );
}

function LargestSites() {
  const model = useViewModel();
  const { about, when, subject } = model;
  const answer = useAnswer({ ask: "sites", ...about, when, group: "line", rows: LARGEST_SITES });
  return (
    <section class="card">
      <div class="toolbar">
        <h2>{capitalised(model.whenWords)}</h2>
        <Link session={model} to={TO_TIMELINE} class="spacer">
          All sites →
        </Link>
      </div>
      <Loaded answer={answer}>
        {({ rows, names, whole }) => (
          <Table<SiteRow>
            label="Largest sites"
            rows={rows}
            onChoose={({ key }) =>
              model.update({ ...model.state, ...TO_TIMELINE, ...NO_CHOICE, site: key })
            }
            columns={[
              { title: "Size", cell: (row) => <Size bytes={row.bytes} /> },
              shareColumn(whole.bytes),
              siteColumn(names, subject.has_timeline ? model.by : undefined),
            ]}
          />
        )}
      </Loaded>
    </section>
  );
}

function Pools() {
  const model = useViewModel();
  const { subjects } = model.overview;
  const place = (subject: PoolSetInfo) => [subject.device, subject.pool !== null].join();
  const name = ({ pool, device, within }: PoolSetInfo) => (
    <span class="site">
      <span class="name">{pool ?? "all pools"}</span>
      <span class="context">{device}</span>
      {within && <span class="context">within {within}</span>}
    </span>
  );
  return (
    <section class="card">
      <h2>Pools</h2>
      <Table<PoolSetInfo>
        label="Pools"
        rows={subjects.toSorted((a, b) => naturalOrder(place(a), place(b)))}
        isChosen={(subject) => subject.id === model.subject.id}
        onChoose={(subject) => model.update(model.choosing(subject))}
        columns={[
          { title: "Pool", kind: "wide", cell: name },
          { title: "Peak", cell: (subject) => <Size bytes={subject.peak_bytes} /> },
          {
            title: "At the end",
            cell: (subject) => <Size bytes={subject.before_teardown_bytes} />,
          },
          { title: "Allocations", cell: (subject) => <Count number={subject.allocations} /> },
        ]}
      />
    </section>
  );
}
