"""A memory profiler for ML and GPU programs.

PYTEST_DONT_REWRITE: without this word, pytest warns if the package was imported before it started.
"""

from typing import Any

from floodmark._command import Error
from floodmark._loading import Recording, load
from floodmark._marks import scope, step
from floodmark._recorder import record

__all__ = ["Error", "Recording", "load", "record", "scope", "step"]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext floodmark`."""
    from floodmark._magic import FloodmarkMagics

    shell.register_magics(FloodmarkMagics)
