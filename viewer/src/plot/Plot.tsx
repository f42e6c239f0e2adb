// Live bytes over time, in layers.

import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";

import { useKeys } from "../app/keys";
import { type Scene, useScene } from "../app/scene";
import type { Instant, Stacking, Timeline } from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { size } from "../format";
import { Swatch } from "../ui/figures";
import { Failure } from "../ui/states";
import { LEFT, TimeAxis, useCanvas, useWidth } from "./canvas";
import { drawTimeline, fullestColumns, highest, LINE_STYLES } from "./draw";
import { useGestures } from "./gestures";
import { Brushed, Tooltip } from "./Tooltip";

/** A line this many times higher than the layers would flatten them, so it starts hidden. */
const HIGHEST_LINE = 3;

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
  const timeline = answer.value;
  const columns = useMemo(
    () => (timeline ? fullestColumns(timeline, axis) : new Int32Array()),
    [timeline, range.from, range.to, width],
  );

  const [toggled, setToggled] = useState<Record<string, boolean>>({});
  const isShown = ({ name, bytes }: Timeline["lines"][number]) =>
    toggled[name] ?? highest(bytes, columns) <= HIGHEST_LINE * (scene.subject.peak_bytes ?? 0);
  const lines = timeline?.lines.filter(isShown) ?? [];
  const isMarked = by !== "growth";
  const canvas = useCanvas(
    [width, height],
    (brush) =>
      timeline && drawTimeline(brush, { scene, timeline, axis, height, columns, lines, isMarked }),
    [columns, toggled, scene.instant.ns, scene.isOverRange],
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
      <Brushed brushed={brushed} />
      {timeline && hover && hovered && (
        <Tooltip at={hover} width={width}>
          <Readout timeline={timeline} column={hovered.column} time={scene.time(hovered.ns)} />
        </Tooltip>
      )}
      <ul class="legend">
        {timeline?.layers.map(({ name, colour }) => (
          <li title={name}>
            <Swatch colour={colour} />
            <span>{name}</span>
          </li>
        ))}
        {timeline?.lines.map((line) => (
          <li>
            <button
              aria-pressed={isShown(line)}
              title={`${isShown(line) ? "Hide" : "Show"} this line`}
              onClick={() => setToggled({ ...toggled, [line.name]: !isShown(line) })}
            >
              <LineSample name={line.name} />
              {line.name}
              {!isShown(line) && ` ${size(highest(line.bytes, columns))}`}
            </button>
          </li>
        ))}
      </ul>
    </div>
  );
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

function LineSample({ name }: { name: string }) {
  const { dashes = [], variable = "--text" } = LINE_STYLES[name] ?? {};
  return (
    <svg class="sample" viewBox="0 0 18 4" aria-hidden="true" style={{ color: `var(${variable})` }}>
      <path
        d="M0 2h18"
        stroke="currentColor"
        stroke-width="1.5"
        stroke-dasharray={dashes.join(" ")}
      />
    </svg>
  );
}

function Readout({ timeline, column, time }: { timeline: Timeline; column: number; time: string }) {
  const row = (mark: JSX.Element, name: string, bytes: number | null | undefined) =>
    bytes ? (
      <div class="row">
        {mark}
        <span>{name}</span>
        <b>{size(bytes)}</b>
      </div>
    ) : null;
  return (
    <>
      <div class="row heading">
        <span>{time}</span>
        <b>{size(timeline.totals[column] ?? 0)}</b>
      </div>
      {timeline.layers
        .toReversed()
        .map(({ name, colour, bytes }) => row(<Swatch colour={colour} />, name, bytes[column]))}
      {timeline.lines.map(({ name, bytes }) =>
        row(<LineSample name={name} />, name, bytes[column]),
      )}
    </>
  );
}
