"""`floodmark.record()`, `step` and `scope`."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import floodmark
import pytest
from support import MIB, SLACK, line_of, python, under_run

HERE = Path(__file__)
kept: list[bytearray] = []


def leak() -> None:
    for _ in range(12):
        with floodmark.scope("serve"):
            kept.append(bytearray(2 * MIB))
        floodmark.step()


def children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"PPid:\t{os.getpid()}\n" in status.read_text():
                found.append(int(status.parent.name))
    return found


def test_the_result_has_the_peak_of_the_block_alone() -> None:
    older = bytearray(40 * MIB)
    with floodmark.record() as result:
        del older
        bytearray(30 * MIB)
    assert result.peak_bytes is not None and 0 <= result.peak_bytes - 30 * MIB < SLACK
    assert result.peaks == {"cpu": result.peak_bytes}
    assert f"{HERE.name}:{line_of(HERE, 'bytearray(30 * MIB)')}" in str(result)
    [process] = result.report["processes"]
    assert process["pid"] == os.getpid() and process["before_recording_bytes"] >= 40 * MIB
    assert result.report["complete"] and result.report["warnings"] == []
    assert [it for it in result.findings if it["severity"] != "info"] == []
    assert not any(pool["unmatched_frees"] for pool in result.report["pools"])


def test_the_peak_of_no_device_is_unknown() -> None:
    assert floodmark.Recording("none.fmk", {"totals": []}).peak_bytes is None
    idle = {"totals": [{"device": "cpu", "peak_bytes": 0}]}
    assert floodmark.Recording("idle.fmk", idle).peak_bytes == 0


def test_a_leak_is_found_with_its_line_scope_and_holder() -> None:
    with floodmark.record() as result:
        leak()
    kept.clear()
    finding = result.findings[0]
    assert finding["kind"] == "growth" and "serve" in finding["summary"]
    assert finding["location"]["line"] == line_of(HERE, "kept.append(bytearray(2")
    assert finding["held_by"][0]["path"].endswith("kept[*]")
    assert result.report["processes"][0]["steps"]["count"] == 12


def test_the_package_is_not_in_the_result() -> None:
    with floodmark.record() as result:
        pass
    assert [
        (pool["name"], site["allocated_bytes"], site["stack"][:8])
        for pool in result.report["pools"]
        for site in pool["sites"]
        if pool["name"] == "heap"
    ] == []


def test_the_result_cannot_be_read_early() -> None:
    with floodmark.record() as result:
        for name in ["peak_bytes", "findings", "report"]:
            with pytest.raises(floodmark.Error, match="after the `with` block"):
                getattr(result, name)
        with pytest.raises(floodmark.Error, match="after the `with` block"):
            str(result)


@pytest.mark.parametrize("exception", [MemoryError, KeyboardInterrupt])
def test_an_exception_passes_and_leaves_a_result(exception: type[BaseException]) -> None:
    with pytest.raises(exception), floodmark.record() as result:
        bytearray(5 * MIB)
        raise exception
    assert (result.peak_bytes or 0) >= 5 * MIB and children() == []


def test_a_path_is_kept_and_overwritten_only_by_force(tmp_path: Path) -> None:
    path = tmp_path / "-a b.fmk"
    with floodmark.record(path) as first:
        bytearray(9 * MIB)
    with pytest.raises(floodmark.Error, match="force"), floodmark.record(path):
        raise AssertionError("the block ran")
    peak = floodmark.load(path).peak_bytes

    @floodmark.record(path, force=True)
    def take(size: int) -> int:
        return len(bytearray(size))

    for size in [3 * MIB, 6 * MIB]:
        assert take(size) == size
        assert 0 <= (floodmark.load(path).peak_bytes or 0) - size < SLACK
    assert first.peak_bytes == peak and children() == []


def test_a_missing_folder_is_named(tmp_path: Path) -> None:
    with pytest.raises(floodmark.Error, match="absent"), floodmark.record(tmp_path / "absent/a"):
        raise AssertionError("the block ran")


def test_a_nested_use_is_refused_and_spoils_nothing(tmp_path: Path) -> None:
    path = tmp_path / "outer.fmk"
    with floodmark.record(path) as result:
        with pytest.raises(floodmark.Error, match="nest"), floodmark.record(path, force=True):
            raise AssertionError("the block ran")
        bytearray(5 * MIB)
    assert (result.peak_bytes or 0) >= 5 * MIB


def test_a_killed_collector_is_an_error_but_hides_no_other() -> None:
    with pytest.raises(floodmark.Error, match="signal 9"), floodmark.record():
        os.kill(children()[0], signal.SIGKILL)
    with pytest.raises(ZeroDivisionError), floodmark.record():
        os.kill(children()[0], signal.SIGKILL)
        raise ZeroDivisionError
    with floodmark.record() as result:
        bytearray(5 * MIB)
    assert (result.peak_bytes or 0) >= 5 * MIB


def test_a_temporary_file_goes_with_its_result_or_at_exit(tmp_path: Path) -> None:
    with floodmark.record() as result:
        pass
    path = Path(result.path)
    assert path.exists()
    del result
    assert not path.parent.exists()
    source = "import floodmark\nwith floodmark.record() as r: pass\nprint(r.path)"
    assert not Path(python(tmp_path, source).strip()).parent.exists()


def test_a_started_program_is_recorded() -> None:
    with floodmark.record() as result:
        subprocess.run([sys.executable, "-c", "bytearray(60 << 20)"], check=True)
    assert (result.peak_bytes or 0) >= 60 * MIB


def test_a_forked_child_that_leaves_the_block_ends_nothing(tmp_path: Path) -> None:
    source = """
        import os, sys, floodmark
        with floodmark.record() as result:
            if os.fork() == 0:
                bytearray(10 << 20)
                sys.exit()
            assert os.wait()[1] == 0
            bytearray(20 << 20)
        print(sorted(total["peak_bytes"] // (10 << 20) for total in result.report["totals"]))
    """
    assert python(tmp_path, source) == "[1, 2]\n"


def test_it_records_under_run_and_neither_recording_has_a_helper(tmp_path: Path) -> None:
    source = """
        import floodmark
        older, kept = bytearray(40 << 20), []
        with floodmark.record("inner.fmk") as result:
            for _ in range(10):
                with floodmark.scope("serve"):
                    kept.append(bytearray(2 << 20))
                floodmark.step()
        str(result)
        later = bytearray(30 << 20)
    """
    python(tmp_path, source, *under_run(tmp_path / "outer.fmk"))
    inner, outer = (floodmark.load(tmp_path / f"{name}.fmk") for name in ["inner", "outer"])
    assert 0 <= (inner.peak_bytes or 0) - 20 * MIB < SLACK
    assert 90 * MIB < (outer.peak_bytes or 0) < 110 * MIB
    for report in [inner.report, outer.report]:
        [process] = report["processes"]
        assert report["complete"] and report["warnings"] == [] and process["steps"]["count"] == 10
        [heap] = [pool for pool in report["pools"] if pool["name"] == "heap"]
        scoped = sum(site["bytes_at_peak"] for site in heap["sites"] if site["scope"] == "serve")
        assert scoped // MIB == 20


def test_steps_and_scopes_reach_an_attach_from_outside(tmp_path: Path) -> None:
    source = """
        import ctypes, os, subprocess, time, floodmark
        ctypes.CDLL(None).prctl(0x59616D61, -1, 0, 0, 0)  # PR_SET_PTRACER, for Yama
        floodmark.step()
        command = ["floodmark", "attach", str(os.getpid()), "-q", "-o", "a.fmk", "--duration", "1s"]
        attach = subprocess.Popen(command)
        while attach.poll() is None:
            with floodmark.scope("serve"):
                bytearray(1 << 20)
            floodmark.step()
            time.sleep(0.01)
        assert attach.returncode == 0
        with floodmark.record() as result:
            floodmark.step()
        assert result.report["processes"][0]["steps"]["count"] == 1
    """
    python(tmp_path, source)
    report = floodmark.load(tmp_path / "a.fmk").report
    assert report["processes"][0]["steps"]["marked"]
    assert "serve" in [site["scope"] for pool in report["pools"] for site in pool["sites"]]
