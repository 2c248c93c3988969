"""Measures how much host and device memory launches leave behind, by each path that they take."""

import gc
import os
import sys
import time
from pathlib import Path

import kernels
import torch

import numba_tile as ct


@ct.kernel
def clear_last(arrays):
    ct.store(arrays[len(arrays) - 1], (0,), 0.0)


def memory() -> tuple[int, int, int]:
    """Resident bytes, Python's allocations, and the bytes in use on the device."""
    torch.cuda.synchronize()
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    free, total = torch.cuda.mem_get_info()
    return pages * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks(), total - free


def main() -> None:
    a, b, out = torch.randn(3, 1024, device="cuda")
    x, y, z = torch.randn(3, 128, 128, dtype=torch.float16, device="cuda")
    tuned = ct.autotune(TILE=(512, 1024))(kernels.add)
    cases = {
        "add": (1_000_000, kernels.add, (a, b, out, 1024)),
        "matmul, with tensor maps": (100_000, kernels.matmul, (x, y, z, 128, 128, 64)),
        "add, under autotune": (100_000, tuned, (a, b, out)),
        "a list of arrays, from Python": (20_000, clear_last, ([a, b],)),
    }
    print("| Kernel | Launches | Each | Host bytes | Python objects | Device bytes |")
    print("| --- " * 6 + "|")
    for name, (count, kernel, args) in cases.items():
        for _ in range(5000):
            ct.launch(None, (1,), kernel, args)
        before, start = memory(), time.perf_counter()
        for _ in range(count):
            ct.launch(None, (1,), kernel, args)
        each = (time.perf_counter() - start) / count * 1e6
        growth = " | ".join(f"{new - old:+,}" for old, new in zip(before, memory()))
        print(f"| {name} | {count:,} | {each:.1f} µs | {growth} |")


if __name__ == "__main__":
    main()
