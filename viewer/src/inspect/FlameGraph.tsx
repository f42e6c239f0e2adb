import type { JSX } from "preact";
import { useState } from "preact/hooks";

import { NO_CHOICE, useViewModel } from "../app/model";
import type { Flame, FlameFrame } from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { counted, percent, size } from "../format";
import { Empty, Loaded } from "../ui/states";
import { Total } from "./tables";

const ROW = 22;
/** Of the width. A narrower frame appears when one around it is clicked. */
const MIN_WIDTH = 0.004;

export function FlameGraph(): JSX.Element {
  const { about, when, frames, state } = useViewModel();
  const answer = useAnswer({ ask: "flame", ...about, when, frames, search: state.search });
  return <Loaded answer={answer}>{(flame) => <Graph flame={flame} />}</Loaded>;
}

function Graph({ flame }: { flame: Flame }) {
  const model = useViewModel();
  const focus = flame.frames.find(({ key }) => key === model.state.frame);
  const { offset: start = 0, bytes: width = flame.whole.bytes } = focus ?? {};
  const [showsOuter, setShowsOuter] = useState(false);
  // Callers that every stack shares tell nothing apart, so only the last two are kept.
  const shared = flame.frames.filter((frame) => frame.bytes > (1 - MIN_WIDTH) * flame.whole.bytes);
  const hidden = showsOuter || shared.length < 4 ? 0 : shared.length - 2;
  const shown = flame.frames.flatMap((frame) => {
    const from = Math.max(0, (frame.offset - start) / width);
    const to = Math.min(1, (frame.offset + frame.bytes - start) / width);
    return to - from >= MIN_WIDTH && frame.depth > hidden ? [{ frame, from, to }] : [];
  });
  const depth = shown.reduce((most, { frame }) => Math.max(most, frame.depth - hidden), 0);
  const describe = ({ name, location, bytes, blocks }: FlameFrame) => {
    const held = model.subject.counts_blocks ? ` in ${counted(blocks, "block")}` : "";
    return `${name} ${location ?? ""}\n${size(bytes)}${held}, ${percent(bytes, flame.whole.bytes)}`;
  };
  const choose = (frame?: FlameFrame) =>
    model.update({ ...NO_CHOICE, frame: frame === focus ? undefined : frame?.key });
  return (
    <>
      <p class="summary">
        <Total {...flame} />. Callers are above; click a frame to widen it.{" "}
        {hidden > 0 && <button onClick={() => setShowsOuter(true)}>{hidden} outer frames</button>}
        {focus && <button onClick={() => choose()}>Show all</button>}
      </p>
      {shown.length === 0 && <Empty title="Nothing here">Pick another instant or range.</Empty>}
      <div class="flame" role="group" aria-label="Flame graph" style={{ height: depth * ROW }}>
        {shown.map(({ frame, from, to }) => (
          <button
            class={`${frame.owner} ${focus && frame.depth < focus.depth ? "outer" : ""} ${frame.found ? "" : "unmatched"}`}
            style={{
              left: `${100 * from}%`,
              width: `${100 * (to - from)}%`,
              top: (frame.depth - hidden - 1) * ROW,
            }}
            title={describe(frame)}
            aria-pressed={frame === focus}
            onClick={() => choose(frame)}
          >
            {model.state.search && (
              <mark style={{ width: `${(100 * frame.found) / frame.bytes}%` }} />
            )}
            {to - from > 0.02 && (
              <span>
                {frame.name} <i>{frame.location}</i> <i>{size(frame.bytes)}</i>
              </span>
            )}
          </button>
        ))}
      </div>
    </>
  );
}
