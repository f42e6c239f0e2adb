"""Has each export read by its real consumer, and holds the totals to `floodmark report`.

Usage: read_back.py FLOODMARK MEMORY_VIZ INPUT...
MEMORY_VIZ is PyTorch's torch/cuda/_memory_viz.py. `go` and `inferno-flamegraph` are on the PATH.
"""

import json
import pickle
import re
import runpy
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as perfetto


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command} failed: {done.stderr}")
    return done.stdout


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"{what}: read back {found}, but the report says {wanted}")


@dataclass
class Case:
    floodmark: str
    path: str
    folder: Path
    report: Any

    def export(self, to: str) -> Path:
        out = self.folder / f"out.{to}"
        run(self.floodmark, "export", self.path, "--to", to, "-o", out)
        return out

    def pools(self) -> list[Any]:
        return list(self.report["pools"])

    def total(self, figure: str) -> int | None:
        """Each device's peak, or another figure of the pools that no parent counts."""
        outer = [pool for pool in self.pools() if pool["parent"] is None]
        values = [
            row[figure] for row in (self.report["totals"] if figure == "peak_bytes" else outer)
        ]
        return None if None in values else sum(values)


def check_tables(case: Case, to: str) -> None:
    blocks = case.export(to)
    stacks, scopes = (blocks.with_suffix(f".{name}.{to}") for name in ("stacks", "scopes"))
    for pool in case.pools():
        own = f"FROM '{blocks}' WHERE pool_id = {pool['id']}"
        found = duckdb.sql(f"""
            SELECT count(*) FILTER (is_allocation),
                   coalesce(sum(size_bytes) FILTER (live_at_peak), 0),
                   coalesce(sum(size_bytes) FILTER (live_at_end), 0) {own}""").fetchall()[0]
        expect(to, found, (pool["allocations"] or 0, pool["peak_bytes"], pool["end_bytes"]))
        replayed = duckdb.sql(f"""
            WITH changes AS (
                SELECT alloc_event AS event, size_bytes AS bytes {own} UNION ALL
                SELECT free_event::BIGINT, -size_bytes {own} AND free_event IS NOT NULL)
            SELECT coalesce(max(live), 0)
            FROM (SELECT sum(bytes) OVER (ORDER BY event) AS live FROM changes)""").fetchall()[0]
        expect(f"{to}, replayed in SQL", replayed, (pool["peak_bytes"],))
        joined = duckdb.sql(f"""
            SELECT coalesce(sum(size_bytes), 0) FROM (SELECT * {own} AND live_at_peak) b
            JOIN '{stacks}' s ON b.stack_id::BIGINT = s.stack_id::BIGINT""").fetchall()[0]
        weighted = sum(site["bytes_at_peak"] * len(site["stack"]) for site in pool["sites"])
        expect(f"{to}, joined to its stacks", joined, (weighted,))
    backwards = f"SELECT count(*) FROM '{scopes}' WHERE exit_ns::BIGINT < enter_ns::BIGINT"
    expect(f"{to} scopes that end before they begin", duckdb.sql(backwards).fetchall()[0], (0,))


def check_pprof(case: Case) -> None:
    out = case.export("pprof")
    types = {"peak_space": "peak_bytes", "inuse_space": "end_bytes", "alloc_objects": "allocations"}
    for sample_type, figure in types.items():
        if case.total(figure) is not None:
            unit = ["-unit=B"] if figure.endswith("bytes") else []
            top = run("go", "tool", "pprof", "-top", *unit, f"-sample_index={sample_type}", out)
            expect(sample_type, int(re.findall(r"of (\d+)B? total", top)[0]), case.total(figure))


def check_folded(case: Case) -> None:
    graph = run("inferno-flamegraph", "--countname", "bytes", case.export("folded"))
    found = int(re.findall(r"<title>all \(([\d,]+) bytes", graph)[0].replace(",", ""))
    expect("folded", found, case.total("peak_bytes") or case.total("end_bytes"))


def check_perfetto(case: Case) -> None:
    trace = perfetto.Trace.FromString(case.export("perfetto").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    expect("perfetto bytes that its schema knows", trace.ByteSize(), size)
    tracks = {p.track_descriptor.uuid: p.track_descriptor for p in trace.packet}
    values: defaultdict[int, list[int]] = defaultdict(list)
    for packet in sorted(trace.packet, key=lambda packet: int(packet.timestamp)):
        if packet.track_event.type == perfetto.TrackEvent.TYPE_COUNTER:
            values[packet.track_event.track_uuid].append(packet.track_event.counter_value)
    expect("units", {tracks[uuid].counter.unit for uuid in values}, {3})
    found = [(tracks[uuid].name, max(series), series[-1]) for uuid, series in values.items()]
    wanted = [
        (f"{pool['name']} on {pool['device']}: {name}", pool[f"peak_{key}"], pool[f"end_{key}"])
        for pool in case.pools()
        for name, key in [("live", "bytes"), ("reserved", "reserved_bytes")]
        if pool[f"peak_{key}"]
    ]
    counted = [row for row in found if row[0] != "resident" and row[1]]
    expect("perfetto", sorted(counted), sorted(wanted))


def check_snapshot(case: Case, viz: dict[str, Any]) -> None:
    snapshot = pickle.loads(case.export("torch-snapshot").read_bytes())
    end_bytes = sum(pool["end_bytes"] for pool in case.pools())
    lines = viz["memory"](snapshot, format_flamegraph=str).splitlines()
    live = [line for line in lines if ";active_" in line and "<gaps>" not in line]
    expect("_memory_viz.memory", sum(int(line.split()[-1]) for line in live), end_bytes)
    viz["segsum"](snapshot)
    viz["trace_plot"](snapshot)
    # It searches every segment for each entry, so it is given only the first entries.
    viz["trace"](snapshot | {"device_traces": [t[:2000] for t in snapshot["device_traces"]]})

    peaks = []
    for device, entries in enumerate(snapshot["device_traces"]):
        blocks = [b for s in snapshot["segments"] if s["device"] == device for b in s["blocks"]]
        level = peak = sum(b["requested_size"] for b in blocks if b["state"] != "inactive")
        for entry in reversed(entries):
            level += {"alloc": -1, "free_completed": 1}.get(entry["action"], 0) * entry["size"]
            peak = max(peak, level)
        peaks.append(peak)
    wanted = [pool["peak_bytes"] for pool in case.pools()]
    expect("torch-snapshot peaks", sorted(filter(None, peaks)), sorted(filter(None, wanted)))


def main() -> None:
    floodmark, memory_viz, *paths = sys.argv[1:]
    viz = runpy.run_path(memory_viz)
    for path in paths:
        report = json.loads(run(floodmark, "report", "--json", "--top", "0", path))
        with tempfile.TemporaryDirectory() as folder:
            case = Case(floodmark, path, Path(folder), report)
            check_pprof(case)
            check_folded(case)
            has_blocks = report["processes"][0]["events"] > 0
            if has_blocks:
                check_tables(case, "csv")
                check_tables(case, "parquet")
                check_perfetto(case)
                check_snapshot(case, viz)
        print(f"{path}: {'all six' if has_blocks else 'pprof and folded'} agree", flush=True)


if __name__ == "__main__":
    main()
