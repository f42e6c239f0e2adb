"""Holds `floodmark fit` to real runs.

python fit.py FLOODMARK sizes PYTHON [NAME ...]     predictions at four times the largest size
python fit.py FLOODMARK llama PROGRAM MODEL         the same for llama.cpp
python fit.py FLOODMARK cards PYTHON [NAME ...]     the largest batch, over the stand-in for CUDA
python fit.py FLOODMARK gpu PYTHON [NAME ...]       the same on a real GPU, under `--limit`
python fit.py FLOODMARK changes PYTHON [NAME ...]   each change, beside really making it
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

TRAINING = Path(__file__).resolve().parents[1] / "programs/training"
MIB = 1 << 20

# A program of sized_models.py, and the values of its batch and of its length.
SIZED = {
    "trainer": ("trainer", [2, 4], [64]),
    "resnet": ("resnet", [2, 4], [224]),
    "t5": ("t5", [2], [32, 48, 64]),
    "whisper": ("whisper", [2, 3], [16]),
    "lora": ("lora", [2, 3], [64]),
    "bert": ("bert", [2], [32, 48, 64]),
    "dino": ("dino", [2, 4], [112]),
    "context": ("generate", [2], [64, 96, 128]),
    "sequences": ("generate", [2, 4], [128]),
    "ragged": ("ragged", [2, 4], [128]),
}
MIN_TRUSTED = 7
# The recommender's embedding has a buffer that stops growing at a batch of 39.
CARDS = dict.fromkeys(["mlp", "gpt", "funnel", "convolutions"], "2,4,6") | {
    "recommender": "64,128,192"
}
CAPACITIES = [700 * MIB, 2048 * MIB, 6000 * MIB]
# Here a reduction's workspace is larger than in any small run, which happens to improve the layout.
KNOWN_TOO_LOW = ("recommender", 6000 * MIB)
GPU_CAPACITY = "6GiB"
BATCHES = {"gpt": 8, "distilgpt2": 8, "resnet": 32, "flat": 4096}


def floodmark(*arguments: object, **variables: str) -> Any:
    command = [sys.argv[1], *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return json.loads(done.stdout) if "--json" in command else None


def measure(path: Path, *command: object, pool: str = "torch", figure: str = "peak_bytes") -> int:
    """Records a real run. Mapped weights are live from the first call, and so at the peak."""
    floodmark("run", "--quiet", "--force", "--no-python-references", "-o", path, "--", *command)
    pools = [it for it in floodmark("report", "--json", path)["pools"] if it["name"] == pool]
    processes = {it["process"] for it in pools}
    sums = [sum(it[figure] for it in pools if it["process"] == each) for each in processes]
    return int(max(sums))


def compare(name: str, fit: Any, true: int) -> bool:
    """Prints a row, and returns whether the fit is trusted."""
    [prediction] = fit["predictions"]
    if fit["trusted"]:
        error = prediction["peak_bytes"] / true - 1
        print(f"{name:10} {prediction['at']} {true / MIB:9.2f} MiB, error {error:+.3%}")
        assert abs(error) <= 0.01, f"{name} is trusted and wrong"
    else:
        bounds = [round(it / MIB) for it in prediction["peak_range_bytes"] or []]
        print(f"{name:10} {true / MIB:9.2f} MiB, not trusted, {bounds}: {fit['warnings']}")
        assert ("depend on the data" in fit["warnings"][0]) == (name == "ragged")
    return bool(fit["trusted"])


def sizes(path: Path, python: str, *names: str) -> None:
    trusted = set()
    for name in names or SIZED:
        program, batches, lengths = SIZED[name]
        varied, values = ("batch", batches) if len(batches) > 1 else ("length", lengths)
        command = [python, TRAINING / "sized_models.py", program]
        fixed = {"batch": batches[0], "length": lengths[0]}
        target = 4 * values[-1]
        options = ["--vary", f"{varied}={','.join(map(str, values))}", "--at", f"{varied}={target}"]
        template = (fixed | {varied: f"{{{varied}}}"}).values()
        fit = floodmark("fit", "--json", *options, "--", *command, *template)
        if compare(name, fit, measure(path, *command, *(fixed | {varied: target}).values())):
            trusted.add(program)
    assert "ragged" not in trusted
    assert names or len(trusted) >= MIN_TRUSTED, trusted


def llama(path: Path, program: str, model: str) -> None:
    command = [program, "-m", model, "-p", "The river", "-n", "2", "-ngl", "0", "-no-cnv", "-c"]
    options = ["--vary", "context=512,1024", "--at", "context=4096"]
    fit = floodmark("fit", "--json", *options, "--", *command, "{context}")
    true = measure(path, *command, 4096, pool="ggml", figure="peak_reserved_bytes")
    assert compare("llama.cpp", fit, true)


def batches_to_try(fit: Any) -> list[int]:
    """The largest batch, which must run, and one a tenth larger, which must not."""
    largest = fit["largest"]["batch"]
    return [largest, max(largest + 1, math.ceil(largest * 1.1))]


def cards(_: Path, python: str, *names: str) -> None:
    for name in names or CARDS:
        command = [python, str(TRAINING / "on_a_card.py"), name]
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{batch}.fmk") for batch in CARDS[name].split(",")]
            for path in paths:
                run = ["run", "--quiet", "-o", path, "--", *command, path.stem]
                floodmark(*run, STAND_IN_BYTES=str(CAPACITIES[0]))
            fit = ["fit", "--json", "--vary", f"batch={CARDS[name]}", *paths, "--capacity"]
            fits = {capacity: floodmark(*fit, capacity) for capacity in CAPACITIES}
        for capacity, answer in fits.items():
            card = os.environ | {"STAND_IN_BYTES": str(capacity)}
            batches = batches_to_try(answer)
            codes = [subprocess.run([*command, str(it)], env=card).returncode for it in batches]
            print(f"{name:13} {capacity // MIB:5} MiB: batches {batches} exit with {codes}")
            expected = [0, 0] if (name, capacity) == KNOWN_TOO_LOW else [0, 3]
            assert answer["trusted"] and codes == expected, answer["warnings"]


def gpu(path: Path, python: str, *names: str) -> None:
    for name in names or CARDS:
        command = [python, str(TRAINING / "on_a_card.py"), name]
        options = ["--vary", f"batch={CARDS[name]}", "--capacity", GPU_CAPACITY]
        answer = floodmark("fit", "--json", *options, "--", *command, "{batch}")
        batches = batches_to_try(answer)
        run = [
            sys.argv[1],
            "run",
            "-q",
            "--force",
            f"--output={path}",
            f"--limit=cuda={GPU_CAPACITY}",
        ]
        codes = [subprocess.run([*run, "--", *command, str(it)]).returncode for it in batches]
        print(f"{name:13} batches {batches} exit with {codes}", flush=True)
        assert answer["trusted"] and codes == [0, 3], answer["warnings"]


def changes(path: Path, python: str, *names: str) -> None:
    misses = []
    for name in names or BATCHES:
        script = [TRAINING / "changed_models.py", name, BATCHES[name]]
        print(f"{name}: {measure(path, python, *script) / MIB:.2f} MiB")
        offered = floodmark("fit", "--json", "--devices", 2, path)["changes"]
        validated = [change for change in offered if change["validated"]]
        assert validated, f"{name} has no change to check"
        for change in validated:
            ranks = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
            launcher = ranks if change["name"] == "sharding" else []
            true = measure(
                path.with_name("changed.fmk"), python, *launcher, *script, change["name"]
            )
            error = change["peak_bytes"] / true - 1
            print(f"  {change['name']:22} {true / MIB:9.2f} MiB, error {error:+.1%}")
            misses += [(name, change["name"])] * (abs(error) > 0.1)
    assert not misses, misses


if __name__ == "__main__":
    checks: dict[str, Any] = {it.__name__: it for it in [sizes, llama, cards, gpu, changes]}
    with tempfile.TemporaryDirectory() as scratch:
        checks[sys.argv[2]](Path(scratch, "real.fmk"), *sys.argv[3:])
