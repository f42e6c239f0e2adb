"""The `floodmark attach` that writes this process's recording to its file."""

import contextlib
import ctypes
import os
import weakref

from floodmark import _command, _library
from floodmark._command import Error


class Collector:
    def __init__(self, path: str, *, force: bool) -> None:
        self._path = path
        self._library: ctypes.PyDLL | None = None
        options = ["--cooperate", "--quiet", f"--output={path}", *["--force"] * force]
        # In its own session, an interrupt that is meant for a notebook's cell does not reach it.
        self._command = _command.start("attach", str(os.getpid()), *options, own_session=True)
        # If an interrupt keeps `finish` from being called, the end of its input ends the command.
        assert self._command.stdin is not None
        weakref.finalize(self, self._command.stdin.close).atexit = False

    def start_recorder(self) -> None:
        """A failure leaves no process and no new file."""
        fields = []
        try:
            if fields := self._read_fields(2):
                # Set first, since an interrupt is raised the moment that the call returns.
                self._library = _library.load(os.fsdecode(fields[0]))
                if (refusal := self._library.floodmark_v1_start(fields[1])) is None:
                    return
                self._library = None
                raise Error(refusal.decode(errors="replace"))
        except BaseException:
            with contextlib.suppress(Error):
                self.finish()
            if fields:
                with contextlib.suppress(OSError):
                    os.unlink(self._path)
            raise
        raise Error(self.finish() or "the floodmark command ended before it began to record")

    def finish(self) -> str:
        """Stops the recorder, waits until the file is whole, and returns any warnings."""
        try:
            if self._library is not None:
                self._library.floodmark_v1_stop()
        finally:
            # A line, since a forked worker may keep the pipe open.
            done = _command.finish(self._command, b"\n")
        if done.returncode != 0:
            raise Error(done.stderr)
        return done.stderr

    def disown(self) -> None:
        """In a forked child: closes its copies of the pipes, and leaves the command running."""
        self._command.returncode = 0
        with self._command:
            pass

    def _read_fields(self, count: int) -> list[bytes]:
        """Returns nothing if the pipe closes first."""
        assert self._command.stdout is not None
        data = b""
        while data.count(0) < count:
            if not (more := os.read(self._command.stdout.fileno(), 4096)):
                return []
            data += more
        return data.split(b"\0")[:count]
