"""A test that breaks its memory budget."""

import numpy as np
import pytest


@pytest.mark.floodmark(max_peak="100MiB")
def test_big() -> None:
    assert np.ones(25_000_000).sum() == 25_000_000
