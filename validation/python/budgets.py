"""A 100 MiB budget for each test. test_big takes 191 MiB and must fail; the others must pass."""

import numpy as np
import pytest

pytestmark = pytest.mark.floodmark(max_peak="100MiB", max_growth=0)


def test_big() -> None:
    np.ones(25_000_000)


@pytest.mark.parametrize("repeat", range(14))
def test_small(repeat: int) -> None:
    np.ones(1000)
