// Paints a timeline: its axes, layers and lines.

import type { Timeline } from "../data/types";
import { count, duration, roundSize } from "../format";
import { layerVariable } from "../ui/figures";
import { BOTTOM, type Painter, label, LEFT, type TimeAxis, TOP } from "./canvas";
import { drawCompacted, drawMarks, drawSteps } from "./marks";

/** Lines differ by their dashes, so that none depends on colour. */
export const LINE_STYLES: Record<string, { dashes: number[]; variable: string }> = {
  reserved: { dashes: [], variable: "--text" },
  RSS: { dashes: [2, 3], variable: "--text" },
  "device use": { dashes: [8, 3, 2, 3], variable: "--text" },
  capacity: { dashes: [7, 4], variable: "--critical" },
  limit: { dashes: [7, 4], variable: "--critical" },
  "all under the limit": { dashes: [2, 3], variable: "--text" },
};

/** What is drawn besides the timeline's own figures. */
export interface Marks {
  isTimed: boolean;
  /** The time that the axis calls 0. */
  originNs: number;
  coarseUntil?: number;
  peak?: { ns: number; bytes: number };
  /** Failures and kills. The first that is visible shows its text. */
  flags: { ns: number; text: string }[];
}

export interface PlotData {
  timeline: Timeline;
  axis: TimeAxis;
  height: number;
  /** For each pixel, its column of the timeline, or -1. */
  columns: Int32Array;
  lines: Timeline["lines"];
  marks: Marks;
}

/** For each pixel, the fullest of the columns under it, so that no peak is lost. */
export function fullestColumns(timeline: Timeline, axis: TimeAxis): Int32Array {
  const { range, totals } = timeline;
  const column = (x: number) =>
    ((axis.ns(x) - range.from) / (range.to - range.from)) * totals.length;
  return Int32Array.from({ length: axis.pixels }, (_, pixel) => {
    const end = Math.min(totals.length, Math.ceil(column(LEFT + pixel + 1) - 1e-6));
    let best = -1;
    for (let at = Math.max(0, Math.floor(column(LEFT + pixel) + 1e-6)); at < end; at++) {
      if ((totals[at] ?? 0) > (totals[best] ?? -Infinity)) best = at;
    }
    return best;
  });
}

export function highest(values: (number | null)[], columns: Int32Array): number {
  return columns.reduce((most, column) => Math.max(most, values[column] ?? 0), 0);
}

export function drawTimeline(painter: Painter, plot: PlotData): void {
  const { timeline, columns, lines, height } = plot;
  const series = [timeline.totals, ...lines.map((line) => line.bytes)];
  const top = 1.04 * Math.max(4, ...series.map((values) => highest(values, columns)));
  const y = (bytes: number) => height - BOTTOM - (bytes / top) * (height - TOP - BOTTOM);
  drawSizeAxis(painter, plot, top, y);
  drawTimeAxis(painter, plot);
  drawLayers(painter, plot, y);
  drawCompacted(painter, plot);
  drawSteps(painter, plot);
  drawLines(painter, plot, y);
  drawMarks(painter, plot, y);
}

export type Scale = (bytes: number) => number;

function drawSizeAxis(painter: Painter, { axis }: PlotData, top: number, y: Scale) {
  const { context, colour } = painter;
  const step = 2 ** Math.max(0, Math.ceil(Math.log2((top * 28) / (y(0) - y(top)))));
  Object.assign(context, { textAlign: "right", textBaseline: "middle" });
  for (let bytes = 0; bytes <= top; bytes += step) {
    context.fillStyle = colour("--grid");
    context.fillRect(LEFT, Math.round(y(bytes)), axis.pixels, 1);
    label(painter, roundSize(bytes), [LEFT - 8, y(bytes)]);
  }
}

const LONG_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 1440].map((minutes) => minutes * 60e9);

function drawTimeAxis(painter: Painter, { marks, axis, height }: PlotData) {
  const { isTimed: timed, originNs } = marks;
  const [from, to] = [axis.range.from - originNs, axis.range.to - originNs];
  const least = Math.max(1, (axis.span * 100) / axis.pixels);
  const decimal = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least)));
  const steps = timed && least > 50e9 ? LONG_STEPS : decimal;
  const step = steps.find((step) => step >= least) ?? least;
  Object.assign(painter.context, { textAlign: "center", textBaseline: "top" });
  for (let ns = Math.ceil(from / step) * step; ns <= to; ns += step) {
    const x = Math.round(axis.x(ns + originNs));
    const text = ns === 0 ? "0" : timed ? duration(ns, step, to) : count(ns);
    const overhang = x + painter.context.measureText(text).width / 2 - (LEFT + axis.pixels + 10);
    label(painter, text, [x - Math.max(0, overhang), height - BOTTOM + 8]);
    painter.context.fillRect(x, height - BOTTOM + 1, 1, 4);
  }
  painter.context.textAlign = "left";
  if (!timed) label(painter, "event", [4, height - BOTTOM + 8]);
}

/** As rectangles on the screen's own pixels, which leave no seams and cost far less than paths. */
function drawLayers({ context, colour }: Painter, { timeline, columns }: PlotData, y: Scale) {
  const snap = (position: number) => Math.round(position * devicePixelRatio) / devicePixelRatio;
  const sums = new Float64Array(columns.length);
  for (const layer of timeline.layers) {
    context.fillStyle = colour(layerVariable(layer.colour));
    let run = { left: 0, top: 0, bottom: 0 };
    for (let pixel = 0; pixel <= columns.length; pixel++) {
      const below = sums[pixel] ?? 0;
      const above = (sums[pixel] = below + Math.max(0, layer.bytes[columns[pixel] ?? -1] ?? 0));
      const [left, top, bottom] = [snap(LEFT + pixel), snap(y(above)), snap(y(below))];
      if (top === run.top && bottom === run.bottom) continue;
      if (run.top < run.bottom)
        context.fillRect(run.left, run.top, left - run.left, run.bottom - run.top);
      run = { left, top, bottom };
    }
  }
}

function drawLines({ context, colour }: Painter, { lines, columns }: PlotData, y: Scale) {
  for (const { name, bytes } of lines) {
    const { dashes = [], variable = "--text" } = LINE_STYLES[name] ?? {};
    context.beginPath();
    const level = (pixel: number) => {
      const value = bytes[columns[pixel] ?? -1];
      return value == null ? undefined : Math.round(y(value)) - 0.5;
    };
    columns.forEach((_, pixel) => {
      const own = level(pixel);
      if (own === undefined) return;
      if (own !== level(pixel - 1)) context.lineTo(LEFT + pixel, own);
      if (own !== level(pixel + 1)) context.lineTo(LEFT + pixel + 1, own);
    });
    Object.assign(context, { strokeStyle: colour(variable), lineWidth: 1 });
    context.setLineDash(dashes);
    context.stroke();
  }
  context.setLineDash([]);
}
