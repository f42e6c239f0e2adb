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


def start(*arguments: str, own_session: bool = False) -> subprocess.Popen[bytes]:
    """Starts the command on three pipes."""
    # An empty setting keeps it out of any recording of this process. Jupyter forces colours.
    environment = {**os.environ, "FLOODMARK_RECORDING": "", "NO_COLOR": "1"}
    try:
        return subprocess.Popen(
            [executable(), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            start_new_session=own_session,
        )
    except OSError as error:
        raise Error(f"cannot start the floodmark command: {error}") from error


def finish(
    command: subprocess.Popen[bytes], last_input: bytes = b""
) -> subprocess.CompletedProcess[str]:
    """Waits for the command. If it failed, `stderr` says why."""
    with command:
        out, message = (part.decode(errors="replace") for part in command.communicate(last_input))
    if command.returncode < 0:
        message += f"the floodmark command was killed by signal {-command.returncode}"
    return subprocess.CompletedProcess(command.args, command.returncode, out, message.strip())


def output(*arguments: str) -> str:
    done = finish(start(*arguments))
    if done.returncode != 0:
        raise Error(done.stderr)
    return done.stdout
