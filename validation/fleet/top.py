"""Drive `floodmark top` in tmux: top.py FLOODMARK FOLDER."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from common import build, run, wait_for


class Pane:
    """A shell on a tmux server of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        size = ["-x", "120", "-y", "40"]
        self.tmux("new-session", "-d", *size, "-c", str(folder), "bash --norc")
        self.keys("stty -g > before; echo earlier $((6 * 7))", "Enter")
        self.expect("earlier 42")

    def tmux(self, *arguments: str) -> str:
        return run("tmux", "-u", "-f", "/dev/null", "-S", self.folder / "tmux", *arguments)

    def keys(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def text(self) -> str:
        return self.tmux("capture-pane", "-p")

    def expect(self, pattern: str) -> None:
        try:
            wait_for(pattern, lambda: re.search(pattern, self.text()), 30)
        except AssertionError:
            print(self.text())
            raise

    def resize(self, columns: int, rows: int) -> None:
        self.tmux("resize-window", "-x", str(columns), "-y", str(rows))

    def start(self, floodmark: str) -> int:
        self.keys(
            f"clear; echo earlier $((6 * 7)); sh -c 'echo $$ > pid; exec {floodmark} top job'"
        )
        self.keys("Enter")
        self.expect("q quit")
        return int((self.folder / "pid").read_text())

    def expect_clean(self, status: int) -> None:
        modes = "#{alternate_on} #{cursor_flag}"
        wait_for("the shell's screen", lambda: self.tmux("display", "-p", modes) == "0 1\n")
        self.keys("status=$?; stty -g | cmp - before && echo same modes after $status", "Enter")
        self.expect(f"same modes after {status}\n")
        assert "earlier 42" in self.text() and "q quit" not in self.text(), self.text()


def drive(pane: Pane, floodmark: str, job: subprocess.Popen[bytes]) -> None:
    assert job.stdin
    pane.start(floodmark)
    pane.expect(r"recording for(?s:.*)10\.00 MiB .* keep_result \(rank\.c:\d+\)")
    job.stdin.write(b"1234")
    pane.expect(r"11\.00 MiB .* keep_result")
    print(pane.text())

    pane.keys("Tab")
    pane.expect("share of the peak")
    pane.keys("Down")
    pane.expect(r"(?s)\A(?!.*keep_result).*load_weights")
    pane.keys("Up")
    for columns, rows in (60, 16), (5, 2), (200, 60), (120, 40):
        pane.resize(columns, rows)
        pane.expect(rf"\A(.*\n){{{rows - 1}}}q qui")
    pane.expect("keep_result")

    pane.keys("C-z")
    pane.expect_clean(128 + signal.SIGTSTP)
    pane.keys("fg", "Enter")
    pane.expect("keep_result")
    pane.keys("q")
    pane.expect_clean(0)

    pane.start(floodmark)
    pane.keys("C-c")
    pane.expect_clean(0)
    for number in signal.SIGTERM, signal.SIGHUP:
        os.kill(pane.start(floodmark), number)
        pane.expect_clean(128 + number)

    pid = pane.start(floodmark)
    job.communicate()
    pane.expect(r"ended after(?s:.*)exit 0")
    pane.tmux("kill-server")
    stat = Path(f"/proc/{pid}/cmdline")
    wait_for("top to end with its terminal", lambda: not stat.exists() or not stat.read_text())


def main() -> None:
    floodmark, folder = sys.argv[1], Path(sys.argv[2]) / "top"
    folder.mkdir()
    rank = f"{build('rank', folder)} 40 leak 1"
    script = f"export WORLD_SIZE=2 WAIT=1; sleep 5 | RANK=0 {rank} & RANK=1 {rank}; wait"
    command = [floodmark, "run", "-q", "-o", f"{folder}/job/", "sh", "-c", script]
    job = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
    wait_for("the recording", lambda: list(folder.glob("job/*.fmk")))
    try:
        drive(Pane(folder), floodmark, job)
    finally:
        subprocess.run(["tmux", "-S", folder / "tmux", "kill-server"], capture_output=True)
    print("top followed the job, was resized, and left the terminal clean each way that it ended")


if __name__ == "__main__":
    main()
