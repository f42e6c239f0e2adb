"""Runs the ARM build in guests: the command, its own tests, kills, and the other side's recordings.

usage: arm.py FLOODMARK ARTIFACTS ROOT FOLDER PAGE_KIB=KERNEL_ROOT...

FLOODMARK is this machine's. ARTIFACTS has the JSON messages of the Cargo that built the tests.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import compilers
import kills
import qemu

REPOSITORY = Path(__file__).resolve().parents[2]
# The first signs return addresses and has SVE. The second, as in Graviton2, does neither.
NEW_CPU, OLD_CPU = "max,pauth-impdef=on", "neoverse-n1"

# The tests of each executable to run, by a part of their names. An empty list means all.
EVERY_GUEST = {
    "floodmark_record": [],
    "cli": [
        *["stacks::", "counting::mappings", "processes::every_ending", "processes::a_fork_by_raw"],
        *["kills::the_program", "allocators::a_preloaded", "attaching::calls_are_exact"],
    ],
    "attach": ["calls::a_wait", "calls::a_sleep", "interruptions::a_busy"],
}
LARGE_PAGES = {
    "floodmark_record": [],
    "cli": [
        *["stacks::", "counting::", "allocators::", "bundled::", "processes::", "threads::"],
        *["teardown::", "stored::", "attaching::", "kills::", "tampering::", "python::"],
        *["drivers::", "torch::", "ggml::", "loading::", "native_references::each_kind"],
        *["native_references::threads", "habits::a_process", "habits::idle", "habits::exec"],
        *["habits::malloc", "flight::a_recording_in_progress"],
    ],
    "attach": [],
}

# Each makes a recording of its name. A killed `floodmark` leaves a spool.
RECORDINGS = {
    "forked": "./lifecycle fork 1000",
    "mapped": "./mappings",
    "spool": "sh -c './lifecycle exit 100000; kill -9 $PPID'",
}
CHECKED_STACKS = {
    "C++": "./objects",
    "Rust": "$FLOODMARK report x86-forked.fmk",
    "CPython": "python3 -c 'import json, re; re.compile(json.dumps(sorted(map(str, range(500)))))'",
}


@dataclass
class Build:
    floodmark: Path
    tests: dict[str, Path]

    @staticmethod
    def read(artifacts: Path) -> "Build":
        messages = map(json.loads, artifacts.read_text().splitlines())
        built = {
            it["target"]["name"]: Path(it["executable"]) for it in messages if it.get("executable")
        }
        return Build(built["floodmark"], built)


def compile_programs(folder: Path, is_arm: bool) -> None:
    sources = {"lifecycle.c": "gcc", "mappings.c": "gcc"}
    sources |= {"objects.cpp": "g++"} if is_arm else {}
    for name, compiler in sources.items():
        command = compilers.COMMANDS[compiler] if is_arm else [compiler]
        source = REPOSITORY / "programs/host" / name
        subprocess.run(
            [*command, "-O2", "-g", "-w", source, "-o", folder / source.stem], check=True
        )


def recording_script(side: str) -> str:
    """The reports are made where the programs are, and a spool's names are then left out."""
    runs = [
        f"$FLOODMARK run -q -o $TMPDIR/{side}-{it}.fmk -- {how}" for it, how in RECORDINGS.items()
    ]
    return "\n".join([*runs, f"mv $TMPDIR/{side}-*.fmk ."])


def reporting_script(reader: str) -> str:
    return f"for it in *.fmk; do $FLOODMARK report --json --top 0 $it > $it.{reader}; done"


def figures(path: Path) -> object:
    """A spool has no symbols, so its frames depend on the reader's files."""
    report = json.loads(path.read_text())
    if "spool" not in path.name:
        return report
    keys = ["name", "allocations", "frees", "peak_bytes", "end_bytes"]
    return [report["complete"], [[pool[key] for key in keys] for pool in report["pools"]]]


def check_recordings(folder: Path, page_bytes: int) -> dict[str, bool]:
    checks = {}
    for side, page in [("arm", page_bytes), ("x86", 4096)]:
        for name in RECORDINGS:
            here, there = (folder / f"{side}-{name}.fmk.{reader}" for reader in ["x86", "arm"])
            report = json.loads(here.read_text())
            peaks = [pool["peak_bytes"] for pool in report["pools"]]
            known = {"forked": 64 * 2000, "mapped": 112 * page, "spool": 64 * 100_000}[name]
            # The last also has the buffer of standard output.
            is_right = any(0 <= peak - known <= 8192 * (name == "spool") for peak in peaks)
            checks[f"{side}'s {name} has its known peak"] = report["complete"] and is_right
            checks[f"{side}'s {name} reads the same on both"] = figures(here) == figures(there)
    return checks


def check_guest(native: Path, build: Build, machine: qemu.Machine, folder: Path) -> list[str]:
    folder.mkdir(parents=True)
    page_kib = machine.page_bytes >> 10
    variables = {**os.environ, "FLOODMARK": str(native), "TMPDIR": str(folder / "made")}

    def run_here(script: str) -> None:
        subprocess.run(
            ["bash", "-c", script], cwd=folder, env=variables, capture_output=True, check=False
        )

    (folder / "made").mkdir()
    compile_programs(folder, is_arm=False)
    run_here(recording_script("x86"))
    compile_programs(folder, is_arm=True)

    tests = LARGE_PAGES if page_kib == 64 else EVERY_GUEST
    steps = {
        "pages": "grep -m1 KernelPageSize /proc/self/smaps",
        "demo": "$FLOODMARK demo",
        "doctor": "$FLOODMARK doctor",
        **{
            f"stacks-{it}": f"$FLOODMARK run -q --check-stacks -o $TMPDIR/{it}.fmk -- {how}"
            for it, how in CHECKED_STACKS.items()
        },
        **{
            f"tests-{it}": f"{build.tests[it]} --nocapture --test-threads 1 {' '.join(tests[it])}"
            for it in tests
        },
    }
    # The tests work in Cargo's folder. On tmpfs each recording would come with a warning.
    script = [
        f"export FLOODMARK={build.floodmark} PATH={folder}/bin:$PATH",
        f"mount -t ramfs tests {build.floodmark.parents[1]}/tmp",
        recording_script("arm"),
        reporting_script("arm"),
        *[
            f"{command} > {name}.log 2>&1; echo $? > {name}.status"
            for name, command in steps.items()
        ],
    ]
    with compilers.serve(folder / "bin", machine.root):
        qemu.run(machine, folder, "\n".join(script), 2, 3072)
    run_here(reporting_script("x86"))

    def says(step: str, pattern: str) -> bool:
        found = re.search(pattern, (folder / f"{step}.log").read_text())
        print(f"{folder.name:4} {step}: {' '.join(found[0].split()) if found else '?'}", flush=True)
        return bool(found) and (folder / f"{step}.status").read_text() == "0\n"

    patterns = {
        "pages": rf"\s{page_kib} kB",
        "demo": r"grows by 32.00 KiB a step in floodmark::demo::training",
        "doctor": "Every check passed",
        "stacks": r"checked [1-9]\d* stacks; 0 differed",
        "tests": r"ok\. [1-9]\d* passed",
    }
    checks = {step: says(step, patterns[step.split("-")[0]]) for step in steps}
    for name, parts in tests.items():
        log = (folder / f"tests-{name}.log").read_text()
        checks |= {f"a test is named {part}": f"test {part}" in log for part in parts}
    checks |= check_recordings(folder, machine.page_bytes)
    return [f"{folder.name}: {name}" for name, holds in checks.items() if not holds]


def main() -> None:
    native, artifacts, root, top = (Path(argument).resolve() for argument in sys.argv[1:5])
    build = Build.read(artifacts)
    shared = (REPOSITORY, build.floodmark.parents[1])
    machines = {}
    for size, _, kernel in (argument.partition("=") for argument in sys.argv[5:]):
        cpu = OLD_CPU if size == "4" else NEW_CPU
        machines[f"{size}k"] = qemu.aarch64(Path(kernel), root, shared, cpu, int(size) << 10)
    jobs = []
    # A guest that has to wait for a core samples too seldom, so each of these has its own.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, machine in machines.items():
            commands, folder = (build.floodmark, native), top / f"{name}-kills"
            jobs.append(
                pool.submit(kills.check, machine, commands, folder, 2, kills.EITHER_VERSION)
            )
    with ThreadPoolExecutor(3) as pool:
        for name, machine in machines.items():
            two_cores = replace(machine, options=[*machine.options, "-smp", "2"])
            jobs.append(pool.submit(check_guest, native, build, two_cores, top / name))
    wrong = [fault for job in jobs for fault in job.result()]
    if wrong:
        raise SystemExit("\n".join([f"wrong, with logs in {top}:", *wrong]))


if __name__ == "__main__":
    main()
