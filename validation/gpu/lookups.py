"""Checks that each look-up of NVIDIA's libcudart gets the right function under Floodmark.

    lookups.py FLOODMARK FOLDER TOOLKIT

It makes a driver with every variant that `cudaTypedefs.h` declares, each of which returns its own
number. libcudart is started on it, and each look-up that it made is repeated and the result called.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

PER_THREAD_FLAG = 2
FIRST_NUMBER = 10_000
HOOKS = Path(__file__).parents[2] / "crates/floodmark-preload/src/gpu/driver/cuda.rs"
# What libcudart needs to work before it makes the other look-ups.
DRIVER = r"""
#include <stdio.h>
#include <string.h>
static int find(const char *name, void **out, int version, unsigned long flags);
int cuInit(void) { return 0; }
int cuDriverGetVersion(int *out) { return *out = 99000, 0; }
int cuGetProcAddress(const char *n, void **out, int v, unsigned long flags) {
    return find(n, out, v, flags);
}
int cuGetProcAddress_v2(const char *n, void **out, int v, unsigned long flags, int *why) {
    int status = find(n, out, v, flags);
    return why ? *why = status != 0, 0 : 0;
}
%s
static struct { const char *name; int version, per_thread; void *function; } all[] = {%s, {0}};
static int find(const char *name, void **out, int version, unsigned long flags) {
    printf("%%s %%d %%lu\n", name, version, flags);
    *out = 0;
    for (int i = 0; all[i].name; i++)
        if (!strcmp(all[i].name, name) && all[i].version <= version)
            if (!all[i].per_thread || flags & 2) *out = all[i].function;
    return *out ? 0 : 500;
}
"""
WORKING = ("cuInit", "cuDriverGetVersion", "cuGetProcAddress")


@dataclass(frozen=True, order=True)
class Variant:
    name: str
    suffix: str
    version: int
    symbol: str


def variants(toolkit: Path) -> list[Variant]:
    """Sorted so that the last one that a look-up allows is the one that it should get."""
    header = (toolkit / "include/cudaTypedefs.h").read_text()
    versions: dict[tuple[str, str], set[int]] = defaultdict(set)
    for name, version, suffix in re.findall(r"\*PFN_(\w+?)_v(\d{4,})(_pt..)?\)", header):
        versions[name, suffix].add(int(version))
    found = []
    for (name, suffix), own in versions.items():
        for version in own:
            revision = sum(plain <= version for plain in versions.get((name, ""), own))
            symbol = name + (f"_v{revision}" if revision > 1 else "") + suffix
            found.append(Variant(name, suffix, version, symbol))
    return sorted(found)


def build_driver(known: list[Variant], folder: Path) -> dict[str, int]:
    symbols = sorted({each.symbol for each in known if each.name not in WORKING})
    numbers = {symbol: number for number, symbol in enumerate(symbols, FIRST_NUMBER)}
    functions = "\n".join(f"int {s}(void) {{ return {n}; }}" for s, n in numbers.items())
    rows = ",\n".join(f'{{"{v.name}", {v.version}, {bool(v.suffix):d}, {v.symbol}}}' for v in known)
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1", "-xc", "-"]
    source = DRIVER % (functions, rows)
    subprocess.run(
        ["gcc", *flags, "-o", folder / "libcuda.so.1"], input=source.encode(), check=True
    )
    return numbers


def repeat(lookups: list[tuple[str, int, int]]) -> list[tuple[int, bool] | None]:
    """What each look-up's function returns, and whether it lies outside the driver."""
    find = ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2
    maps = [line for line in Path("/proc/self/maps").read_text().splitlines() if "libcuda." in line]
    driver = range(int(maps[0].split("-")[0], 16), int(maps[-1].split()[0].split("-")[1], 16))
    zeros = ctypes.create_string_buffer(4096)
    results: list[tuple[int, bool] | None] = []
    for name, version, flags in lookups:
        out = ctypes.c_void_p()
        find(name.encode(), ctypes.byref(out), version, ctypes.c_uint64(flags), None)
        call = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 11)(out.value or 0)
        results.append((call(*[zeros] * 11), out.value not in driver) if out.value else None)
    return results


def main(floodmark: str, folder: Path, toolkit: Path) -> None:
    folder.mkdir(exist_ok=True)
    known = variants(toolkit)
    numbers = build_driver(known, folder)
    table = HOOKS.read_text().partition("drivers!(")[2].partition("\n});")[0]
    hooked = set(re.findall(r'c"(cu\w+)"', table))
    assert hooked <= {each.symbol for each in known}, "a hook has a name that no driver exports"

    def python(*arguments: str, recorded: bool = True) -> str:
        record = [floodmark, "run", "-q", "--force", "-o", str(folder / "run.fmk"), "--"]
        command = [*(record if recorded else []), sys.executable, *arguments]
        environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
        return subprocess.check_output(command, env=environment, text=True)

    (runtime,) = toolkit.glob("lib/libcudart.so.*")
    start = ("-c", f"import ctypes; ctypes.CDLL({str(runtime)!r}).cudaFree(None)")
    log = python(*start)
    assert log == python(*start, recorded=False), "libcudart behaves otherwise when recorded"
    lines = (line.split(" ") for line in log.splitlines())
    made = [(name, int(version), int(flags)) for name, version, flags in lines]
    lookups = [lookup for lookup in made if lookup[0] not in WORKING]
    python(__file__, json.dumps(lookups), str(folder / "results.json"))

    seen = set()
    results = json.loads((folder / "results.json").read_text())
    for (name, version, flags), result in zip(lookups, results, strict=True):
        allowed = [v for v in known if v.name == name and v.version <= version]
        allowed = [v for v in allowed if not v.suffix or flags & PER_THREAD_FLAG]
        symbol = allowed[-1].symbol if allowed else None
        assert result == (symbol and [numbers[symbol], symbol in hooked]), (name, version, flags)
        seen.add(symbol)
    missed = {v.symbol for v in known if v.symbol in seen - hooked and v.version >= 3020}
    missed = {s for s in missed if re.sub(r"(_v\d)?(_pt..)?$", "", s) in names(known, hooked)}
    assert len(made) > 400 and not missed, missed
    print(f"{len(made)} look-ups are right; {len(seen & hooked)} of the functions are hooked")


def names(known: list[Variant], symbols: set[str]) -> set[str]:
    return {each.name for each in known if each.symbol in symbols}


if __name__ == "__main__":
    if len(sys.argv) == 3:
        Path(sys.argv[2]).write_text(json.dumps(repeat(json.loads(sys.argv[1]))))
    else:
        main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
