"""Times each kernel's first launch in a new process, after one unrelated kernel has run.

It does so with an empty cache, and again with what that run left in it.
"""

import os
import subprocess
import sys
import tempfile
import time


def first_call(name: str) -> float:
    import kernels
    import torch

    import numba_tile as ct

    @ct.kernel
    def unrelated(x):
        ct.store(x, (0,), ct.arange(16, dtype=ct.int32))

    x, y, out = arrays = torch.randn(3, 4096, 4096, dtype=torch.bfloat16, device="cuda")
    q, k, attended = arrays.view(3, 32, 4096, 128)
    launches = {
        "attention": ((32, 32), (q, k, k, attended, 128**-0.5, 128, 128, 128, True)),
        "matmul": ((32, 16), (x, y, out, 128, 256, 64)),
        "softmax": ((4096,), (x, out, 4096)),
    }
    ct.launch(None, (1,), unrelated, (torch.zeros(16, dtype=torch.int32, device="cuda"),))
    torch.cuda.synchronize()
    grid, args = launches[name]
    start = time.perf_counter()
    ct.launch(None, grid, getattr(kernels, name), args)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    print("| Kernel | Empty cache | Warm cache |\n| --- | --- | --- |")
    for name in sys.argv[1:] or ("softmax", "matmul", "attention"):
        with tempfile.TemporaryDirectory() as folder:
            settings = os.environ | {"NUMBA_TILE_CACHE_DIR": folder, "NUMBA_TILE_CACHE_MB": "256"}
            command = [sys.executable, __file__, "--once", name]
            cold, warm = (float(subprocess.check_output(command, env=settings)) for _ in range(2))
        print(f"| {name} | {cold:.2f} s | {warm:.3f} s |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        print(first_call(sys.argv[2]))
    else:
        main()
