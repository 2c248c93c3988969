"""Times the host's side of a launch with three small tensors."""

import statistics
import time

import kernels
import torch
import triton_kernels

import numba_tile as ct

LAUNCHES, ROUNDS, SIZE = 500, 41, 1024


def microseconds(run) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        run()
    return (time.perf_counter() - start) / LAUNCHES * 1e6


def main() -> None:
    a, b, out = (torch.randn(SIZE, device="cuda") for _ in range(3))
    stream = torch.cuda.current_stream()
    runs = {
        "numba-tile": lambda: ct.launch(stream, (1,), kernels.add, (a, b, out, SIZE)),
        "Triton": lambda: triton_kernels.add[(1,)](a, b, out, SIZE, SIZE),
        "torch.add": lambda: torch.add(a, b, out=out),
    }
    for run in runs.values():
        microseconds(run)
        out.zero_()
        run()
        assert torch.equal(out, a + b)
    grad_a, grad_b, given = (torch.randn_like(a) for _ in range(3))
    duals = [ct.Dual(x, dx, accumulate=False) for x, dx in ((a, grad_a), (b, grad_b), (out, given))]
    backward = ct.vjp(kernels.add)
    runs["ct.vjp"] = lambda: ct.launch(stream, (1,), backward, (*duals, SIZE))
    microseconds(runs["ct.vjp"])
    assert torch.equal(grad_a, given) and torch.equal(grad_b, given)
    rounds = [{who: microseconds(run) for who, run in runs.items()} for _ in range(ROUNDS)]
    costs = {who: statistics.median(times[who] for times in rounds) for who in runs}
    for who, cost in costs.items():
        print(f"| {who} | {cost:.1f} µs | {cost / costs['torch.add']:.2f} |")


if __name__ == "__main__":
    main()
