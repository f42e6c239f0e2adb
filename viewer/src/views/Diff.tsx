import type { JSX } from "preact";
import { useState } from "preact/hooks";

import type { Session } from "../app/model";
import type { State } from "../app/state";
import type * as Data from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { capitalised, count, sentence } from "../format";
import { Picker, Segmented } from "../ui/controls";
import { SiteName, Size, Tile, Tiles } from "../ui/figures";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const FIRST_CHANGES = 8;

type Basis = State["basis"];

const BASES: [NonNullable<Basis> | "lead", string][] = [
  ["lead", "what changed most"],
  ["peak", "peak"],
  ["growth", "growth"],
  ["end", "end"],
  ["allocated", "allocated"],
];

export function Diff({ session }: { session: Session }): JSX.Element {
  const { contents, state, update } = session;
  const { runs, compared } = contents;
  const side = (id: string | undefined, usual = 0) => {
    const named = runs.findIndex((run) => run.id === id);
    return named < 0 ? usual : named;
  };
  const sides = { old: side(state.old, compared?.[0]), new: side(state.new, compared?.[1]) };
  const answer = useAnswer(compared && { ask: "diff", ...sides });
  if (!compared) {
    return (
      <Empty title="A diff needs two recordings">
        Open both with <code>floodmark view OLD NEW</code>.
      </Empty>
    );
  }
  const options = runs
    .map(({ name, files }, at): [number, string] => [
      at,
      files.length > 1 ? `${name} (${files.length} files)` : name,
    ])
    .toSorted(
      ([a], [b]) => Number(b >= contents.files.length) - Number(a >= contents.files.length),
    );
  const choose = (to: typeof sides) => update({ old: runs[to.old]?.id, new: runs[to.new]?.id });
  const picker = (label: string, which: "old" | "new") => (
    <Picker
      label={label}
      value={sides[which]}
      options={options}
      onChange={(run) => choose({ ...sides, [which]: run })}
    />
  );
  return (
    <div class="page narrow">
      <div class="toolbar">
        {picker("Old", "old")}
        {picker("New", "new")}
        <button onClick={() => choose({ old: sides.new, new: sides.old })}>Swap</button>
        <span class="spacer dim">Compare by</span>
        <Segmented
          label="Compare by"
          value={state.basis ?? "lead"}
          options={BASES}
          onChange={(basis) => update({ basis: basis === "lead" ? undefined : basis })}
        />
      </div>
      <Loaded answer={answer} activity="Replaying both runs">
        {(diff) => <Pools diff={diff} basis={state.basis} />}
      </Loaded>
    </div>
  );
}

function figuresOf(pool: Data.PoolChange): Data.ChangedFigure[] {
  return [pool, ...pool.others];
}

function changeOf(figure: Data.ChangedFigure | undefined): number | null {
  return figure?.old == null || figure.new === null ? null : figure.new - figure.old;
}

function owner({ rank, program, old_pid: before, new_pid: after }: Data.PoolChange): string {
  const pids = [...new Set([before, after])].filter((pid) => pid !== null).join(" → ");
  return [rank !== null && `rank ${rank}`, program, pids && `pid ${pids}`]
    .filter(Boolean)
    .join(" · ");
}

function Pools({ diff, basis }: { diff: Data.Diff; basis: Basis }) {
  const shown = diff.pools.map((pool) => {
    const figure = basis ? figuresOf(pool).find((own) => own.basis === basis) : pool;
    return { pool, figure, isSame: changeOf(figure) === 0 && figure?.lines.count === 0 };
  });
  const changed = shown.filter(({ isSame }) => !isSame);
  const sizeOf = ({ figure }: (typeof shown)[number]) => Math.abs(changeOf(figure) ?? 0);
  if (basis) changed.sort((a, b) => sizeOf(b) - sizeOf(a));
  const same = shown.filter(({ isSame }) => isSame).map(({ pool }) => pool.name);
  return (
    <div class="column">
      {diff.warnings.length > 0 && (
        <div class="card caution" role="status">
          {!diff.complete && <b>Events are missing, so these changes may not be real.</b>}
          {diff.warnings.map((warning) => (
            <p>{sentence(warning)}</p>
          ))}
        </div>
      )}
      {diff.pools.length === 0 && <Empty title="Neither run holds any memory" />}
      {changed.map(({ pool, figure }) => (
        <Pool pool={pool} figure={figure} />
      ))}
      {same.length > 0 && (
        <p class="summary">
          {same.length === shown.length || same.length <= 3
            ? `No change in ${[...new Set(same)].join(", ")}.`
            : `No change in ${count(same.length)} other pools.`}
        </p>
      )}
    </div>
  );
}

function Pool({ pool, figure }: { pool: Data.PoolChange; figure?: Data.ChangedFigure }) {
  const [by, setBy] = useState<"lines" | "scopes">("lines");
  const change = changeOf(figure);
  const share =
    change && figure?.old
      ? ` ${Math.abs((100 * change) / figure.old).toFixed(1)}% ${change > 0 ? "more" : "less"}`
      : "";
  const hasScopes = figure?.scopes.rows.some(({ name }) => name.scope !== null);
  return (
    <section class="card hero">
      <div class="headline">
        <div>
          <div class="kicker">
            <span>
              {pool.name} {figure?.measure}
              {owner(pool) && `, in ${owner(pool)}`}
            </span>
            {pool.only_in && <span class="pill warning">only in the {pool.only_in} run</span>}
          </div>
          <h1 class="words" data-figure="change">
            {change === 0 ? "No change" : <Size bytes={change} signed />}
            <small>{share}</small>
          </h1>
        </div>
        {figure && <Tiles figures={{ Old: figure.old, New: figure.new }} />}
        <dl class="tiles others">
          {figuresOf(pool)
            .filter((other) => other !== figure && other.measure)
            .map((other) => (
              <Tile label={capitalised(other.measure ?? "")}>
                <Size bytes={changeOf(other)} signed />
              </Tile>
            ))}
        </dl>
      </div>
      {hasScopes && (
        <div class="toolbar">
          <Segmented
            label="Group by"
            value={by}
            options={[
              ["lines", "by line"],
              ["scopes", "by scope"],
            ]}
            onChange={setBy}
          />
        </div>
      )}
      {figure && figure.lines.count > 0 && (
        <Changed changes={hasScopes ? figure[by] : figure.lines} by={hasScopes ? by : "lines"} />
      )}
    </section>
  );
}

function Changed({ changes, by }: { changes: Data.Changes<Data.Name>; by: "lines" | "scopes" }) {
  const [showsAll, setShowsAll] = useState(false);
  const rows = showsAll ? changes.rows : changes.rows.slice(0, FIRST_CHANGES);
  const most = Math.max(...rows.map((row) => Math.abs(row.new - row.old)));
  const swing = (change: number) => (
    <span class={`swing ${change > 0 ? "rise" : "fall"}`} aria-hidden="true">
      <span style={{ width: `${(50 * Math.abs(change)) / most}%` }} />
    </span>
  );
  return (
    <>
      <Table
        label="Changes"
        rows={rows}
        columns={[
          { title: "Change", cell: (row) => <Size bytes={row.new - row.old} signed /> },
          { title: "", cell: (row) => swing(row.new - row.old) },
          {
            title: by === "lines" ? "Site" : "Scope",
            kind: "wide",
            cell: ({ name }) => (
              <SiteName name={by === "lines" ? name : { scope: name.scope ?? "no scope" }} />
            ),
          },
          { title: "Old", cell: (row) => <Size bytes={row.old} /> },
          { title: "New", cell: (row) => <Size bytes={row.new} /> },
        ]}
      />
      {changes.count > rows.length && (
        <p class="summary">
          {count(changes.count - rows.length)} smaller{" "}
          {!showsAll && <button onClick={() => setShowsAll(true)}>Show more</button>}
        </p>
      )}
    </>
  );
}
