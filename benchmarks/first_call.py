"""Times each kernel's first launch, compilation included, after one unrelated kernel has run."""

import subprocess
import sys
import time

import kernels
import torch

import numba_tile as ct


@ct.kernel
def unrelated(x):
    ct.store(x, (0,), ct.arange(16, dtype=ct.int32))


def first_call(name: str) -> float:
    x, y, out = torch.randn(3, 4096, 4096, dtype=torch.bfloat16, device="cuda")
    grid, args = {
        "softmax": ((4096,), (x, out, 4096)),
        "matmul": ((32, 16), (x, y, out, 128, 256, 64)),
    }[name]
    ct.launch(None, (1,), unrelated, (torch.zeros(16, dtype=torch.int32, device="cuda"),))
    torch.cuda.synchronize()
    start = time.perf_counter()
    ct.launch(None, grid, getattr(kernels, name), args)
    torch.cuda.synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    if sys.argv[1:]:
        print(f"| {sys.argv[1]} | {first_call(sys.argv[1]):.2f} s |")
    else:
        for name in ("softmax", "matmul"):
            subprocess.run([sys.executable, __file__, name], check=True)
