"""Records the programs of programs/cases, and scores each report against its right answer.

programs/cases/README.md describes a case. Exits 1 when a case is wrong or cannot be run.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("FLOODMARK_CI_CACHE", ROOT / "target/ci")).resolve()
COMPILERS = {
    ".c": ["gcc", "-g", "-O1", "-pthread"],
    ".cpp": ["g++", "-g", "-O1", "-pthread"],
    ".rs": ["rustc", "-g", "-O", "--edition", "2024"],
}
DOWNLOAD = """import sys, huggingface_hub as hub
print(hub.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))"""
MAX_RATE_ERROR = 0.1
NEEDS_A_GPU = "cuda"
TIMEOUT_SECONDS = 900


@dataclass
class Case:
    """One table of a cases.toml."""

    name: str
    folder: Path
    # How to run the program
    program: str = ""
    cargo_bin: str | None = None
    stripped: bool = False
    command: str | None = None
    args: list[str] = field(default_factory=list)
    run_flags: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)
    model: str | None = None
    model_files: list[str] = field(default_factory=lambda: ["*.json", "model.safetensors"])
    address_space: str | None = None
    writes: str | None = None
    exit_code: int = 0
    quick: bool = False
    # The right answer
    kind: str | None = None
    cause: str | None = None
    location: str | bool = True
    held_by: str | None = None
    bytes_per_step: int | None = None
    max_peak_bytes: int | None = None
    at_peak: str | None = None
    words: list[str] = field(default_factory=list)
    one_finding: bool = False
    verdict: str | None = None
    keeps_failing: bool = False
    known_wrong: str | None = None

    @property
    def source(self) -> Path:
        return (self.folder / self.program).resolve()


class CaseError(Exception):
    """A case could not be run as its table says, so it has no score."""


def load_cases() -> list[Case]:
    return [
        Case(name, path.parent, **table)
        for path in sorted(ROOT.glob("programs/cases/*/cases.toml"))
        for name, table in tomllib.loads(path.read_text()).items()
    ]


def run(*command: str | Path, status: int = 0, **options: Any) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            **options,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CaseError(error) from error
    if done.returncode != status:
        raise CaseError(f"exit status {done.returncode}, not {status}\n{done.stderr[-1500:]}")
    return str(done.stdout)


def kibibytes(size: str) -> int:
    match = re.fullmatch(r"([\d.]+) ?([KMG])iB", size)
    if not match:
        raise CaseError(f"{size!r} is not a size in KiB, MiB or GiB")
    return int(float(match[1]) * 1024 ** "KMG".index(match[2]))


def build(case: Case, python: str, scratch: Path) -> list[str]:
    """Compiles or downloads what the case needs, and returns its command line."""
    places = {"{cache}": str(CACHE), "{folder}": str(case.folder)}
    if case.model:
        places["{model}"] = run(python, "-c", DOWNLOAD, case.model, *case.model_files).strip()

    if case.command:
        words = [case.command]
    elif case.cargo_bin:
        package = next(folder for folder in case.source.parents if (folder / "Cargo.toml").exists())
        target = CACHE / "casebook-build"
        run("cargo", "build", "--bin", case.cargo_bin, "--target-dir", target, cwd=package)
        words = [str(target / "debug" / case.cargo_bin)]
    elif case.source.suffix == ".py":
        words = [python, str(case.source)]
    else:
        words = [str(scratch / case.name)]
        run(*COMPILERS[case.source.suffix], case.source, "-o", words[0])

    if case.stripped:
        run("strip", "-o", scratch / case.name, words[0])
        words = [str(scratch / case.name)]
    words += case.args
    for placeholder, path in places.items():
        words = [word.replace(placeholder, path) for word in words]
    if case.address_space:
        words = ["sh", "-c", f'ulimit -v {kibibytes(case.address_space)}; exec "$@"', "sh", *words]
    return words


def record(case: Case, command: list[str], floodmark: str, recording: Path) -> None:
    """Writes `recording` only if the program ends with the right status."""
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as temporary:
        output = Path(work, case.writes or "run.fmk")
        if not case.writes:
            command = [
                floodmark,
                "run",
                "--quiet",
                "-o",
                str(output),
                *case.run_flags,
                "--",
            ] + command
        # An empty TMPDIR gives torch.compile an empty cache in every run.
        env = {**os.environ, "TMPDIR": temporary, **case.env}
        run(*command, status=case.exit_code, cwd=work, env=env, timeout=TIMEOUT_SECONDS)
        shutil.move(output, recording)


def right_locations(case: Case) -> list[str]:
    if isinstance(case.location, str):
        return [case.location]
    mark = re.compile(rf"(#|//) cause{f': {case.cause}' if case.cause else ''}\s*$")
    lines = enumerate(case.source.read_text().splitlines(), 1)
    marked = [f"{case.source.name}:{number}" for number, line in lines if mark.search(line)]
    if not marked:
        raise CaseError(f"no line of {case.source.name} is marked as the cause")
    return marked


def location_of(finding: Any) -> str:
    """Leaves the folder out, so that a recording can be scored in another checkout."""
    location = finding.get("location")
    return f"{Path(location['file']).name}:{location['line']}" if location else "no line"


def describe(finding: Any) -> str:
    return f"{finding['kind']} at {location_of(finding)}: {finding['summary']}"


def functions_at_peak(report: Any) -> list[str]:
    """The stack of the site that held most at the peak of the largest pool."""
    pool = max(report["pools"], key=lambda pool: pool["peak_bytes"] or 0)
    return [frame["function"] or "" for frame in pool["sites"][0]["stack"]]


def mistakes(case: Case, report: Any) -> list[str]:
    """How the report differs from the right answer, ending with the finding at fault."""
    alerts = [finding for finding in report["findings"] if finding["severity"] != "info"]
    if case.kind is None:
        return ["expected no finding", describe(alerts[0])] if alerts else []
    if not report["findings"]:
        return [f"expected {case.kind}", "no finding"]

    first = report["findings"][0]
    expected = [
        f"`{word}`" for word in case.words if word not in first["summary"] + first["action"]
    ]
    if first["kind"] != case.kind:
        expected.append(case.kind)
    if first["severity"] == "info":
        expected.append("a severity above info")
    if case.location and location_of(first) not in right_locations(case):
        expected.append(" or ".join(right_locations(case)))
    paths = [holder["path"] for holder in first["held_by"] or []]
    if case.held_by and paths[:1] != [case.held_by]:
        expected.append(f"held by {case.held_by}, not {paths}")
    if case.one_finding and (count := sum(alert["kind"] == case.kind for alert in alerts)) > 1:
        expected.append(f"one finding, not {count}")
    if rate := case.bytes_per_step:
        rates = [pool["growth"][0]["bytes_per_step"] for pool in report["pools"] if pool["growth"]]
        if not any(abs(found / rate - 1) <= MAX_RATE_ERROR for found in rates):
            expected.append(f"{rate} B a step, not {rates}")
    peak = max(total["peak_bytes"] or 0 for total in report["totals"])
    if case.max_peak_bytes and peak > case.max_peak_bytes:
        expected.append(f"a peak of at most {case.max_peak_bytes} B, not {peak}")
    if case.at_peak and not any(case.at_peak in name for name in functions_at_peak(report)):
        expected.append(f"{case.at_peak} at the peak")
    if case.verdict:
        verdicts = [oom["verdict"] for pool in report["pools"] for oom in pool["ooms"]]
        distinct = sorted(set(verdicts))
        if distinct != [case.verdict] or (len(verdicts) > 1 and not case.keeps_failing):
            expected.append(f"the verdict {case.verdict}, not {len(verdicts)} of {distinct}")
    return [f"expected {', '.join(expected)}", describe(first)] if expected else []


def score(case: Case, options: argparse.Namespace, scratch: Path) -> tuple[str, str]:
    """Returns `right`, `wrong`, `known` (to be wrong) or `error`, and the reason."""
    command, wrong_runs = None, []
    try:
        for number in range(1, options.runs + 1):
            recording = (options.keep or scratch) / f"{case.name}.{number}.fmk"
            if not (options.reuse and recording.exists()):
                command = command or build(case, options.python, scratch)
                record(case, command, options.floodmark, recording)
            report = json.loads(run(options.floodmark, "report", "--json", "--top", "1", recording))
            if not options.keep:
                recording.unlink()
            if found := mistakes(case, report):
                wrong_runs.append("; got ".join(found))
    except CaseError as error:
        return "error", str(error)
    if not wrong_runs:
        return "right", "remove its known_wrong" if case.known_wrong else ""
    runs = f"in {len(wrong_runs)} of {options.runs} runs, " if options.runs > 1 else ""
    return "known" if case.known_wrong else "wrong", runs + wrong_runs[0]


def executable(name: str) -> str:
    """An absolute path, since programs run in other folders. Keeps a virtual environment's link."""
    if not (path := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return os.path.abspath(path)


def parse_options(cases: list[Case]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("floodmark", type=executable)
    parser.add_argument("names", nargs="*", metavar="NAME", help="cases or folders; default: all")
    parser.add_argument("--python", type=executable, default=sys.executable, help="has PyTorch")
    parser.add_argument("--quick", action="store_true", help="only the quick cases")
    parser.add_argument("--runs", type=int, default=1, help="a case must be right in each")
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at once")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="store DIR/NAME.N.fmk")
    parser.add_argument("--reuse", action="store_true", help="score what DIR already has")
    parser.add_argument("--needs", action="store_true", help="only list the Python packages needed")
    options = parser.parse_intermixed_args()

    options.names = {Path(name).name for name in options.names}
    names = [case.name for case in cases]
    if repeated := {name for name in names if names.count(name) > 1}:
        parser.error(f"several cases are named {', '.join(sorted(repeated))}")
    if unknown := options.names - {*names, *(case.folder.name for case in cases)}:
        parser.error(f"no case or folder is named {', '.join(sorted(unknown))}")
    if options.reuse and not options.keep:
        parser.error("--reuse needs --keep")
    if min(options.runs, options.jobs) < 1:
        parser.error("--runs and --jobs must be at least 1")
    return options


def main() -> int:
    cases = load_cases()
    options = parse_options(cases)
    if options.names:
        cases = [case for case in cases if options.names & {case.name, case.folder.name}]
    else:
        cases = [case for case in cases if case.folder.name != NEEDS_A_GPU]
    if options.quick:
        cases = [case for case in cases if case.quick]
    if options.needs:
        print(*sorted({package for case in cases for package in case.needs}), sep="\n")
        return 0
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)

    by_folder: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda case: score(case, options, Path(scratch)), cases)
        for case, (outcome, reason) in zip(cases, results, strict=True):
            print(f"{outcome}  {case.name:26} {reason}".rstrip(), flush=True)
            by_folder.setdefault(case.folder.name, []).append(outcome)

    for folder, outcomes in by_folder.items():
        errors = outcomes.count("error")
        unscored = f", and {errors} could not be run" if errors else ""
        print(f"{folder}: {outcomes.count('right')} of {len(outcomes) - errors} right{unscored}")
    return int(any({"wrong", "error"} & set(outcomes) for outcomes in by_folder.values()))


if __name__ == "__main__":
    sys.exit(main())
