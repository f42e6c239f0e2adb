"""Uses the Python package as a notebook would, first to import PyTorch and then with it at work."""

import sys

import floodmark

with floodmark.record() as recording:
    assert "torch" not in sys.modules
    import torch

    older = torch.ones(1000)
[pool] = [pool for pool in recording.report["pools"] if pool["name"] == "torch"]
assert pool["end_bytes"] == 4000, pool["end_bytes"]

torch.set_num_threads(1)
for _ in range(20):
    kept = []
    with floodmark.record() as recording:
        older = torch.ones(0)
        layer = torch.nn.Linear(256, 256, bias=False)
        for _ in range(5):
            with floodmark.scope("serve"), torch.no_grad():
                kept.append(layer(torch.ones(16, 256)))
            floodmark.step()
    [pool] = [pool for pool in recording.report["pools"] if pool["name"] == "torch"]
    assert pool["peak_bytes"] == 4 * 256 * (256 + 6 * 16), pool["peak_bytes"]
    assert pool["unmatched_frees"] == 0 and recording.report["warnings"] == []
    growth = pool["growth"][0]
    assert (growth["scope"], growth["bytes_per_step"]) == ("serve.Linear", 4 * 256 * 16)
    assert __file__ in [frame["file"] for frame in growth["stack"]]
assert recording.blocks["pool"].to_pylist().count("torch") == pool["allocations"]
assert recording.stacks.num_rows > 0 and recording.scopes.num_rows > 0
print(recording)
