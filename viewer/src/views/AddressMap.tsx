// A pool's segments at an instant: the holes in each, and what pins it.

import type { JSX } from "preact";
import { useState } from "preact/hooks";

import { ViewModelContext, useViewModel } from "../app/model";
import type * as Data from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { counted, size, subjectName, title } from "../format";
import { Details } from "../inspect/Details";
import { SelectionPicker } from "../inspect/Inspector";
import { More } from "../inspect/tables";
import { Plot } from "../plot/Plot";
import { Toolbar } from "../plot/Toolbar";
import { Picker } from "../ui/controls";
import { layerVariable, SiteName, Size, Tiles } from "../ui/figures";
import { Link } from "../ui/Link";
import { Empty, Loaded } from "../ui/states";

const PAGE_SEGMENTS = 25;
const MAX_SEGMENTS = 3200;

const ORDERS: [Data.SegmentOrder, string][] = [
  ["pinned", "most fragmented"],
  ["free", "most free"],
  ["hole", "largest hole"],
  ["size", "size"],
  ["address", "address"],
];

export function AddressMap(): JSX.Element {
  const model = useViewModel().with({ over: undefined, frame: undefined });
  const { subject, about, when } = model;
  const [limit, setLimit] = useState(PAGE_SEGMENTS);
  const order = model.state.segments ?? "pinned";
  const answer = useAnswer(subject.has_map ? { ask: "map", ...about, when, order, limit } : null);
  if (!subject.has_map) return <NoMap />;
  const site = answer.value?.pinned_by?.key;
  return (
    <ViewModelContext.Provider value={model}>
      <div class="split">
        <div class="column">
          {subject.has_timeline && (
            <section class="card">
              <Toolbar />
              <Plot height={130} by={model.by} />
            </section>
          )}
          <section class="card">
            <Loaded answer={answer}>
              {(map) => (
                <>
                  <Segments map={map} order={order} />
                  <More
                    shown={map.segments.length}
                    all={map.count}
                    limit={answer.isLoading ? 0 : limit}
                    onMore={limit < MAX_SEGMENTS ? () => setLimit(2 * limit) : undefined}
                  />
                </>
              )}
            </Loaded>
          </section>
        </div>
        <Details
          fallback={{ choice: site ? { site } : undefined, heading: "Causes most fragmentation" }}
        />
      </div>
    </ViewModelContext.Provider>
  );
}

function NoMap() {
  const model = useViewModel();
  const others = model.overview.subjects.filter((subject) => subject.has_map);
  return (
    <Empty title={`${subjectName(model.subject)} has no segments`}>
      A map needs a pool that reports the ranges it has reserved, as PyTorch's CUDA allocator and
      ggml do. {others.length === 0 && "This process has none."}
      <span class="actions">
        {others.map((subject) => (
          <Link session={model} to={model.choosing(subject)}>
            {subjectName(subject)} →
          </Link>
        ))}
      </span>
    </Empty>
  );
}

function Segments({ map, order }: { map: Data.AddressMap; order: Data.SegmentOrder }) {
  const model = useViewModel();
  const figures = {
    Reserved: map.reserved_bytes,
    Live: map.live_bytes,
    Rounding: map.rounding_bytes || undefined,
    Fragmented: map.stranded_bytes,
    "In empty segments": map.cached_bytes,
    "Largest hole": (
      <Link session={model} to={{ segments: "hole" }}>
        <Size bytes={map.fragmentation.largest_free_bytes} /> →
      </Link>
    ),
  };
  return (
    <>
      <div class="toolbar">
        <h2>{counted(map.count, "segment")}</h2>
        <span class="spacer" />
        <SelectionPicker isInstantOnly />
        <Picker
          label="Order"
          value={order}
          options={ORDERS}
          onChange={(segments) => model.update({ segments })}
        />
      </div>
      <Tiles figures={figures} />
      {map.count === 0 && <Empty title="Nothing is reserved">Pick another instant.</Empty>}
      <ol class="segments" aria-label="Segments">
        {map.segments.map((segment) => (
          <Segment key={segment.address} segment={segment} names={map.names} />
        ))}
      </ol>
    </>
  );
}

function Segment({ segment, names }: { segment: Data.Segment; names: Data.AddressMap["names"] }) {
  const model = useViewModel();
  const { pinned_by: pin, free_bytes: free, stream, arena } = segment;
  const share = (bytes: number) => `${(100 * bytes) / segment.bytes}%`;
  return (
    <li>
      <div class="segment-head">
        <b>{size(segment.bytes)}</b>
        <code class="dim">{segment.address}</code>
        {stream && <span class="dim">stream {stream}</span>}
        {arena && <span class="dim">private pool {arena}</span>}
        <span class="spacer">
          {!pin ? "empty" : free === 0 ? "full" : <b>{size(free)} free</b>}
          {pin && segment.largest_free_bytes < free && (
            <span class="dim">, largest hole {size(segment.largest_free_bytes)}</span>
          )}
        </span>
        {pin && (
          <button class="pin" onClick={() => model.chooseSite(pin.key)}>
            <span class="dim">mostly from</span>
            <SiteName
              name={{
                ...names[pin.site],
                scope: names[pin.site]?.scope ?? null,
                role: null,
                within: null,
              }}
            />
          </button>
        )}
      </div>
      <div class="segment">
        {segment.pieces.map(({ offset, bytes, count: blocks, block }) => (
          <span
            class={model.blockAddress(block) === model.state.block ? "chosen" : undefined}
            title={`${title(names[block.site])}, ${size(block.bytes)}${blocks > 1 ? `, and ${blocks - 1} more` : ""}`}
            style={{
              left: share(offset),
              width: `calc(${share(bytes)} + 0.5px)`,
              background: `var(${layerVariable(names[block.site]?.layers?.[model.by])})`,
            }}
            onClick={() => model.chooseBlock(block)}
          />
        ))}
      </div>
    </li>
  );
}
