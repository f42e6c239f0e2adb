// The chosen process and pool set (the `subject`), with the state's defaults filled in.

import { createContext } from "preact";
import { useContext } from "preact/hooks";

import { backend } from "../data/backend";
import type * as Data from "../data/types";
import { count, duration } from "../format";
import { eventOf, lastingNumber, poolState } from "./identities";
import type { State, UrlState } from "./state";

/** Clears the chosen site, frame and block. */
export const NO_CHOICE: State = { site: undefined, frame: undefined, block: undefined };
/** Clears the instant too, which a change of subject makes invalid. */
export const NO_SELECTION: State = { ...NO_CHOICE, at: undefined };

export interface Session extends UrlState {
  contents: Data.Contents;
}

/** An instant that has a name, which is how the address holds it. */
export interface NamedInstant {
  name: string;
  words: string;
  at: Data.Instant;
  when: Data.When;
}

export class ViewModel implements Session {
  readonly contents: Data.Contents;
  readonly state: State;
  readonly update: Session["update"];
  readonly amend: Session["amend"];
  readonly about: Data.About;
  /** The whole run, never empty. */
  readonly whole: Data.Range;

  constructor(
    session: Session,
    process: number,
    readonly processInfo: Data.ProcessInfo,
    readonly overview: Data.Overview,
    readonly subject: Data.PoolSetInfo,
  ) {
    ({ contents: this.contents, state: this.state } = session);
    ({ update: this.update, amend: this.amend } = session);
    this.about = { process, subject: subject.id };
    const { from, to } = overview.range;
    this.whole = { from, to: Math.max(to, from + 1) };
  }

  /** The same model with other parts of the state, or of another subject. */
  with(change: State, subject = this.subject): ViewModel {
    const { contents, update, amend, processInfo, overview } = this;
    const session = { contents, update, amend, state: { ...this.state, ...change } };
    return new ViewModel(session, this.about.process, processInfo, overview, subject);
  }

  /** The change that chooses a subject. */
  choosing(subject: Data.PoolSetInfo): State {
    return { ...NO_SELECTION, ...poolState(this.overview, subject) };
  }

  /** The part of the chosen range that lies within the run. */
  get range(): Data.Range {
    const { whole, state } = this;
    const from = Math.max(whole.from, state.range?.from ?? 0);
    const to = Math.min(whole.to, state.range?.to ?? Infinity);
    return from < to ? { from, to } : whole;
  }

  get isZoomed(): boolean {
    return this.range.to - this.range.from < this.whole.to - this.whole.from;
  }

  get by(): Data.Stacking {
    const { stackings } = this.subject;
    return stackings.find((by) => by === this.state.by) ?? stackings[0] ?? "site";
  }

  get frames(): Data.Frames {
    const { frames } = this.subject;
    return frames.find((own) => own === this.state.frames) ?? frames[0] ?? "all";
  }

  get failure(): Data.Oom | undefined {
    return this.overview.ooms.find((oom) => oom.subject === this.subject.id);
  }

  /** The failure that the subject did not recover from. */
  get fatal(): Data.Oom | undefined {
    return this.failure?.recovered ? undefined : this.failure;
  }

  /** The default first. */
  get namedInstants(): NamedInstant[] {
    const { subject, failure, overview } = this;
    const { teardown, end } = overview;
    const named = (name: string, words: string, at: Data.Instant, when?: Data.When) => [
      { name, words, at, when: when ?? { event: at.event } },
    ];
    const failed = failure ? named("failure", "when it ran out", failure.at) : [];
    const ends = [
      ...(teardown ? named("teardown", "at the end", teardown) : []),
      ...named("end", teardown ? "after teardown" : "at the end", end, "end"),
    ];
    return [
      ...(this.fatal ? failed : []),
      ...(subject.peak_bytes === null ? [] : named("peak", "at the peak", subject.peak, "peak")),
      ...(this.fatal ? [] : failed),
      ...(subject.end_bytes === null ? [] : ends),
    ];
  }

  /** The instant in the address, unless the recording no longer has it. */
  private get addressed(): NamedInstant | undefined {
    const { at: name = "" } = this.state;
    const [lasting = "", ns] = name.split("-");
    if (ns === undefined) return this.namedInstants.find((named) => named.name === name);
    const event = eventOf(this.overview, lasting);
    if (event === undefined || event < (this.overview.compaction?.at.event ?? 0)) return undefined;
    const at = { event, ns: Number(ns) };
    return { name, words: `at ${this.time(at.ns)}`, at, when: { event } };
  }

  get hasLostInstant(): boolean {
    return Boolean(this.state.at?.includes("-")) && !this.addressed;
  }

  get chosenInstant(): NamedInstant {
    const end = { name: "end", words: "at the end", at: this.overview.end, when: "end" } as const;
    return this.addressed ?? this.namedInstants[0] ?? end;
  }

  get instant(): Data.Instant {
    return this.chosenInstant.at;
  }

  /** Whether the source tells only what was allocated, and so has no instants. */
  get hasInstants(): boolean {
    return this.subject.peak_bytes !== null || this.subject.end_bytes !== null;
  }

  get isOverRange(): boolean {
    return !this.hasInstants || (this.state.over === "range" && this.subject.tells_allocated);
  }

  /** Whether the visible range reaches into the compacted part of a bounded recording. */
  get isCompacted(): boolean {
    return this.range.from < (this.overview.coarse_until ?? 0);
  }

  /** The visible range if the backend can answer for it, and otherwise the whole run. */
  get overRange(): Data.When {
    const canAnswer = backend.live && this.subject.has_timeline && !this.isCompacted;
    return this.isZoomed && canAnswer ? { range: this.range } : "run";
  }

  /** What the tables describe. */
  get when(): Data.When {
    return this.isOverRange ? this.overRange : this.chosenInstant.when;
  }

  /** Such as "live at the peak". */
  get whenWords(): string {
    if (!this.isOverRange) return `live ${this.chosenInstant.words}`;
    return this.overRange === "run" ? "allocated in the run" : "allocated in this range";
  }

  /** An instant, finely enough to place it in the visible range. */
  time(ns: number, grain = (this.range.to - this.range.from) / 1000): string {
    const since = Math.max(0, ns - this.overview.origin_ns);
    return this.overview.timed ? duration(since, grain) : `event ${count(Math.round(ns))}`;
  }

  span(ns: number): string {
    return this.overview.timed ? duration(ns) : `${count(ns)} events`;
  }

  /** An instant as the address holds it. */
  address({ event, ns }: Data.Instant): string {
    const named = this.namedInstants.find(({ at }) => at.event === event);
    return named?.name ?? `${lastingNumber(this.overview, event)}-${ns}`;
  }

  pick(at: Data.Instant): void {
    this.update({ at: this.address(at), over: undefined });
  }

  blockAddress(block: Data.Block): string {
    return `${block.handle}-${lastingNumber(this.overview, block.last_event)}`;
  }

  chooseBlock(block: Data.Block | undefined): void {
    this.update({ ...NO_CHOICE, block: block && this.blockAddress(block) });
  }

  chooseSite(site: Data.Key): void {
    this.update({ ...NO_CHOICE, site });
  }

  private get narrowest(): number {
    return this.overview.timed ? 1000 : 8;
  }

  /** Shows `width` nanoseconds from `from`, moved as needed to lie within the run. */
  show(from: number, width: number): void {
    const { whole } = this;
    const kept = Math.round(Math.max(width, this.narrowest));
    const start = Math.round(Math.min(Math.max(from, whole.from), whole.to - kept));
    const isWhole = kept >= whole.to - whole.from;
    this.update({ range: isWhole ? undefined : { from: start, to: start + kept } });
  }

  /** Scales the visible range, keeping `anchor` where it is. */
  zoom(factor: number, anchor: number): void {
    const { from, to } = this.range;
    const allowed = Math.max(factor, this.narrowest / (to - from));
    this.show(anchor - (anchor - from) * allowed, (to - from) * allowed);
  }

  zoomToPeak(): void {
    const width = Math.max((this.range.to - this.range.from) / 8, this.narrowest);
    this.show(this.subject.peak.ns - width / 2, width);
    this.update({ at: "peak", over: undefined });
  }
}

/** The same items, with those that belong to the user's choice in front. */
export function chosenFirst<T>(items: T[], isChosen: (item: T) => boolean): T[] {
  return items.toSorted((a, b) => Number(isChosen(b)) - Number(isChosen(a)));
}

export const ViewModelContext = createContext<ViewModel | null>(null);

export function useViewModel(): ViewModel {
  const model = useContext(ViewModelContext);
  if (!model) throw new Error("there is no view model");
  return model;
}
