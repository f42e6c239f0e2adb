"""Has a real kernel kill jobs at their memory limits, and checks each post-mortem.

usage: kills.py FLOODMARK KERNEL_ROOT FOLDER [PYTHON_WITH_TORCH]
"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import qemu

PROGRAMS = Path(__file__).resolve().parents[2] / "programs"
FILL, LOADER = PROGRAMS / "host/fill.c", PROGRAMS / "training/kept_batches.py"
# The programs' files are then gone with the guest, as they are with a container.
PRELUDE = """cp fill /dev/home/fill; fill=/dev/home/fill
join() { echo $BASHPID > $1/cgroup.procs; }
record() { exec $FLOODMARK run -q -o $name.fmk "$@"; }
"""
RANKS = "WORLD_SIZE=2 sh -c 'RANK=0 $0 hold 140 12 & sleep 3; RANK=1 $0 leak 132 & wait' $fill"


@dataclass
class Case:
    name: str
    # A shell command that runs in the cgroup `$group`.
    script: str
    # None where no kill is to be reported.
    verdict: str | None
    # The mark on the line that is the cause.
    cause: str | None = None
    # Group kills leave no one to read the kernel's count, and `floodmark` may be the first victim.
    evidence: tuple[str, ...] = ("kernel",)
    culprit_rank: int | None = None
    has_culprit: bool = True
    limit_mib: int = 256
    words: str = ""
    joins: bool = True


EITHER = ("kernel", "inferred")
EITHER_VERSION = [
    Case("one", "record $fill leak", "leak", "leak"),
    Case("two", "record $fill two 160", "leak", "leak"),
    # Its files outlive the first victim, so the kernel may go on to kill `floodmark`.
    Case("mapped", "record $fill map", "leak", "map", EITHER),
    Case("plain", "record $fill stop 232", None),
]
VERSION_2 = [
    Case(
        "nested",
        "mkdir $group/task; join $group/task; echo +memory > $group/cgroup.subtree_control; "
        "record $fill leak",
        "leak",
        "leak",
    ),
    Case(
        "group",
        "echo 1 > $group/memory.oom.group; record $fill leak",
        "leak",
        "leak",
        ("inferred",),
    ),
    Case(
        "bounded",
        "echo 1 > $group/memory.oom.group; record --max-size 16MiB sh -c './marathon 1200000 1; "
        "sleep 5; exec $0 two 160' $fill",
        "leak",
        "leak",
        ("inferred",),
    ),
    Case("written", "record $fill write", "outside", None, EITHER, words="/dev/shm"),
    Case(
        "joined",
        "record sh -c 'sleep 1; echo $$ > $1/cgroup.procs; exec $0 leak' $fill $group",
        "leak",
        "leak",
        joins=False,
    ),
    Case(
        "lowered",
        "echo 900M > $group/memory.max; (sleep 2; "
        "echo 256M > $group/memory.max) & record sh -c 'sleep 3; exec $0 leak' $fill",
        "leak",
        "leak",
    ),
    Case("large", "record $fill hold 400", "too-big", "hold"),
    Case("copies", "record $fill copy 100", "too-big", "hold", words="copied by forked workers"),
    Case("ranks", f"record env {RANKS}", "leak", "leak", culprit_rank=1),
    Case(
        "neighbour",
        "setsid -f $fill hold 200 60; sleep 8; "
        "record sh -c 'echo 1000 > /proc/self/oom_score_adj; exec $0 hold 80' $fill",
        "outside",
        has_culprit=False,
        words="outside the recording",
    ),
    Case("plain-all", "record $fill stop-all 196", None),
    Case(
        "full-shm",
        "mount -o remount,size=64m /dev/shm; record $fill map",
        "leak",
        "map",
        ("inferred",),
        limit_mib=1024,
        words="/dev/shm",
    ),
]


def torch_cases(python: str) -> list[Case]:
    # Pages that are first read outside the cgroup are not charged to it, so it cannot thrash.
    script = f"{python} -c 'import torch'; join $group; record {python} {LOADER} keep"
    return [Case("loader", script, "leak", "loader", limit_mib=600, joins=False)]


def script_of(case: Case, version: int) -> str:
    """The watcher outside the cgroup notes the kernel's own figures, as often as it can."""
    root, limit = (
        ("/sys/fs/cgroup/memory", "limit_in_bytes") if version == 1 else ("/sys/fs/cgroup", "max")
    )
    return f"""name={case.name}; group={root}/$name; mkdir $group
echo {case.limit_mib}M > $group/memory.{limit}
({"join $group; " if case.joins else ""}{case.script}) & job=$!
./watch $group/memory.stat > $name.held & watcher=$!
wait $job; kill $watcher; kill -9 $(cat $group/cgroup.procs) 2>/dev/null; wait
cat $group/memory.{"oom_control" if version == 1 else "events"} > $name.events; rm -f /dev/shm/*
"""


def faults(case: Case, folder: Path, report: dict[str, Any]) -> list[str]:
    host, findings = report["hosts"][0], report["findings"]
    counted = re.search(r"^oom_kill (\d+)", (folder / f"{case.name}.events").read_text(), re.M)
    is_shm = case.name == "full-shm"
    checks = {
        "the kernel's count": counted
        and (int(counted[1]) > 0) == (case.verdict is not None and not is_shm)
    }
    if case.verdict is None:
        checks["no kill"] = not host["kills"] and all(
            it["kind"] != "out-of-memory" for it in findings
        )
    elif not host["kills"]:
        checks["a kill"] = False
    else:
        kill, first = host["kills"][0], findings[0]
        source = LOADER if case.cause == "loader" else FILL
        lines = enumerate(source.read_text().splitlines(), 1)
        line = next(
            (number for number, text in lines if text.endswith(f"cause: {case.cause}")), None
        )
        checks |= {
            "the verdict": kill["verdict"] == case.verdict,
            "the evidence": kill["evidence"] in case.evidence,
            "the victims": len(kill["pids"]) > 0,
            "the limit": is_shm or host["limit_bytes"] == case.limit_mib << 20,
            "the culprit": bool(kill["culprit"]) == case.has_culprit
            and (kill["culprit"] or {}).get("rank") == case.culprit_rank,
            "the first finding": first["kind"] == "out-of-memory"
            and case.words in first["summary"],
            "the line": (first["location"] or {}).get("line") == line,
        }
    held = int((folder / f"{case.name}.held").read_text().split()[-1])
    ratio = host["peak_bytes"] / held
    checks["the joint peak"] = abs(ratio - 1) <= 0.05 or not case.has_culprit or is_shm
    print(f"{folder.name:6} {case.name:10} joint peak {ratio:.3f} of the cgroup's", flush=True)
    return [name for name, holds in checks.items() if not holds]


def check(
    machine: qemu.Machine,
    commands: tuple[Path, Path],
    folder: Path,
    version: int,
    cases: list[Case],
) -> list[str]:
    """The first command records in the guest, and the second reports on this machine."""
    folder.mkdir(parents=True)
    for source in [FILL, PROGRAMS / "workloads/marathon.c", Path(__file__).with_name("watch.c")]:
        flags = ["-O2", "-g", "-pthread", f"-ffile-prefix-map={PROGRAMS.parent}=/src"]
        build = [machine.compiler, *flags, str(source), "-o", str(folder / source.stem)]
        subprocess.run(build, check=True, cwd="/")
    script = f"FLOODMARK={commands[0]}\n{PRELUDE}" + "".join(script_of(it, version) for it in cases)
    qemu.run(machine, folder, script, version, 1536)
    wrong = []
    for case in cases:
        command = [str(commands[1]), "report", "--json", str(folder / f"{case.name}.fmk")]
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        wrong += [f"{folder.name} {case.name}: {fault}" for fault in faults(case, folder, report)]
    return wrong


def main() -> None:
    floodmark, kernel, top = (Path(argument).resolve() for argument in sys.argv[1:4])
    boots = [("v2", 2, EITHER_VERSION + VERSION_2), ("v1", 1, EITHER_VERSION)]
    boots[1:1] = [("torch", 2, torch_cases(python)) for python in sys.argv[4:]]

    def boot(name: str, version: int, cases: list[Case]) -> list[str]:
        return check(qemu.x86_64(kernel), (floodmark, floodmark), top / name, version, cases)

    with ThreadPoolExecutor(2) as pool:
        wrong = [fault for some in pool.map(lambda it: boot(*it), boots) for fault in some]
    if wrong:
        raise SystemExit("\n".join(["wrong:", *wrong]))


if __name__ == "__main__":
    main()
