// Small pieces that show a figure or a name.

import type { ComponentChildren, JSX } from "preact";

import type { Name, Stacking } from "../data/types";
import { count, isLine, signedSize, size, title } from "../format";

const Unknown = () => <span class="dim">unknown</span>;

/** Rounded to read, and exact in its tooltip. */
export function Size({ bytes, signed }: { bytes: number | null; signed?: boolean }): JSX.Element {
  if (bytes === null) return <Unknown />;
  return (
    <data value={bytes} title={`${count(bytes)} bytes`}>
      {signed ? signedSize(bytes) : size(bytes)}
    </data>
  );
}

export function Count({ number }: { number: number | null }): JSX.Element {
  return number === null ? <Unknown /> : <data value={number}>{count(number)}</data>;
}

/** The CSS variable of a layer, or of the bytes in no named layer. */
export function layerVariable(colour: number | null | undefined): string {
  return `--layer-${colour ?? "rest"}`;
}

/** Without a colour, it stands for sites in several layers. */
export function Swatch({ colour }: { colour: number | null | undefined }): JSX.Element {
  if (colour === undefined) return <span class="swatch mixed" title="In several layers" />;
  return <span class="swatch" style={{ background: `var(${layerVariable(colour)})` }} />;
}

export function Bar({ part, whole }: { part: number; whole: number }): JSX.Element {
  const share = whole > 0 ? Math.min(1, Math.abs(part) / whole) : 0;
  return (
    <span class="bar" aria-hidden="true">
      <span style={{ width: `${100 * share}%` }} />
    </span>
  );
}

export function Tile(props: { label: string; children: ComponentChildren }): JSX.Element {
  return (
    <div class="tile">
      <dt>{props.label}</dt>
      <dd>{props.children}</dd>
    </div>
  );
}

/** Figures by label. A number or null is a size, and an undefined figure is left out. */
export function Tiles({ figures }: { figures: Record<string, ComponentChildren> }): JSX.Element {
  const known = Object.entries(figures).filter(([, figure]) => figure !== undefined);
  return (
    <dl class="tiles">
      {known.map(([label, figure]) => (
        <Tile label={label}>
          {figure === null || typeof figure === "number" ? <Size bytes={figure} /> : figure}
        </Tile>
      ))}
    </dl>
  );
}

/** The end of a path, and its line. A line number is never broken. */
export function Location(props: {
  path: string;
  line?: number | null;
  parts?: number;
}): JSX.Element {
  const line = props.line ? `:${props.line}` : "";
  const end = props.path.split(/[/\\]/).slice(-(props.parts ?? 2));
  return (
    <code title={props.path + line}>
      {end.join("/")}
      <span class="unbroken">{line}</span>
    </code>
  );
}

/** Advice, in which backticks mark code. */
export function Advice({ text }: { text: string }): JSX.Element {
  return <>{text.split("`").map((part, index) => (index % 2 ? <code>{part}</code> : part))}</>;
}

/** The words after a site's title. A name that the program gave says more than a library's function. */
function contextOf(name: Name, first: string): string[] {
  const { scope, label, location, within, role } = name;
  const isNamed = Boolean(label ?? scope);
  const code = isNamed && !isLine(location) ? [role] : [name.function, location];
  const words = [
    scope && !first.startsWith(scope) && scope,
    ...code,
    !isNamed && within && `in ${within}`,
  ];
  return words.filter((word): word is string => Boolean(word) && word !== first);
}

/** One line: the title, and then whatever else places the site. */
export function SiteName({ name, by }: { name: Name | undefined; by?: Stacking }): JSX.Element {
  const first = title(name);
  const context = name ? contextOf(name, first) : [];
  return (
    <span class="site" title={[first, ...context].join("\n")}>
      {by && <Swatch colour={name?.layers?.[by]} />}
      <span class="name">{first}</span>
      {context.map((word) => (
        <span class="context">{word}</span>
      ))}
    </span>
  );
}
