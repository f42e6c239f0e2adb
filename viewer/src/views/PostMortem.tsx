import type { JSX } from "preact";

import { NO_SELECTION, useViewModel } from "../app/model";
import type { Oom } from "../data/types";
import { sentence, size, subjectName } from "../format";
import { Source } from "../inspect/Source";
import { Advice, Size } from "../ui/figures";
import { Link } from "../ui/Link";
import { Holders } from "./Findings";

/** Each with its colour's variable. */
const PARTS = [
  ["live", "--dim", "used by the program's blocks"],
  ["pending", "--layer-3", "freed, and waiting on a stream"],
  ["rounding", "--layer-7", "set aside beyond what was asked for"],
  ["cached", "--layer-4", "in empty segments"],
  ["stranded", "--layer-1", "free, in segments still in use"],
  ["outside", "--layer-rest", "used by anything but this pool"],
  ["free", "--layer-2", "not taken"],
] as const;

/** A kill's figures are those of all the processes. */
const KILL_MEANINGS: Record<string, string> = {
  live: "used by the job's blocks",
  stranded: "freed, and kept by the heaps",
  outside: "used by anything but the job's blocks",
};

const LIMITS: Record<string, string> = {
  device: "reserved and free; what others held is unknown",
  unrecorded: "what the pool had reached",
};

const VERDICTS: Record<string, string> = {
  leak: "A leak took the room",
  "pending-frees": "Freed memory was still waiting on a stream",
  fragmentation: "The free memory was in pieces",
  outside: "Memory outside the pool took the room",
  "too-big": "It asked for more than there is",
};

/** No request fails at a kill, and no one pool. */
const KILL_VERDICTS: Record<string, string> = {
  outside: "Memory outside the job's blocks took the room",
  "too-big": "The job held more than its limit allows",
};

export function verdictWords(verdict: string, isKill: boolean): string {
  return (isKill && KILL_VERDICTS[verdict]) || (VERDICTS[verdict] ?? "The cause is unknown");
}

export function PostMortem({ oom }: { oom: Oom }): JSX.Element {
  const model = useViewModel();
  const { requested_bytes: request, place } = oom;
  const finding = model.overview.findings.find(
    ({ kind, link }) => kind === "out-of-memory" && link.subject === oom.subject,
  );
  const atFailure = { ...NO_SELECTION, over: undefined, range: undefined, search: undefined };
  const wanted = request === null ? "an unknown size" : size(request);
  const happened =
    oom.is_kill && request === null
      ? "The process was killed at its memory limit."
      : `A request for ${wanted} failed${place ? ` in ${place}` : ""}.`;
  return (
    <div class="post-mortem">
      <div>
        <div class="kicker">
          Out of memory {oom.is_kill ? "under the job's limit" : `in ${subjectName(model.subject)}`}
          <span class="pill critical" data-figure="verdict">
            {oom.verdict}
          </span>
        </div>
        <h1>{verdictWords(oom.verdict, oom.is_kill)}</h1>
        <p>
          <Advice text={finding?.summary ?? `${happened} ${sentence(oom.evidence)}`} />
        </p>
        <p class="advice">
          <Advice text={oom.advice} />
        </p>
        <Holders nodes={oom.held_by} />
        <p class="actions">
          {oom.is_kill && (
            <Link session={model} to={{ view: "job" }}>
              Every process at the kill →
            </Link>
          )}
          <Link session={model} to={{ ...atFailure, view: "timeline" }}>
            What was live →
          </Link>
          {model.subject.has_map && (
            <Link session={model} to={{ ...atFailure, view: "map" }}>
              Address map →
            </Link>
          )}
          {model.overview.subjects.some(({ pool }) => pool === "torch") &&
            ["fragmentation", "too-big"].includes(oom.verdict) && (
              <Link session={model} to={{ view: "whatif" }}>
                What would fit →
              </Link>
            )}
        </p>
      </div>
      <div class="column">
        <Breakdown oom={oom} />
        {finding?.link.site && <Source line={finding.link.site} />}
      </div>
    </div>
  );
}

/** Without its segments, a pool's holes cannot be told from its cache. */
function unusedRow({ breakdown, is_kill }: Oom, meaning: string) {
  if (breakdown.cached_bytes !== null) return { name: "fragmented", meaning };
  return { name: "unused", meaning: is_kill ? meaning : "reserved by the pool beyond its blocks" };
}

/** Where the capacity had gone, with the request set against it. */
function Breakdown({ oom }: { oom: Oom }) {
  const { breakdown, requested_bytes: request, limit } = oom;
  const parts = PARTS.flatMap(([name, variable, usual]) => {
    const meaning = (oom.is_kill && KILL_MEANINGS[name]) || usual;
    const bytes = breakdown[`${name}_bytes`];
    const row = name === "stranded" ? unusedRow(oom, meaning) : { name, meaning };
    return bytes ? [{ ...row, bytes, background: `var(${variable})` }] : [];
  });
  return (
    <div class="breakdown">
      <div class="parts" aria-hidden="true">
        {parts.map(({ background, bytes }) => (
          <span style={{ background, flexGrow: Math.max(0, bytes) }} />
        ))}
        {request !== null && <span class="part-request" style={{ flexGrow: request }} />}
      </div>
      <table aria-label="Where the capacity had gone">
        {parts.map((part) => (
          <Row {...part} />
        ))}
        <Row name="capacity" meaning={LIMITS[limit]} bytes={breakdown.capacity_bytes} />
        {request !== null && <Row name="request" bytes={request} />}
      </table>
    </div>
  );
}

function Row(props: { name: string; meaning?: string; bytes: number | null; background?: string }) {
  return (
    <tr class={props.name === "capacity" ? "sum" : undefined}>
      <td class="wide">
        <span class="site">
          <span class={`swatch part-${props.name}`} style={{ background: props.background }} />
          <span class="name">{props.name}</span>
          <span class="context">{props.meaning}</span>
        </span>
      </td>
      <td class="figure">
        <Size bytes={props.bytes} />
      </td>
    </tr>
  );
}
