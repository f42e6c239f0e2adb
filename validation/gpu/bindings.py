"""Makes each family of CUDA calls through cuda-bindings, which finds them by `cuGetProcAddress`.

With a report's JSON on standard input and the argument `check`, checks that report instead.
workloads/cudarc_buffers makes the same calls.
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
    mapped = call("cuMemAddressReserve", 8 * MIB, 0, 0, 0)
    call("cuMemMap", mapped, 8 * MIB, 0, handle, 0)
    call("cuMemRelease", handle)
    call("cuMemAllocManaged", 3 * MIB, 1)
    pinned, registered = call("cuMemHostAlloc", 6 * MIB, 0), bytearray(MIB)
    call("cuMemHostRegister", registered, MIB, 0)
    call("cuMemAlloc", MIB)

    call("cuMemcpyHtoD", plain, pinned, 1000)
    call("cuMemcpyDtoH", bytearray(2000), plain, 2000)
    call("cuMemcpyDtoD", mapped, plain, 3000)
    tile = call("cuModuleGetFunction", call("cuModuleLoadData", b"\0"), b"tile")
    call("cuLaunchKernel", tile, 1, 1, 1, 32, 1, 1, 4096, 0, 0, 0)

    assert cuda.cuMemAlloc(1 << 50)[0] == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    call("cuMemFree", plain)
    call("cuMemFreeAsync", ordered, 0)
    call("cuMemUnmap", mapped, 8 * MIB)
    call("cuMemFreeHost", pinned)
    call("cuMemHostUnregister", registered)
    call("cuDevicePrimaryCtxReset", 0)


def check(report: Any) -> None:
    found = {
        pool["name"]: (pool["peak_bytes"] / MIB, pool["end_bytes"] / MIB, pool["failures"])
        for pool in report["pools"]
        if pool["name"].startswith("cuda") and pool["name"] != "cuda-shared"
    }
    print(found)
    assert found == {
        "cuda": (39, 7, 1),
        "cuda-managed": (3, 0, 0),
        "cuda-pinned": (6, 0, 0),
        "cuda-registered": (1, 0, 0),
    }
    ledger = report["ledgers"][-1]
    assert {(copy["from"], copy["to"]): copy["bytes"] for copy in ledger["copies"]} == {
        ("pinned", "cuda:0"): 1000,
        ("cuda:0", "pageable"): 2000,
        ("cuda:0", "cuda:0"): 3000,
    }, ledger["copies"]
    assert ledger["kernels"] == [{"name": "tile", "bytes": 4096}], ledger["kernels"]


if sys.argv[1:] == ["check"]:
    check(json.load(sys.stdin))
else:
    cuda = importlib.import_module("cuda.bindings.driver")
    allocate()
