"""What the benchmarks share: building workloads, recording them and printing tables."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import Command, Cost, Job

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "programs/workloads"
MIB = 1 << 20


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder beside the build, since /tmp may be in memory."""
    (ROOT / "target").mkdir(exist_ok=True)
    with TemporaryDirectory(dir=ROOT / "target") as folder:
        yield Path(folder)


def recorded(job: Job, floodmark: str | Path, recording: Path, *options: str) -> Job:
    return job.under(floodmark, "run", "--quiet", "--force", "-o", recording, *options, "--")


def added_s(costs: dict[str, Cost], name: str, plain: str = "plain") -> float:
    return costs[name].cpu_s - costs[plain].cpu_s


def compiled(name: str, folder: Path) -> Path:
    """Builds the C workload of this name in `folder`."""
    build: Command = ["gcc", "-O2", "-g", "-pthread", WORKLOADS / f"{name}.c", "-o", folder / name]
    subprocess.run(build, check=True)
    return folder / name


def workloads(churn: Path) -> dict[str, Job]:
    script: Command = [sys.executable, WORKLOADS / "json_sort.py"]
    return {
        "json_sort.py": Job(script, environment={"PYTHONMALLOC": "malloc"}),
        "orders.sql": Job(["sqlite3", ":memory:"], stdin=WORKLOADS / "orders.sql"),
        "churn-1": Job([churn, "4000000", "1"]),
        "churn-2": Job([churn, "4000000", "2"]),
    }
