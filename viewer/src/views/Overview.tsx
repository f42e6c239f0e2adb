// The answer first: why memory ran out or where it peaked, and then what to change.

import type { JSX } from "preact";

import { FRESH_SUBJECT, type Scene, SceneContext, useScene } from "../app/scene";
import type { State } from "../app/state";
import type { Finding, SiteRow, Subject } from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { count, quoted, size, subjectName } from "../format";
import { shareColumn } from "../inspect/tables";
import { Plot } from "../plot/Plot";
import { Advice, Count, SiteName, Size, Tile } from "../ui/figures";
import { Link } from "../ui/Link";
import { Loaded } from "../ui/states";
import { Table } from "../ui/Table";
import { Ledgers } from "./Ledgers";
import { PostMortem } from "./PostMortem";

const HOLDERS = { search: "", sort: "bytes", ascending: false, limit: 8 } as const;
const TO_TIMELINE: State = { view: "timeline", over: undefined, search: undefined, tab: undefined };

export function Overview(): JSX.Element {
  const live = useScene();
  // It describes the peak or the failure, whatever instant another view has picked.
  const scene = live.without({ at: undefined, over: undefined, range: undefined });
  const hasLedgers = scene.overview.ledgers.length > 0;
  return (
    <SceneContext.Provider value={scene}>
      <div class="page">
        <Command />
        <section class={scene.fatal ? "card hero critical" : "card hero"}>
          {scene.fatal ? <PostMortem oom={scene.fatal} /> : <Peak />}
          {scene.subject.has_timeline && (
            <Plot height={scene.fatal ? 180 : 230} by={scene.by} isPreview />
          )}
        </section>
        <div class="halves">
          <div class="column">
            <Findings />
            {hasLedgers ? <Ledgers /> : <Pools />}
          </div>
          <div class="column">
            <Holders />
            {hasLedgers && <Pools />}
          </div>
        </div>
      </div>
    </SceneContext.Provider>
  );
}

function Command() {
  const { listing, contents, overview } = useScene();
  const { command, host, ending, pid } = listing;
  const facts = [
    pid !== null && `pid ${pid}`,
    host,
    ending,
    overview.events > 0 && `${count(overview.events)} events`,
  ];
  return (
    <p class="command">
      <b>{contents.files[listing.file]?.name}</b>
      <code title={command.join(" ")}>
        {[listing.program, ...command.slice(1).map(quoted)].join(" ")}
      </code>
      <span class="dim">{facts.filter(Boolean).join(" · ")}</span>
    </p>
  );
}

function Peak() {
  const scene = useScene();
  const { subject, overview } = scene;
  const isTold = subject.peak_bytes !== null;
  return (
    <div class="headline">
      <div>
        <div class="kicker">Peak of {subjectName(subject)}</div>
        <h1 data-figure="peak">
          <Size bytes={subject.peak_bytes} />
          {isTold && subject.has_timeline && <small> at {scene.time(subject.peak.ns)}</small>}
          {!isTold && <small> this input does not tell it</small>}
        </h1>
      </div>
      <dl class="tiles">
        {subject.peak_reserved_bytes !== null && (
          <Tile label="Peak reserved">
            <Size bytes={subject.peak_reserved_bytes} />
          </Tile>
        )}
        {overview.peak_rss_bytes !== null && (
          <Tile label="Peak RSS">
            <Size bytes={overview.peak_rss_bytes} />
          </Tile>
        )}
        <Tile label="Live at the end">
          <Size bytes={subject.end_bytes} />
        </Tile>
        <Tile label="Allocations">
          <Count number={subject.allocations} />
        </Tile>
        {overview.steps && <Tile label="Steps">{count(overview.steps.count)}</Tile>}
      </dl>
    </div>
  );
}

function evidence(scene: Scene, { link }: Finding): State {
  return {
    ...FRESH_SUBJECT,
    view: link.view,
    subject: link.subject ?? scene.subject.id,
    at: link.at,
    search: link.search ?? undefined,
    over: link.over_range ? "range" : undefined,
    tab: link.search ? "blocks" : undefined,
  };
}

function Findings() {
  const scene = useScene();
  const { findings } = scene.overview;
  return (
    <section class="card">
      <h2>Findings</h2>
      {findings.length === 0 && <p class="dim">Nothing in this process calls for a change.</p>}
      <ol class="findings">
        {findings.map((finding) => (
          <li>
            <div class="finding-head">
              <span class={`pill ${finding.severity}`}>{finding.kind.replaceAll("-", " ")}</span>
              {finding.saving_bytes !== null && <b>{size(finding.saving_bytes)} to gain</b>}
              <Link session={scene} to={evidence(scene, finding)} class="spacer">
                Evidence →
              </Link>
            </div>
            <p>{finding.summary}</p>
            <p class="dim">
              <Advice text={finding.action} />
            </p>
          </li>
        ))}
      </ol>
    </section>
  );
}

function Holders() {
  const scene = useScene();
  const { about, when, subject } = scene;
  const answer = useAnswer({ ask: "sites", ...about, when, group: "line", rows: HOLDERS });
  return (
    <section class="card">
      <div class="toolbar">
        <h2>{scene.isOverRange ? "Allocated in the run" : `Live ${scene.instantWords}`}</h2>
        <Link session={scene} to={TO_TIMELINE} class="spacer">
          All sites →
        </Link>
      </div>
      <Loaded answer={answer}>
        {({ rows, names, whole }) => (
          <Table<SiteRow>
            label="Largest sites"
            rows={rows}
            onChoose={({ site }) =>
              scene.update({ ...scene.state, ...TO_TIMELINE, site, block: undefined })
            }
            columns={[
              { title: "Size", cell: (row) => <Size bytes={row.bytes} /> },
              shareColumn(whole.bytes),
              {
                title: "Site",
                kind: "wide",
                cell: (row) => (
                  <SiteName
                    name={names[row.site]}
                    by={subject.has_timeline ? scene.by : undefined}
                  />
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </section>
  );
}

function Pools() {
  const scene = useScene();
  const { subjects } = scene.overview;
  const place = (subject: Subject) => [subject.device, subject.pool !== null].join();
  const name = ({ pool, device, within }: Subject) => (
    <span class="site">
      <span class="name">{pool ?? "all pools"}</span>
      <span class="context">{device}</span>
      {within && <span class="context">within {within}</span>}
    </span>
  );
  return (
    <section class="card">
      <h2>Pools</h2>
      <Table<Subject>
        label="Pools"
        rows={subjects.toSorted((a, b) =>
          place(a).localeCompare(place(b), "en", { numeric: true }),
        )}
        isChosen={(subject) => subject.id === scene.subject.id}
        onChoose={(subject) => scene.update({ ...FRESH_SUBJECT, subject: subject.id })}
        columns={[
          { title: "Pool", kind: "wide", cell: name },
          { title: "Peak", cell: (subject) => <Size bytes={subject.peak_bytes} /> },
          { title: "At the end", cell: (subject) => <Size bytes={subject.end_bytes} /> },
          { title: "Allocations", cell: (subject) => <Count number={subject.allocations} /> },
        ]}
      />
    </section>
  );
}
