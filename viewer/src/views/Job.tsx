// All the processes together: against their limit, at each kill, and one by one.

import type { JSX } from "preact";
import { useState } from "preact/hooks";

import type { Session } from "../app/model";
import type * as Data from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { count, duration, processName, sentence } from "../format";
import { SampledChart } from "../plot/Chart";
import { Advice, Bar, Size, Tiles } from "../ui/figures";
import { Link } from "../ui/Link";
import { Loaded } from "../ui/states";
import { Table } from "../ui/Table";
import { Holders, isProblem, overviewOf, SharedFindingList } from "./Findings";
import { verdictWords } from "./PostMortem";

const PAGE_PROCESSES = 25;

export function Job({ session }: { session: Session }): JSX.Element {
  const { findings, finding_count: all } = session.contents;
  const answer = useAnswer({ ask: "job" });
  const problems = findings.filter(({ finding }) => isProblem(finding));
  return (
    <div class="page">
      <Loaded answer={answer}>
        {({ hosts, count: all }) => (
          <div class="column">
            {hosts.map((host) => (
              <Host session={session} host={host} />
            ))}
            {hosts.length === 0 && (
              <p class="card dim">This input has no samples of its processes' joint memory.</p>
            )}
            {all > hosts.length && (
              <p class="summary">{count(all - hosts.length)} more hosts, which held less.</p>
            )}
          </div>
        )}
      </Loaded>
      <div class="halves">
        <section class="card">
          <h2>Problems in any process</h2>
          {problems.length === 0 && <p class="dim">No problem was found.</p>}
          <SharedFindingList session={session} findings={problems} />
          {problems.length === findings.length && all > findings.length && (
            <p class="summary">{count(all - findings.length)} more findings</p>
          )}
        </section>
        <Processes session={session} />
      </div>
    </div>
  );
}

function Host({ session, host }: { session: Session; host: Data.Host }) {
  const { files } = session.contents;
  const place = [host.name, files.length > 1 && files[host.file]?.name].filter(Boolean).join(", ");
  const kills = host.kills.toReversed();
  const flags = kills.map(({ ns }) => ({ ns, text: "ran out" }));
  return (
    <>
      {kills.map((kill) => (
        <Kill session={session} kill={kill} limit={host.limit_bytes} />
      ))}
      <section class="card hero">
        <div class="headline">
          <div>
            <div class="kicker">Joint peak{place && ` on ${place}`}, each page counted once</div>
            <h1 data-figure="joint">
              <Size bytes={host.peak_bytes} /> <small>{host.limit}</small>
            </h1>
          </div>
          <Tiles figures={{ Limit: host.limit_bytes, Processes: count(host.processes) }} />
        </div>
        {host.other_kill && <p class="doubt">{host.other_kill}</p>}
        {host.timeline && (
          <SampledChart
            label="Memory of each process over time"
            timeline={host.timeline}
            height={240}
            flags={flags}
            url={session}
          />
        )}
        {kills.length === 0 && host.at_peak && (
          <details>
            <summary>Where the memory was at the highest sample</summary>
            <Usage usage={host.at_peak} limit={host.limit_bytes} />
          </details>
        )}
      </section>
    </>
  );
}

function Kill(props: { session: Session; kill: Data.Kill; limit: number | null }) {
  const { session, kill } = props;
  const culprit = kill.culprit === null ? undefined : session.contents.processes[kill.culprit];
  return (
    <section class="card hero critical">
      <div class="post-mortem">
        <div>
          <div class="kicker">
            Out of memory at {duration(kill.ns)}
            <span class="pill critical" data-figure="verdict">
              {kill.verdict}
            </span>
            <span class="pill info">
              {kill.is_confirmed ? "counted by the kernel" : "inferred"}
            </span>
          </div>
          <h1>{verdictWords(kill.verdict, true)}</h1>
          <p>
            {sentence(`${kill.event}: ${kill.evidence}`)} {kill.place && `Look at ${kill.place}.`}
          </p>
          <p class="advice">
            <Advice text={kill.advice} />
          </p>
          <Holders nodes={kill.held_by} />
          {culprit && (
            <p class="actions">
              <Link session={session} to={overviewOf(culprit)}>
                The cause is in {processName(culprit)} →
              </Link>
            </p>
          )}
        </div>
        {kill.usage && <Usage usage={kill.usage} limit={props.limit} />}
      </div>
    </section>
  );
}

function Usage({ usage, limit }: { usage: Data.HostUsage; limit: number | null }) {
  const whole = Math.max(usage.charged_bytes ?? limit ?? 0, ...usage.parts.map((it) => it.bytes));
  return (
    <div class="breakdown">
      <table aria-label="Where the memory was">
        {usage.parts.map(({ name, bytes }) => (
          <tr>
            <td class="wide">
              <span class="site">{name}</span>
            </td>
            <td class="figure">
              <Size bytes={bytes} />
            </td>
            <td>
              <Bar part={Math.max(bytes, 0)} whole={whole} />
            </td>
          </tr>
        ))}
        <tr class="sum">
          <td class="wide">charged by the kernel at {duration(usage.ns)}</td>
          <td class="figure">
            <Size bytes={usage.charged_bytes} />
          </td>
          <td />
        </tr>
      </table>
    </div>
  );
}

function Processes({ session }: { session: Session }) {
  const { files, processes, order } = session.contents;
  const [limit, setLimit] = useState(PAGE_PROCESSES);
  const name = (process: Data.ProcessInfo) => (
    <span class="site" title={process.command.join(" ")}>
      <span class="name">{processName(process)}</span>
      {process.problem && <span class="pill warning">{process.problem.replaceAll("-", " ")}</span>}
      {files.length > 1 && <span class="context">{files[process.file]?.name}</span>}
    </span>
  );
  return (
    <section class="card">
      <h2>Processes</h2>
      <Table<Data.ProcessInfo>
        label="Processes"
        rows={order.slice(0, limit).flatMap((number) => processes[number] ?? [])}
        onChoose={(process) => session.update(overviewOf(process))}
        columns={[
          { title: "Process", kind: "wide", cell: name },
          { title: "Largest peak", cell: (process) => <Size bytes={process.peak_bytes} /> },
          { title: "Peak RSS", cell: (process) => <Size bytes={process.peak_rss_bytes} /> },
          { title: "Ending", kind: "text", cell: (process) => process.ending ?? "unknown" },
        ]}
      />
      {order.length > limit && (
        <p class="summary">
          {count(order.length - limit)} more
          <button onClick={() => setLimit(4 * limit)}>Show more</button>
        </p>
      )}
    </section>
  );
}
