import type { JSX } from "preact";

import { useViewModel } from "../app/model";
import { Details } from "../inspect/Details";
import { Inspector } from "../inspect/Inspector";
import { Lifetimes } from "../plot/Lifetimes";
import { Plot } from "../plot/Plot";
import { Toolbar } from "../plot/Toolbar";

export function Timeline(): JSX.Element {
  const { subject, by, state } = useViewModel();
  return (
    <div class="split">
      <div class="column">
        <section class="card">
          {subject.has_timeline ? (
            <>
              <Toolbar />
              <Plot height={210} by={by} />
              <Lifetimes />
            </>
          ) : (
            <p class="dim">This input keeps no history of its blocks, so it has no timeline.</p>
          )}
        </section>
        <Inspector />
      </div>
      <Details
        fallback={{ choice: "largest", heading: "Largest site" }}
        search={state.frame ? "" : state.search}
      />
    </div>
  );
}
