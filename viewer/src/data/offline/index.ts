// Answers from what was packed into the page. An answer is the server's, or it is left out: a list
// that was cut is never searched or sorted.

import type { Backend } from "../backend";
import type { About, AnswerTo, Block, Query, QueryOf, Rows, When } from "../types";
import { LeftOut, Packed } from "./packed";
import { details, normalised, sitesOf, sorted, stackOf, table, total, underFrames } from "./sites";

type Selection = About & { when: When };

const LARGEST: Rows = { search: "", sort: "bytes", ascending: false, limit: 1 };

function isAsPacked({ search, sort, ascending }: Rows): boolean {
  return normalised(search) === "" && sort === "bytes" && !ascending;
}

/** A test for the blocks that a searched address lies in. */
function addressTest(search: string): ((block: Block) => boolean) | undefined {
  if (!/^0x[\da-f]{1,16}$/.test(normalised(search))) return undefined;
  return ({ handle, bytes }) => {
    const offset = BigInt(normalised(search)) - BigInt(`0x${handle}`);
    return offset >= 0 && offset < Math.max(bytes, 1);
  };
}

class Answers {
  constructor(private readonly packed: Packed) {}

  private async allBlocks({ process, subject, when }: Selection) {
    const all = await this.packed.answer({ ask: "blocks", process, subject, when, rows: LARGEST });
    if (all.rows.length < all.count) throw new LeftOut();
    return all;
  }

  private async sites({ process, subject, when }: Selection, search: string, byAddress = true) {
    const amounts = await this.packed.answer({ ask: "siteamounts", process, subject, when });
    const list = await this.packed.answer({ ask: "sitelist", process, subject });
    const test = byAddress && addressTest(search);
    const blocks = test ? (await this.allBlocks({ process, subject, when })).rows.filter(test) : [];
    const found = blocks.map((block) => block.site);
    return sitesOf(list, amounts, search, found);
  }

  async siteTable(query: QueryOf<"sites">) {
    if (isAsPacked(query.rows) && this.packed.has(query)) {
      const first = await this.packed.answer(query);
      const { process, subject } = query;
      const isEnough = Math.min(query.rows.limit, first.count) <= first.rows.length;
      if (isEnough || !this.packed.has({ ask: "sitelist", process, subject }))
        return { ...first, rows: first.rows.slice(0, query.rows.limit) };
    }
    return table(await this.sites(query, query.rows.search), query.group, query.rows);
  }

  async details({ process, subject, when, choice, search }: QueryOf<"details">) {
    const sites = await this.sites({ process, subject, when }, search);
    if (choice !== "largest" && "frame" in choice) {
      const [frames, key] = choice.frame;
      const flame = await this.packed.answer({ ask: "flame", process, subject, when, frames });
      const at = flame.frames.findIndex((frame) => frame.key === key);
      return details(underFrames(flame, sites)[at] ?? [], flame.frames[at]?.name ?? null);
    }
    const key = choice === "largest" ? table(sites, "line", LARGEST).rows[0]?.key : choice.site;
    const isChosen = ({ named, stack_key }: (typeof sites)[number]) =>
      [named.line_key, named.widest_key, stack_key].some((own) => own === key);
    return details(sites.filter(isChosen), null);
  }

  async flame(query: QueryOf<"flame">) {
    const flame = await this.packed.answer(query);
    if (normalised(query.search ?? "") === "") return flame;
    const sites = await this.sites(query, query.search ?? "");
    const found = sites.filter((site) => site.matches && site.bytes > 0);
    const under = underFrames(flame, found);
    const frames = flame.frames.map((it, at) => ({ ...it, found: total(under[at] ?? []).bytes }));
    return { ...flame, found: total(found), frames };
  }

  async blocks(query: QueryOf<"blocks">) {
    const { search, sort, ascending, limit } = query.rows;
    if (isAsPacked(query.rows)) {
      const first = await this.packed.answer(query);
      return { ...first, rows: first.rows.slice(0, limit) };
    }
    const [all, test] = [await this.allBlocks(query), addressTest(search)];
    const sites = new Map((await this.sites(query, search, false)).map((it) => [it.site, it]));
    const rows = all.rows.filter((block) => sites.get(block.site)?.matches || test?.(block));
    const rank = ({ site, bytes, born, lived, handle, last_event }: Block) => {
      const [address, name] = [BigInt(`0x${handle}`), sites.get(site)?.named.rank];
      const columns: Record<string, number | bigint | undefined> = { born, address, name };
      const first = sort === "lifetime" ? lived : (columns[sort] ?? 0);
      return [first, bytes, -born, -address, -last_event];
    };
    return {
      ...all,
      found: total(rows.map(({ bytes }) => ({ bytes, blocks: 1 }))),
      count: rows.length,
      rows: sorted(rows, rank, ascending).slice(0, limit),
    };
  }

  /** Any block that the page has listed can be chosen. */
  async block({ process, subject, handle, event }: QueryOf<"block">) {
    for (const entry of this.packed.all) {
      const { query } = entry;
      const hasBlocks = query.ask === "blocks" || query.ask === "lifetimes" || query.ask === "map";
      if (!hasBlocks || query.process !== process || query.subject !== subject) continue;
      const own = await this.packed.answer(query, entry).catch(() => undefined);
      if (!own) continue;
      const pieces = "segments" in own ? own.segments.flatMap((segment) => segment.pieces) : [];
      const blocks = "rows" in own ? own.rows : pieces.map((piece) => piece.block);
      const rows = blocks.filter((it) => it.handle === handle && it.last_event === event);
      if (rows.length) return { count: 1, rows, names: own.names };
    }
    throw new LeftOut();
  }

  async stacks({ process, sites }: QueryOf<"stacks">) {
    for (const entry of this.packed.all) {
      if (entry.query.ask !== "sitelist" || entry.query.process !== process) continue;
      const list = await this.packed.answer(entry.query, entry);
      const own = list.sites.filter(({ site }) => sites.includes(site));
      if (own.length < sites.length) continue;
      const stack = (it: (typeof own)[number]) => [
        it.site,
        { name: list.names[it.name]?.info, frames: stackOf(list, it) },
      ];
      return { frames: list.frames, stacks: Object.fromEntries(own.map(stack)) as object };
    }
    throw new LeftOut();
  }

  /** The closest view that covers a range. It tells its own range, and is drawn as coarse as it is. */
  async plot(query: QueryOf<"timeline" | "lifetimes">) {
    const { from, to } = query.range;
    const all = this.packed.like(query);
    const ranges = all.map((entry) => (entry.query as typeof query).range);
    const at = ranges.findLastIndex((own) => own.from <= from && own.to >= to);
    const answer = await this.packed.answer(query, all[Math.max(at, 0)]);
    const isSame = ranges[at]?.from === from && ranges[at].to === to;
    return "count" in answer && !isSame ? { ...answer, count: null } : answer;
  }

  async map(query: QueryOf<"map">) {
    const map = await this.packed.answer(query);
    return { ...map, segments: map.segments.slice(0, query.limit) };
  }

  ask(query: Query): Promise<unknown> {
    switch (query.ask) {
      case "sites":
        return this.siteTable(query);
      case "details":
        return this.details(query);
      case "flame":
        return this.flame(query);
      case "blocks":
        return this.blocks(query);
      case "block":
        return this.block(query);
      case "stacks":
        return this.stacks(query);
      case "map":
        return this.map(query);
      case "timeline":
      case "lifetimes":
        return this.plot(query);
      default:
        return this.packed.answer(query);
    }
  }
}

export function offlineBackend(json: string): Backend {
  const packed = new Packed(json);
  const answers = new Answers(packed);
  const tables = (process: number) =>
    packed.all.flatMap(({ query, at }) =>
      query.ask === "sites" && query.process === process ? { subject: query.subject, at } : [],
    );
  return {
    ask: <Q extends Query>(query: Q) => answers.ask(query) as Promise<AnswerTo<Q>>,
    kept: {
      instants: ({ process, subject }) =>
        tables(process).flatMap((own) => (own.subject === subject && own.at) || []),
      hasProcess: (process) => tables(process).length > 0,
    },
  };
}
