import type { JSX } from "preact";

import { useScene } from "../app/scene";
import { subjectName } from "../format";
import { Segmented } from "../ui/controls";

/** The controls above a plot that zooms. */
export function Toolbar(): JSX.Element {
  const scene = useScene();
  const { from, to } = scene.range;
  const { stackings } = scene.subject;
  const isZoomed = scene.state.range !== undefined;
  return (
    <div class="toolbar">
      <h2>{subjectName(scene.subject)}</h2>
      <span class="dim">by {stackings.length === 1 && scene.by}</span>{" "}
      {stackings.length > 1 && (
        <Segmented
          label="Stack by"
          value={scene.by}
          options={stackings.map((by) => [by, by])}
          onChange={(by) => scene.update({ by })}
        />
      )}
      <span class="dim spacer hint">
        {isZoomed
          ? `${scene.span(to - from)} of ${scene.span(scene.whole.to - scene.whole.from)}`
          : "Drag or scroll to zoom; click to pick an instant"}
      </span>
      <button onClick={() => scene.zoomToPeak()}>Zoom to peak</button>
      <button disabled={!isZoomed} onClick={() => scene.update({ range: undefined })}>
        Whole run
      </button>
    </div>
  );
}
