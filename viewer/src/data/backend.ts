// Where answers come from: a server, or the page itself.

import { offlineBackend } from "./offline";
import type { About, AnswerTo, Instant, Progress, Query, Reply } from "./types";

export interface Backend {
  ask<Q extends Query>(query: Q): Promise<AnswerTo<Q>>;
  /** Only a server has these. */
  live?: Live;
  /** Only an exported page has these. */
  kept?: { instants(about: About): Instant[]; hasProcess(process: number): boolean };
}

interface Live {
  progress(): Promise<Progress>;
  reload(): Promise<void>;
  /** Called when the server turns out to have opened its files again, or to be another server. */
  onReopened?: () => void;
}

async function call<T>(path: string, request?: RequestInit): Promise<Reply<T>> {
  const response = await fetch(path, request).catch(() => {
    throw new Error("The server is gone. Start floodmark view again, and open its address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as Reply<T>;
}

function unwrapped<T>(reply: Reply<T>): T {
  if ("error" in reply) throw new Error(reply.error);
  return reply.answer;
}

function serverBackend(): Backend {
  const live: Live = {
    progress: () => call<Progress>("progress").then(unwrapped),
    reload: () => call<undefined>("reload", { method: "POST" }).then(unwrapped),
  };
  /** The opening that the contents are from. The numbers in a query mean nothing in another. */
  let opening: string | undefined;
  async function ask<Q extends Query>(query: Q) {
    const reply = await call<AnswerTo<Q>>("query", { method: "POST", body: JSON.stringify(query) });
    if (query.ask === "contents") opening = reply.opening;
    if (!reply.opening || reply.opening === opening) return unwrapped(reply);
    live.onReopened?.();
    return new Promise<never>(() => undefined);
  }
  return { ask, live };
}

const packed = document.getElementById("answers")?.textContent;
export const backend = packed ? offlineBackend(packed) : serverBackend();
