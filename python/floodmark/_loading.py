"""Reads a recording, or another tool's file."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from typing import TYPE_CHECKING, Any

from floodmark._command import Error, output

if TYPE_CHECKING:
    import pyarrow


class Recording:
    """What `load` returns. Printing it shows the report as text."""

    def __init__(self, path: str, report: dict[str, Any]) -> None:
        self.path = path
        self.report = report
        """As `floodmark report --json` writes it."""

    def __str__(self) -> str:
        return output("report", self.path)

    def __repr__(self) -> str:
        return f"floodmark.load({self.path!r})"

    @property
    def blocks(self) -> pyarrow.Table:
        """A row for each block."""
        return self._tables[""]

    @property
    def stacks(self) -> pyarrow.Table:
        """A row for each frame of each stack, to join on `stack_id`."""
        return self._tables[".stacks"]

    @property
    def scopes(self) -> pyarrow.Table:
        """The scopes that blocks refer to."""
        return self._tables[".scopes"]

    @functools.cached_property
    def _tables(self) -> dict[str, pyarrow.Table]:
        try:
            from pyarrow.parquet import read_table
        except ImportError as error:
            raise Error("tables need pyarrow: pip install 'floodmark[tables]'") from error
        with tempfile.TemporaryDirectory() as folder:
            stem = os.path.join(folder, "blocks")
            output("export", self.path, "--to", "parquet", "-o", f"{stem}.parquet")
            return {
                part: read_table(f"{stem}{part}.parquet") for part in ("", ".stacks", ".scopes")
            }


def load(path: str | os.PathLike[str], *, top: int = 20) -> Recording:
    """Opens anything that `floodmark report` can. `top` limits the report's lists; 0 does not."""
    path = os.path.abspath(path)
    return Recording(path, json.loads(output("report", "--json", f"--top={top}", path)))
