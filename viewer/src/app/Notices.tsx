// What the reader must know before trusting the figures.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";

import { backend } from "../data/backend";
import type { Contents, FileInfo } from "../data/types";
import { counted, duration, processName, sentence } from "../format";
import type { ViewModel } from "./model";

const MAX_NAMED = 12;

interface Props {
  contents: Contents;
  file: FileInfo | undefined;
  model: ViewModel | undefined;
  /** Absent in an exported page. */
  reload: (() => Promise<void>) | undefined;
  /** Given if the address was of another recording, to dismiss that notice. */
  onForeign: (() => void) | undefined;
}

export function Notices({ contents, file, model, reload, onForeign }: Props): JSX.Element {
  return (
    <div class="notices">
      {contents.files.some((file) => file.in_progress) && (
        <InProgress ageMs={contents.age_ms} reload={reload} />
      )}
      {onForeign && (
        <p class="notice caution" role="status">
          <strong>Another recording.</strong> The address named a process that is not in these
          files, so its choices were dropped. <button onClick={onForeign}>Dismiss</button>
        </p>
      )}
      {model?.hasLostInstant && (
        <p class="notice caution" role="status">
          <strong>The chosen instant has been compacted.</strong> The figures are those{" "}
          {model.chosenInstant.words}.{" "}
          <button onClick={() => model.update({ at: undefined })}>Dismiss</button>
        </p>
      )}
      <Warnings contents={contents} file={file} model={model} />
      {!reload && <Exported contents={contents} model={model} />}
    </div>
  );
}

function InProgress({ ageMs, reload }: { ageMs: number; reload: Props["reload"] }) {
  const [error, setError] = useState<Error>();
  const [[shownAt], [now, setNow]] = [useState(Date.now), useState(Date.now)];
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  const age = duration(1e6 * (ageMs + now - shownAt), 1e9, 1e6 * (ageMs + now - shownAt) + 1e9);
  return (
    <p class="notice">
      <strong>Recording in progress.</strong> These figures cover what had been written{" "}
      {reload ? `${age} ago. ` : "when it was exported."}
      {reload && <button onClick={() => reload().catch(setError)}>Refresh</button>}{" "}
      {error && sentence(error.message)}
    </p>
  );
}

function Warnings({ contents, file, model }: Pick<Props, "contents" | "file" | "model">) {
  const until = model?.overview.coarse_until;
  const lacksEvents = !contents.complete || (file?.complete === false && !file.in_progress);
  const notes = [...contents.warnings, ...(file?.warnings ?? [])].map(sentence);
  let heading = lacksEvents ? "Events are missing." : "Note.";
  if (model && until != null) {
    const time = model.time(until, (until - model.whole.from) / 200);
    notes.unshift(
      `Up to ${time} the timeline is coarse, and only peaks and failures keep what was live.`,
    );
    heading = lacksEvents ? "Bounded, and events are missing." : "Bounded recording.";
  }
  const [first, ...others] = notes;
  if (!first) return null;
  return (
    <details class={`notice caution ${others.length ? "" : "bare"}`}>
      <summary>
        <strong>{heading}</strong> {first}{" "}
        {others.length > 0 && <span class="more">{counted(others.length, "more note")}</span>}
      </summary>
      {others.map((note) => (
        <p>{note}</p>
      ))}
    </details>
  );
}

function Exported({ contents, model }: Pick<Props, "contents" | "model">) {
  const kept = (model && backend.kept?.instants(model.about).length) ?? 0;
  const [leftOut] = useState(() =>
    contents.processes.filter((it, at) => it.peak_bytes && !backend.kept?.hasProcess(at)),
  );
  const names = leftOut.slice(0, MAX_NAMED).map(processName).join("; ");
  return (
    <details class={leftOut.length ? "notice caution" : "notice"} data-notice="exported">
      <summary>
        <strong>Exported page.</strong> Its figures are exact, and it says where it left an answer
        out.{" "}
        {leftOut.length > 0 &&
          `It had room for only the size of the peak of ${names}${
            leftOut.length > MAX_NAMED ? `, and ${leftOut.length - MAX_NAMED} more` : ""
          }. `}
        <span class="more">What was left out</span>
      </summary>
      <ul>
        <li>
          The timeline has up to 4,096 columns, each the fullest instant of its part of the run.
          Only around the peak does it get finer.
        </li>
        <li>
          Tables, flame graphs and maps exist for the whole run, its end and{" "}
          {counted(kept, "instant")} of this pool. A click goes to the nearest of those.
        </li>
        <li>
          A long list of blocks keeps its totals and its largest rows, and cannot be searched or
          sorted.
        </li>
        <li>
          For the rest, open the recording with <code>floodmark view</code>.
        </li>
      </ul>
    </details>
  );
}
