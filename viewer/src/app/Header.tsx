import type { JSX } from "preact";
import { useContext, useRef } from "preact/hooks";

import type { PoolSetInfo } from "../data/types";
import { naturalOrder, processName, size } from "../format";
import { Picker } from "../ui/controls";
import { Link } from "../ui/Link";
import { useKeys } from "./keys";
import { NO_SELECTION, type ViewModel, type Session } from "./model";
import { type View, VIEWS } from "./state";
import { ThemeContext } from "./theme";

const NAMES: Record<View, string> = {
  overview: "Overview",
  timeline: "Timeline",
  map: "Address map",
  growth: "Growth",
  whatif: "What if",
  diff: "Diff",
  job: "Whole job",
};

const KEYS: [string[], string][] = [
  [["1", "…", "7"], "Switch views"],
  [["P"], "Zoom to the peak"],
  [["W", "S"], "Zoom in and out; or scroll, or drag across a plot"],
  [["A", "D"], "Pan; or drag with Shift"],
  [["0"], "Show the whole run; or double-click"],
  [["←", "→"], "Move the instant, further with Shift; or click"],
  [["/"], "Search the table"],
  [["↑", "↓"], "Move through a table's rows"],
  [["Esc"], "Clear the chosen block or site"],
  [["T"], "Switch between light and dark"],
  [["?"], "Show these keys"],
];

interface Props {
  session: Session;
  /** Absent in a view of all that is open. */
  process: number | undefined;
  model: ViewModel | undefined;
}

export function Header({ session, process, model }: Props): JSX.Element {
  const theme = useContext(ThemeContext);
  const help = useRef<HTMLDialogElement>(null);
  const showHelp = () => help.current?.showModal();
  const views = VIEWS.map((view, index) => [index + 1, () => session.update({ view })] as const);
  useKeys({ ...Object.fromEntries(views), t: theme.toggle, "?": showHelp });
  return (
    <header>
      <span class="brand">
        <svg viewBox="0 0 16 16" width="18" aria-hidden="true">
          <path d="M1 15V10l4-2 3-5 3 6 4-2v8z" fill="var(--layer-0)" />
          <path d="M1 2h14" stroke="var(--layer-5)" stroke-width="2" />
        </svg>
        Floodmark
      </span>
      <nav aria-label="Views">
        {VIEWS.map((view) => (
          <Link
            session={session}
            to={{ view }}
            isCurrent={view === (session.state.view ?? "overview")}
          >
            {NAMES[view]}
          </Link>
        ))}
      </nav>
      <div class="pickers">
        {process !== undefined && <ProcessPicker session={session} process={process} />}
        {model && <SubjectPickers model={model} />}
        <button class="icon" aria-label="Switch theme" title="Switch theme" onClick={theme.toggle}>
          <svg viewBox="0 0 16 16" width="16" aria-hidden="true">
            <circle cx="8" cy="8" r="6" fill="none" stroke="currentColor" stroke-width="1.5" />
            <path d="M8 2a6 6 0 0 1 0 12z" fill="currentColor" />
          </svg>
        </button>
        <button class="icon" aria-label="Keys" title="Keys" onClick={showHelp}>
          ?
        </button>
      </div>
      <dialog ref={help} aria-label="Keys" onClick={() => help.current?.close()}>
        <h2>Keys</h2>
        <dl class="keys">
          {KEYS.map(([keys, meaning]) => (
            <>
              <dt>{keys.map((key) => (key === "…" ? key : <kbd>{key}</kbd>))}</dt>
              <dd>{meaning}</dd>
            </>
          ))}
        </dl>
      </dialog>
    </header>
  );
}

function ProcessPicker({ session, process }: { session: Session; process: number }) {
  const { files, processes, order } = session.contents;
  if (processes.length < 2) return null;
  // A closed picker shows only the start of an entry, so what tells entries apart comes first.
  const names = processes.map((own) => processName({ ...own, pid: null }));
  const needsFile = files.length > 1 && new Set(names).size < names.length;
  const options = order.flatMap((number): [number, string][] => {
    const own = processes[number];
    if (!own) return [];
    const parts = [
      needsFile && files[own.file]?.name,
      processName(own),
      own.peak_bytes !== null && size(own.peak_bytes),
      own.problem?.replaceAll("-", " "),
    ];
    return [[number, parts.filter(Boolean).join(" · ")]];
  });
  const choose = (number: number) =>
    session.update({ ...NO_SELECTION, process: processes[number]?.id, range: undefined });
  return <Picker label="Process" value={process} options={options} onChange={choose} />;
}

function SubjectPickers({ model }: { model: ViewModel }) {
  const { subjects } = model.overview;
  const on = (device: string) => {
    const own = subjects.filter((subject) => subject.device === device);
    return own.toSorted((a, b) => Number(a.pool !== null) - Number(b.pool !== null));
  };
  const choose = (subject?: PoolSetInfo) => subject && model.update(model.choosing(subject));
  // On another device, the pool of the same name is the likeliest to be wanted.
  const counterpart = (own: PoolSetInfo[]) =>
    own.find((s) => s.pool === model.subject.pool) ?? own[0];
  const poolName = ({ pool, within, device }: PoolSetInfo) => {
    const isAmbiguous = on(device).filter((other) => other.pool === pool).length > 1;
    return isAmbiguous && within ? `${pool} in ${within}` : (pool ?? "all pools");
  };
  const devices = [...new Set(subjects.map((subject) => subject.device))].sort(naturalOrder);
  return (
    <>
      <Picker
        label="Device"
        value={model.subject.device}
        options={devices}
        onChange={(device) => choose(counterpart(on(device)))}
      />
      <Picker
        label="Pool"
        value={model.subject.id}
        options={on(model.subject.device).map((subject) => [subject.id, poolName(subject)])}
        onChange={(id) => choose(subjects.find((subject) => subject.id === id))}
      />
    </>
  );
}
