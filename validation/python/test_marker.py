"""The pytest marker, in sessions of their own."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import floodmark
import pytest
from support import MIB, line_of, python, under_run

BUDGETS, OUTCOMES = (Path(__file__).with_name(name) for name in ["budgets.py", "outcomes.py"])

# By the name of the test: `passed`, `failure`, `error` or `skipped`, and the text shown.
Outcomes = dict[str, tuple[str, str]]


def session(folder: Path, tests: Path, *options: str, launcher: Sequence[str] = ()) -> Outcomes:
    shutil.copy(tests, folder)
    command = [*launcher, sys.executable, "-m", "pytest", tests.name, "--junit-xml=junit.xml"]
    command += ["--strict-markers", "-W", "error", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return {
        case.attrib["name"]: next(((it.tag, it.text or "") for it in case), ("passed", ""))
        for case in ElementTree.parse(folder / "junit.xml").iter("testcase")
    }


def assert_only_the_big_test_fails(outcomes: Outcomes) -> None:
    outcome, text = outcomes.pop("test_big")
    assert outcome == "failure" and "is over 100.00 MiB" in text
    assert re.search(rf"190\.7\d MiB  test_big  budgets.py:{line_of(BUDGETS, '25_000')}\n", text)
    assert list(outcomes.values()) == [("passed", "")] * 14
    kept = shlex.split(text.splitlines()[-1])[-1]
    assert (floodmark.load(kept).peak_bytes or 0) >= 200_000_000


@pytest.mark.parametrize("workers", ["0", "2"])
def test_one_test_of_fifteen_is_over_its_budget(tmp_path: Path, workers: str) -> None:
    assert_only_the_big_test_fails(session(tmp_path, BUDGETS, "-n", workers))


def test_it_judges_under_run(tmp_path: Path) -> None:
    assert_only_the_big_test_fails(session(tmp_path, BUDGETS, launcher=under_run(tmp_path / "a")))
    outer = floodmark.load(tmp_path / "a")
    assert len(outer.report["processes"]) == 1 and (outer.peak_bytes or 0) > 200 * MIB


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory: pytest.TempPathFactory) -> Outcomes:
    return session(tmp_path_factory.mktemp("outcomes"), OUTCOMES, "-p", "no:cacheprovider")


@pytest.mark.parametrize(
    ("name", "outcome", "text"),
    [
        ("steady", "passed", ""),
        ("leak", "failure", f"serve (outcomes.py:{line_of(OUTCOMES, 'kept.append')})"),
        ("no_loop", "passed", ""),
        ("one_step", "passed", ""),
        ("unseen", "failure", "could not be judged"),
        ("empty", "passed", ""),
        ("fixture", "passed", ""),
        ("own_failure", "failure", "assert 5242880 == 7"),
        ("own_skip", "skipped", "not today"),
        ("expected", "skipped", ""),
        ("unit_over", "failure", "is over 10.00 MiB"),
        ("unit_failure", "failure", "52428800 != 7"),
        ("other_pool", "passed", ""),
        ("no_such_device", "failure", "could not be judged"),
        ("positional", "failure", "only keyword arguments"),
        ("misspelt", "failure", "no argument `max_peek`"),
        ("bare", "failure", "needs a budget"),
        ("bad_size", "failure", "`5 parsecs` is not a size"),
        ("nested", "failure", "do not nest"),
        ("unmarked", "passed", ""),
    ],
)
def test_outcome(outcomes: Outcomes, name: str, outcome: str, text: str) -> None:
    found, shown = outcomes[f"test_{name}"]
    assert found == outcome and text in shown, shown


def test_a_platform_that_cannot_record_runs_the_tests_and_skips_the_budgets(tmp_path: Path) -> None:
    (tmp_path / "conftest.py").write_text(
        "import floodmark._library\nfloodmark._library.is_supported = lambda: False\n"
    )
    outcomes = session(tmp_path, OUTCOMES, "-k", "leak or own_failure")
    assert outcomes["test_leak"][0] == "skipped" and "not judged" in outcomes["test_leak"][1]
    assert outcomes["test_own_failure"][0] == "failure"


def test_unmarked_tests_load_no_recorder(tmp_path: Path) -> None:
    (tmp_path / "test_plain.py").write_text("def test_plain(): pass\n")
    source = """
        import pathlib, floodmark, pytest
        assert pytest.main(["-q", "-W", "error", "test_plain.py"]) == 0
        assert "libfloodmark" not in pathlib.Path("/proc/self/maps").read_text()
    """
    python(tmp_path, source)
