"""Measures what mixing tiles with thread code costs, and prints a Markdown table.

python benchmarks/mixing.py
"""

import math

import torch
from numba import cuda, float32
from race import OURS, Case, race

import numba_tile as ct

ZERO = ct.PaddingMode.ZERO
ROWS, COLUMNS = 16384, 4096


@cuda.jit(device=True)
def gelu_of_element(x):
    inner = float32(0.79788456) * x * (float32(1) + float32(0.044715) * x * x)
    return float32(0.5) * x * (float32(1) + math.tanh(inner))


def gelu_of_tile(x):
    inner = 0.79788456 * x * (1 + 0.044715 * x * x)
    return 0.5 * x * (1 + ct.tanh(inner))


@cuda.jit(device=True)
def logistic_by_while(x):
    step = 0
    while step < 128:
        x, step = float32(2.5) * x * (float32(1) - x), step + 1
    return x


@cuda.jit(device=True)
def logistic_by_range(x):
    """Numba's `range` leaves a comparison and a selection in each step, in its own kernels too."""
    for _ in range(128):
        x = float32(2.5) * x * (float32(1) - x)
    return x


def logistic_of_tile(x):
    for _ in range(128):
        x = 2.5 * x * (1 - x)
    return x


def elementwise(function, x, out):
    """A device function that a kernel calls is mapped."""

    @ct.kernel
    def kernel(x, out, TILE: ct.Constant[int]):
        ct.store(out, (ct.bid(0),), function(ct.load(x, (ct.bid(0),), (TILE,))))

    def run(tile):
        return lambda: ct.launch(
            None, (x.numel() // tile,), kernel, (x.view(-1), out.view(-1), tile)
        )

    return {f"tile {tile}": run(tile) for tile in (512, 1024, 4096)}


def map_case(name, of_element, of_tile, reference):
    x = torch.rand(ROWS, COLUMNS, device="cuda") * 0.8 + 0.1
    out = torch.empty_like(x)
    contenders = {OURS: elementwise(of_element, x, out), "tiles": elementwise(of_tile, x, out)}
    return Case(name, 2 * x.nbytes, "GB/s", out, reference(x), 1e-5, contenders)


def cooperative_sum(threads):
    @ct.cooperative(threads=threads)
    def row_sum(x, row):
        return ct.sum(ct.load(x, (row, 0), (1, COLUMNS), padding_mode=ZERO))

    @cuda.jit
    def kernel(x, out):
        total = row_sum(x, cuda.blockIdx.x)
        if cuda.threadIdx.x == 0:
            out[cuda.blockIdx.x] = total

    return kernel


@cuda.jit(device=True)
def warp_sum(value):
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(0xFFFFFFFF, value, distance)
    return value


def shuffle_sum(threads):
    warps, steps = threads // 32, COLUMNS // threads

    @cuda.jit
    def kernel(x, out):
        partial = cuda.shared.array(warps, float32)
        thread, row = cuda.threadIdx.x, x[cuda.blockIdx.x]
        total = float32(0)
        for step in range(steps):  # a constant, so that it is unrolled and the loads overlap
            column = step * threads + thread
            total += row[column] if column < row.size else float32(0)
        total = warp_sum(total)
        if thread % 32 == 0:
            partial[thread // 32] = total
        cuda.syncthreads()
        if thread < 32:
            total = warp_sum(partial[thread] if thread < warps else float32(0))
            if thread == 0:
                out[cuda.blockIdx.x] = total

    return kernel


def sum_case():
    # Large enough that the time is the GPU's, and not that of Numba's launch.
    x = torch.rand(8 * ROWS, COLUMNS, device="cuda")
    out = torch.empty(len(x), 1, device="cuda")
    arrays = [cuda.as_cuda_array(tensor, sync=False) for tensor in (x, out.view(-1))]

    def settings(make):
        launchers = {threads: make(threads)[len(x), threads] for threads in (128, 256, 512)}
        return {f"{n} threads": lambda run=run: run(*arrays) for n, run in launchers.items()}

    contenders = {OURS: settings(cooperative_sum), "shuffles": settings(shuffle_sum)}
    return Case("cooperative: row sums", x.nbytes, "GB/s", out, x.sum(1, True), 1e-5, contenders)


def cases():
    yield map_case(
        "map: GELU",
        gelu_of_element,
        gelu_of_tile,
        lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    )
    for loop, function in (("while", logistic_by_while), ("range", logistic_by_range)):
        yield map_case(f"map: 128 steps of `{loop}`", function, logistic_of_tile, logistic_of_tile)
    yield sum_case()


def main() -> None:
    torch.manual_seed(0)
    print(torch.cuda.get_device_name(), end="\n\n")
    print("| Kernel | Mixed, GB/s | Against | GB/s | Share | Settings |")
    print("| --- | ---: | --- | ---: | ---: | --- |")
    for case in cases():
        result = race(case)
        assert not result.faults, result.faults
        (peer,) = result.rates.keys() - {OURS}
        print(
            f"| {result.name} | {result.rates[OURS]:,.0f} | {peer} | {result.rates[peer]:,.0f}"
            f" | {result.share:.2f} | {result.settings[OURS]}; {result.settings[peer]} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
