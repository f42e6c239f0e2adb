// What was live at the instant, or allocated in the range: as tables, or as a flame graph.

import type { JSX } from "preact";
import { useRef } from "preact/hooks";

import { useKeys } from "../app/keys";
import { type ViewModel, useViewModel } from "../app/model";
import type { Tab } from "../app/state";
import type { Frames, Group } from "../data/types";
import { Picker, Segmented } from "../ui/controls";
import { FlameGraph } from "./FlameGraph";
import { Blocks, Sites } from "./tables";

const FRAMES: Record<Frames, string> = {
  yours: "your code",
  libraries: "with libraries",
  all: "every frame",
  scopes: "scopes",
};

function tabOf({ state, subject }: ViewModel): Tab {
  return state.tab === "blocks" && !subject.has_blocks ? "sites" : (state.tab ?? "sites");
}

export function Inspector(): JSX.Element {
  const model = useViewModel();
  const { state, subject, update } = model;
  const tab = tabOf(model);
  const search = useRef<HTMLInputElement>(null);
  useKeys({ "/": () => search.current?.focus() });
  const { group = "line" } = state;
  const groupBy = (group: Group) => update({ group });
  const tabs: [Tab, string][] = [
    ["sites", "Sites"],
    ["blocks", "Blocks"],
    ["flame", "Flame graph"],
  ];
  return (
    <section class="card inspector">
      <div class="toolbar">
        <Segmented
          class="tabs"
          label="Show"
          value={tab}
          options={tabs.filter(([tab]) => tab !== "blocks" || subject.has_blocks)}
          onChange={(tab) => update({ tab, sort: undefined, order: undefined, frame: undefined })}
        />
        <span class="spacer" />
        <SelectionPicker />
        {tab === "sites" && (
          <Picker label="By" value={group} options={["line", "stack"]} onChange={groupBy} />
        )}
        {tab === "flame" && (
          <Picker
            label="Frames"
            value={model.frames}
            options={subject.frames.map((frames) => [frames, FRAMES[frames]])}
            onChange={(frames) => update({ frames, frame: undefined })}
          />
        )}
        <input
          ref={search}
          type="search"
          aria-label="Search"
          placeholder="Search"
          onKeyDown={({ key, currentTarget }) =>
            ["Enter", "ArrowDown"].includes(key) && currentTarget.blur()
          }
          value={state.search ?? ""}
          onInput={(event) => update({ search: event.currentTarget.value })}
        />
      </div>
      {tab === "sites" && <Sites />}
      {tab === "blocks" && <Blocks />}
      {tab === "flame" && <FlameGraph />}
    </section>
  );
}

/** Chooses among the named instants and, unless `isInstantOnly`, the range. */
export function SelectionPicker({ isInstantOnly }: { isInstantOnly?: boolean }): JSX.Element {
  const model = useViewModel();
  const { namedInstants, chosenInstant: chosen } = model;
  const isNamed = namedInstants.some(({ name }) => name === chosen.name);
  const instants = isNamed || !model.hasInstants ? namedInstants : [chosen, ...namedInstants];
  const options = instants.map(({ name, words }): [string, string] => [name, `live ${words}`]);
  if (!isInstantOnly && model.subject.tells_allocated)
    options.push(["range", model.with({ over: "range" }).whenWords]);
  return (
    <Picker
      label="Show"
      value={model.isOverRange && !isInstantOnly ? "range" : chosen.name}
      options={options}
      onChange={(at) => model.update(at === "range" ? { over: at } : { at, over: undefined })}
    />
  );
}
