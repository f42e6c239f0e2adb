import type { JSX } from "preact";
import { useState } from "preact/hooks";

import { useViewModel } from "../app/model";
import { backend } from "../data/backend";
import type * as Data from "../data/types";
import { type Answer, useAnswer } from "../data/useAnswer";
import { count, counted, percent, tensor } from "../format";
import { Bar, Count, SiteName, Size } from "../ui/figures";
import { Empty, Loaded } from "../ui/states";
import { type Column, type Columns, Table } from "../ui/Table";

const PAGE_ROWS = 25;
/** More would only slow the page; a search or another order reaches the rest. */
const MAX_ROWS = 3200;

interface Paging {
  rows: Data.Rows;
  more?: () => void;
}

/** The rows that the state asks for. Another tab or search starts again from one page. */
function usePaging(): Paging {
  const { state } = useViewModel();
  const key = `${state.tab} ${state.search}`;
  const [paged, setPaged] = useState({ key, limit: PAGE_ROWS });
  const limit = paged.key === key ? paged.limit : PAGE_ROWS;
  const { search = "", sort = "bytes", order } = state;
  return {
    rows: { search, sort, ascending: order === "ascending", limit },
    more: limit < MAX_ROWS ? () => setPaged({ key, limit: 4 * limit }) : undefined,
  };
}

export function Total(props: Pick<Data.Flame, "whole" | "found">): JSX.Element {
  const { whole, found } = props;
  const model = useViewModel();
  return (
    <>
      <span data-figure="total">
        <b>
          <Size bytes={whole.bytes} />
        </b>
        {model.subject.counts_blocks && ` in ${counted(whole.blocks, "block")}`} {model.whenWords}
      </span>
      {model.state.search && (
        <span data-figure="found">
          ; <Size bytes={found.bytes} /> of it matches
        </span>
      )}
    </>
  );
}

/** Under a list: how many rows it does not show, and the way to them if there is one. */
export function More(props: {
  shown: number;
  all: number;
  limit: number;
  onMore?: () => void;
}): JSX.Element | null {
  const { shown, all, limit, onMore } = props;
  if (all <= shown) return null;
  const lacking = backend.kept ? ", left out of this export" : ", which were compacted";
  return (
    <p class="summary">
      {count(all - shown)} more
      {shown < limit ? lacking : onMore && <button onClick={onMore}>Show more</button>}
    </p>
  );
}

interface PagedTableProps<Row> {
  label: string;
  answer: Answer<Data.Table<Row>>;
  columns: (table: Data.Table<Row>) => Columns<Row>;
  paging: Paging;
  isChosen: (row: Row) => boolean;
  onChoose: (row: Row) => void;
}

function PagedTable<Row>({ answer, columns, paging, ...rest }: PagedTableProps<Row>) {
  const model = useViewModel();
  const { search } = paging.rows;
  const page = (table: Data.Table<Row>) => (
    <>
      <p class="summary">
        <Total {...table} />
        {table.complete === false && ". Of the compacted part, only the retained blocks are listed"}
      </p>
      {table.rows.length === 0 ? (
        <Empty title={search ? "Nothing matches" : "Nothing here"}>
          {search
            ? "A search looks in scopes, labels, roles, operations, shapes, functions, files and addresses."
            : "Pick another instant or range."}
        </Empty>
      ) : (
        <Table
          rows={table.rows}
          columns={columns(table)}
          order={paging.rows}
          onOrder={({ sort, ascending }) =>
            model.update({ sort, order: ascending ? "ascending" : undefined })
          }
          {...rest}
        />
      )}
      <More
        shown={table.rows.length}
        all={table.count}
        limit={answer.isLoading ? 0 : paging.rows.limit}
        onMore={paging.more}
      />
    </>
  );
  return <Loaded answer={answer}>{page}</Loaded>;
}

export function shareColumn(whole: number): Column<{ bytes: number }> {
  return {
    title: "Share",
    cell: ({ bytes }) => (
      <span class="share">
        <Bar part={bytes} whole={whole} />
        <span>{percent(bytes, whole)}</span>
      </span>
    ),
  };
}

type Names = Data.Table<unknown>["names"];

export function siteColumn(names: Names, by?: Data.Stacking): Column<{ site: number }> {
  const cell = ({ site }: { site: number }) => <SiteName name={names[site]} by={by} />;
  return { title: "Site", kind: "wide", sort: "name", cell };
}

export function Sites(): JSX.Element {
  const [model, paging] = [useViewModel(), usePaging()];
  const { about, when, state, subject, isOverRange } = model;
  const group = state.group ?? "line";
  const answer = useAnswer({ ask: "sites", ...about, when, group, rows: paging.rows });
  const columns = ({ whole, names }: Data.Table<Data.SiteRow>): Columns<Data.SiteRow> => [
    {
      title: isOverRange ? "Allocated" : "Live",
      sort: "bytes",
      cell: (row) => <Size bytes={row.bytes} />,
    },
    shareColumn(whole.bytes),
    subject.counts_blocks && {
      title: "Blocks",
      sort: "blocks",
      cell: (row) => <Count number={row.blocks} />,
    },
    siteColumn(names, subject.has_timeline ? model.by : undefined),
    subject.pool === null && { title: "Pool", kind: "text", cell: (row) => names[row.site]?.pool },
    isOverRange
      ? subject.end_bytes !== null && {
          title: "Change in live",
          sort: "change",
          cell: (row) => <Size bytes={row.change} signed />,
        }
      : subject.allocations !== null && {
          title: "Allocations in run",
          sort: "allocations",
          cell: (row) => <Count number={row.allocations} />,
        },
  ];
  return (
    <PagedTable
      label="Sites"
      answer={answer}
      columns={columns}
      paging={paging}
      isChosen={(row) => row.key === state.site}
      onChoose={(row) => model.chooseSite(row.key)}
    />
  );
}

export function Blocks(): JSX.Element {
  const [model, paging] = [useViewModel(), usePaging()];
  const answer = useAnswer({ ask: "blocks", ...model.about, when: model.when, rows: paging.rows });
  const columns = ({ names, rows }: Data.Table<Data.Block>): Columns<Data.Block> => {
    const shape = ({ site }: Data.Block) => names[site] && tensor(names[site]);
    return [
      { title: "Size", sort: "bytes", cell: (row) => <Size bytes={row.bytes} /> },
      siteColumn(names, model.by),
      rows.some(shape) && {
        title: "Tensor",
        kind: "text",
        cell: (row) => <code>{shape(row)}</code>,
      },
      model.subject.has_timeline && {
        title: "Allocated",
        sort: "born",
        cell: ({ born, origin }) =>
          origin === "older" ? <span class="dim">before the trace</span> : model.time(born),
      },
      model.subject.has_timeline && {
        title: "Lived",
        sort: "lifetime",
        cell: ({ died, lived, origin }) =>
          died === null ? (
            <span class="dim">to the end</span>
          ) : (
            `${origin === "older" ? "over " : ""}${model.span(lived)}`
          ),
      },
      rows.some((row) => row.address) && {
        title: "Address",
        sort: "address",
        cell: (row) => <code>{row.address}</code>,
      },
    ];
  };
  return (
    <PagedTable
      answer={answer}
      paging={paging}
      label="Blocks"
      columns={columns}
      isChosen={(row) => model.blockAddress(row) === model.state.block}
      onChoose={(row) => model.chooseBlock(row)}
    />
  );
}
