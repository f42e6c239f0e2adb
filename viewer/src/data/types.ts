// The types that `floodmark-view` generates, and a few that are derived from them.

import type { Answers, Query, ScopeName, SiteInfo } from "./generated";

export type * from "./generated";

export type AnswerTo<Q extends Query> = Answers[Q["ask"]];

/** Which pool set of which process a query is about. */
export type About = Pick<QueryOf<"map">, "process" | "subject">;

/** As much of a site's description as an answer gives. */
export type Name = ScopeName & Partial<SiteInfo>;

export type QueryOf<Ask extends Query["ask"]> = Extract<Query, { ask: Ask }>;

export type Reply<T> = ({ answer: T } | { error: string }) & { opening?: string };
