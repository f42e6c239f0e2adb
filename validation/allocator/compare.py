"""Holds `floodmark whatif` to the runs that `record.py` made, and prints a table.

    python compare.py RUNS FLOODMARK

Each case is predicted from its program's one baseline, recorded at the default settings with
room to spare. Each case's own snapshot also gives a fidelity. Exits 1 if a case did not run, a
peak is out by more than 1% (but see TIMED), a fit is wrong, or under 99.9% of a program's addresses
are predicted.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# When its frees finish depends on timing, which moves its peak from one run to another.
TIMED = "streams"


@dataclass
class Score:
    cases: int = 0
    failing: int = 0
    right_fits: int = 0
    exact_peaks: int = 0
    worst_error: float = 0
    predicted: int = 0
    addresses: int = 0

    def add(self, real: Json, scenario: Json, fidelity: Json) -> None:
        peak = real["peak_reserved_bytes"]
        error = abs(scenario["peak_reserved_bytes"] - peak) / max(peak, 1)
        self.cases += 1
        self.failing += not real["fits"]
        self.right_fits += scenario["fits"] == real["fits"]
        self.exact_peaks += error == 0
        self.worst_error = max(self.worst_error, error)
        self.predicted += fidelity["predicted"]
        self.addresses += fidelity["total"]
        missed = fidelity["total"] - fidelity["predicted"]
        if error > 0.01 or scenario["fits"] != real["fits"] or missed:
            case = f"{real['snapshot']} ({real['conf']})"
            fits = f"fits {scenario['fits']} for {real['fits']}"
            print(f"{case}: peak out by {error:.2%}, {fits}, {missed} missed", file=sys.stderr)

    def passes(self, name: str) -> bool:
        peaks_right = self.worst_error <= 0.01 or name == TIMED
        addresses_right = self.predicted >= 0.999 * self.addresses
        return 0 < self.cases == self.right_fits and peaks_right and addresses_right

    def row(self, name: str) -> str:
        return (
            f"| `{name}` | {self.cases} | {self.failing} | {self.right_fits} | {self.exact_peaks} "
            f"| {self.worst_error:.2%} | {self.predicted:,} of {self.addresses:,} |"
        )


def whatif(floodmark: str, snapshot: Path, case: Json) -> Json | None:
    fraction = [f"per_process_memory_fraction:{case['fraction']!r}"] if case["fraction"] else []
    conf = ",".join([case["conf"], *fraction])
    options = ["--conf", conf, "--capacity", str(case["device_bytes"]), "--json"]
    output = subprocess.check_output([floodmark, "whatif", snapshot, *options])
    pools: list[Json] = json.loads(output)["pools"]
    return pools[0] if pools else None


def main() -> int:
    folder, floodmark = Path(sys.argv[1]), sys.argv[2]
    runs = json.loads((folder / "runs.json").read_text())
    # Running out of memory is a result and not an error, so every case must run.
    errors = [run for run in runs["baselines"] + runs["cases"] if "error" in run]
    for run in errors:
        print(f"{run['snapshot']} did not run: {run['error']}", file=sys.stderr)
    if errors:
        return 1
    baselines = {run["program"]: run for run in runs["baselines"]}
    scores = {name: Score() for name in baselines}
    for case in runs["cases"]:
        predicted = whatif(floodmark, folder / baselines[case["program"]]["snapshot"], case)
        assert predicted
        # A run whose first request fails has nothing to replay.
        own = whatif(floodmark, folder / case["snapshot"], case) if case["peak_bytes"] else None
        fidelity = own["fidelity"] if own else {"predicted": 0, "total": 0}
        scores[case["program"]].add(case, predicted["scenarios"][0], fidelity)

    first = runs["baselines"][0]
    print(f"PyTorch {first['torch']} on {first['device']}\n")
    print("| Program | Cases | Ran out | Fit right | Peak exact | Worst peak | Addresses |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, score in scores.items():
        print(score.row(name))
    return 0 if all(score.passes(name) for name, score in scores.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
