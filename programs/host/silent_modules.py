"""Calls a module as PyTorch does, with `silent_modules.c` for its operator.

With "renamed" the outermost function has another name, and with "opaque" the module has
parameters that are no tensors.
"""

import ctypes
import sys

operate = ctypes.CDLL("./libtorch_cpu.so").operate


class Parameter:
    pass


class Module:
    def __init__(self, count: int) -> None:
        self._parameters = {f"weight{at}": Parameter() for at in range(count)}

    def forward(self) -> None:
        operate()

    def _call_impl(self) -> None:
        self.forward()

    def _wrapped_call_impl(self) -> None:
        self._call_impl()

    def _renamed_call_impl(self) -> None:
        self._call_impl()


mode = sys.argv[1]
module = Module(8 if mode == "opaque" else 0)
call = module._renamed_call_impl if mode == "renamed" else module._wrapped_call_impl
for _ in range(8):
    call()
