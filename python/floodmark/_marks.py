"""Steps and scopes, which go to every recording of this process."""

import contextlib
import ctypes
from collections.abc import Iterator

from floodmark import _library


class _Text(ctypes.Structure):
    _fields_ = [("start", ctypes.c_char_p), ("len", ctypes.c_size_t)]


class _Event(ctypes.Structure):
    _fields_ = [
        ("kind", ctypes.c_uint32),
        ("ids", ctypes.c_uint32 * 3),
        ("figures", ctypes.c_uint64 * 3),
    ]


_STEP = ctypes.byref(_Event(kind=12))


def step() -> None:
    """Marks the end of one repeat of the program's loop. Does nothing outside a recording."""
    for library in _library.instances():
        library.floodmark_v1_event(_STEP)


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Puts `name` ahead of the scope of the blocks that this thread allocates meanwhile."""
    libraries, text = _library.instances(), name.encode(errors="replace")
    for library in libraries:
        library.floodmark_v1_scope(ctypes.byref(_Text(text, len(text))))
    try:
        yield
    finally:
        for library in libraries:
            library.floodmark_v1_scope(None)
