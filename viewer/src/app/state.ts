// Everything that the user has chosen. It lives in the URL's fragment, so a link restores it.
// It holds identities and never positions, which shift as a recording grows or is compacted.

import { useEffect, useRef, useState } from "preact/hooks";

import type { SegmentOrder, Stacking } from "../data/types";

export const VIEWS = ["overview", "timeline", "map", "growth", "whatif", "diff", "job"] as const;
export type View = (typeof VIEWS)[number];
export type Tab = "sites" | "blocks" | "flame";

/** What is absent has its default. */
export type State = { [Key in keyof typeof PARSERS]?: ReturnType<(typeof PARSERS)[Key]> };

const oneOf =
  <T extends string>(...choices: readonly T[]) =>
  (text: string) =>
    choices.find((choice) => choice === text);
const matching = (pattern: RegExp) => (text: string) => (pattern.test(text) ? text : undefined);
const anyText = (text: string) => text;
const key = matching(/^[\da-f]{1,16}$/);

const PARSERS = {
  view: oneOf(...VIEWS),
  process: key,
  device: anyText,
  pool: anyText,
  by: oneOf<Stacking>("pool", "role", "scope", "site"),
  range: (text: string) => {
    const [, from = NaN, to = NaN] = /^(\d+)-(\d+)$/.exec(text)?.map(Number) ?? [];
    return from < to ? { from, to } : undefined;
  },
  /** A name, or an event's lasting number and a time. */
  at: matching(/^(peak|failure|teardown|end|\d+(c\d+)?-\d+)$/),
  /** Whether the tables describe the visible range, and not the instant. */
  over: oneOf("range"),
  /** The lines of a plot that were switched on or, after a minus, off. */
  lines: anyText,
  tab: oneOf<Tab>("sites", "blocks", "flame"),
  frames: oneOf("yours", "libraries", "all", "scopes"),
  group: oneOf("line", "stack"),
  search: anyText,
  sort: oneOf("bytes", "blocks", "allocations", "change", "name", "born", "lifetime", "address"),
  order: oneOf("ascending"),
  segments: oneOf<SegmentOrder>("pinned", "free", "hole", "size", "address"),
  site: key,
  /** The widened frame of the flame graph. */
  frame: key,
  /** A block's handle, and the lasting number of an event after which it is live. */
  block: matching(/^[\da-f]{1,16}-\d+(c\d+)?$/),
  old: key,
  new: key,
  basis: oneOf("peak", "growth", "end", "allocated"),
};

/** Unsets everything. */
export const BLANK = read("");

function read(hash = location.hash): State {
  const fields = new URLSearchParams(hash.slice(1));
  const entries = Object.entries(PARSERS).map(([key, parse]) => {
    const text = fields.get(key);
    return [key, text === null ? undefined : parse(text)];
  });
  return Object.fromEntries(entries) as State;
}

export function href(state: State): string {
  const fields = new URLSearchParams();
  for (const [key, value] of Object.entries(state) as [string, State[keyof State]][]) {
    if (value) fields.set(key, typeof value === "object" ? `${value.from}-${value.to}` : value);
  }
  return `#${fields}`;
}

/** Browsers limit how often a page may change its address. */
const ADDRESS_DELAY_MS = 350;

export interface UrlState {
  state: State;
  /** Another view, process or pool is a new entry in the history; the rest amend the last. */
  update: (change: State) => void;
  /** For what the page settles by itself, which Back should not return from. */
  amend: (change: State) => void;
}

export function useUrlState(): UrlState {
  const [state, setState] = useState(read);
  const latest = useRef(state);
  const [timer, written] = [useRef(0), useRef(-Infinity)];

  const write = () => {
    clearTimeout(timer.current);
    written.current = performance.now();
    if (location.hash !== href(latest.current))
      history.replaceState(null, "", href(latest.current));
  };
  useEffect(() => {
    const follow = () => {
      clearTimeout(timer.current);
      setState((latest.current = read()));
    };
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);

  const amend = (change: State) => {
    setState((latest.current = { ...latest.current, ...change }));
    const wait = written.current + ADDRESS_DELAY_MS - performance.now();
    clearTimeout(timer.current);
    if (wait > 0) timer.current = setTimeout(write, wait);
    else write();
  };
  const update = (change: State) => {
    const [before, after] = [latest.current, { ...latest.current, ...change }];
    if ((["view", "process", "device", "pool"] as const).some((it) => before[it] !== after[it])) {
      write();
      history.pushState(null, "", href(after));
    }
    amend(change);
  };
  return { state, update, amend };
}
