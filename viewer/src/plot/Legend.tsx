// The names of a timeline's layers and lines, and their figures under the pointer.

import type { JSX } from "preact";

import type { GaugeLine, Timeline } from "../data/types";
import { size } from "../format";
import { Swatch } from "../ui/figures";
import { highest, LINE_STYLES } from "./draw";

interface Props {
  timeline: Timeline;
  columns: Int32Array;
  isShown: (line: GaugeLine) => boolean;
  onToggle: (line: GaugeLine) => void;
}

/** Where layers are several lines of one function, the lines alone tell them apart. */
function shortened(name: string, { layers }: Timeline): string {
  const [, start = "", line = name] = /^(.+ \()(.+:\d+)\)$/.exec(name) ?? [];
  return layers.filter((layer) => layer.name.startsWith(start)).length > 1 ? line : name;
}

export function Legend({ timeline, columns, isShown, onToggle }: Props): JSX.Element {
  return (
    <ul class="legend">
      {timeline.layers.map(({ name, colour }) => (
        <li title={name}>
          <Swatch colour={colour} />
          <span>{shortened(name, timeline)}</span>
        </li>
      ))}
      {timeline.lines
        .filter(({ bytes }) => highest(bytes, columns) > 0)
        .map((line) => (
          <li>
            <button
              aria-pressed={isShown(line)}
              title={`${isShown(line) ? "Hide" : "Show"} this line`}
              onClick={() => onToggle(line)}
            >
              <LineSample name={line.name} />
              {line.name}
              {line.is_sampled && <span class="dim">sampled</span>}
              {!isShown(line) && ` ${size(highest(line.bytes, columns))}`}
            </button>
          </li>
        ))}
    </ul>
  );
}

function LineSample({ name }: { name: string }) {
  const { dashes = [], variable = "--text" } = LINE_STYLES[name] ?? {};
  return (
    <svg class="sample" viewBox="0 0 18 4" aria-hidden="true" stroke={`var(${variable})`}>
      <path d="M0 2h18" stroke-width="1.5" stroke-dasharray={dashes.join(" ")} />
    </svg>
  );
}

export function Readout(props: { timeline: Timeline; column: number; time: string }): JSX.Element {
  const { timeline, column, time } = props;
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
