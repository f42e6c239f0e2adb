"""Makes each family of CUDA calls through cuda-bindings, which finds them by `cuGetProcAddress`.

With a report's JSON on standard input and the argument `check`, checks that report instead.
"""

import importlib
import json
import sys
from typing import Any

MIB = 1 << 20


def call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(cuda, name)(*arguments)
    assert status == 0, (name, status)
    return results[0] if results else None


def allocate() -> None:
    call("cuInit", 0)
    call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", 0))
    properties = cuda.CUmemAllocationProp()
    properties.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    plain = call("cuMemAlloc", 16 * MIB)
    call("cuMemAllocPitch", 1000, 2048, 4)
    ordered = call("cuMemAllocAsync", 5 * MIB, 0)
    call("cuMemAllocFromPoolAsync", 7 * MIB, call("cuDeviceGetDefaultMemPool", 0), 0)
    handle = call("cuMemCreate", 8 * MIB, properties, 0)
    call("cuMemAllocManaged", 3 * MIB, 1)
    call("cuMemcpyHtoD", plain, call("cuMemHostAlloc", 6 * MIB, 0), 1000)
    call("cuMemHostRegister", bytearray(MIB), MIB, 0)
    assert cuda.cuMemAlloc(1 << 50)[0] == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    call("cuMemFree", plain)
    call("cuMemFreeAsync", ordered, 0)
    call("cuMemRelease", handle)
    call("cuDevicePrimaryCtxReset", 0)


def check(report: Any) -> None:
    found = {
        pool["name"]: (pool["peak_bytes"] / MIB, pool["end_bytes"] / MIB, pool["failures"])
        for pool in report["pools"]
        if pool["name"].startswith("cuda")
    }
    print(found)
    assert found == {
        "cuda": (38, 7, 1),
        "cuda-managed": (3, 0, 0),
        "cuda-pinned": (6, 0, 0),
        "cuda-registered": (1, 0, 0),
    }
    assert report["ledgers"][-1]["copies"][0]["bytes"] == 1000


if sys.argv[1:] == ["check"]:
    check(json.load(sys.stdin))
else:
    cuda = importlib.import_module("cuda.bindings.driver")
    allocate()
