// What is painted over a timeline: steps, failures and the peak.

import { count, size } from "../format";
import { BOTTOM, type Painter, label, LEFT, TOP } from "./canvas";
import type { PlotData, Scale } from "./draw";

/** Marks the compacted part of a bounded recording. */
export function drawCompacted(painter: Painter, { marks, axis, height }: PlotData): void {
  const { context, colour } = painter;
  const until = marks.coarseUntil;
  if (until === undefined || until <= axis.range.from) return;
  const right = Math.min(axis.x(until), LEFT + axis.pixels);
  context.fillStyle = colour("--step");
  context.fillRect(LEFT, TOP - 5, right - LEFT, 1);
  if (axis.has(until)) context.fillRect(right, TOP - 5, 1, height - TOP - BOTTOM + 5);
  Object.assign(context, { textAlign: "left", textBaseline: "top" });
  if (right - LEFT > 50) label(painter, "coarse", [LEFT, 2]);
}

/** A step's number stands just before its end. */
export function drawSteps(painter: Painter, { timeline, axis, height }: PlotData): void {
  const { context, colour } = painter;
  Object.assign(context, { textAlign: "right", textBaseline: "top" });
  let labelled = LEFT;
  for (const { number, ns } of timeline.steps.filter((step) => axis.has(step.ns))) {
    const x = Math.round(axis.x(ns));
    const text = `step ${count(number)}`;
    const hasRoom = x - labelled > context.measureText(text).width + 10;
    context.fillStyle = colour("--step");
    context.fillRect(x, hasRoom ? 2 : 14, 1, hasRoom ? height - BOTTOM - 2 : 5);
    if (!hasRoom) continue;
    label(painter, text, [x - 4, 2]);
    labelled = x;
  }
}

/** A label above the layers, beside `x` and left of `limit`. Returns its left edge. */
function flag(painter: Painter, text: string, [x, limit]: [number, number], variable: string) {
  const { context, colour } = painter;
  const width = context.measureText(text).width + 10;
  const left = Math.max(0, x + 4 + width > limit ? Math.min(x, limit) - 4 - width : x + 4);
  context.beginPath();
  context.roundRect(left, 0, width, 17, 3);
  context.fillStyle = colour(variable);
  context.fill();
  Object.assign(context, { textAlign: "left", textBaseline: "middle" });
  label(painter, text, [left + 5, 9], "--surface");
  return left;
}

export function drawMarks(painter: Painter, plot: PlotData, y: Scale): void {
  const { context, colour } = painter;
  const { marks, axis, height } = plot;
  const rule = (ns: number, variable: string, width = 2, end = height - BOTTOM) => {
    context.fillStyle = colour(variable);
    context.fillRect(Math.round(axis.x(ns) - width / 2), 0, width, end);
  };

  const flags = marks.flags.filter(({ ns }) => axis.has(ns));
  flags.forEach(({ ns }) => rule(ns, "--critical"));
  const [[first], right] = [flags, LEFT + axis.pixels];
  const taken = first && flag(painter, first.text, [axis.x(first.ns), right], "--critical");

  const { peak } = marks;
  if (!peak || !axis.has(peak.ns)) return;
  const [x, top] = [axis.x(peak.ns), y(peak.bytes)];
  rule(peak.ns, "--cursor", 1, top);
  context.beginPath();
  context.arc(x, top, 3.5, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: colour("--text"), strokeStyle: colour("--surface") });
  context.fill();
  context.stroke();
  const isNearFailure = taken !== undefined && x < taken + 240;
  flag(painter, `peak ${size(peak.bytes)}`, [x, isNearFailure ? taken : right], "--text");
}
