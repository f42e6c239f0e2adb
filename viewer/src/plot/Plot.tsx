// Live bytes over time, in layers.

import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";

import { useKeys } from "../app/keys";
import { type Scene, useScene } from "../app/scene";
import type { Instant, Stacking, Timeline } from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { Failure } from "../ui/states";
import { BOTTOM, LEFT, TimeAxis, TOP, useCanvas, useWidth } from "./canvas";
import { drawTimeline, fullestColumns, highest } from "./draw";
import { useGestures } from "./gestures";
import { Legend, Readout } from "./Legend";
import { Brushed, Cursor, Tooltip } from "./overlays";

/** A line this many times higher than the peak would flatten the layers, so it starts hidden. */
const HIGHEST_LINE = { own: 4, other: 1.6 };

interface Props {
  height: number;
  by: Stacking | "growth";
  /** Shows the whole run and does not zoom; a click opens the timeline. */
  isPreview?: boolean;
  /** If not the scene's own. */
  subject?: number;
}

export function Plot({ height, by, isPreview, subject }: Props): JSX.Element {
  const scene = useScene();
  const [frame, width] = useWidth();
  const range = isPreview ? scene.whole : scene.range;
  const axis = new TimeAxis(range, width);
  const about = { ...scene.about, subject: subject ?? scene.subject.id };
  const answer = useAnswer(
    width ? { ask: "timeline", ...about, by, range, columns: axis.pixels } : null,
  );
  const timeline = useMemo(() => withCapacity(answer.value, scene), [answer.value]);
  const columns = useMemo(
    () => (timeline ? fullestColumns(timeline, axis) : new Int32Array()),
    [timeline, range.from, range.to, width],
  );

  const [toggled, setToggled] = useState<Record<string, boolean>>({});
  const isShown = ({ name, bytes }: Timeline["lines"][number]) => {
    const isOwn = name === "reserved" || (name !== "capacity" && scene.subject.within === null);
    const highestShown = HIGHEST_LINE[isOwn ? "own" : "other"] * (scene.subject.peak_bytes ?? 0);
    return toggled[name] ?? highest(bytes, columns) <= highestShown;
  };
  const lines = timeline?.lines.filter(isShown) ?? [];
  const isMarked = by !== "growth";
  const canvas = useCanvas(
    [width, height],
    (brush) =>
      timeline &&
      drawTimeline(brush, {
        scene,
        timeline,
        axis,
        height,
        columns,
        lines,
        isMarked,
      }),
    [columns, toggled],
  );

  const instantAt = (x: number) => timeline && instantUnder(x, timeline, axis, columns);
  const pick = (x: number) => {
    const instant = instantAt(x);
    if (!instant || !isMarked) return;
    scene.pick(instant);
    if (isPreview) scene.update({ view: "timeline", range: undefined });
  };
  const { handlers, hover, brushed } = useGestures(isPreview ? undefined : scene, axis, ({ x }) =>
    pick(x),
  );
  useKeys(isPreview ? {} : plotKeys(scene, axis, pick));
  const hovered = hover && instantAt(hover.x);

  return (
    <div class="plot" ref={frame} aria-busy={answer.isLoading || !width}>
      {answer.error ? (
        <Failure error={answer.error} />
      ) : (
        <canvas
          ref={canvas}
          style={{ height }}
          role="img"
          aria-label="Live bytes over time"
          {...handlers}
        />
      )}
      {!isPreview && <Cursor axis={axis} top={TOP - 4} height={height - BOTTOM - TOP + 4} />}
      <Brushed brushed={brushed} />
      {timeline && hover && hovered && (
        <Tooltip at={hover} width={width}>
          <Readout timeline={timeline} column={hovered.column} time={scene.time(hovered.ns)} />
        </Tooltip>
      )}
      {timeline ? (
        <Legend
          timeline={timeline}
          columns={columns}
          isShown={isShown}
          onToggle={(line) => setToggled({ ...toggled, [line.name]: !isShown(line) })}
        />
      ) : (
        <ul class="legend" />
      )}
    </div>
  );
}

/** A snapshot tells its capacity only through its failure. */
function withCapacity(timeline: Timeline | undefined, { fatal }: Scene) {
  const capacity = fatal?.limit === "device" ? fatal.breakdown.capacity_bytes : null;
  const has = (name: string) => timeline?.lines.some((line) => line.name === name);
  if (!timeline || capacity === null || !has("reserved") || has("capacity")) return timeline;
  const line = { name: "capacity", bytes: timeline.totals.map(() => capacity) };
  return { ...timeline, lines: [...timeline.lines, line] };
}

/** The state drawn at `x`. One that began further left is placed under the pointer all the same. */
function instantUnder(x: number, timeline: Timeline, axis: TimeAxis, columns: Int32Array) {
  const pixel = Math.min(Math.max(Math.floor(x) - LEFT, 0), columns.length - 1);
  const column = columns[pixel] ?? -1;
  const [event, began] = [timeline.events[column], timeline.times[column]];
  if (event === undefined || began === undefined) return undefined;
  const instant: Instant = { event, ns: Math.max(began, Math.ceil(axis.ns(LEFT + pixel))) };
  return { ...instant, column };
}

function plotKeys(scene: Scene, axis: TimeAxis, pick: (x: number) => void) {
  const { from } = axis.range;
  const focus = axis.has(scene.instant.ns) ? scene.instant.ns : from + axis.span / 2;
  const move = (direction: number) => (event: KeyboardEvent) => {
    const step = event.shiftKey ? 40 : 4;
    const beyond = (scene.backend.keptInstants?.(scene.about) ?? []).filter(
      (kept) => (kept.ns - focus) * direction > 0,
    );
    const [next] = beyond.sort((a, b) => (a.ns - b.ns) * direction);
    if (next) scene.pick(next);
    else pick(axis.x(focus) + direction * step);
  };
  return {
    w: () => scene.zoom(0.5, focus),
    s: () => scene.zoom(2, focus),
    a: () => scene.show(from - axis.span / 4, axis.span),
    d: () => scene.show(from + axis.span / 4, axis.span),
    p: () => scene.zoomToPeak(),
    "0": () => scene.update({ range: undefined }),
    ArrowLeft: move(-1),
    ArrowRight: move(1),
  };
}
