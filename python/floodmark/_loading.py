"""Reads a recording, or another tool's file."""

from __future__ import annotations

import functools
import json
import os
import tempfile
from typing import TYPE_CHECKING, Any

from floodmark._cells import Cells
from floodmark._command import Error, output
from floodmark._html import summary

if TYPE_CHECKING:
    import pyarrow


class Recording:
    """What `load` and `record` give. Printing it shows the report as text."""

    def __init__(self, path: str, report: dict[str, Any] | None = None) -> None:
        self.path = path
        self._report = report
        self._why_unreadable: str | None = None

    def __str__(self) -> str:
        return Cells().rename(output("report", self._readable_path()))

    def __repr__(self) -> str:
        return f"floodmark.load({self.path!r})"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        if self._why_unreadable is not None:
            return {"text/plain": repr(self)}
        return {"text/plain": str(self), "text/html": summary(self.report, Cells())}

    def _readable_path(self) -> str:
        if self._why_unreadable is not None:
            raise Error(self._why_unreadable)
        return self.path

    @property
    def report(self) -> dict[str, Any]:
        """As `floodmark report --json` writes it."""
        if self._report is None:
            self._report = json.loads(output("report", "--json", self._readable_path()))
        return self._report

    @property
    def peaks(self) -> dict[str, int | None]:
        """The highest peak of any one process on each device, or None where it is unknown."""
        totals = self.report["totals"]
        return {
            device: _highest([it["peak_bytes"] for it in totals if it["device"] == device])
            for device in sorted({it["device"] for it in totals})
        }

    @property
    def peak_bytes(self) -> int | None:
        """The highest of `peaks`, which is what a budget on the peak has to allow."""
        return _highest(list(self.peaks.values()))

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The report's findings, with what to act on first at the top."""
        return list(map(Cells().rename_within, self.report["findings"]))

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
            output("export", self._readable_path(), "--to", "parquet", "-o", f"{stem}.parquet")
            return {
                part: read_table(f"{stem}{part}.parquet") for part in ("", ".stacks", ".scopes")
            }


def _highest(peaks: list[int | None]) -> int | None:
    return None if not peaks or None in peaks else max(peak or 0 for peak in peaks)


def load(path: str | os.PathLike[str], *, top: int = 20) -> Recording:
    """Opens anything that `floodmark report` can. `top` limits the report's lists; 0 does not."""
    path = os.path.abspath(path)
    return Recording(path, json.loads(output("report", "--json", f"--top={top}", path)))
