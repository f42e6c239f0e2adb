"""The cell magic, in a real kernel and in terminal IPython."""

import base64
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import floodmark
import pytest
from jupyter_client.manager import KernelManager
from support import MIB


@dataclass
class Outputs:
    number: int = 0
    displays: list[dict[str, str]] = field(default_factory=list)
    value: str | None = None
    printed: str = ""
    error: str | None = None
    traceback: str = ""


class Kernel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manager = KernelManager(transport="ipc", ip=str(folder / "socket"))
        self.manager.start_kernel(cwd=folder)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=120)

    def run(self, cell: str) -> Outputs:
        """Interrupts the cell if it prints `interrupt me`."""
        outputs = Outputs()

        def receive(message: Any) -> None:
            content = message["content"]
            match message["msg_type"]:
                case "execute_input":
                    outputs.number = content["execution_count"]
                case "display_data":
                    outputs.displays.append(content["data"])
                case "execute_result":
                    outputs.value = content["data"]["text/plain"]
                case "stream":
                    outputs.printed += content["text"]
                    if "interrupt me" in content["text"]:
                        self.manager.interrupt_kernel()
                case "error":
                    outputs.error = content["ename"]
                    outputs.traceback = re.sub(r"\x1b\[[\d;]*m", "", "".join(content["traceback"]))

        self.client.execute_interactive(cell, output_hook=receive, stop_on_error=False, timeout=120)
        return outputs


@pytest.fixture(scope="module")
def kernel(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kernel]:
    kernel = Kernel(tmp_path_factory.mktemp("kernel"))
    try:
        assert kernel.run("%load_ext floodmark\nimport floodmark, time").error is None
        yield kernel
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel()


def test_a_leak_is_shown_by_cell_and_line(kernel: Kernel) -> None:
    defined = kernel.run("kept = []\ndef serve():\n    kept.append(bytearray(2 << 20))").number
    cell = """%%floodmark -v result

big = bytearray(30 << 20)
for _ in range(12):
    serve()
    floodmark.step()
len(kept)"""
    outputs = kernel.run(cell)
    assert (outputs.value, outputs.error, outputs.printed) == ("12", None, "")
    [shown] = outputs.displays
    for form in [shown["text/plain"], shown["text/html"]]:
        assert (
            f"Cell In[{defined}], line 3" in form and f"Cell In[{outputs.number}], line 3" in form
        )
        assert "growth" in form and "kept[*]" in form
        assert not re.search(r"ipykernel_\d|\d{6}\.py|\x1b", form)
    page = shown["text/html"]
    assert len(page) < 12_000 and not re.search("<script|<style|https?:", page)
    [image] = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    heights = re.findall(
        r"V([\d.]+)h", ElementTree.fromstring(base64.b64decode(image))[0].attrib["d"]
    )
    assert len(set(heights)) > 3 and min(map(float, heights)) == 0
    assert kernel.run("result.findings[0]['location']['file']").value == f"'Cell In[{defined}]'"
    assert kernel.run("len(big) >> 20").value == "30"


def test_a_semicolon_hides_the_value_and_quiet_hides_the_result(kernel: Kernel) -> None:
    outputs = kernel.run("%%floodmark -q\nprint(1) or 'é' * 2 ; # a comment")
    assert (outputs.value, outputs.displays, outputs.printed) == (None, [], "1\n")


def test_users_text_stays_text(kernel: Kernel) -> None:
    cell = "%%floodmark\nwith floodmark.scope('<i>&'):\n    x = bytearray(9 << 20), '</code><u>'"
    page = kernel.run(cell).displays[0]["text/html"]
    assert "&lt;i&gt;&amp;" in page and "&lt;u&gt;" in page and not re.search("<[iu]>", page)


def test_a_cell_that_runs_out_of_memory_shows_its_result(kernel: Kernel) -> None:
    outputs = kernel.run("%%floodmark\nx = bytearray(9 << 20)\nbytearray(1 << 60)")
    assert outputs.error == "MemoryError"
    assert f"Cell In[{outputs.number}], line 3" in outputs.traceback
    assert "_magic.py" not in outputs.traceback and "contextlib" not in outputs.traceback
    assert "out-of-memory" in outputs.displays[0]["text/html"]


def test_an_interrupted_cell_shows_its_result(kernel: Kernel) -> None:
    cell = "%%floodmark\nx = bytearray(9 << 20)\nprint('interrupt me', flush=True)\ntime.sleep(100)"
    outputs = kernel.run(cell)
    assert outputs.error == "KeyboardInterrupt" and "9.00 MiB" in outputs.displays[0]["text/html"]


def test_a_file_is_kept_and_mistakes_run_nothing(kernel: Kernel) -> None:
    assert kernel.run("%%floodmark -o 'a b.fmk'\nbytearray(9 << 20);").error is None
    assert (floodmark.load(kernel.folder / "a b.fmk").peak_bytes or 0) >= 9 * MIB
    for options in ["-o 'a b.fmk'", "--unknown", "-o 'a", "-v 1x"]:
        outputs = kernel.run(f"%%floodmark {options}\nprint('it ran')")
        assert outputs.printed.startswith("UsageError") and "it ran" not in outputs.printed
    assert kernel.run("%%floodmark -f -o 'a b.fmk'\n1 + 1").value == "2"
    outputs = kernel.run("%%floodmark\nx = = 1")
    assert (outputs.error, outputs.displays) == ("SyntaxError", [])


def test_the_result_of_record_displays_too(kernel: Kernel) -> None:
    outputs = kernel.run("with floodmark.record() as r:\n    bytearray(9 << 20)\ndisplay(r)")
    assert f"Cell In[{outputs.number}], line 2" in outputs.displays[0]["text/html"]


def test_tensors_on_the_cpu_come_before_the_rest_of_the_heap() -> None:
    stored = Path(__file__).parents[2] / "crates/floodmark-cli/tests/cli/stored/1.0-devices.fmk"
    result = floodmark.load(stored)
    [process] = [pool["process"] for pool in result.report["pools"] if pool["groups"]]
    result.report["totals"] = [it for it in result.report["totals"] if it["process"] == process]
    page = result._repr_mimebundle_()["text/html"]
    assert re.search("Tensors at their own peak of 1.14 MiB.*Live at the peak", page), page


def test_a_terminal_gets_text(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "IPython", "--simple-prompt", f"--ipython-dir={tmp_path}"]
    typed = "%load_ext floodmark\n%%floodmark\nx = bytearray(9 << 20)\n\n\n"
    done = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=120)
    assert "Cell In[2], line 2" in done.stdout and "<div" not in done.stdout, done.stdout
