// The mouse on a plot: a drag or the wheel zooms, a drag with Shift pans, and a click picks.

import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";

import type { ViewModel } from "../app/model";
import type { State } from "../app/state";
import type { Range } from "../data/types";
import type { TimeAxis } from "./canvas";

export interface Point {
  x: number;
  y: number;
}

interface Drag {
  startX: number;
  /** The range when a pan began. */
  panned?: Range;
}

export interface Gestures {
  handlers: JSX.HTMLAttributes<HTMLCanvasElement>;
  hover?: Point;
  /** The pixels being dragged across. */
  brushed?: { left: number; width: number };
}

/** A shorter drag is a click. */
const MIN_DRAG = 4;
const WHEEL_LINE = 30;

export function useGestures(
  model: ViewModel | undefined,
  axis: TimeAxis,
  onClick: (point: Point) => void,
): Gestures {
  const [pointer, setPointer] = useState<Point>();
  const [drag, setDrag] = useState<Drag>();
  /** The state before each of the last two clicks, which a double-click must not have changed. */
  const beforeClicks = useRef<State[]>([]);
  const click = (at: Point) => {
    beforeClicks.current = [...beforeClicks.current.slice(-1), model?.state ?? {}];
    onClick(at);
  };
  const point = (event: MouseEvent) => ({ x: event.offsetX, y: event.offsetY });
  const brushTo = (x: number) =>
    model && drag && !drag.panned && Math.abs(x - drag.startX) >= MIN_DRAG
      ? { left: Math.min(x, drag.startX), width: Math.abs(x - drag.startX) }
      : undefined;

  const handlers: Gestures["handlers"] = {
    onPointerDown(event) {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      setDrag({ startX: event.offsetX, panned: event.shiftKey ? axis.range : undefined });
    },
    onPointerMove(event) {
      setPointer(point(event));
      if (!drag?.panned) return;
      const moved = axis.ns(drag.startX) - axis.ns(event.offsetX);
      model?.show(drag.panned.from + moved, axis.span);
    },
    onPointerUp(event) {
      const brushed = brushTo(event.offsetX);
      if (brushed) {
        const from = Math.max(axis.ns(brushed.left), axis.range.from);
        model?.show(from, Math.min(axis.ns(brushed.left + brushed.width), axis.range.to) - from);
      } else if (drag && !drag.panned) click(point(event));
      setDrag(undefined);
    },
    onPointerCancel: () => setDrag(undefined),
    onPointerLeave: () => setPointer(undefined),
    onDblClick: () => model?.update({ ...beforeClicks.current[0], range: undefined }),
    onWheel(event) {
      // With nothing to zoom out to, the wheel is left to scroll the page.
      if (!model || (!model.isZoomed && event.deltaY > 0 && !event.ctrlKey)) return;
      event.preventDefault();
      const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_LINE;
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        model.show(axis.range.from + (event.deltaX * unit * axis.span) / axis.pixels, axis.span);
      } else {
        // A pinch arrives as a wheel with Ctrl, in much smaller steps.
        const speed = event.ctrlKey ? 0.01 : 0.003;
        model.zoom(Math.exp(event.deltaY * unit * speed), axis.ns(event.offsetX));
      }
    },
  };
  return { handlers, hover: drag ? undefined : pointer, brushed: pointer && brushTo(pointer.x) };
}
