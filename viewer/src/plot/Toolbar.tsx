import type { JSX } from "preact";

import { useViewModel } from "../app/model";
import { subjectName } from "../format";
import { Segmented } from "../ui/controls";

/** The controls above a plot that zooms. */
export function Toolbar(): JSX.Element {
  const model = useViewModel();
  const { from, to } = model.range;
  const { stackings } = model.subject;
  const stackBy = (by: typeof model.by) => model.update({ by });
  const { isZoomed } = model;
  return (
    <div class="toolbar">
      <h2>{subjectName(model.subject)}</h2>
      <span class="dim">by {stackings.length === 1 && model.by}</span>{" "}
      {stackings.length > 1 && (
        <Segmented label="Stack by" value={model.by} options={stackings} onChange={stackBy} />
      )}
      <span class="dim spacer hint">
        {isZoomed
          ? `${model.span(to - from)} of ${model.span(model.whole.to - model.whole.from)}`
          : "Drag or scroll to zoom; click to pick an instant"}
      </span>
      <button onClick={() => model.zoomToPeak()}>Zoom to peak</button>
      <button disabled={!isZoomed} onClick={() => model.update({ range: undefined })}>
        Whole run
      </button>
    </div>
  );
}
