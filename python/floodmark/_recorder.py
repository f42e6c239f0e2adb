"""Talks to the recorder, whether `floodmark run` preloaded it or `record` loaded it."""

import contextlib
import ctypes
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from floodmark._command import Error, executable

_STEP = 12
# Run under `floodmark run`, this says how to join the recording and then holds it open.
_HOLDER = 'printf "%s\\0%s\\0" "$FLOODMARK_RECORDING" "${LD_PRELOAD%%:*}"; read -r _; :'


class _Text(ctypes.Structure):
    _fields_ = [("start", ctypes.c_char_p), ("len", ctypes.c_size_t)]


class _Event(ctypes.Structure):
    _fields_ = [
        ("kind", ctypes.c_uint32),
        ("ids", ctypes.c_uint32 * 3),
        ("figures", ctypes.c_uint64 * 3),
    ]


def _preloaded() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    process = ctypes.CDLL(None)
    return process if hasattr(process, "floodmark_v1_scope") else None


_recorder = _preloaded()


def step() -> None:
    """Marks the end of one repeat of the program's loop. Does nothing outside a recording."""
    if _recorder is not None:
        _recorder.floodmark_v1_event(ctypes.byref(_Event(_STEP)))


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Puts `name` ahead of the scope of the tensors that this thread makes meanwhile."""
    recorder, text = _recorder, name.encode(errors="replace")
    if recorder is not None:
        recorder.floodmark_v1_scope(ctypes.byref(_Text(text, len(text))))
    try:
        yield
    finally:
        if recorder is not None:
            recorder.floodmark_v1_scope(None)


@contextlib.contextmanager
def record(path: str | os.PathLike[str], *, force: bool = False) -> Iterator[None]:
    """Records the tensors that this process allocates meanwhile. `force` overwrites `path`."""
    global _recorder
    if _recorder is not None:
        raise Error("this process is being recorded already")
    # A recorder that joins late meets only the libraries that are there already.
    with contextlib.suppress(ImportError):
        importlib.import_module("torch")
    options = ["--quiet", f"--output={os.fspath(path)}", *["--force"] * force]
    command = [executable(), "run", *options, "--", "/bin/sh", "-c", _HOLDER]
    pipe = subprocess.PIPE
    # In its own session, an interrupt that is meant for a notebook's cell does not reach it.
    run = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    try:
        assert run.stdout is not None
        joining = _read_fields(run.stdout.fileno(), 2)
        if joining:
            _recorder = _join(*joining)
            yield
    finally:
        _recorder = None
        # A newline, since a forked worker may keep the pipe open.
        message = run.communicate(b"\n")[1].decode(errors="replace")
    if not joining or run.returncode != 0:
        raise Error(message.strip())
    sys.stderr.write(message)


def _read_fields(pipe: int, count: int) -> list[str]:
    """Returns nothing if the pipe closes first."""
    data = b""
    while data.count(0) < count:
        if not (more := os.read(pipe, 4096)):
            return []
        data += more
    return [os.fsdecode(field) for field in data.split(b"\0")[:count]]


def _join(setting: str, library: str) -> ctypes.CDLL:
    """A library joins one recording as it loads, so each recording gets a copy of its own."""
    handle, copy = tempfile.mkstemp(".so", "joined-", os.path.dirname(library))
    os.close(handle)
    variables = {"FLOODMARK_RECORDING": setting, "FLOODMARK_JOINS_LATE": "1"}
    try:
        shutil.copyfile(library, copy)
        os.environ.update(variables)
        return ctypes.CDLL(copy)
    except OSError as error:
        raise Error(f"cannot load the recorder ({error}); use `floodmark run`") from error
    finally:
        os.unlink(copy)
        for name in variables:
            os.environ.pop(name, None)
