// Each device at its fullest, from the process's total down to its tensors.

import type { JSX } from "preact";

import { chosenFirst, useViewModel } from "../app/model";
import type { Ledger, LedgerEntry } from "../data/types";
import { Bar, Size } from "../ui/figures";

interface Row {
  name: string;
  bytes: number | null;
  depth: number;
  remark?: string;
}

function flattened(lines: LedgerEntry[], depth: number): Row[] {
  return lines.flatMap(({ name, bytes, within = [] }) => [
    { name, bytes, depth },
    ...flattened(within, depth + 1),
  ]);
}

function source({ device, is_on_host, total_bytes, total_is_estimate }: Ledger): string {
  if (device === "cpu") return "RSS";
  if (is_on_host) return "a software device: these bytes count on the cpu too";
  if (total_bytes === null) return "the driver does not tell";
  return total_is_estimate
    ? "estimated from the driver's nearest reading"
    : "as the driver counts it";
}

function rowsOf(ledger: Ledger): Row[] {
  const { unexplained_bytes: rest, managed_bytes: managed } = ledger;
  const rows = [
    { name: "this process", bytes: ledger.total_bytes, depth: 0, remark: source(ledger) },
    ...flattened(ledger.lines, 1),
  ];
  if (rest !== null) {
    const own =
      ledger.device === "cpu" ? "kept by the heap, stacks, static data" : "the driver's own";
    const remark = rest < 0 ? "allocated and not resident" : own;
    rows.push({ name: "unexplained", bytes: rest, depth: 1, remark });
  }
  if (managed !== null)
    rows.push({ name: "managed memory", bytes: managed, depth: 0, remark: "at most" });
  return rows;
}

export function Ledgers(): JSX.Element[] {
  const model = useViewModel();
  const ledgers = chosenFirst(model.overview.ledgers, (it) => it.device === model.subject.device);
  return ledgers.map((ledger) => {
    const rows = rowsOf(ledger);
    const most = Math.max(...rows.map((row) => Math.abs(row.bytes ?? 0)));
    return (
      <section class="card">
        <h2>
          Memory on {ledger.device}{" "}
          <small>
            {ledger.model && `${ledger.model}, `}at its fullest, {model.time(ledger.time_ns)}
          </small>
        </h2>
        <table aria-label={`Memory on ${ledger.device}`}>
          {rows.map(({ name, bytes, depth, remark }) => (
            <tr>
              <td class="wide" style={{ paddingLeft: 8 + 16 * depth }}>
                <span class="site">
                  <span class={depth === 0 ? "name" : undefined}>{name}</span>
                  <span class="context">{remark}</span>
                </span>
              </td>
              <td class="figure">
                <Size bytes={bytes} />
              </td>
              <td>{bytes !== null && <Bar part={Math.max(0, bytes)} whole={most} />}</td>
            </tr>
          ))}
        </table>
      </section>
    );
  });
}
