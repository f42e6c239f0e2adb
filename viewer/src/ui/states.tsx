// What stands in for an answer that is late, empty or refused.

import type { ComponentChildren, JSX } from "preact";

import { LeftOut } from "../data/offline/packed";
import type { Answer } from "../data/useAnswer";
import { sentence } from "../format";

export function Empty(props: { title: string; children?: ComponentChildren }): JSX.Element {
  return (
    <div class="state">
      <h2>{props.title}</h2>
      {props.children && <p>{props.children}</p>}
    </div>
  );
}

export function Failure(props: { error: Error; children?: ComponentChildren }): JSX.Element {
  const { error, children } = props;
  if (error instanceof LeftOut)
    return <Empty title="Left out of this export">{error.message}</Empty>;
  return (
    <div class="state failed" role="alert">
      <h2>This could not be shown</h2>
      <p>{sentence(error.message)}</p>
      {children}
    </div>
  );
}

interface Props<T> {
  answer: Answer<T>;
  /** What is being done, for an answer that can take long. */
  activity?: string;
  children: (value: T) => ComponentChildren;
}

/** Keeps showing the last answer until the next has come. */
export function Loaded<T>({ answer, activity = "Loading", children }: Props<T>): JSX.Element {
  if (answer.error) return <Failure error={answer.error} />;
  return (
    <div class="loaded" aria-busy={answer.isLoading}>
      {answer.value === undefined ? (
        <div class="state delayed" role="status">
          <span class="spinner" />
          <p>{activity}…</p>
        </div>
      ) : (
        children(answer.value)
      )}
    </div>
  );
}
