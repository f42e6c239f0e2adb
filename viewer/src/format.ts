// Figures as people read them, in the units of the text report.

import type { Name, ProcessInfo, PoolSetInfo } from "./data/types";

const SIZE_UNITS = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

export function size(bytes: number): string {
  if (bytes < 0) return `−${size(-bytes)}`;
  if (bytes < 1024) return `${bytes} B`;
  let [value, unit] = [bytes / 1024, 0];
  for (; value >= 1023.995; unit++) value /= 1024;
  return `${value.toFixed(2)} ${SIZE_UNITS[unit]}`;
}

/** Without trailing zeros, for an axis. */
export function roundSize(bytes: number): string {
  return bytes === 0 ? "0" : size(bytes).replace(/\.00 | ?(\.\d)0 /, "$1 ");
}

export function signedSize(bytes: number): string {
  return bytes > 0 ? `+${size(bytes)}` : size(bytes);
}

export function count(number: number): string {
  return number.toLocaleString("en-US");
}

export function counted(number: number, noun: string): string {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** Rounded down to two significant digits, as in the findings. */
export function roughly(number: number): number {
  return number - (number % 10 ** Math.max(0, String(number).length - 2));
}

export function percent(part: number, whole: number): string {
  const share = whole > 0 ? (100 * part) / whole : 0;
  return share > 0 && share < 1 ? "<1%" : `${Math.round(share)}%`;
}

/** To the nearest `grain` nanoseconds, in the unit that suits `scale`. */
export function duration(ns: number, grain = ns / 200, scale = ns): string {
  if (scale >= 600e9 && grain >= 1e9) {
    const [hours, minutes, seconds] = [ns / 3600e9, (ns / 60e9) % 60, (ns / 1e9) % 60].map(
      Math.floor,
    );
    return `${hours ? `${hours}h ` : ""}${minutes}m${grain < 60e9 ? ` ${seconds}s` : ""}`;
  }
  const power = Math.min(3, Math.max(0, Math.floor(Math.log10(Math.max(scale, 1)) / 3)));
  const digits = Math.ceil(Math.log10(1000 ** power / Math.max(grain, 1)) - 1e-9);
  return `${(ns / 1000 ** power).toFixed(Math.max(0, digits))} ${["ns", "µs", "ms", "s"][power]}`;
}

export function capitalised(words: string): string {
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export function sentence(clause: string): string {
  return `${capitalised(clause)}${clause.endsWith(".") ? "" : "."}`;
}

/** As people count: 2 comes before 10. */
export function naturalOrder(a: string, b: string): number {
  return a.localeCompare(b, "en", { numeric: true });
}

export function subjectName({ pool, device }: PoolSetInfo): string {
  return pool === null ? device : `${pool} on ${device}`;
}

export function processName(process: ProcessInfo): string {
  const { rank, helper_of_rank: helped, program, pid } = process;
  const role = rank !== null ? `rank ${rank}` : helped !== null && `worker of rank ${helped}`;
  const parts = [
    role,
    pid !== null && `pid ${pid}`,
    process.is_fork && !role ? `fork of ${program}` : program,
  ];
  return parts.filter(Boolean).join(" · ") || "process";
}

/** Whether a location is a file and a line, and not just a library. */
export function isLine(location: string | null | undefined): location is string {
  return /:\d+$/.test(location ?? "");
}

/** Quotes a word for a shell. */
export function quoted(word: string): string {
  return /^[\w:,./=@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** The few words that name a site best. */
export function title(name: Name | undefined): string {
  return name?.label ?? name?.scope ?? name?.function ?? "no stack";
}

export function tensor(name: Name): string | null {
  return name.shape ? `${name.dtype ?? ""}[${name.shape.join(", ")}]` : (name.dtype ?? null);
}
