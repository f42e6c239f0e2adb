// Bytes over time in layers, with a legend and the figures under the pointer.

import type { ComponentChildren, JSX, RefObject } from "preact";
import { useMemo } from "preact/hooks";

import type { UrlState } from "../app/state";
import type { GaugeLine, Range, Timeline } from "../data/types";
import { duration } from "../format";
import { TimeAxis, useCanvas, useWidth } from "./canvas";
import { drawTimeline, fullestColumns, highest, type Marks } from "./draw";
import { type Gestures, useGestures } from "./gestures";
import { Legend, Readout } from "./Legend";
import { Tooltip } from "./overlays";

/** Where a timeline lies on the screen. */
export interface Placement {
  frame: RefObject<HTMLDivElement>;
  width: number;
  axis: TimeAxis;
  /** For each pixel, its column of the timeline, or -1. */
  columns: Int32Array;
}

export function useColumns(timeline: Timeline | undefined, axis: TimeAxis): Int32Array {
  return useMemo(
    () => (timeline ? fullestColumns(timeline, axis) : new Int32Array()),
    [timeline, axis.range.from, axis.range.to, axis.pixels],
  );
}

interface Props {
  label: string;
  timeline: Timeline | undefined;
  placement: Placement;
  height: number;
  marks: Marks;
  gestures: Gestures;
  /** Holds the legend's switches. */
  url?: UrlState;
  /** A line that rises above this would flatten the layers, so it starts hidden. */
  ceiling: (line: GaugeLine) => number;
  /** The heading of the figures at a column. */
  describe: (column: number, x: number) => string;
  isBusy?: boolean;
  children?: ComponentChildren;
}

export function Chart(props: Props): JSX.Element {
  const { timeline, height, marks, url } = props;
  const { frame, width, axis, columns } = props.placement;
  const { handlers, hover, brushed } = props.gestures;
  const switches = url?.state.lines?.split(",") ?? [];
  const isShown = (line: GaugeLine) =>
    switches.includes(line.name) ||
    (!switches.includes(`-${line.name}`) && highest(line.bytes, columns) <= props.ceiling(line));
  const toggle = (line: GaugeLine) => {
    const others = switches.filter((name) => name.replace(/^-/, "") !== line.name);
    url?.update({ lines: [...others, `${isShown(line) ? "-" : ""}${line.name}`].join() });
  };
  const lines = timeline?.lines.filter(isShown) ?? [];
  const canvas = useCanvas(
    [width, height],
    (painter) =>
      timeline && drawTimeline(painter, { timeline, axis, height, columns, lines, marks }),
    [columns, url?.state.lines],
  );
  const column = hover ? (columns[axis.pixel(hover.x)] ?? -1) : -1;
  return (
    <div class="plot" ref={frame} aria-busy={props.isBusy === true || !width}>
      <canvas aria-label={props.label} {...canvas} {...handlers} />
      {props.children}
      {brushed && <div class="brushed" style={brushed} />}
      {timeline && hover && column >= 0 && (
        <Tooltip at={hover} width={width}>
          <Readout timeline={timeline} column={column} time={props.describe(column, hover.x)} />
        </Tooltip>
      )}
      {timeline ? (
        <Legend timeline={timeline} columns={columns} isShown={isShown} onToggle={toggle} />
      ) : (
        <ul class="legend" />
      )}
    </div>
  );
}

interface SampledProps extends Pick<Props, "label" | "height" | "url"> {
  timeline: Timeline;
  flags?: Marks["flags"];
}

/** A chart of samples, which has no instants to pick. Its times count from the recording's start. */
export function SampledChart({ timeline, flags = [], ...rest }: SampledProps): JSX.Element {
  const [frame, width] = useWidth();
  const to = Math.max(timeline.range.to, timeline.range.from + 1);
  const range: Range = { ...timeline.range, to };
  const axis = new TimeAxis(range, width);
  const most = timeline.totals.reduce((most, total) => Math.max(most, total), 0);
  const isLimit = (line: GaugeLine) => line.name !== "RSS";
  return (
    <Chart
      {...rest}
      timeline={timeline}
      placement={{ frame, width, axis, columns: useColumns(timeline, axis) }}
      marks={{ isTimed: true, originNs: 0, flags }}
      gestures={useGestures(undefined, axis, () => undefined)}
      ceiling={(line) => (isLimit(line) ? 4 * most : Infinity)}
      describe={(column) => duration(timeline.times[column] ?? 0)}
    />
  );
}
