"""Writes a PyTorch snapshot of a made-up training loop, and prints its true figures.

Objects are shared as PyTorch shares them: keys, actions and frames are each one object, while
every entry has its own dictionary and its own list of frames.
"""

import argparse
import json
import pickle
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

Record = dict[str, Any]
MIB = 1 << 20
SIZES = [4, 2000, 65536, 786_432, 12 * MIB, 24 * MIB - 100, 96 * MIB]


class Allocator:
    """Caches one segment for each block, and reuses it for the same size."""

    def __init__(self) -> None:
        self.trace: list[Record] = []
        self.segments: dict[int, int] = {}
        self.cached: defaultdict[int, list[int]] = defaultdict(list)
        self.live: dict[int, tuple[int, list[Record]]] = {}
        self.next_address = 0x7F00_0000_0000
        self.live_bytes = 0
        self.peak_bytes = 0

    def log(self, action: str, address: int, size: int, frames: list[Record]) -> None:
        self.trace.append(
            {
                "action": action,
                "addr": address,
                "size": size,
                "stream": 0,
                "time_us": 1_700_000_000_000_000 + 7 * len(self.trace),
                "frames": list(frames),
            }
        )

    def alloc(self, size: int, frames: list[Record]) -> int:
        if not self.cached[size]:
            self.segments[self.next_address] = total = size + -size % (2 * MIB)
            self.log("segment_alloc", self.next_address, total, frames)
            self.cached[size].append(self.next_address)
            self.next_address += total
        address = self.cached[size].pop()
        self.log("alloc", address, size, frames)
        self.live[address] = (size, frames)
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return address

    def free(self, address: int) -> None:
        size, frames = self.live.pop(address)
        self.log("free_requested", address, size, frames)
        self.log("free_completed", address, size, frames)
        self.cached[size].append(address)
        self.live_bytes -= size

    def segment(self, address: int, total: int) -> Record:
        requested, frames = self.live.get(address, (0, []))
        used = requested + -requested % 512
        parts = [(address, used, "active_allocated"), (address + used, total - used, "inactive")]
        return {
            "device": 0,
            "address": address,
            "total_size": total,
            "stream": 0,
            "segment_type": "small" if total == 2 * MIB else "large",
            "segment_pool_id": (0, 0),
            "is_expandable": False,
            "blocks": [
                {
                    "address": start,
                    "size": size,
                    "requested_size": requested,
                    "state": state,
                    "frames": list(frames),
                }
                for start, size, state in parts
                if size
            ],
        }


def train(events: int, depth: int) -> Allocator:
    chance = random.Random(1)
    frames = [
        {"name": f"layer_{n}", "filename": f"model/part_{n % 40}.py", "line": 10 + n}
        for n in range(min(1000, 2 * depth + events // 10))
    ]
    sites = [(chance.choice(SIZES), chance.sample(frames, depth)) for _ in range(500)]
    allocator = Allocator()
    while len(allocator.trace) < events:
        held = [
            allocator.alloc(*site) for site in sites[: chance.randint(2, min(500, events // 8))]
        ]
        for address in reversed(held[chance.random() < 0.1 :]):
            allocator.free(address)
    allocator.alloc(*sites[0])
    return allocator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a .pickle or a .json")
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--depth", type=int, default=32, help="frames in each stack")
    parser.add_argument("--protocol", type=int, default=4)
    args = parser.parse_args()

    allocator = train(args.events, args.depth)
    snapshot = {
        "segments": [allocator.segment(*segment) for segment in allocator.segments.items()],
        "device_traces": [allocator.trace],
        "allocator_settings": {"max_split_size": -1, "roundup_power2_divisions": {"1": 0}},
        "external_annotations": [
            {"name": "Optimizer.step#SGD.step", "stage": stage, "time_us": entry["time_us"]}
            for stage, entry in [("START", allocator.trace[-9]), ("END", allocator.trace[-2])]
        ],
    }
    if args.output.suffix == ".json":
        args.output.write_text(json.dumps(snapshot))
    else:
        with args.output.open("wb") as file:
            pickle.dump(snapshot, file, args.protocol)
    truth = {
        "peak_bytes": allocator.peak_bytes,
        "end_bytes": allocator.live_bytes,
        "peak_reserved_bytes": sum(allocator.segments.values()),
    }
    print(json.dumps(truth))


if __name__ == "__main__":
    main()
