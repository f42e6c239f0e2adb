"""Holds the `torch` and `ggml` pools to figures that come from elsewhere.

check.py FLOODMARK training PYTHON
check.py FLOODMARK build PYTHON [WHAT_IT_WARNS_OF...]
check.py FLOODMARK cuda PYTHON [--oom]
check.py FLOODMARK neighbours PYTHON
check.py FLOODMARK fine-tuning PYTHON
check.py FLOODMARK llama LLAMA_COMPLETION MODEL.gguf
"""

import json
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).resolve().parents[2] / "programs/training"
TRAIN = PROGRAMS / "train_gpt.py"
MIB = 1 << 20
FLOODMARK = sys.argv[1]
SCRATCH = tempfile.TemporaryDirectory()


def run(*command: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done.stderr
    return done


def record(
    *command: object, status: int = 0, lost: tuple[str, ...] = ()
) -> tuple[Any, subprocess.CompletedProcess[str]]:
    path = Path(SCRATCH.name, "run.fmk")
    done = run(FLOODMARK, "run", "--quiet", "--force", "-o", path, "--", *command, status=status)
    report = json.loads(run(FLOODMARK, "report", "--json", "--top", "1000", path).stdout)
    assert report["complete"], report["warnings"]
    ours = [w for w in report["warnings"] if "PyTorch" in w or "pool torch" in w]
    assert [warning.split(" are not recorded")[0] for warning in ours] == list(lost), ours
    return report, done


def pools(report: Any, name: str, device: str = "cpu") -> list[Any]:
    return [p for p in report["pools"] if (p["name"], p["device"]) == (name, device)]


def by_role(*of: Any) -> dict[str | None, int]:
    groups = [group for pool in of if pool["groups"] for group in pool["groups"]["role"]]
    names = {group["name"] for group in groups}
    return {n: sum(g["bytes_at_peak"] for g in groups if g["name"] == n) for n in names}


def line_of(text: str) -> int:
    return next(n for n, line in enumerate(TRAIN.read_text().splitlines(), 1) if text in line)


def check_names(pool: Any) -> None:
    peak, lines = pool["peak_bytes"], pool["groups"]["line"]
    with_line = sum(g["bytes_at_peak"] for g in lines if TRAIN.name in (g["name"] or "")) / peak
    with_role = 1 - by_role(pool).get(None, 0) / peak
    print(f"peak {peak / MIB:.2f} MiB: {with_line:.2%} with a line, {with_role:.2%} with a role")
    assert with_line >= 0.99 and with_role >= 0.95
    loss = f"{TRAIN.name}:{line_of('cross_entropy')}"
    assert any(t["role"] == "backward" and loss in t["line"] for t in pool["tensors"])
    tied = [s for s in pool["sites"] if s["stack"][0]["function"] == "AddmmBackward0"]
    head = next(site for site in tied if site["scope"] == "GPT.head")
    assert line_of("self.head(") in own_lines(head)


def own_lines(site: Any) -> list[int]:
    return [frame["line"] for frame in site["stack"] if frame["file"] == str(TRAIN)]


def check_leak(report: Any, pool: Any) -> None:
    first = pool["growth"][0]
    assert (first["bytes_per_step"], first["scope"]) == (32 * MIB, "GPT.head"), first
    assert own_lines(first)[0] == line_of("self.head(")
    assert any("view of only 16 B" in finding["summary"] for finding in report["findings"])
    logits = pool["tensors"][0]
    found = [logits[key] for key in ("role", "operation", "shape", "dtype")]
    assert found == ["activation", "aten::addmm", [1024, 8192], "f32"], logits
    print(f"grows by 32 MiB a step from GPT.head over {first['steps']} steps")


def training(python: str) -> None:
    [pool] = pools(record(python, TRAIN)[0], "torch")
    assert abs(pool["peak_bytes"] / MIB / 349.32 - 1) < 0.001, pool["peak_bytes"]
    check_names(pool)
    report, _ = record(python, TRAIN, "--steps", 12)
    check_leak(report, *pools(report, "torch"))
    [pool] = pools(record(python, TRAIN, "--steps", 6, "--no-leak")[0], "torch")
    assert pool["growth"] == []


def build(python: str, *lost: str) -> None:
    """Tries each of the private hooks and layouts, in any build of PyTorch."""
    report, done = record(python, PROGRAMS / "every_role.py", lost=lost)
    own = json.loads(done.stdout)
    [pool] = pools(report, "torch")
    roles = by_role(pool)
    assert {role: roles.get(role) for role in own["roles"]} == own["roles"], roles
    found = {(t["scope"], t["label"]): (t["shape"], t["dtype"]) for t in pool["tensors"]}
    assert found["Net.layers.0", "weight"] == ([512, 256], "f32"), found
    assert found["Net", "table"] == ([2, 3, 4, 5, 6, 7], "i16"), found
    shaped = sum(t["bytes_at_peak"] for t in pool["tensors"] if t["shape"] is not None)
    assert shaped > 0.99 * pool["peak_bytes"], pool["tensors"]
    nodes = [site for site in pool["sites"] if site["stack"][0]["function"] == "AddmmBackward0"]
    assert {site["scope"] for site in nodes} == {"Net.layers.0", "Net.layers.2"}, nodes

    growth = pool["growth"][0]
    assert (growth["bytes_per_step"], growth["scope"]) == (own["leak"], "Net.layers.2"), growth
    held_by = next(it["held_by"] for it in report["findings"] if it["kind"] == "growth")
    assert held_by is None if own["free_threaded"] else held_by[0]["path"] == "kept[*]", held_by
    print(own["build"], "passed")


def snapshot_peaks(path: Path) -> tuple[int, int]:
    def peak(up: set[str], down: set[str]) -> int:
        level = most = 0
        for entry in pickle.loads(path.read_bytes())["device_traces"][0]:
            level += entry["size"] * ((entry["action"] in up) - (entry["action"] in down))
            most = max(most, level)
        return most

    reserved = peak({"segment_alloc", "segment_map"}, {"segment_free", "segment_unmap"})
    return peak({"alloc"}, {"free_completed"}), reserved


def cuda(python: str, *options: str) -> None:
    """With --oom, the device must be too small for 30 steps."""
    runs_out, snapshot = "--oom" in options, Path(SCRATCH.name, "snapshot.pickle")
    flags = ["--device", "cuda", "--steps", 30 if runs_out else 12, "--snapshot", snapshot]
    report, _ = record(python, TRAIN, *flags, status=int(runs_out))
    [pool] = pools(report, "torch", "cuda:0")
    ours, theirs = (pool["peak_bytes"], pool["peak_reserved_bytes"]), snapshot_peaks(snapshot)
    print(f"peak and reserved: {ours}; in PyTorch's snapshot: {theirs}; parent: {pool['parent']}")
    assert ours == theirs
    assert [oom["verdict"] for oom in pool["ooms"]] == ["leak"] * runs_out
    check_names(pool)
    check_leak(report, pool)


def neighbours(python: str) -> None:
    plain = run(python, PROGRAMS / "neighbours.py").stdout
    report, done = record(python, PROGRAMS / "neighbours.py")
    assert done.stdout == plain, (done.stdout, plain)
    scopes = {site["scope"] for pool in pools(report, "torch") for site in pool["sites"]}
    assert {"Net.first", "Net.last"} <= scopes, scopes
    assert len({pool["process"] for pool in pools(report, "torch")}) >= 3
    print("unchanged beside the profiler, the compiler and workers:", plain.strip())


def fine_tuning(python: str) -> None:
    plain = json.loads(run(python, PROGRAMS / "fine_tune.py").stdout)
    report, done = record(python, PROGRAMS / "fine_tune.py")
    assert json.loads(done.stdout) == plain, (done.stdout, plain)
    ours = by_role(*pools(report, "torch"))
    print(f"losses {plain.pop('losses')}\nfrom the model {plain}\nrecorded {ours}")
    assert all(ours[role] == size for role, size in plain.items())


def llama(program: str, model: str, *options: str) -> None:
    flags = [
        "-n",
        "4",
        "-no-cnv",
        "--temp",
        "0",
        "-c",
        "512",
        "-t",
        "1",
        "--no-warmup",
        "-fit",
        "off",
        "-v",
    ]
    command = [program, "-m", model, "-p", "The capital of France is", *flags, *options]
    report, done = record(*command)
    assert done.stdout == run(*command).stdout
    tensors = [t for p in report["pools"] if p["name"] == "ggml" for t in p["tensors"] or []]
    for role, buffer, example in [
        ("parameter", "model", "blk.3.attn_qkv.weight"),
        ("cache", "KV", "cache_k_l3"),
    ]:
        logged = sum(map(float, re.findall(rf"{buffer} buffer size = +([\d.]+) MiB", done.stderr)))
        own = [tensor for tensor in tensors if tensor["role"] == role]
        size = sum(tensor["bytes_at_peak"] for tensor in own) / MIB
        print(f"{len(own)} {role} tensors, {size:.2f} MiB; the log says {logged:.2f} MiB")
        assert abs(size - logged) < 0.015 and example in {tensor["label"] for tensor in own}


if __name__ == "__main__":
    globals()[sys.argv[2].replace("-", "_")](*sys.argv[3:])
