"""Uses the Python package as a notebook would, with PyTorch already at work."""

import os
import tempfile

import floodmark
import torch

torch.set_num_threads(1)
older = torch.ones(1000)
with tempfile.TemporaryDirectory() as folder:
    for attempt in range(5):
        path = os.path.join(folder, f"{attempt}.fmk")
        kept = []
        with floodmark.record(path):
            older = torch.ones(0)
            layer = torch.nn.Linear(256, 256, bias=False)
            for _ in range(5):
                with floodmark.scope("serve"), torch.no_grad():
                    kept.append(layer(torch.ones(16, 256)))
                floodmark.step()
        recording = floodmark.load(path)
        [pool] = [pool for pool in recording.report["pools"] if pool["name"] == "torch"]
        assert pool["peak_bytes"] == 4 * 256 * (256 + 6 * 16), pool["peak_bytes"]
        assert pool["unmatched_frees"] == 0 and recording.report["warnings"] == []
        growth = pool["growth"][0]
        assert (growth["scope"], growth["bytes_per_step"]) == ("serve.Linear", 4 * 256 * 16)
        assert __file__ in [frame["file"] for frame in growth["stack"]]
    assert recording.blocks["pool"].to_pylist().count("torch") == pool["allocations"]
    assert recording.stacks.num_rows > 0 and recording.scopes.num_rows > 0
    print(recording)

    try:
        with floodmark.record(path):
            raise AssertionError("a recording was overwritten")
    except floodmark.Error as error:
        print(error)
    with floodmark.record(path, force=True):
        pass
    assert floodmark.load(path).report["complete"]
