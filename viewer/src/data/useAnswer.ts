import { createContext } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";

import type { Backend } from "./backend";
import type { AnswerTo, Query } from "./types";

export const BackendContext = createContext<Backend | null>(null);

export function useBackend(): Backend {
  const backend = useContext(BackendContext);
  if (!backend) throw new Error("there is no backend");
  return backend;
}

export interface Answer<T> {
  /** While `isLoading`, the answer to an earlier query about the same thing. */
  value?: T;
  error?: Error;
  isLoading: boolean;
}

interface Outcome<T> {
  key: string;
  topic: string;
  value?: T;
  error?: Error;
}

/** Asks one query at a time and then only the latest, so that a gesture never queues up work. */
export function useAnswer<Q extends Query>(query: Q | null): Answer<AnswerTo<Q>> {
  const backend = useBackend();
  const key = JSON.stringify(query);
  const topic = JSON.stringify(query, ["ask", "process", "subject", "file", "old", "new"]);
  const [outcome, setOutcome] = useState<Outcome<AnswerTo<Q>>>();
  const isAsking = useRef(false);
  const isLoading = query !== null && outcome?.key !== key;

  useLayoutEffect(() => {
    if (!isLoading || isAsking.current) return;
    isAsking.current = true;
    const settle = (result: { value: AnswerTo<Q> } | { error: Error }) => {
      isAsking.current = false;
      setOutcome({ key, topic, ...result });
    };
    backend.ask(query).then(
      (value) => settle({ value }),
      (error: Error) => settle({ error }),
    );
  });

  const kept = outcome?.topic === topic ? outcome : undefined;
  return { value: kept?.value, error: isLoading ? undefined : kept?.error, isLoading };
}
