"""usage: watchful.py [torch]. Leaks objects that note each call on them, and prints the notes.

The word in $SECRET serves as a key, an attribute, a global and a value.
"""

import gc
import importlib
import json
import os
import sys
import time
import types
from collections.abc import Callable
from typing import Any

STEPS = 30
BYTES = 1 << 20
SPECIAL = ["getattr", "eq", "repr", "str", "len", "iter", "bool", "sizeof", "getitem", "dir"]
calls: list[str] = []


def noting(name: str) -> Callable[..., None]:
    return lambda *arguments, **keywords: calls.append(name)


def get_attribute(it: object, name: str) -> Any:
    calls.append(f"getattribute {name}")
    return object.__getattribute__(it, name)


METHODS: dict[str, Any] = {f"__{name}__": noting(name) for name in [*SPECIAL, "del"]}
METHODS |= {"__hash__": lambda it: id(it), "__getattribute__": get_attribute}
METHODS |= {"items": noting("items"), "values": noting("values")}
Meta = type("Meta", (type,), {"__repr__": noting("type repr"), "__getattr__": noting("type attr")})
Plain, Mapping, Sequence, Module = (
    Meta(name, (base,), METHODS)
    for name, base in [("P", object), ("M", dict), ("S", list), ("O", types.ModuleType)]
)
# These have the names of the interpreter's own types, and not their layouts.
impostors = [type(name, (), {})() for name in ["function", "frame", "numpy.ndarray", "mmap.mmap"]]


def payload() -> bytes:
    return secret.encode() * (BYTES // len(secret))


def watchful_objects() -> Any:
    plain, mapping, sequence = Plain(), Mapping(), Sequence()
    object.__setattr__(plain, secret, payload())
    dict.__setitem__(mapping, secret, payload())
    dict.__setitem__(mapping, Plain(), secret)
    list.append(sequence, {secret: payload(), "spelt": payload()})
    return plain, mapping, sequence


def watchful_tensors() -> Callable[[], Any]:
    torch = importlib.import_module("torch")

    def on_function(cls: Any, function: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        calls.append(f"torch function {function.__name__}")
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    def pack(tensor: Any) -> Any:
        calls.append("pack")
        return (tensor.detach(),)

    def unpack(packed: Any) -> Any:
        calls.append("unpack")
        return packed[0]

    def make() -> Any:
        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            hooked = (weight * 3).sin().sum()
        hooked.register_hook(noting("gradient hook"))
        return hooked, (weight * 2).exp().as_subclass(subclass)

    subclass = type("T", (torch.Tensor,), {"__torch_function__": classmethod(on_function)})
    weight = torch.ones(512, 512, requires_grad=True)
    return make


def drop_a_cycle() -> None:
    cycle = [Plain(), payload()]
    cycle.append(cycle)


secret = sys.intern(os.environ["SECRET"])
makers = [watchful_objects, *([watchful_tensors()] if sys.argv[1:] == ["torch"] else [])]
sys.modules["watchful_module"] = Module("watchful_module")
globals()[secret] = payload()
kept = []
gc.collect()
gc.callbacks.append(lambda phase, facts: calls.append(f"collector {phase} {facts['generation']}"))
sys.addaudithook(lambda event, arguments: calls.append(f"audit {event}"))
for step in range(STEPS):
    calls.append(f"step {step}")
    kept.append([make() for make in makers])
    drop_a_cycle()
    # The collector runs now and then, at a count of objects that a search must not change.
    filler: list[list[int]] = [[] for _ in range(300)]
    kept.append(filler)
    time.sleep(0.005)
print(json.dumps([calls, sys.getrefcount(kept[0]), sys.getprofile(), sys.gettrace()]))
