"""Runs the gallery's kernels at small, ragged sizes and checks them, for compute-sanitizer.

export PYTORCH_NO_CUDA_MEMORY_CACHING=1
compute-sanitizer --tool memcheck --report-api-errors no python benchmarks/sanitize.py

The API errors that this leaves out are cuda-python's, as it asks the driver for newer functions.
"""

import functools
import runpy
from collections.abc import Callable

import kernels
import torch
from torch.nn.functional import scaled_dot_product_attention

import numba_tile as ct


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape).to(dtype)


def check(
    kernel: ct.kernel,
    grid: tuple[int, ...],
    inputs: list[torch.Tensor],
    expected: torch.Tensor,
    *rest: object,
) -> None:
    out = torch.empty(expected.shape, dtype=inputs[0].dtype, device="cuda")
    ct.launch(None, grid, kernel, (*(tensor.cuda() for tensor in inputs), out, *rest))
    torch.testing.assert_close(out.cpu().float(), expected.float(), rtol=1e-2, atol=1e-2)
    print(f"{kernel.__name__} {tuple(expected.shape)} is right")


def check_backward(
    kernel: ct.kernel,
    grid: tuple[int, ...],
    inputs: list[torch.Tensor],
    function: Callable[..., torch.Tensor],
    *rest: object,
) -> None:
    leaves = [tensor.float().requires_grad_() for tensor in inputs]
    exact = function(*leaves)
    given = random(*exact.shape, dtype=inputs[0].dtype)
    arrays = [tensor.cuda() for tensor in (*inputs, torch.empty_like(given))]
    found = [torch.empty_like(array) for array in arrays[:-1]]
    duals = [ct.Dual(*pair, accumulate=False) for pair in zip(arrays, [*found, given.cuda()])]
    ct.launch(None, grid, kernel, (*arrays, *rest))
    ct.launch(None, grid, ct.vjp(kernel), (*duals, *rest))
    for ours, expected in zip(found, torch.autograd.grad(exact, leaves, given.float())):
        assert (ours.cpu() - expected).norm() < 1e-2 * expected.norm()
    print(f"The backward of {kernel.__name__} {tuple(exact.shape)} is right")


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.layer_norm(x, weight.shape, weight, bias, 1e-5)


# Rows of 1,000 allow vectors and TMA, and rows of 999 don't.
for width in (1000, 999):
    x, weight, floats = random(5, width), random(width), random(5, width, dtype=torch.float32)
    check(kernels.add, (2,), [floats[0], floats[1]], floats[0] + floats[1], 512)
    check(kernels.softmax, (5,), [x], x.float().softmax(1), 1024)
    check(
        kernels.rms_norm,
        (5,),
        [x, weight],
        torch.rms_norm(x.float(), (width,), weight.float(), 1e-5),
        1e-5,
        1024,
    )
    check(kernels.cumsum, (5,), [floats], floats.cumsum(1), 1024)
    a, b = random(200, width), random(width, width - 696)
    check(kernels.transpose, (4, 16), [a], a.T, 64, 64)
    check(kernels.matmul, (2, 2), [a, b], a.float() @ b.float(), 128, 256, 64)
    check(kernels.matmul, (4, 5), [a, b], a.float() @ b.float(), 64, 64, 64)
    check(kernels.matmul, (3, 4), [a, b], a.float() @ b.float(), 96, 80, 48)
    check(kernels.matmul, (2, 3), [a.float(), b.float()], a.float() @ b.float(), 128, 128, 32)
    check_backward(kernels.layer_norm, (5,), [x, weight, random(width)], layer_norm, 1e-5, 1024)
    check_backward(kernels.matmul, (2, 2), [a, b], torch.matmul, 128, 256, 64)

table, index = random(100, 128), torch.randint(100, (37,), dtype=torch.int32)
check(kernels.gather_rows, (3,), [table, index], table[index], 16, 128)
q, k, v = random(3, 2, 384, 128)
for causal in (False, True):
    attend = functools.partial(scaled_dot_product_attention, is_causal=causal)
    expected = attend(q.float(), k.float(), v.float())
    check(kernels.attention, (3, 2), [q, k, v], expected, 128**-0.5, 128, 128, 128, causal)
    check_backward(kernels.attention, (3, 2), [q, k, v], attend, 128**-0.5, 128, 128, 64, causal)

for path in sorted(kernels.EXAMPLES.glob("gallery/*.py")):
    runpy.run_path(str(path))["main"]()
    print(f"{path.name} is right")
