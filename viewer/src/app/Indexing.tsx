// The first picture of a large recording, which fills in as it is read.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";

import { backend } from "../data/backend";
import type { Progress } from "../data/types";
import { count } from "../format";
import { SampledChart } from "../plot/Chart";

const POLL_MS = 300;

export function Indexing(): JSX.Element {
  const [progress, setProgress] = useState<Progress>();
  useEffect(() => {
    const ask = () => backend.live?.progress().then(setProgress, () => undefined);
    const timer = setInterval(ask, POLL_MS);
    void ask();
    return () => clearInterval(timer);
  }, []);
  const { done = 0, all = 0, process, preview } = progress ?? {};
  return (
    <main class="page delayed" aria-busy="true">
      <div class="state">
        <h2>Reading the recording</h2>
        {all > 0 && <progress value={done} max={all} />}
        {all > 0 && <p>{`${count(Math.min(done, all))} of ${count(all)} events`}</p>}
      </div>
      {preview && (
        <section class="card" data-figure="preview">
          <h2>
            {process} <small>sampled, so the exact peak may be higher</small>
          </h2>
          <SampledChart timeline={preview} label="A first picture" height={260} />
        </section>
      )}
    </main>
  );
}
