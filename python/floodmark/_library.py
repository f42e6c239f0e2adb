"""The recorder's shared library, as `floodmark run`, `floodmark attach` or `record` loaded it."""

import contextlib
import ctypes
import functools
import os
import sys

from floodmark._command import Error

# By the address of a function, since one instance may be reached through two handles.
_instances: dict[int | None, ctypes.PyDLL] = {}


def is_supported() -> bool:
    """Whether this platform can record at all."""
    if sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64"):
        with contextlib.suppress(OSError, ValueError):
            return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    return False


@functools.cache
def load(path: str) -> ctypes.PyDLL:
    """A `PyDLL` keeps the GIL, which the search for what holds the memory needs."""
    # A preloaded instance is looked for only while no other is known.
    instances()
    try:
        library = ctypes.PyDLL(path, os.RTLD_NOW | os.RTLD_GLOBAL)
    except OSError as error:
        raise Error(f"cannot load the recorder ({error}); use `floodmark run`") from error
    # Looked up now, so that the lookups are not recorded.
    library.floodmark_v1_start.restype = ctypes.c_char_p
    library.floodmark_v1_stop.restype = None
    _remember(library)
    return library


def instances() -> tuple[ctypes.PyDLL, ...]:
    """There are two when `record` is used under `floodmark run`. None is ever unloaded."""
    # `floodmark attach` can bring one at any moment.
    if not _instances and hasattr(process := _global_symbols(), "floodmark_v1_scope"):
        assert process is not None
        _remember(process)
    return tuple(_instances.values())


@functools.cache
def _global_symbols() -> ctypes.PyDLL | None:
    try:
        return ctypes.PyDLL(None) if is_supported() else None
    except OSError:  # A static interpreter has no loader.
        return None


def _remember(library: ctypes.PyDLL) -> None:
    library.floodmark_v1_event.restype = library.floodmark_v1_scope.restype = None
    _instances.setdefault(ctypes.cast(library.floodmark_v1_scope, ctypes.c_void_p).value, library)
