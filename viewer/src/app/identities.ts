// Turns the positions in answers into identities for the address, and back.

import type { Overview, PoolSetInfo } from "../data/types";
import type { State } from "./state";

/** A pool set as the address names it. */
export function poolState({ subjects }: Overview, subject: PoolSetInfo): State {
  const namesakes = subjects.filter(
    (it) => it.device === subject.device && it.pool === subject.pool,
  );
  const earlier = namesakes.indexOf(subject);
  const pool = `${subject.pool ?? "*"}${earlier > 0 ? `#${earlier + 1}` : ""}`;
  return { device: subject.device, pool };
}

/** The pool set that the address names or, as each rank has a GPU of its own, the closest to it. */
export function subjectOf(overview: Overview, { device, pool }: State): PoolSetInfo | undefined {
  const family = (name?: string) => name?.split(":")[0];
  const named = overview.subjects.filter((it) => poolState(overview, it).pool === pool);
  return (
    named.find((it) => it.device === device) ??
    named.find((it) => family(it.device) === family(device)) ??
    overview.subjects.find((it) => it.id === overview.first_subject)
  );
}

/**
 * An event's number in the whole run, which compaction does not change. One that compaction has
 * retained has no such number, and is named by its position and that compaction.
 */
export function lastingNumber({ compaction }: Overview, event: number): string {
  const { at = { event: 0 }, dropped_events: dropped = 0 } = compaction ?? {};
  return event >= at.event ? String(event + dropped) : `${event}c${at.event + dropped}`;
}

/** The reverse, unless the event has since been compacted. */
export function eventOf(overview: Overview, lasting: string): number | undefined {
  const number = parseInt(lasting);
  const candidates = [number, number - (overview.compaction?.dropped_events ?? 0)];
  const isIt = (event: number) => event >= 0 && lastingNumber(overview, event) === lasting;
  return candidates.find((event) => event <= overview.end.event && isIt(event));
}
