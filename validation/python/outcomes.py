"""Marked tests with every outcome, which test_marker.py runs and reads."""

import ctypes
import mmap
import time
import unittest
from collections.abc import Iterator

import floodmark
import pytest

MIB = 1 << 20
SYS_MMAP, SYS_MUNMAP = 9, 11
budget = pytest.mark.floodmark


def serve(kept: list[bytearray], most_kept: int) -> None:
    for _ in range(20):
        kept.append(bytearray(MIB))
        del kept[:-most_kept]
        floodmark.step()


@pytest.fixture
def large() -> Iterator[bytearray]:
    yield bytearray(50 * MIB)
    bytearray(50 * MIB)


@budget(max_peak="100MiB", max_growth=0)
def test_steady() -> None:
    serve([], 1)


@budget(max_peak="100MiB", max_growth=0)
def test_leak() -> None:
    serve([], 100)


@budget(max_growth=0)
def test_no_loop() -> None:
    bytearray(MIB)


@budget(max_growth=0)
def test_one_step() -> None:
    bytearray(MIB)
    floodmark.step()


@budget(max_peak="100MiB", max_growth=0)
def test_unseen() -> None:
    """A mapping made by a bare system call is in RSS, but in no pool."""
    libc, size = ctypes.CDLL(None), ctypes.c_long(200 * MIB)
    libc.syscall.restype = ctypes.c_void_p
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    address = libc.syscall(SYS_MMAP, None, size, mmap.PROT_WRITE, flags, -1, None)
    time.sleep(1)  # RSS is sampled.
    libc.syscall(SYS_MUNMAP, ctypes.c_void_p(address), size)


@budget(max_peak=4e6)
def test_empty() -> None:
    pass


@budget(max_peak=10 * MIB)
def test_fixture(large: bytearray) -> None:
    pass


@budget(max_peak="1MiB")
def test_own_failure() -> None:
    assert len(bytearray(5 * MIB)) == 7


@budget(max_peak="1MiB")
def test_own_skip() -> None:
    bytearray(5 * MIB)
    pytest.skip("not today")


@pytest.mark.xfail(strict=True)
@budget(max_peak="1MiB")
def test_expected() -> None:
    bytearray(5 * MIB)


@budget(max_peak="10MiB")
class TestUnit(unittest.TestCase):
    def test_unit_over(self) -> None:
        bytearray(50 * MIB)

    def test_unit_failure(self) -> None:
        self.assertEqual(len(bytearray(50 * MIB)), 7)


@budget(max_peak="10MiB", pool="file-map", device="cpu")
def test_other_pool() -> None:
    with open(__file__, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ):
        bytearray(50 * MIB)


@budget(max_peak="10MiB", device="cuda:7")
def test_no_such_device() -> None:
    bytearray(MIB)


@budget("1MiB")
def test_positional() -> None:
    pass


@budget(max_peek="1MiB")
def test_misspelt() -> None:
    pass


@budget
def test_bare() -> None:
    pass


@budget(max_peak="5 parsecs")
def test_bad_size() -> None:
    pass


@budget(max_peak="10MiB")
def test_nested() -> None:
    with floodmark.record():
        pass


def test_unmarked() -> None:
    with floodmark.record():
        pass
