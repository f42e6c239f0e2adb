// What the plots share: their size, their colours, and the time axis.

import type { JSX, RefObject } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";

import { ThemeContext } from "../app/theme";
import type { Range } from "../data/types";

/** The same for every plot, so that their time axes line up. */
export const LEFT = 66;
export const RIGHT = 12;
/** Above and below the layers of a timeline. */
export const [TOP, BOTTOM] = [22, 22];
const FONT = "11px system-ui, sans-serif";

/** Maps times to the pixels between the margins, and back. */
export class TimeAxis {
  readonly pixels: number;

  constructor(
    readonly range: Range,
    width: number,
  ) {
    this.pixels = Math.max(1, Math.floor(width) - LEFT - RIGHT);
  }

  get span(): number {
    return this.range.to - this.range.from;
  }

  x(ns: number): number {
    return LEFT + ((ns - this.range.from) / this.span) * this.pixels;
  }

  ns(x: number): number {
    return this.range.from + ((x - LEFT) / this.pixels) * this.span;
  }

  /** The pixel between the margins that is nearest to `x`. */
  pixel(x: number): number {
    return Math.min(Math.max(Math.floor(x) - LEFT, 0), this.pixels - 1);
  }

  has(ns: number): boolean {
    return ns >= this.range.from && ns <= this.range.to;
  }
}

export interface Painter {
  context: CanvasRenderingContext2D;
  /** The value of one of the style sheet's variables. */
  colour(variable: string): string;
}

export function label(
  painter: Painter,
  text: string,
  [x, y]: [number, number],
  variable = "--dim",
): void {
  painter.context.fillStyle = painter.colour(variable);
  painter.context.fillText(text, x, y);
}

export function useWidth(): [RefObject<HTMLDivElement>, number] {
  const element = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const measure = () => setWidth(element.current?.clientWidth ?? 0);
    const observer = new ResizeObserver(measure);
    if (element.current) observer.observe(element.current);
    measure();
    return () => observer.disconnect();
  }, []);
  return [element, width];
}

/** A canvas's props. Draws in CSS pixels at the screen's resolution, whenever `inputs` change. */
export function useCanvas(
  [width, height]: [number, number],
  draw: (painter: Painter) => void,
  inputs: unknown[],
): JSX.IntrinsicElements["canvas"] {
  const canvas = useRef<HTMLCanvasElement>(null);
  const theme = useContext(ThemeContext).name;
  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!context || width === 0) return;
    const [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (context.canvas.width !== across || context.canvas.height !== down) {
      Object.assign(context.canvas, { width: across, height: down });
    }
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width, height);
    context.font = FONT;
    const style = getComputedStyle(document.documentElement);
    draw({ context, colour: (variable) => style.getPropertyValue(variable) });
  }, [width, height, theme, ...inputs]);
  return { ref: canvas, role: "img", style: { height } };
}
