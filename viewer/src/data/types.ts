// The queries of `floodmark-view`, and their answers. Times are nanoseconds since the trace began
// or, in a process that is not `timed`, numbers of events. What is unknown is null.

export interface Range {
  from: number;
  to: number;
}

/** Just after this many events. */
export interface Instant {
  event: number;
  ns: number;
}

export interface Amount {
  bytes: number;
  blocks: number;
}

export type When = "peak" | "end" | "run" | { event: number } | { range: Range };
export type Stacking = "pool" | "role" | "scope" | "site";
export type Frames = "yours" | "libraries" | "all" | "scopes";
export type Group = "line" | "stack";
export type Owner = "user" | "library" | "plumbing" | "label";
export type Sort = "bytes" | "blocks" | "allocations" | "change" | "name" | BlockSort;
type BlockSort = "born" | "lifetime" | "address";

export interface Rows {
  search: string;
  sort: Sort;
  ascending: boolean;
  limit: number;
}

export interface About {
  process: number;
  subject: number;
}

export type Query =
  | { ask: "contents" }
  | { ask: "overview"; process: number }
  | ({ ask: "timeline"; by: Stacking | "growth"; range: Range; columns: number } & About)
  | ({ ask: "lifetimes"; range: Range; limit: number } & About)
  | ({ ask: "flame"; when: When; frames: Frames } & About)
  | ({ ask: "sites"; when: When; group: Group; rows: Rows } & About)
  | ({ ask: "blocks"; when: When; rows: Rows } & About)
  | ({ ask: "map"; when: When } & About)
  | { ask: "stacks"; process: number; sites: number[] }
  | { ask: "whatif"; file: number }
  | { ask: "diff"; old: number; new: number };

export type AnswerTo<Q extends Query> = {
  contents: Contents;
  overview: Overview;
  timeline: Timeline;
  lifetimes: Lifetimes;
  flame: Flame;
  sites: Table<SiteRow>;
  blocks: Table<Block>;
  map: AddressMap;
  stacks: Stacks;
  whatif: { pools: Study[] };
  diff: { pools: PoolChange[] };
}[Q["ask"]];

export interface Contents {
  files: { name: string; complete: boolean; in_progress: boolean; warnings: string[] }[];
  processes: Process[];
  /** The processes that ran out of memory, and then the others, largest first. */
  order: number[];
}

export interface Process {
  file: number;
  /** Within its file. */
  number: number;
  pid: number | null;
  program: string | null;
  command: string[];
  host: string | null;
  rank: number | null;
  ending: string | null;
  peak_bytes: number | null;
  ran_out: boolean;
}

export interface Overview {
  timed: boolean;
  range: Range;
  /** Up to this time, a bounded recording has folded its events away. */
  coarse_until: number | null;
  end: Instant;
  events: number;
  peak_rss_bytes: number | null;
  subjects: Subject[];
  first_subject: number | null;
  ooms: Oom[];
  ledgers: Ledger[];
  findings: Finding[];
  steps: { count: number; anchor: string | null } | null;
  growth: Growth[];
}

/** A pool or, without one, a device's total. */
export interface Subject {
  id: number;
  device: string;
  pool: string | null;
  within: string | null;
  peak: Instant;
  peak_bytes: number | null;
  end_bytes: number | null;
  peak_reserved_bytes: number | null;
  allocations: number | null;
  failures: number | null;
  tells_allocated: boolean;
  counts_blocks: boolean;
  sees_accesses: boolean;
  has_blocks: boolean;
  has_timeline: boolean;
  has_map: boolean;
  stackings: [Stacking, ...Stacking[]];
  frames: [Frames, ...Frames[]];
}

export type Part = "live" | "pending" | "rounding" | "cached" | "stranded" | "outside" | "free";

export interface Oom {
  subject: number;
  at: Instant;
  verdict: string;
  requested_bytes: number | null;
  place: string | null;
  recovered: boolean | null;
  evidence: string;
  advice: string;
  limit: string;
  breakdown: Record<`${Part | "capacity"}_bytes`, number | null>;
}

export interface LedgerLine {
  name: string;
  bytes: number;
  within?: LedgerLine[];
}

export interface Ledger {
  device: string;
  model: string | null;
  time_ns: number;
  total_bytes: number | null;
  total_is_estimate: boolean;
  is_on_host: boolean;
  lines: LedgerLine[];
  unexplained_bytes: number | null;
  managed_bytes: number | null;
}

export interface Finding {
  kind: string;
  severity: "info" | "warning" | "critical";
  summary: string;
  action: string;
  saving_bytes: number | null;
  link: {
    view: "timeline" | "map" | "growth";
    subject?: number | null;
    at?: Instant;
    search?: string | null;
    over_range?: boolean;
  };
}

export interface Trend {
  bytes_per_step: number;
  gained_bytes: number;
  steps: number;
}

export interface Growth {
  subject: number;
  figures: Trend;
  steps_left: number | null;
  count: number;
  lines: { name: string; site: number; figures: Trend }[];
}

/** Each column holds the fullest instant of its equal part of the range. */
export interface Timeline {
  range: Range;
  events: number[];
  times: number[];
  totals: number[];
  layers: { name: string; colour: number | null; bytes: number[] }[];
  lines: { name: string; bytes: (number | null)[] }[];
  steps: { number: number; ns: number }[];
  failures: { at: Instant; bytes: number }[];
}

export interface Name {
  pool?: string;
  function?: string | null;
  location?: string | null;
  within?: string | null;
  scope: string | null;
  label?: string | null;
  role?: string | null;
  operation?: string | null;
  shape?: number[] | null;
  dtype?: string | null;
  stream?: string | null;
  layers?: Record<Stacking, number | null>;
}

/** By site. */
export type Names = Record<number, Name>;

export interface SiteRow extends Amount {
  /** The largest of its `sites`. */
  site: number;
  sites: number;
  allocations: number;
  change: number;
}

export interface Block {
  id: string;
  site: number;
  address: string | null;
  bytes: number;
  padding: number | null;
  thread: number | null;
  born: number;
  died: number | null;
  usage: Record<"reads" | "writes" | "copies" | "bytes" | "first_ns" | "last_ns", number> | null;
}

export interface Table<Row> {
  whole: Amount;
  /** The part of the whole that matches the search, in `count` rows. */
  found: Amount;
  count: number;
  /** False where rows had to be chosen from only some. */
  complete?: boolean;
  rows: Row[];
  names: Names;
}

export interface Lifetimes {
  count: number | null;
  rows: Block[];
  names: Names;
}

export interface FlameFrame extends Amount {
  name: string;
  location: string | null;
  owner: Owner;
  depth: number;
  offset: number;
  site: number;
}

export interface Flame {
  whole: Amount;
  frames: FlameFrame[];
}

export interface Segment {
  address: string;
  bytes: number;
  free_bytes: number;
  largest_free_bytes: number;
  blocks: number;
  stream: string | null;
  arena: string | null;
  pinned_by: { site: number; bytes: number } | null;
  /** Runs of `count` blocks, each with its largest. */
  pieces: { offset: number; bytes: number; count: number; block: Block }[];
}

export interface AddressMap {
  reserved_bytes: number;
  live_bytes: number;
  cached_bytes: number;
  stranded_bytes: number;
  fragmentation: { largest_free_bytes: number };
  count: number;
  segments: Segment[];
  names: Names;
}

export interface Frame {
  function: string;
  file: string | null;
  line: number | null;
  module: string | null;
  owner: Owner;
}

export interface Stacks {
  frames: Frame[];
  stacks: Record<number, { name: Name; frames: number[] }>;
}

export interface Scenario {
  conf: string;
  recorded: boolean;
  peak_reserved_bytes: number;
  driver_calls: number;
  fits: boolean | null;
  validated: boolean;
  smallest_capacity_bytes: number | null;
}

export interface Study {
  name: string;
  device: string;
  process: number;
  estimate: boolean;
  fidelity: { predicted: number; total: number } | null;
  trusted: boolean | null;
  recorded_peak_reserved_bytes: number | null;
  capacity_bytes: number | null;
  failed_request_bytes: number | null;
  floor_bytes: number;
  needed_bytes: number;
  static_plan_bytes: number | null;
  scenarios: Scenario[];
  recommended_conf: string | null;
  saving_bytes: number | null;
  notes: string[];
}

export interface Changes {
  count: number;
  rows: { name: Name; old: number; new: number }[];
}

export interface PoolChange {
  name: string;
  program: string | null;
  measure: string | null;
  old: number | null;
  new: number | null;
  scopes: Changes;
  lines: Changes;
}
