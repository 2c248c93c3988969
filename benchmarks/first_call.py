"""Times each kernel's first launch, compilation included, after one unrelated kernel has run."""

import multiprocessing
import os
import sys
import tempfile
import time

import kernels
import torch

import numba_tile as ct


@ct.kernel
def unrelated(x):
    ct.store(x, (0,), ct.arange(16, dtype=ct.int32))


def first_call(name: str) -> float:
    x, y, out = torch.randn(3, 4096, 4096, dtype=torch.bfloat16, device="cuda")
    floats = x.float()
    heads = [array.view(32, 4096, 128) for array in (x, y, y, out)]
    totals, sums = torch.zeros(32, 4096, device="cuda"), floats.view(32, 4096, 128)
    gradients = [torch.empty_like(heads[0]) for _ in range(2)]
    backward = (*heads, totals, totals)
    grid, args = {
        "add": ((16384,), (floats.view(-1), floats.view(-1), floats.clone().view(-1), 1024)),
        "softmax": ((4096,), (x, out, 4096)),
        "rms_norm": ((4096,), (x, y[0], out, 1e-5, 4096)),
        "transpose": ((64, 64), (x, out, 64, 64)),
        "cumsum": ((4096,), (floats, floats.clone(), 4096)),
        "matmul": ((32, 16), (x, y, out, 128, 256, 64)),
        "attention": ((32, 32), (*heads, 0.1, 128, 128, 128, True)),
        "attention_dk_dv": ((32, 32), (*backward, *gradients, 0.1, 128, 64, 128, True)),
        "attention_backward_atomic": (
            (32, 32),
            (*backward, sums, *gradients, 0.1, 128, 64, 128, True),
        ),
    }[name]
    ct.launch(None, (1,), unrelated, (torch.zeros(16, dtype=torch.int32, device="cuda"),))
    torch.cuda.synchronize()
    start = time.perf_counter()
    ct.launch(None, grid, getattr(kernels, name), args)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def in_new_process(name: str) -> float:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(first_call, [name])


def main() -> None:
    names = ("add", "softmax", "rms_norm", "transpose", "cumsum", "matmul", "attention")
    names += ("attention_dk_dv", "attention_backward_atomic")
    print("| Kernel | Empty cache | Warm cache |\n| --- | ---: | ---: |")
    for name in sys.argv[1:] or names:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["NUMBA_TILE_CACHE_DIR"] = folder
            cold, warm = in_new_process(name), in_new_process(name)
        print(f"| {name} | {cold:.2f} s | {warm:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
