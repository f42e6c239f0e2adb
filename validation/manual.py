"""Runs the code blocks of the README and the how-tos: manual.py FLOODMARK [--needing WHAT]

Each page runs in its own copy of programs/manual, with `python` and `pytest` from the PATH, and the
library's examples from beside FLOODMARK. The output that a page shows, in a `console` block or in a
`text` block after the code, must appear in the real output. A comment may come before a block:

    <!-- test: needs WHAT -->     The block is run only with `--needing WHAT`
    <!-- test: from FILE -->      Its lines are in FILE, which is run or tested elsewhere
    <!-- test: exit N -->         It ends with this status
    <!-- test: keeps running -->  It is stopped once it has printed what is shown
    <!-- test: figures vary -->   Its sizes depend on the machine's speed
"""

import argparse
import contextlib
import gzip
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOW_TOS = ["first-run", "containers", "out-of-memory", "growth", "fit", "attach", "ci", "library"]
PAGES = ["README.md", *(f"docs/{name}.md" for name in HOW_TOS)]
# Pinned, so that a block cannot drop out of the test unnoticed.
BLOCKS_NOT_RUN = 8
# These take a real kill or PyTorch's CUDA allocator to make.
STORED = {
    "traces/job.fmk": "crates/floodmark-cli/tests/cli/stored/kills/ranks.fmk.gz",
    "snapshot.pickle": "crates/floodmark-whatif/tests/fixtures/stand-in-holes-oom.pickle.gz",
}
TIMEOUT_SECONDS = 600
# Sizes move a little with the versions of Python and the C library.
SIZE_TOLERANCE = 0.2
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}

FENCE = re.compile(r"(?:<!-- test: ([^\n]*) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)
NUMBER = r"\d[\d,]*(?:\.\d+)?"
TOKEN = re.compile(
    rf"(?P<size>{NUMBER} (?:[KMG]i)?B\b)|(?P<time>{NUMBER} [nµm]?s\b)"
    rf"|(?P<source>[\w/-]+\.(?:py|rs|c):\d+)|(?P<number>{NUMBER})|(?P<gap>…)|."
)


@dataclass
class Block:
    place: str
    directive: str
    language: str
    code: str
    shown: list[str]

    def argument(self, word: str) -> str | None:
        first, _, rest = self.directive.partition(" ")
        return rest if first == word else None


def read_blocks(page: str) -> list[Block]:
    text = (ROOT / page).read_text()
    blocks: list[Block] = []
    for match in FENCE.finditer(text):
        directive, language, body = match.groups("")
        lines = body.splitlines()
        place = f"{page}:{len(text[: match.start(2)].splitlines())}"
        if language == "text":
            blocks[-1].shown += lines
        elif language == "console":
            code = "\n".join(line[2:] for line in lines if line.startswith("$ "))
            shown = [line for line in lines if not line.startswith("$ ")]
            blocks.append(Block(place, directive, "sh", code, shown))
        else:
            blocks.append(Block(place, directive, language, body, []))
    return blocks


def size_in_bytes(size: str) -> float:
    number, unit = size.split()
    return float(number.replace(",", "")) * UNITS[unit]


def appears(line: str, output: str, check_sizes: bool) -> bool:
    """Words and source lines must be equal, and sizes close. Other numbers may differ."""
    pattern, sizes = "", []
    for token in TOKEN.finditer(" ".join(line.split())):
        if token.lastgroup == "size":
            pattern += rf"(?<![\d.,])({NUMBER} (?:[KMG]i)?B)"
            sizes.append(size_in_bytes(token[0]))
        elif token.lastgroup == "source":
            pattern += rf"\S*?{re.escape(Path(token[0]).name)}\b"
        else:
            free = {"time": rf"{NUMBER} (?:[nµm]?s|min)", "number": NUMBER, "gap": ".*?"}
            pattern += free.get(token.lastgroup or "", re.escape(token[0]))
    return any(
        not check_sizes
        or all(
            math.isclose(size_in_bytes(found), size, rel_tol=SIZE_TOLERANCE)
            for found, size in zip(match.groups(), sizes, strict=True)
        )
        for match in re.finditer(pattern, " ".join(output.split()))
    )


def missing_lines(block: Block, output: str) -> list[str]:
    check_sizes = block.directive != "figures vary"
    return [line for line in block.shown if not appears(line, output, check_sizes)]


def shell_script(block: Block, folder: Path, floodmark: Path) -> str:
    if block.language == "python":
        (folder / "example.py").write_text(block.code)
        return "python example.py"
    if block.language != "sh":
        raise SystemExit(f"{block.place}: a {block.language} block needs a `test:` comment")
    # CI has built and tested the workspace already, and `.ci/full install` installs it.
    script = re.sub(r"(?m)^cargo (test|install) .*", "", block.code)
    script = script.replace("cargo run --release -p floodmark-cli --", "floodmark")
    return re.sub(r"cargo run --example (\w+)( --)?", rf"{floodmark.parent}/examples/\1", script)


def run(block: Block, folder: Path, floodmark: Path) -> list[str]:
    """Runs one block, and returns what is wrong with it."""
    environment = os.environ | {
        "PATH": f"{floodmark.parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
        # Only an installed package has its entry point.
        "PYTEST_PLUGINS": "floodmark._pytest_plugin",
    }
    for desktop in ("DISPLAY", "WAYLAND_DISPLAY"):
        environment.pop(desktop, None)
    keeps_running = block.directive == "keeps running"
    log = folder / "output.log"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", shell_script(block, folder, floodmark)],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        while (status := shell.poll()) is None and time.monotonic() < deadline:
            if keeps_running and not missing_lines(block, log.read_text()):
                break
            time.sleep(0.05)
    finally:
        # Also ends what the block left in the background.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()

    faults = [f"not in the output: {line}" for line in missing_lines(block, log.read_text())]
    expected = None if keeps_running else int(block.argument("exit") or 0)
    if status != expected:
        faults.append(f"the exit status is {status}, not {expected}")
    return [*faults, f"the output was:\n{log.read_text()}"] if faults else []


def check_excerpt(block: Block, path: str) -> list[str]:
    source = {line.strip().removeprefix("//!").strip() for line in (ROOT / path).open()}
    return [f"not in {path}: {it}" for it in block.code.splitlines() if it.strip() not in source]


def check_page(blocks: list[Block], floodmark: Path) -> bool:
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(ROOT / "programs/manual", Path(scratch, "manual")))
        shutil.copy("/bin/ls", folder / "your-program")
        for name, stored in STORED.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(gzip.decompress((ROOT / stored).read_bytes()))
        for block in blocks:
            source = block.argument("from")
            faults = check_excerpt(block, source) if source else run(block, folder, floodmark)
            print(f"{'FAIL' if faults else 'ok':8}{block.place}", *faults, sep="\n  ", flush=True)
            passed &= not faults
    return passed


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("floodmark", type=Path)
    parser.add_argument("--needing", metavar="WHAT", help="run only the blocks that need this")
    options = parser.parse_args()

    pages = [read_blocks(page) for page in PAGES]
    chosen = [[it for it in page if it.argument("needs") == options.needing] for page in pages]
    count = sum(map(len, chosen))
    if count == 0:
        sys.exit(f"no block needs {options.needing}")
    with ThreadPoolExecutor(2) as pool:
        passed = list(pool.map(lambda page: check_page(page, options.floodmark.resolve()), chosen))

    if options.needing is None:
        left_out = [block for page in pages for block in page if block.argument("needs")]
        for block in left_out:
            print(f"not run {block.place}: it {block.directive}")
        print(f"{count} blocks were checked, and {len(left_out)} were not run")
        if len(left_out) != BLOCKS_NOT_RUN:
            sys.exit(
                f"expected {BLOCKS_NOT_RUN} not to be run; update BLOCKS_NOT_RUN if that is meant"
            )
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
