import type { JSX } from "preact";

import { chosenFirst, ViewModelContext, useViewModel } from "../app/model";
import type * as Data from "../data/types";
import { count, counted, roughly, sentence, subjectName } from "../format";
import { Details } from "../inspect/Details";
import { Plot } from "../plot/Plot";
import { Count, Size, Tile } from "../ui/figures";
import { Empty } from "../ui/states";
import { Table } from "../ui/Table";
import { FindingList } from "./Findings";

export function Growth(): JSX.Element {
  const model = useViewModel();
  const pools = chosenFirst(model.overview.growth, (it) => it.subject === model.subject.id).flatMap(
    (growth) => {
      const subject = model.overview.subjects.find(({ id }) => id === growth.subject);
      return subject ? { growth, own: model.with({ over: undefined }, subject) } : [];
    },
  );
  const [first] = pools;
  if (!first) return <NoGrowth />;
  const site = first.growth.lines[0]?.key;
  return (
    <div class="split">
      <div class="column">
        {pools.map(({ growth, own }) => (
          <ViewModelContext.Provider key={growth.subject} value={own}>
            <Pool growth={growth} />
          </ViewModelContext.Provider>
        ))}
      </div>
      <ViewModelContext.Provider value={first.own}>
        <Details fallback={{ choice: site ? { site } : undefined, heading: "Grows the fastest" }} />
      </ViewModelContext.Provider>
    </div>
  );
}

function NoGrowth() {
  const { overview, subject } = useViewModel();
  const doubt = overview.unjudged.find(({ kinds }) => kinds.includes("growth"));
  const rises = overview.findings.filter(({ kind }) => kind === "growth" || kind === "pile-up");
  if (!subject.has_timeline)
    return <Empty title="Growth is unknown">This input keeps no history of its blocks.</Empty>;
  if (rises.length > 0) {
    return (
      <section class="page narrow card">
        <h2>Nothing is known to grow to the end, but memory does rise</h2>
        <FindingList findings={rises} />
      </section>
    );
  }
  if (doubt) return <Empty title="Too few steps to judge">{sentence(doubt.reason)}</Empty>;
  return (
    <Empty title="Nothing grows">
      No site holds more after each of three or more steps
      {overview.steps && `, in a run of ${counted(overview.steps.count, "step")}`}.
    </Empty>
  );
}

function Pool({ growth }: { growth: Data.Growth }) {
  const model = useViewModel();
  const { subject } = model;
  const { steps, subjects } = model.overview;
  const inner = subjects.filter(
    ({ id, within, device }) =>
      within === subject.pool &&
      device === subject.device &&
      model.overview.growth.some((other) => other.subject === id),
  );
  const unlisted = growth.count - growth.lines.length;
  return (
    <section class="card hero">
      <div class="headline">
        <div>
          <div class="kicker">
            Growth of {subjectName(subject)}
            {subject.within && `, within ${subject.within}`}
            {inner.length > 0 &&
              `, counting that of ${inner.map(({ pool }) => pool).join(" and ")} again`}
          </div>
          <h1 data-figure="growth">
            <Size bytes={growth.figures.bytes_per_step} />
            <small> a step</small>
          </h1>
        </div>
        <dl class="tiles">
          <Tile label="Gained">
            <Size bytes={growth.figures.gained_bytes} />
          </Tile>
          <Tile label="Steps">{count(growth.figures.steps)}</Tile>
          {growth.steps_left !== null && (
            <Tile label="Room for about">{counted(roughly(growth.steps_left), "more step")}</Tile>
          )}
        </dl>
      </div>
      <Plot height={190} by="growth" isPreview />
      <Table
        label="Growing sites"
        rows={growth.lines}
        isChosen={({ key }) => key === model.state.site}
        onChoose={({ key }) => model.amend({ ...model.choosing(subject), site: key })}
        columns={[
          { title: "A step", cell: ({ figures }) => <Size bytes={figures.bytes_per_step} /> },
          { title: "Gained", cell: ({ figures }) => <Size bytes={figures.gained_bytes} /> },
          { title: "Steps", cell: ({ figures }) => <Count number={figures.steps} /> },
          {
            title: "Site",
            kind: "wide",
            cell: ({ name }) => (
              <span class="site" title={name}>
                {name}
              </span>
            ),
          },
        ]}
      />
      <p class="summary">
        {unlisted > 0 && `${counted(unlisted, "smaller line")} not listed. `}
        The plot shows only the sites that grow.{" "}
        {steps?.anchor
          ? `This loop marks no steps, so one ends at each allocation in ${steps.anchor}.`
          : "The program marked the steps."}
      </p>
    </section>
  );
}
