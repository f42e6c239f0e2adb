import type { JSX } from "preact";
import { useState } from "preact/hooks";

import { useViewModel } from "../app/model";
import type { Frame } from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { Location } from "../ui/figures";
import { Loaded } from "../ui/states";

export function Stack({ site, heading }: { site: number; heading: string }): JSX.Element {
  const { process } = useViewModel().about;
  const answer = useAnswer({ ask: "stacks", process, sites: [site] });
  return (
    <Loaded answer={answer}>
      {({ frames, stacks }) => {
        const [[shown, own] = []] = Object.entries(stacks);
        if (!own?.frames.length) return <p class="dim">No stack was recorded.</p>;
        return (
          <>
            <h3>{heading}, innermost first</h3>
            <Frames key={shown} frames={own.frames.flatMap((number) => frames[number] ?? [])} />
          </>
        );
      }}
    </Loaded>
  );
}

/** Shows the user's frames, or the libraries' if there are none, and collapses the other runs. */
function Frames({ frames }: { frames: Frame[] }) {
  const [opened, setOpened] = useState<number[]>([]);
  const closest = ["user", "library"].find((owner) =>
    frames.some((frame) => frame.owner === owner),
  );
  const runs: { isCollapsed: boolean; frames: Frame[] }[] = [];
  for (const frame of frames) {
    const [last, isCollapsed] = [runs.at(-1), closest !== undefined && frame.owner !== closest];
    if (last?.isCollapsed === isCollapsed) last.frames.push(frame);
    else runs.push({ isCollapsed, frames: [frame] });
  }
  return (
    <ol class="stack">
      {runs.map((run, index) =>
        run.isCollapsed && run.frames.length > 1 && !opened.includes(index) ? (
          <li>
            <button onClick={() => setOpened([...opened, index])}>
              {run.frames.length} {closest === "user" ? "library" : "runtime"} frames
            </button>
          </li>
        ) : (
          run.frames.map(({ function: name, file, line, module }) => (
            <li class={run.isCollapsed ? "frame dim" : "frame"}>
              <span>{name}</span>
              {file ? (
                <Location path={file} line={line} />
              ) : (
                module && <Location path={module} parts={1} />
              )}
            </li>
          ))
        ),
      )}
    </ol>
  );
}
