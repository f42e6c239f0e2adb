"""Names code by its cell, as IPython's tracebacks do, in place of the file that it made up."""

import linecache
import os
import re
import sys
from typing import Any


class Cells:
    """The cells that this process has run. Outside IPython there are none."""

    def __init__(self) -> None:
        ipython = sys.modules.get("IPython")
        compiler = getattr(ipython and ipython.get_ipython(), "compile", None)
        # IPython has no public list of its cells.
        self._numbers: dict[str, int] = getattr(compiler, "_filename_map", {})
        # A report gives a file whole, by its name, or from the working directory.
        self._files = {
            spelling: file
            for file in self._numbers
            for spelling in (file, os.path.basename(file), file.removeprefix(_working_folder()))
        }
        names = "|".join(map(re.escape, self._files)) or "(?!)"
        self._pattern = re.compile(rf"(?<![\w/.-])({names})(?::(\d+))?")

    def rename(self, text: str) -> str:
        """Turns `2916405537.py:2` into `Cell In[3], line 2`."""

        def name(match: re.Match[str]) -> str:
            cell = f"Cell In[{self._numbers[self._files[match[1]]]}]"
            return f"{cell}, line {match[2]}" if match[2] else cell

        return self._pattern.sub(name, text)

    def rename_within(self, value: Any) -> Any:
        """A copy of a JSON value, with its strings renamed."""
        if isinstance(value, dict):
            return {key: self.rename_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.rename_within(item) for item in value]
        return self.rename(value) if isinstance(value, str) else value

    def code(self, text: str) -> str:
        """The source of the first line of a cell that `text` names, if any."""
        match = self._pattern.search(text)
        if match is None or match[2] is None:
            return ""
        return linecache.getline(self._files[match[1]], int(match[2])).strip()


def _working_folder() -> str:
    try:
        return os.path.join(os.getcwd(), "")
    except FileNotFoundError:
        return ""
