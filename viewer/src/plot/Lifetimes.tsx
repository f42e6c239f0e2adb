// Single blocks under the timeline: each as long as it lived, and the taller the larger.

import type { JSX } from "preact";
import { useMemo } from "preact/hooks";

import { type ViewModel, useViewModel } from "../app/model";
import { backend } from "../data/backend";
import type * as Data from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { count, isLine, size, title } from "../format";
import { layerVariable, SiteName } from "../ui/figures";
import { Failure } from "../ui/states";
import { type Painter, TimeAxis, useCanvas, useWidth } from "./canvas";
import { type Point, useGestures } from "./gestures";
import { HEIGHT, place, type Placed } from "./packing";
import { Cursor, Tooltip } from "./overlays";

const MAX_LIFETIMES = 500;
/** Layers too dark for black text. */
const DARK_LAYERS = [0, 7];

function drawBlock(painter: Painter, at: Placed, name: Data.Name | undefined, by: Data.Stacking) {
  const { context, colour } = painter;
  const layer = name?.layers?.[by];
  const width = Math.max(at.right - at.left - 1, 1.5);
  context.fillStyle = colour(layerVariable(layer));
  context.fillRect(at.left, at.top + 1, width, at.height - 1);
  if (at.height < 13) return;
  const called =
    name?.label ?? name?.scope ?? (isLine(name?.location) ? name.location : title(name));
  const texts = [`${called}  ${size(at.block.bytes)}`, called, size(at.block.bytes)];
  const text = texts.find((text) => context.measureText(text).width < width - 8);
  if (!text) return;
  const ink = layer == null ? colour("--text") : DARK_LAYERS.includes(layer) ? "#fff" : "#000";
  Object.assign(context, { fillStyle: ink, textAlign: "left", textBaseline: "middle" });
  context.fillText(text, at.left + 4, at.top + at.height / 2 + 1);
}

export function Lifetimes(): JSX.Element {
  const model = useViewModel();
  const { about, range } = model;
  const answer = useAnswer({ ask: "lifetimes", ...about, range, limit: MAX_LIFETIMES });
  const [frame, width] = useWidth();
  const axis = new TimeAxis(model.range, width);
  const { rows = [], names = {}, count: all = null } = answer.value ?? {};
  const placed = useMemo(
    () => place(rows, axis),
    [answer.value, axis.range.from, axis.range.to, width],
  );
  const chosen = placed.find(({ block }) => model.blockAddress(block) === model.state.block);

  const draw = (painter: Painter) => {
    const { context, colour } = painter;
    for (const at of placed) drawBlock(painter, at, names[at.block.site], model.by);
    if (!chosen) return;
    Object.assign(context, { strokeStyle: colour("--text"), lineWidth: 2 });
    const { left, right, top, height } = chosen;
    context.strokeRect(left - 0.5, top + 0.5, right - left, height);
  };
  const canvas = useCanvas([width, HEIGHT], draw, [placed, chosen, model.by]);

  const blockAt = ({ x, y }: Point) => {
    const level = placed.filter((at) => at.top <= y && y < at.top + at.height);
    const within = (slack: number) =>
      level.find((at) => at.left - slack <= x && x < at.right + slack);
    return (within(0) ?? within(3))?.block;
  };
  const { handlers, hover, brushed } = useGestures(model, axis, (point) =>
    model.chooseBlock(blockAt(point)),
  );
  const hovered = hover && blockAt(hover);
  const style = { height: HEIGHT, cursor: hovered ? "pointer" : undefined };
  const lived = ({ origin, died, lived }: Data.Block) =>
    origin === "older"
      ? "older than the trace"
      : died === null
        ? "never freed"
        : `lived ${model.span(lived)}`;

  return (
    <div class="plot lifetimes" ref={frame} aria-busy={answer.isLoading}>
      <p class="caption">
        <b>Blocks</b> {answer.value && caption(model, placed.length, all)}
      </p>
      {answer.error ? (
        <Failure error={answer.error} />
      ) : (
        <canvas aria-label="Lifetimes of single blocks" {...canvas} {...handlers} style={style} />
      )}
      <Cursor axis={axis} bottom={0} height={HEIGHT} />
      {brushed && <div class="brushed" style={brushed} />}
      {hover && hovered && (
        <Tooltip at={hover} width={width}>
          <div class="row heading">
            <span>{lived(hovered)}</span>
            <b>{size(hovered.bytes)}</b>
          </div>
          <SiteName name={names[hovered.site]} by={model.by} />
        </Tooltip>
      )}
    </div>
  );
}

function caption(model: ViewModel, shown: number, all: number | null): string {
  if (all === 0) return "none in this range";
  const which =
    shown === all
      ? `all ${count(all)}`
      : `${count(shown)} of ${all === null ? "the largest" : count(all)}`;
  const zoom = shown !== all && backend.live ? "; zoom in for others" : "";
  const hint = model.isCompacted ? "; most were compacted" : zoom;
  return `${which}, each as long as it lived${hint}`;
}
