"""Compiles on this machine for the tests in an ARM guest, where a compiler takes ten times as long.

The guest's `gcc`, `g++` and `rustc` are one script, which leaves a request in the shared folder.
"""

import contextlib
import shutil
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

TARGET = "aarch64-unknown-linux-gnu"
# Return addresses are signed, on a processor that can.
SIGNED = "-mbranch-protection=standard"
COMMANDS = {
    "gcc": ["aarch64-linux-gnu-gcc", SIGNED],
    "g++": ["aarch64-linux-gnu-g++", SIGNED],
    "rustc": ["rustc", f"--target={TARGET}", "-Clinker=aarch64-linux-gnu-gcc"],
}
SCRIPT = """#!/bin/bash
job=$(mktemp -d "${0%/*}/job.XXXXXX")
for word; do
    [[ $previous = -o ]] && output=$word
    [[ $previous != -o && $word != /* && -f $word ]] && cp --parents "$word" "$job"
    previous=$word
done
printf '%s\\0' "${0##*/}" "$PWD" "$@" >"$job/draft" && mv "$job/draft" "$job/request"
until [[ -e $job/status ]]; do sleep 0.1; done
cat "$job/messages" >&2
[[ $(<"$job/status") = 0 ]] && install "$job/output" "$output" && rm -r "$job"
"""


def answer(job: Path, root: Path) -> None:
    name, folder, *words = (job / "request").read_text().split("\0")[:-1]
    (job / "request").unlink()
    words = [f"{root}{word}" if word.startswith("/usr/lib/") else word for word in words]
    words[words.index("-o") + 1] = str(job / "output")
    done = subprocess.run(
        [*COMMANDS[name], *words],
        cwd=folder if Path(folder).is_dir() else job,
        capture_output=True,
        check=False,
    )
    (job / "messages").write_bytes(done.stderr)
    (job / "draft").write_text(str(done.returncode))
    (job / "draft").rename(job / "status")


@contextlib.contextmanager
def serve(folder: Path, root: Path) -> Iterator[None]:
    """Makes `folder` for the guest's PATH. `root` has the guest's libraries."""
    folder.mkdir()
    for name in COMMANDS:
        (folder / name).write_text(SCRIPT)
        (folder / name).chmod(0o755)
    is_over = threading.Event()

    def poll() -> None:
        while not is_over.wait(0.05):
            for request in folder.glob("job.*/request"):
                answer(request.parent, root)

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        shutil.rmtree(folder)
