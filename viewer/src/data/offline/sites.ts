// Searches, groups and sorts a packed list of sites. Which words match, which sites share a row
// and the order of names all come with the list, so only the sums are made here.

import type * as Data from "../types";

export interface Site extends Data.ListedSite, Data.SignedAmount {
  change: number;
  named: Data.ListedName;
  isEmpty: boolean;
  matches: boolean;
}

const MAX_PARTS = 50;

export function normalised(search: string): string {
  return search.toLowerCase().replace(/\s/g, "");
}

/** Every site with its figures. Those in `alsoMatching` have a block at a searched address. */
export function sitesOf(
  list: Data.SiteList,
  { rows }: Data.SiteAmounts,
  search: string,
  alsoMatching: number[] = [],
): Site[] {
  const text = normalised(search);
  const inFrame = list.frame_words.map((words) => words.includes(text));
  const inStack = [false];
  for (let node = 1; node < list.callers_of.length; node++)
    inStack.push(Boolean(inStack[list.callers_of[node] ?? 0] || inFrame[list.frame_of[node] ?? 0]));
  const amounts = new Map(rows.map(([site, ...amount]) => [site, amount]));
  return list.sites.flatMap((site) => {
    const [named, own] = [list.names[site.name], amounts.get(site.site)];
    if (!named) return [];
    const [bytes = 0, blocks = 0, change = 0] = own ?? [];
    const matches =
      named.words.includes(text) || Boolean(inStack[site.node]) || alsoMatching.includes(site.site);
    return { ...site, named, bytes, blocks, change, isEmpty: !own, matches };
  });
}

export function total(items: Data.SignedAmount[]): Data.SignedAmount {
  return { bytes: sum(items, "bytes"), blocks: sum(items, "blocks") };
}

function sum<Field extends string>(items: Record<Field, number>[], field: Field): number {
  return items.reduce((sum, item) => sum + item[field], 0);
}

type Rank = (number | bigint)[];

/** Sorts by lists of numbers, of which the first that differs decides. */
export function sorted<T>(items: T[], rank: (item: T) => Rank, isAscending: boolean): T[] {
  const order = (a: Rank, b: Rank) => {
    const at = a.findIndex((value, at) => value !== b[at]);
    return at < 0 ? 0 : (a[at] ?? 0) < (b[at] ?? 0) === isAscending ? -1 : 1;
  };
  const ranked = items.map((item) => ({ item, rank: rank(item) }));
  return ranked.sort((a, b) => order(a.rank, b.rank)).map(({ item }) => item);
}

/** The groups that have a site which is not empty, each with the largest of those. */
function grouped<Key>(sites: Site[], keyOf: (site: Site) => Key) {
  const groups = new Map<Key, Site[]>();
  for (const site of sites) {
    const group = groups.get(keyOf(site));
    if (group) group.push(site);
    else groups.set(keyOf(site), [site]);
  }
  return [...groups].flatMap(([key, all]) => {
    const held = all.filter((site) => !site.isEmpty);
    const [largest] = sorted(held, ({ bytes, site }) => [bytes, site], false);
    return largest ? { key, all, held, largest } : [];
  });
}

/** What is true of all these sites. */
function shared(sites: Site[]): Data.SiteInfo {
  const all = [...new Set(sites.map((site) => site.named.info))];
  const common = (objects: object[]) =>
    Object.entries(objects[0] ?? {}).filter(([field, value]) =>
      objects.every((it) => JSON.stringify(it[field as never]) === JSON.stringify(value)),
    );
  const unknown = Object.keys(all[0] ?? {}).map((field) => [field, null]);
  const layers = common(all.map((info) => info.layers ?? {}));
  const info = Object.fromEntries([...unknown, ...common(all)]) as Data.SiteInfo;
  return { ...info, layers: layers.length ? Object.fromEntries(layers) : undefined };
}

export function table(sites: Site[], by: Data.Group, wanted: Data.Rows): Data.Table<Data.SiteRow> {
  const found = sites.filter((site) => site.matches);
  const groups = grouped(found, (site) => (by === "line" ? site.named.line_key : site.stack_key));
  const rows = groups.map(({ key, all, held, largest }) => {
    const [allocations, change] = [sum(all, "allocations"), sum(all, "change")];
    const row = { key, site: largest.site, sites: held.length, ...total(all), allocations, change };
    return { row, held, name: largest.named.rank };
  });
  const rank = ({ row, name }: (typeof rows)[number]) => {
    const columns: Partial<Record<Data.Sort, number>> = { ...row, name };
    return [columns[wanted.sort] ?? row.bytes, row.bytes, row.allocations, -row.site];
  };
  const shown = sorted(rows, rank, wanted.ascending).slice(0, wanted.limit);
  return {
    whole: total(sites),
    found: total(found),
    count: rows.length,
    rows: shown.map(({ row }) => row),
    names: Object.fromEntries(shown.map(({ row, held }) => [row.site, shared(held)])),
  };
}

export function details(chosen: Site[], frame: string | null): Data.Details | null {
  const held = chosen.filter((site) => site.matches && !site.isEmpty);
  const parts = grouped(held, (site) => site.name).map(({ all, largest }) => ({
    part: { site: largest.site, sites: all.length, ...total(all) },
    name: largest.named.info,
  }));
  const shown = sorted(parts, ({ part }) => [-part.bytes, part.site], true).slice(0, MAX_PARTS);
  const site = shown[0]?.part.site ?? chosen[0]?.site;
  if (site === undefined) return null;
  return {
    frame,
    name: shared(held.length ? held : chosen),
    site,
    whole: total(held),
    count: parts.length,
    parts: shown.map(({ part }) => part),
    names: Object.fromEntries(shown.map(({ part, name }) => [part.site, name])),
  };
}

/** For each frame, the sites under it. */
export function underFrames(flame: Data.Flame, sites: Site[]): Site[][] {
  const bySite = new Map(sites.map((site) => [site.site, site]));
  const under = flame.frames.map((): Site[] => []);
  for (const [number, innermost] of flame.sites ?? []) {
    const site = bySite.get(number);
    let at: number | null | undefined = innermost;
    for (; site && at != null; at = flame.frames[at]?.parent) under[at]?.push(site);
  }
  return under;
}

export function stackOf(list: Data.SiteList, site: Data.ListedSite): number[] {
  const frames = [];
  for (let node = site.node; node > 0; node = list.callers_of[node] ?? 0)
    frames.push(list.frame_of[node] ?? 0);
  return frames;
}
