"""What the tests of the Python package share. They use the `floodmark` that is on the PATH."""

import subprocess
import sys
import textwrap
from pathlib import Path

MIB = 1 << 20
# What the interpreter may take for itself meanwhile: an arena of small objects, and a little heap.
SLACK = MIB + MIB // 4


def python(folder: Path, source: str, *launcher: str | Path) -> str:
    """Runs a script in a process of its own, which must succeed in silence on standard error."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    command = [*launcher, sys.executable, "-W", "error", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def under_run(path: Path) -> list[str]:
    return ["floodmark", "run", "--quiet", "-o", str(path), "--"]


def line_of(path: Path, text: str) -> int:
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)
