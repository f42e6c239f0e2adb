// What would fit: the same run, replayed with other ways to train and other allocator settings.

import type { JSX } from "preact";
import { useState } from "preact/hooks";

import { chosenFirst, useViewModel } from "../app/model";
import type { Fit, PoolStudy, Scenario, TrainingChange } from "../data/types";
import { useAnswer } from "../data/useAnswer";
import { count, quoted, sentence } from "../format";
import { Advice, Bar, Count, Size, Tiles } from "../ui/figures";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const FIRST_SCENARIOS = 8;

export function WhatIf(): JSX.Element {
  const { processInfo, subject } = useViewModel();
  const { file, number } = processInfo;
  const [fit, settings] = [useAnswer({ ask: "fit", file }), useAnswer({ ask: "whatif", file })];
  return (
    <div class="page narrow">
      <Loaded answer={fit} activity="Replaying the training step with each change">
        {({ changes, warnings }) => {
          const own = changes.filter((change) => change.process === number);
          const devices = [...new Set(own.map((change) => change.device))];
          return chosenFirst(devices, (device) => device === subject.device).map((device) => (
            <Changes changes={own.filter((it) => it.device === device)} warnings={warnings} />
          ));
        }}
      </Loaded>
      <Loaded answer={settings} activity="Replaying the allocator under each setting">
        {({ pools }) => {
          const own = pools.filter((study) => study.process === number);
          if (own.length === 0) {
            return (
              <Empty title="No pool to replay">
                This needs the history of a pool's blocks, as a PyTorch snapshot or a recording has.
              </Empty>
            );
          }
          return (
            <div class="column">
              {chosenFirst(own, (study) => study.device === subject.device).map((study) => (
                <Pool key={`${study.name} ${study.device}`} study={study} />
              ))}
            </div>
          );
        }}
      </Loaded>
    </div>
  );
}

function Changes({ changes, warnings }: Fit) {
  const { overview } = useViewModel();
  const [best] = changes;
  if (!best) return null;
  const { device, recorded_peak_bytes: recorded } = best;
  const isOwn = (id: number) =>
    overview.subjects.some((it) => it.id === id && it.device === device);
  const failure = overview.ooms.find((oom) => isOwn(oom.subject));
  const share = ({ peak_bytes: bytes }: TrainingChange) => Math.round(100 * (bytes / recorded - 1));
  const change = ({ description, validated }: TrainingChange) => (
    <span class="site" title={description}>
      <Advice text={description} />
      {!validated && <span class="pill warning">not validated</span>}
    </span>
  );
  return (
    <section class="card hero">
      <div class="headline">
        <div>
          <div class="kicker">
            Tensors on {device} <span class="pill warning">estimates</span>
          </div>
          <h1 class="words">What would fit, with one change to the training</h1>
        </div>
        <Tiles
          figures={{
            "As recorded": recorded,
            Capacity: failure?.breakdown.capacity_bytes ?? undefined,
          }}
        />
      </div>
      {warnings.map((warning) => (
        <p class="doubt">{sentence(warning)}</p>
      ))}
      <Table<TrainingChange>
        label="Changes to the training"
        rows={changes}
        columns={[
          { title: "Peak", cell: (row) => <Size bytes={row.peak_bytes} /> },
          { title: "", cell: (row) => <Bar part={row.peak_bytes} whole={recorded} /> },
          {
            title: "Change",
            cell: (row) => `${share(row) > 0 ? "+" : ""}${share(row)}%`.replace("-", "−"),
          },
          { title: "With", kind: "wide", cell: change },
        ]}
      />
      <p class="summary">
        For the largest batch or length that fits: <code>floodmark fit --vary NAME=A,B -- CMD</code>
      </p>
    </section>
  );
}

function conclusion(study: PoolStudy): string {
  const doubt = study.trusted === false ? "does not match" : "cannot be checked against";
  return study.conclusion ?? `The model ${doubt} this trace`;
}

function Pool({ study }: { study: PoolStudy }) {
  const { fidelity, recommended_conf: conf } = study;
  const figures = {
    Reserved: study.recorded_peak_reserved_bytes ?? undefined,
    "Static plan": study.static_plan_bytes ?? undefined,
    "Peak of live blocks": study.floor_bytes,
    "With the request": study.needed_bytes > study.floor_bytes ? study.needed_bytes : undefined,
    Capacity: study.capacity_bytes ?? undefined,
  };
  return (
    <section class="card hero">
      <div class="headline">
        <div>
          <div class="kicker">
            {study.name} on {study.device}
            {study.estimate && <span class="pill warning">an estimate</span>}
          </div>
          <h1 class="words">{conclusion(study)}</h1>
        </div>
        <Tiles figures={figures} />
      </div>
      {conf !== null && <pre class="setting">export PYTORCH_CUDA_ALLOC_CONF={quoted(conf)}</pre>}
      <Scenarios study={study} />
      <ul class="notes">
        {fidelity && fidelity.total > 0 && (
          <li>
            At the recorded settings, the model predicts {count(fidelity.predicted)} of{" "}
            {count(fidelity.total)} addresses.{" "}
            {study.trusted === false && "That is too few: do not act on these figures."}
          </li>
        )}
        <li>No allocator can go below the peak of live blocks.</li>
        {study.notes.map((note) => (
          <li>{note}</li>
        ))}
      </ul>
    </section>
  );
}

type Row = Scenario & { isAfresh?: boolean };

function Scenarios({ study }: { study: PoolStudy }) {
  const [showsAll, setShowsAll] = useState(false);
  const { scenarios, recommended_conf: recommended } = study;
  const rows = scenarios.filter(
    ({ recorded, conf, fits }, rank) =>
      showsAll || rank < (fits === false ? 1 : FIRST_SCENARIOS) || recorded || conf === recommended,
  );
  const most = Math.max(...rows.map((row) => row.peak_reserved_bytes));
  // The saving is counted from this, since the other settings start from a fresh layout too.
  const withAfresh = rows.flatMap((row): Row[] => {
    const bytes = row.afresh_reserved_bytes;
    return bytes === null ? [row] : [row, { ...row, peak_reserved_bytes: bytes, isAfresh: true }];
  });
  /** The figures of a replay that failed say only how far it got. */
  const unlessFailed = (cell: (row: Row) => JSX.Element | false) => (row: Row) =>
    row.fits !== false && cell(row);
  const settings = ({ conf, recorded, validated, isAfresh }: Row) =>
    isAfresh ? (
      <span class="site dim">the same, laid out afresh as the others are</span>
    ) : (
      <span class="site" title={conf}>
        {conf ? <code>{conf}</code> : "the defaults"}
        {recorded && <span class="pill info">recorded</span>}
        {conf === recommended && <span class="pill good">recommended</span>}
        {!validated && <span class="pill warning">model not validated</span>}
      </span>
    );
  return (
    <>
      <Table<Row>
        label="Settings"
        rows={withAfresh}
        columns={[
          {
            title: "Peak reserved",
            cell: unlessFailed((row) => <Size bytes={row.peak_reserved_bytes} />),
          },
          {
            title: "",
            cell: unlessFailed((row) => <Bar part={row.peak_reserved_bytes} whole={most} />),
          },
          { title: "Settings, best first", kind: "wide", cell: settings },
          study.capacity_bytes !== null && {
            title: "Fits",
            cell: (row) => (row.fits ? "yes" : "no"),
          },
          {
            title: "Would fit in",
            cell: ({ smallest_capacity_bytes: bytes, isAfresh }) =>
              bytes !== null && !isAfresh && <Size bytes={bytes} />,
          },
          {
            title: "Driver calls",
            cell: unlessFailed((row) => !row.isAfresh && <Count number={row.driver_calls} />),
          },
        ]}
      />
      {rows.length < scenarios.length && (
        <p class="summary">
          {scenarios.length - rows.length} more, none better{" "}
          <button onClick={() => setShowsAll(true)}>Show all</button>
        </p>
      )}
    </>
  );
}
