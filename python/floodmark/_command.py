"""The `floodmark` command, which computes every figure."""

import functools
import importlib.metadata
import os
import shutil
import subprocess


class Error(Exception):
    """Floodmark could not do what was asked; the message says why."""


@functools.cache
def executable() -> str:
    """The command that was installed with this package, or else the one on the PATH."""
    try:
        files = importlib.metadata.files("floodmark") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    own = (str(file.locate()) for file in files if file.name in ("floodmark", "floodmark.exe"))
    found = next(filter(os.path.isfile, own), None) or shutil.which("floodmark")
    if found is None:
        raise Error("the floodmark command is missing; install this package again")
    return os.path.abspath(found)


def output(*arguments: str) -> str:
    done = subprocess.run([executable(), *arguments], capture_output=True, encoding="utf-8")
    if done.returncode != 0:
        raise Error(done.stderr.strip())
    return done.stdout
