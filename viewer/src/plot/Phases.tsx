// Start-up, each loop and teardown, under a timeline. Choosing one zooms to it.

import type { JSX } from "preact";

import { useViewModel } from "../app/model";
import { LEFT, type TimeAxis } from "./canvas";

const MIN_WIDTH = 3;

export function Phases({ axis }: { axis: TimeAxis }): JSX.Element | null {
  const model = useViewModel();
  const { phases } = model.overview;
  if (phases.length === 0) return null;
  const x = (ns: number) => Math.min(Math.max(axis.x(ns), LEFT), LEFT + axis.pixels);
  const shown = phases.flatMap((phase, at) => {
    const end = phases[at + 1]?.ns ?? model.whole.to;
    const isVisible = phase.ns <= axis.range.to && end > axis.range.from;
    return isVisible ? { ...phase, end } : [];
  });
  return (
    <div class="phases" role="group" aria-label="Phases">
      <span class="dim">phase</span>
      {shown.map(({ name, line, ns, end }) => (
        <button
          style={{ left: x(ns), width: Math.max(x(end) - x(ns) - 1, MIN_WIDTH) }}
          title={line ? `${name}, through ${line}` : name}
          onClick={() => {
            model.show(ns, end - ns);
            if (model.state.view !== "map") model.update({ view: "timeline" });
          }}
        >
          <span>
            {name} <i>{line}</i>
          </span>
        </button>
      ))}
    </div>
  );
}
