import type { JSX } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";

import { backend } from "../data/backend";
import { useAnswer } from "../data/useAnswer";
import { Empty, Failure, Loaded } from "../ui/states";
import { AddressMap } from "../views/AddressMap";
import { Diff } from "../views/Diff";
import { Growth } from "../views/Growth";
import { Job } from "../views/Job";
import { Overview } from "../views/Overview";
import { Timeline } from "../views/Timeline";
import { WhatIf } from "../views/WhatIf";
import { Header } from "./Header";
import { poolState, subjectOf } from "./identities";
import { Indexing } from "./Indexing";
import { ViewModel, ViewModelContext, type Session } from "./model";
import { Notices } from "./Notices";
import { BLANK, type UrlState, useUrlState, type View } from "./state";
import { ThemeContext, useTheme } from "./theme";

/** The views of one process. The others are of all that is open. */
const PAGES: Partial<Record<View, () => JSX.Element>> = {
  overview: Overview,
  timeline: Timeline,
  map: AddressMap,
  growth: Growth,
  whatif: WhatIf,
};

type Reload = (() => Promise<void>) | undefined;

export function App(): JSX.Element {
  const [theme, url] = [useTheme(), useUrlState()];
  // Counts the server's openings of its files, each of which starts every answer afresh.
  const [opening, setOpening] = useState(0);
  const { live } = backend;
  if (live) live.onReopened = () => setOpening(opening + 1);
  const reload = live && (() => live.reload().then(live.onReopened));
  return (
    <ThemeContext.Provider value={theme}>
      <Loader key={opening} url={url} reload={reload} isFirst={opening === 0} />
    </ThemeContext.Provider>
  );
}

function Loader({ url, reload, isFirst }: { url: UrlState; reload: Reload; isFirst: boolean }) {
  const { value: contents, error } = useAnswer({ ask: "contents" });
  // Whoever reloads the page of a recording in progress wants its new figures.
  const [visit] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
  const isGrowing = contents?.files.some((file) => file.in_progress);
  const [canReload, setCanReload] = useState(Boolean(reload) && isFirst);
  const isOld = canReload && isGrowing && visit?.type === "reload";
  useEffect(() => void (isOld && reload?.().catch(() => setCanReload(false))), [isOld]);

  if (contents && !isOld) return <Shell session={{ ...url, contents }} reload={reload} />;
  if (!error) return <Indexing />;
  return (
    <Failure error={error}>
      {reload && <button onClick={() => reload().catch(() => undefined)}>Try again</button>}
    </Failure>
  );
}

function Shell({ session: given, reload }: { session: Session; reload: Reload }) {
  const { contents, amend } = given;
  const named = contents.processes.findIndex(({ id }) => id === given.state.process);
  // What was chosen in another recording says nothing of this one.
  const isForeign = given.state.process !== undefined && named < 0;
  const state = isForeign ? { ...BLANK, view: given.state.view } : given.state;
  const [wasForeign, setWasForeign] = useState(false);
  const session = { ...given, state };

  const process = named < 0 ? (contents.order[0] ?? 0) : named;
  const processInfo = contents.processes[process];
  const answer = useAnswer(processInfo ? { ask: "overview", process } : null);
  const overview = answer.value;
  const subject = overview && subjectOf(overview, state);
  const model =
    processInfo && subject && new ViewModel(session, process, processInfo, overview, subject);

  // Defaults are written into the address, so that a new process or pool cannot displace them.
  useLayoutEffect(() => {
    if (isForeign) setWasForeign(true);
    if (processInfo && named < 0) amend({ ...state, process: processInfo.id });
    else if (subject && state.pool === undefined) amend(poolState(overview, subject));
  });
  const file = contents.files[processInfo?.file ?? 0];
  useEffect(() => void (document.title = `${file?.name} – Floodmark`), [file]);

  const Page = PAGES[state.view ?? "overview"];
  return (
    <>
      <Header session={session} process={Page && process} model={Page && model} />
      <Notices
        contents={contents}
        file={state.view === "diff" ? undefined : file}
        model={Page && model}
        reload={reload}
        onForeign={wasForeign ? () => setWasForeign(false) : undefined}
      />
      <main>
        {!processInfo ? (
          <Empty title="No process was recorded">
            Record one with <code>floodmark run -- COMMAND</code>.
          </Empty>
        ) : !Page ? (
          state.view === "diff" ? (
            <Diff session={session} />
          ) : (
            <Job session={session} />
          )
        ) : model ? (
          <ViewModelContext.Provider value={model}>
            <Page key={process} />
          </ViewModelContext.Provider>
        ) : (
          <Loaded answer={answer}>
            {() => <Empty title="No block was allocated">This process has nothing to show.</Empty>}
          </Loaded>
        )}
      </main>
    </>
  );
}
