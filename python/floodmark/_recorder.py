"""Records a part of this process's life."""

import contextlib
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator

from floodmark import _library
from floodmark._collector import Collector
from floodmark._command import Error
from floodmark._loading import Recording

UNSUPPORTED = "recording needs Linux on x86-64 or 64-bit ARM, with glibc"

# By pid, so that a forked child does not take its parent's recording for its own.
_in_progress: dict[int, Recording] = {}


@contextlib.contextmanager
def record(
    path: str | os.PathLike[str] | None = None, *, force: bool = False
) -> Iterator[Recording]:
    """Records what this process and its new children allocate meanwhile.

    The result can be read once the block has ended, even by an exception. Without `path`, its file
    is deleted with it. `force` overwrites `path`.
    """
    if not _library.is_supported():
        raise Error(UNSUPPORTED)
    pid = os.getpid()
    result = _temporary() if path is None else Recording(os.path.abspath(path))
    result._why_unreadable = "the recording is not finished; read it after the `with` block"
    # Asked before the collector starts, which with `force` would empty the file.
    if _in_progress.setdefault(pid, result) is not result:
        raise Error("this process is in a `floodmark.record()` already, and they do not nest")
    try:
        collector = Collector(result.path, force=force)
        collector.start_recorder()
        try:
            yield result
        finally:
            if os.getpid() == pid:
                # A file of the user's may be replaced or removed before the result is read.
                _finish(collector, result, read_now=path is not None)
            else:
                collector.disown()
                result._why_unreadable = f"this recording belongs to the parent process, {pid}"
    finally:
        del _in_progress[pid]
    # Only here, so that a failure to record never hides the block's own exception.
    if os.getpid() == pid and result._why_unreadable is not None:
        raise Error(result._why_unreadable)


def _finish(collector: Collector, result: Recording, *, read_now: bool) -> None:
    try:
        if warnings := collector.finish():
            print(warnings, file=sys.stderr)
        result._why_unreadable = None
        if read_now:
            _ = result.report
    except Error as error:
        result._why_unreadable = str(error)


def _temporary() -> Recording:
    folder = tempfile.mkdtemp(prefix="floodmark-record-")
    result = Recording(os.path.join(folder, "recording.fmk"))
    weakref.finalize(result, _remove, folder, os.getpid())
    return result


def _remove(folder: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)
