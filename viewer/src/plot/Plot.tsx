// A pool set's live bytes over time, in which an instant can be picked.

import type { JSX } from "preact";
import { useMemo } from "preact/hooks";

import { useKeys } from "../app/keys";
import { type ViewModel, useViewModel } from "../app/model";
import { backend } from "../data/backend";
import type { GaugeLine, Instant, Stacking, Timeline } from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { size } from "../format";
import { Failure } from "../ui/states";
import { BOTTOM, LEFT, TimeAxis, TOP, useWidth } from "./canvas";
import { Chart, useColumns } from "./Chart";
import type { Marks } from "./draw";
import { useGestures } from "./gestures";
import { Cursor } from "./overlays";
import { Phases } from "./Phases";

/** How many times higher than the peak a line may be, and start shown. */
const MAX_LINE_RATIO = { own: 4, other: 1.6 };
/** In a compacted part, a click this close to a retained instant picks it. */
const REACH_PIXELS = 6;

interface Props {
  height: number;
  by: Stacking;
  /** Shows the whole run and does not zoom; a click opens the timeline. */
  isPreview?: boolean;
}

export function Plot({ height, by, isPreview }: Props): JSX.Element {
  const model = useViewModel();
  const [frame, width] = useWidth();
  const range = isPreview ? model.whole : model.range;
  const axis = new TimeAxis(range, width);
  const answer = useAnswer(
    width ? { ask: "timeline", ...model.about, by, range, columns: axis.pixels } : null,
  );
  const timeline = useMemo(() => withCapacity(answer.value, model), [answer.value]);
  const columns = useColumns(timeline, axis);

  /** The instant drawn at a pixel. If its state began further left, its time is the pixel's. */
  const drawnAt = (pixel: number): Instant | undefined => {
    const column = columns[pixel] ?? -1;
    const [event, began] = [timeline?.events[column], timeline?.times[column]];
    if (event === undefined || began === undefined) return undefined;
    return { event, ns: Math.max(began, Math.ceil(axis.ns(LEFT + pixel))) };
  };
  const pickableAt = (pixel: number) => {
    const drawn = drawnAt(pixel);
    const distance = (at: Instant) => Math.abs(axis.x(at.ns) - LEFT - pixel);
    const nearest = (all: Instant[]) => all.toSorted((a, b) => distance(a) - distance(b))[0];
    const named = model.namedInstants.map(({ at }) => at);
    if (backend.kept) return nearest([...named, ...backend.kept.instants(model.about)]);
    if (!drawn || drawn.event >= (model.overview.compaction?.at.event ?? 0)) return drawn;
    return nearest(named.filter((at) => distance(at) <= REACH_PIXELS));
  };
  const gestures = useGestures(isPreview ? undefined : model, axis, ({ x }) => {
    const instant = pickableAt(axis.pixel(x));
    if (!instant || by === "growth") return;
    model.pick(instant);
    if (isPreview) model.update({ view: "timeline", range: undefined });
  });
  useKeys(isPreview ? {} : plotKeys(model, axis, pickableAt));

  const ceiling = ({ name }: GaugeLine) => {
    const isOwn = name === "reserved" || (name !== "capacity" && model.subject.within === null);
    return MAX_LINE_RATIO[isOwn ? "own" : "other"] * (model.subject.peak_bytes ?? 0);
  };
  const describe = (_: number, x: number) => {
    const time = model.time(drawnAt(axis.pixel(x))?.ns ?? 0);
    return pickableAt(axis.pixel(x)) ? time : `${time}, compacted: no instant to pick`;
  };
  if (answer.error) {
    return (
      <div ref={frame}>
        <Failure error={answer.error} />
      </div>
    );
  }
  return (
    <>
      <Chart
        label="Live bytes over time"
        placement={{ frame, width, axis, columns }}
        marks={marksOf(model, timeline, by)}
        url={model}
        isBusy={answer.isLoading}
        {...{ timeline, height, gestures, ceiling, describe }}
      >
        {!isPreview && <Cursor axis={axis} top={TOP - 4} height={height - BOTTOM - TOP + 4} />}
      </Chart>
      <Phases axis={axis} />
    </>
  );
}

function marksOf(model: ViewModel, timeline: Timeline | undefined, by: Stacking): Marks {
  const { overview, subject } = model;
  const refusals = (timeline?.failures ?? []).map(({ at, bytes }) => ({
    ns: at.ns,
    text: `refused ${size(bytes)}`,
  }));
  const kills = overview.ooms.filter((oom) => oom.is_kill && oom.requested_bytes === null);
  const { peak, peak_bytes: bytes } = subject;
  return {
    isTimed: overview.timed,
    originNs: overview.origin_ns,
    coarseUntil: overview.coarse_until ?? undefined,
    peak: by !== "growth" && bytes !== null ? { ns: peak.ns, bytes } : undefined,
    flags: [...kills.map(({ at }) => ({ ns: at.ns, text: "killed" })), ...refusals],
  };
}

/** A snapshot tells its capacity only through its failure. */
function withCapacity(timeline: Timeline | undefined, { fatal }: ViewModel) {
  const capacity = fatal?.limit === "device" ? fatal.breakdown.capacity_bytes : null;
  const has = (name: string) => timeline?.lines.some((line) => line.name === name);
  if (!timeline || capacity === null || !has("reserved") || has("capacity")) return timeline;
  const line = { name: "capacity", is_sampled: false, bytes: timeline.totals.map(() => capacity) };
  return { ...timeline, lines: [...timeline.lines, line] };
}

function plotKeys(
  model: ViewModel,
  axis: TimeAxis,
  pickableAt: (pixel: number) => Instant | undefined,
) {
  const { from } = axis.range;
  const { instant } = model;
  const focus = axis.has(instant.ns) ? instant.ns : from + axis.span / 2;
  // One state can fill many pixels, so this goes on until it finds another.
  const move = (direction: number) => (event: KeyboardEvent) => {
    let pixel = axis.pixel(axis.x(focus) + direction * (event.shiftKey ? 40 : 4));
    for (; pixel >= 0 && pixel < axis.pixels; pixel += direction) {
      const next = pickableAt(pixel);
      const isBeyond =
        next && (!axis.has(instant.ns) || (next.event - instant.event) * direction > 0);
      if (isBeyond) return model.pick(next);
    }
  };
  return {
    w: () => model.zoom(0.5, focus),
    s: () => model.zoom(2, focus),
    a: () => model.show(from - axis.span / 4, axis.span),
    d: () => model.show(from + axis.span / 4, axis.span),
    p: () => model.zoomToPeak(),
    "0": () => model.update({ range: undefined }),
    ArrowLeft: move(-1),
    ArrowRight: move(1),
  };
}
