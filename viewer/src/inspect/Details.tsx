// The chosen block or sites: their properties, their parts, their source and their stack.

import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";

import { eventOf } from "../app/identities";
import { useKeys } from "../app/keys";
import { NO_CHOICE, useViewModel } from "../app/model";
import type * as Data from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { count, counted, size, tensor, title } from "../format";
import { Size } from "../ui/figures";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";
import { Source } from "./Source";
import { Stack } from "./Stack";

const FIRST_PARTS = 6;

interface Props {
  /** What to show while nothing is chosen. */
  fallback: { choice: Data.Choice | undefined; heading: string };
  /** The search of the table beside it, whose rows count only what matches. */
  search?: string;
}

export function Details({ fallback, search = "" }: Props): JSX.Element {
  const model = useViewModel();
  const { site, frame, block } = model.state;
  const clear = () => model.update(NO_CHOICE);
  useKeys({ Escape: clear });
  const chosen: Data.Choice | undefined = frame
    ? { frame: [model.frames, frame] }
    : site
      ? { site }
      : undefined;
  const choice = chosen ?? fallback.choice;
  return (
    <aside class="card details" aria-label="Details">
      <div class="kicker">
        {block ? "Block" : frame ? "Frame" : site ? "Site" : choice && fallback.heading}
        {(block ?? chosen) && (
          <button class="icon" aria-label="Clear" onClick={clear}>
            ×
          </button>
        )}
      </div>
      {block ? (
        <ChosenBlock address={block} />
      ) : choice ? (
        <Sites choice={choice} search={search} />
      ) : (
        <Empty title="Nothing chosen">Click a block or a site to see its stack.</Empty>
      )}
    </aside>
  );
}

function ChosenBlock({ address }: { address: string }) {
  const model = useViewModel();
  const [handle = "", lasting = ""] = address.split("-");
  const event = eventOf(model.overview, lasting);
  const answer = useAnswer(
    event === undefined ? null : { ask: "block", ...model.about, handle, event },
  );
  // A block that is still live has a later last event after a refresh, and the tables go by that.
  const [found] = answer.isLoading ? [] : (answer.value?.rows ?? []);
  useLayoutEffect(() => {
    if (found && model.blockAddress(found) !== address)
      model.amend({ block: model.blockAddress(found) });
  }, [found]);
  if (event === undefined) return <Empty title="The chosen block has been compacted" />;
  return (
    <Loaded answer={answer}>
      {({ rows: [block], names }) => {
        const name = block && names[block.site];
        return (
          name && (
            <>
              <h2>{title(name)}</h2>
              <dl class="properties">
                <BlockProperties block={block} />
                <SiteProperties name={name} />
              </dl>
              {name.source && <Source line={name.source} />}
              <Stack site={block.site} heading="Stack" />
            </>
          )
        );
      }}
    </Loaded>
  );
}

function Sites({ choice, search }: { choice: Data.Choice; search: string }) {
  const model = useViewModel();
  const answer = useAnswer({ ask: "details", ...model.about, when: model.when, choice, search });
  return (
    <Loaded answer={answer}>
      {(details) =>
        details ? (
          <Described key={JSON.stringify(choice)} details={details} />
        ) : choice === "largest" ? (
          <Empty title="Nothing here" />
        ) : (
          <Empty title="Not here">It is not in this pool, or not {model.whenWords}.</Empty>
        )
      }
    </Loaded>
  );
}

function Described({ details }: { details: Data.Details }) {
  const model = useViewModel();
  const { name, whole, parts } = details;
  const [picked, pick] = useState<number>();
  const part = parts.find(({ site }) => site === picked) ?? parts[0];
  const line = (part ? details.names[part.site] : name)?.source;
  const stacks = parts.reduce((sum, part) => sum + part.sites, 0);
  const largest = part === parts[0] ? "The largest stack" : "This part's largest stack";
  return (
    <>
      <h2>{details.frame ?? title(name)}</h2>
      <p data-figure="chosen">
        <b>
          <Size bytes={whole.bytes} />
        </b>{" "}
        <span class="dim">
          {model.subject.counts_blocks && `in ${counted(whole.blocks, "block")} `}
          {model.whenWords}
        </span>
      </p>
      <dl class="properties">
        <SiteProperties name={name} />
      </dl>
      {details.count > 1 && <Parts details={details} chosen={part} onChoose={pick} />}
      {line && <Source line={line} />}
      <Stack site={part?.site ?? details.site} heading={stacks > 1 ? largest : "Stack"} />
    </>
  );
}

interface PartsProps {
  details: Data.Details;
  chosen: Data.Part | undefined;
  onChoose: (site: number) => void;
}

function Parts({ details, chosen, onChoose }: PartsProps) {
  const [showsAll, setShowsAll] = useState(false);
  const rows = showsAll ? details.parts : details.parts.slice(0, FIRST_PARTS);
  const words = (name: Data.Name) => {
    const { label, scope, location, operation, role, within, pool } = name;
    return [label, scope, location, operation ?? within, tensor(name), role, pool];
  };
  const common = words(details.name);
  const own = ({ site }: Data.Part) => {
    const all = words(details.names[site] ?? details.name);
    return all.filter((word) => word && !common.includes(word)).join(" · ") || "the rest";
  };
  return (
    <div class="parts-of">
      <Table<Data.Part>
        label="Parts"
        rows={rows}
        isChosen={(part) => part === chosen}
        onChoose={(part) => onChoose(part.site)}
        columns={[
          { title: "Size", cell: (part) => <Size bytes={part.bytes} /> },
          { title: `${count(details.count)} parts`, kind: "wide", cell: own },
        ]}
      />
      {details.count > rows.length && (
        <p class="summary">
          {count(details.count - rows.length)} smaller
          {!showsAll && <button onClick={() => setShowsAll(true)}>Show more</button>}
        </p>
      )}
    </div>
  );
}

/** Leaves out those that have no value. */
function properties(all: Record<string, ComponentChildren>) {
  const known = Object.entries(all).filter(([, value]) => value != null && value !== false);
  return known.map(([name, value]) => (
    <>
      <dt class="dim">{name}</dt>
      <dd data-property={name}>{value}</dd>
    </>
  ));
}

function BlockProperties({ block }: { block: Data.Block }) {
  const model = useViewModel();
  const { bytes, born, died, usage, origin } = block;
  const fine = (ns: number) => model.time(ns, Math.min(1e6, ((died ?? Infinity) - born) / 10));
  const uses = usage && [
    usage.reads > 0 && counted(usage.reads, "read"),
    usage.writes > 0 && counted(usage.writes, "write"),
    usage.copies > 0 && `${count(usage.copies)} ${usage.copies === 1 ? "copy" : "copies"}`,
  ];
  const { has_timeline: isTimed, sees_accesses: seesAccesses } = model.subject;
  const began = {
    allocated: fine(born),
    older: "before the trace began",
    remainder: `left by a partial unmap at ${fine(born)}`,
  }[origin];
  const after = origin === "older" ? "" : `, after ${model.span(block.lived)}`;
  const unused = <span class="dim">{seesAccesses ? "none seen" : "not recorded"}</span>;
  return properties({
    Size: [<b>{size(bytes)}</b>, " ", <span class="dim">{counted(bytes, "byte")}</span>],
    Padding: block.padding ? size(block.padding) : null,
    Address: block.address && <code>{block.address}</code>,
    Allocated: isTimed && began,
    Freed: isTimed && (died === null ? "not by the end" : fine(died) + after),
    Thread: block.thread,
    Accesses: usage ? `${uses?.filter(Boolean).join(", ")} of ${size(usage.bytes)} in all` : unused,
    Used: usage && `${fine(usage.first_ns)} to ${fine(usage.last_ns)}`,
  });
}

function SiteProperties({ name }: { name: Data.Name }) {
  const shape = tensor(name);
  return properties({
    Pool: name.pool,
    Scope: name.scope,
    Role: name.role,
    Operation: name.operation,
    Tensor: shape && <code>{shape}</code>,
    Stream: name.stream && name.stream !== "0x0" && <code>{name.stream}</code>,
  });
}
