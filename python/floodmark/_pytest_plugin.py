"""The `floodmark` marker: records a test, and has `floodmark check` judge it."""

from __future__ import annotations

import contextlib
import hashlib
import re
import shlex
import shutil
from collections.abc import Callable, Generator
from typing import Any

import pytest

from floodmark import _command, _library
from floodmark._command import Error
from floodmark._loading import Recording
from floodmark._recorder import UNSUPPORTED, record

_BUDGETS = ("max_peak", "max_growth")
_FILTERS = ("pool", "device")
_BROKEN = 1
# `check` doubts a run that is too short to show growth, but a test is recorded whole: with no loop,
# it has none. `check` gives this reason only when it has no other.
_NO_LOOP = re.compile(
    "no verdict: the growth of .* cannot be told, because "
    "(no loop was seen to repeat three times|fewer than three steps were marked)"
)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "floodmark(max_peak=None, max_growth=None, pool=None, device=None): fail the test if its "
        "peak, or its growth a step, is over a size such as '100MiB'.",
    )


# A wrapper of the newer kind would stop pytest from starting under pluggy 1.0. This one is the
# innermost, so that other plugins' work is not recorded.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    if (marker := item.get_closest_marker("floodmark")) is None:
        yield
        return
    with pytest.MonkeyPatch.context() as patch:
        # From inside `runtest`, a verdict is an outcome like any other to xfail and to reruns.
        run = item.runtest
        patch.setattr(item, "runtest", lambda: _run_within_budget(item, run, marker))
        yield


def _run_within_budget(item: pytest.Item, run: Callable[[], None], marker: pytest.Mark) -> None:
    __tracebackhide__ = True
    options = _check_options(marker)
    if not _library.is_supported():
        run()
        pytest.skip(f"passed, but its memory budget was not judged: {UNSUPPORTED}")
    has_run = None
    try:
        with record() as result:
            has_run = False
            run()
            has_run = True
        verdict = _command.finish(_command.start("check", result.path, *options))
    except Error as error:
        if has_run is False:
            raise
        failure = f"The memory budget could not be judged: {error}"
    else:
        if verdict.returncode == 0 or _NO_LOOP.search(verdict.stderr):
            return
        outcome = "was broken" if verdict.returncode == _BROKEN else "could not be judged"
        parts = [verdict.stdout.rstrip(), verdict.stderr, _keep(item, result)]
        failure = "\n".join([f"The memory budget {outcome}.", *filter(None, parts)])
    pytest.fail(failure, pytrace=False)


def _check_options(marker: pytest.Mark) -> list[str]:
    """`floodmark check` itself says what is wrong with a value."""
    given = {name: value for name, value in marker.kwargs.items() if value is not None}
    unknown = [name for name in marker.kwargs if name not in _BUDGETS + _FILTERS]
    if marker.args:
        mistake = "takes only keyword arguments"
    elif unknown:
        mistake = f"has no argument `{unknown[0]}`, only {', '.join(_BUDGETS + _FILTERS)}"
    elif given.keys().isdisjoint(_BUDGETS):
        mistake = "needs a budget"
    else:
        return [f"--{name.replace('_', '-')}={_spelt(value)}" for name, value in given.items()]
    example = '@pytest.mark.floodmark(max_peak="100MiB", max_growth=0)'
    message = f"The floodmark marker {mistake}. Write it like {example}"
    raise pytest.fail.Exception(message, pytrace=False)


def _spelt(value: object) -> str:
    return f"{value:.0f}" if isinstance(value, float) else str(value)


def _keep(item: pytest.Item, result: Recording) -> str:
    """Copies the recording to pytest's cache, if there is one, and says where."""
    if (cache := getattr(item.config, "cache", None)) is not None:
        name = re.sub(r"[^\w-]+", "_", item.name, flags=re.ASCII)[:60]
        digest = hashlib.sha256(item.nodeid.encode(errors="replace")).hexdigest()[:8]
        with contextlib.suppress(OSError):
            kept = shutil.copyfile(result.path, cache.mkdir("floodmark") / f"{name}-{digest}.fmk")
            return f"For more: floodmark report {shlex.quote(str(kept))}"
    return ""
