"""Checks Floodmark on a real NVIDIA GPU: check.py FLOODMARK FOLDER [CHECK...]

Each program runs plainly and then recorded. Its results must be the same, and the recording must
agree with the program's own figures. Needs nvcc, PyTorch, CuPy and JAX. Reports stay in FOLDER.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).resolve().parents[2] / "programs/gpu"
FLOODMARK, FOLDER = (str(Path(path).resolve()) for path in sys.argv[1:3])
MIB = 1 << 20


def run(*command: str, fails: bool = False, **variables: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        command, cwd=FOLDER, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode != 0) == fails, done.stdout[-3000:] + done.stderr[-1500:]
    return done


def record(name: str, *command: str, fails: bool = False, **variables: str) -> tuple[str, Any]:
    """The program's output, and the report on the process that used the GPU."""
    path = f"{name}.fmk"
    done = run(FLOODMARK, "run", "-q", "--force", "-o", path, *command, fails=fails, **variables)
    if "--check-stacks" in command:
        assert re.search(r"checked [1-9]\d* stacks; 0 differed", done.stderr), done.stderr
    Path(FOLDER, f"{name}.txt").write_text(run(FLOODMARK, "report", path).stdout)
    report = json.loads(run(FLOODMARK, "report", path, "--json").stdout)
    warnings = [warning for warning in report["warnings"] if "ldconfig" not in warning]
    assert report["complete"] and not warnings, warnings
    report["cuda"] = next(pool for pool in report["pools"] if pool["name"] == "cuda")
    report["ledger"] = next(each for each in report["ledgers"] if each["device"] == "cuda:0")
    return done.stdout, report


def compare(name: str, *command: str, **variables: str) -> tuple[Any, Any]:
    plain = json.loads(run(*command, fails=False, **variables).stdout.splitlines()[-1])
    output, report = record(name, *command, fails=False, **variables)
    own = json.loads(output.splitlines()[-1])
    print(f"  plain {plain}\n  recorded {own}")
    print("  ledger", {key: report["ledger"][key] for key in ("total_bytes", "libraries")})
    assert own["result"] == plain["result"]
    return own, report


def driver_calls() -> None:
    run("nvcc", "-DREAL_CUDA_H", "-g", str(PROGRAMS / "cuda_calls.c"), "-lcuda", "-o", "calls")
    report = record("calls", "--check-stacks", "./calls")[1]
    figures = [report["cuda"][key] for key in ("peak_bytes", "end_bytes", "frees", "failures")]
    assert figures == [39 * MIB, 0, 6, 1], figures
    assert sum(copies["bytes"] for copies in report["ledger"]["copies"]) == 18000
    assert report["ledger"]["kernels"] == [{"name": "tile", "bytes": 4096}]
    sizes = record("fill", "--limit", "cuda:0=2GiB", "./calls", "fill", fails=True)[0].split()
    assert sizes[:2] == ["2048", "2048"] and abs(int(sizes[2]) // 16 - int(sizes[3])) <= 1, sizes


def runtime() -> None:
    for streams in ("legacy", "per-thread"):
        run("nvcc", "--default-stream", streams, "-g", str(PROGRAMS / "runtime.cu"), "-o", streams)
        own, report = compare(streams, f"./{streams}")
        assert all(report["cuda"][key] == own[key] for key in ("peak_bytes", "allocations"))
        assert report["cuda"]["sites"][0]["scope"] == "model.weights"
        assert report["ledger"]["kernels"] == [{"name": "fill", "bytes": 2048}]


def framework(name: str, program: str, **variables: str) -> None:
    own, report = compare(
        name, sys.executable, str(PROGRAMS / "frameworks.py"), program, **variables
    )
    prefix, reserved = own["library"]
    libraries = report["ledger"]["libraries"]
    assert sum(each["bytes"] for each in libraries if prefix in each["name"]) == reserved
    if "requested_bytes" in own:
        peaks = {(pool["name"], pool["device"]): pool["peak_bytes"] for pool in report["pools"]}
        assert peaks["torch", "cuda:0"] == own["requested_bytes"], peaks


def attach() -> None:
    command = [sys.executable, str(PROGRAMS / "frameworks.py"), "server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        server.stdout.readline()
        run(FLOODMARK, "attach", str(server.pid), "--duration", "4s", "--force", "-o", "attach.fmk")
    assert server.returncode == 0
    report = json.loads(run(FLOODMARK, "report", "attach.fmk", "--json").stdout)
    first = report["findings"][0]
    assert first["kind"] == "growth" and "cuda:0 grows by 1.00 MiB" in first["summary"], first
    assert first["held_by"][0]["path"] == "server.<locals>.answers[*]", first


def torch_limit() -> None:
    command = (sys.executable, str(PROGRAMS / "frameworks.py"), "torch")
    report = record("limit", "--limit", "cuda:0=1200MiB", *command, fails=True)[1]
    assert report["cuda"]["ooms"] and report["ledger"]["total_bytes"] <= 1300 * MIB


CHECKS: dict[str, Callable[[], object]] = {
    "doctor": lambda: Path(FOLDER, "doctor.txt").write_text(run(FLOODMARK, "doctor").stdout),
    "driver": driver_calls,
    "runtime": runtime,
    "torch": lambda: framework("torch", "torch"),
    "expandable": lambda: framework(
        "expandable", "torch", PYTORCH_ALLOC_CONF="expandable_segments:True"
    ),
    "nccl": lambda: framework("nccl", "nccl"),
    "cupy": lambda: framework("cupy", "cupy"),
    "jax": lambda: framework("jax", "jax", XLA_PYTHON_CLIENT_MEM_FRACTION="0.05"),
    "limit": torch_limit,
    "attach": attach,
    "stacks": lambda: record(
        "stacks", "--check-stacks", sys.executable, str(PROGRAMS / "frameworks.py"), "cupy"
    ),
}


def passes(name: str) -> bool:
    try:
        CHECKS[name]()
    except (AssertionError, StopIteration, subprocess.TimeoutExpired) as error:
        print(f"{name}: FAILED {error!r}", flush=True)
        return False
    print(f"{name}: ok", flush=True)
    return True


if __name__ == "__main__":
    os.makedirs(FOLDER, exist_ok=True)
    sys.exit(sum(not passes(name) for name in sys.argv[3:] or CHECKS))
