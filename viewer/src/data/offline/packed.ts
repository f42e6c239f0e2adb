// The answers that were packed into the page.

import type { AnswerTo, PackedAnswer, Query, Reply } from "../types";

/** The answer exists, but not in this file. */
export class LeftOut extends Error {
  constructor() {
    super("Open the recording with floodmark view to see it.");
  }
}

/** The fields that must be equal for one query's answer to serve another. */
const FIXED = "ask process subject by when frames group order key file old new".split(" ");

function identity(query: Query): string {
  return JSON.stringify(FIXED.map((field) => (query as Record<string, unknown>)[field]));
}

export class Packed {
  readonly all: PackedAnswer[];
  private readonly byIdentity = new Map<string, PackedAnswer[]>();
  private readonly replies = new Map<PackedAnswer, Promise<Reply<unknown>>>();

  constructor(json: string) {
    this.all = JSON.parse(json) as PackedAnswer[];
    for (const entry of this.all)
      this.byIdentity.set(identity(entry.query), [...this.like(entry.query), entry]);
  }

  /** In the order of packing. */
  like(query: Query): PackedAnswer[] {
    return this.byIdentity.get(identity(query)) ?? [];
  }

  has(query: Query): boolean {
    return this.like(query).length > 0;
  }

  /** The answer in `entry`, which defaults to the first that is like the query. */
  async answer<Q extends Query>(query: Q, entry = this.like(query)[0]): Promise<AnswerTo<Q>> {
    if (!entry) throw new LeftOut();
    const unpacking = this.replies.get(entry) ?? unpack(entry);
    this.replies.set(entry, unpacking);
    const reply = await unpacking;
    if ("error" in reply) throw new Error(reply.error);
    return reply.answer as AnswerTo<Q>;
  }
}

async function unpack(entry: PackedAnswer): Promise<Reply<unknown>> {
  const bytes = Uint8Array.from(atob(entry.packed), (letter) => letter.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(text).json()) as Reply<unknown>;
}
