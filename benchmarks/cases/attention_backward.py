"""Races of attention's backward pass. Everything after the forward pass is timed."""

import functools
from collections.abc import Callable

import kernels
import torch
from race import OURS, Case, Run, distance
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from cases import BF16, launch, random, settings

HEADS, LENGTH = 32, 4096

Tile = tuple[int, int]  # queries, and keys


def log_totals(q: torch.Tensor, k: torch.Tensor, causal: bool) -> torch.Tensor:
    """What a forward pass keeps. Taking one head at a time saves memory."""
    mask = torch.full((LENGTH, LENGTH), -torch.inf if causal else 0.0, device="cuda").triu(1)
    scale = q.shape[-1] ** -0.5
    return torch.stack(
        [(a.float() @ b.float().T * scale + mask).logsumexp(1) for a, b in zip(q, k)]
    )


def forward(inputs: torch.Tensor, causal: bool) -> tuple[torch.Tensor, Run]:
    """PyTorch's result for q, k and v, and a run of its backward pass for the fourth input."""
    *leaves, do = (tensor[None].detach() for tensor in inputs)
    out = scaled_dot_product_attention(*(x.requires_grad_() for x in leaves), is_causal=causal)
    return out.detach()[0], lambda: torch.autograd.grad(out, leaves, do, retain_graph=True)


def pytorch(backend: SDPBackend, inputs: torch.Tensor, causal: bool) -> dict[str, Run]:
    @functools.cache
    def backward() -> Run:
        with sdpa_kernel(backend):
            return forward(inputs, causal)[1]

    return {"": lambda: backward()()}


def attention_backward(d: int, atomic: bool, causal: bool = False) -> Case:
    inputs, gradients = (random(count, HEADS, LENGTH, d, dtype=BF16) for count in (4, 3))
    (q, k, v, do), (dq, dk, dv) = inputs, gradients
    exact_out, exact_backward = forward(inputs.float(), causal)
    out, expected = exact_out.to(BF16), torch.stack(exact_backward())
    delta, dq_sums = random(HEADS, LENGTH), random(HEADS, LENGTH, d)
    arrays = q, k, v, do, log_totals(q, k, causal), delta

    def find_delta() -> None:
        launch(kernels.attention_delta, (LENGTH // 64, HEADS), out, do, delta, d, 64)

    def two_kernels(tiles: tuple[Tile, Tile]) -> None:
        first, second = ((d**-0.5, d, *tile, causal) for tile in tiles)
        find_delta()
        launch(kernels.attention_dk_dv, (LENGTH // tiles[0][1], HEADS), *arrays, dk, dv, *first)
        launch(kernels.attention_dq, (LENGTH // tiles[1][0], HEADS), *arrays, dq, *second)

    def one_kernel(tile: Tile) -> None:
        find_delta()
        dq_sums.zero_()
        rest = dq_sums, dk, dv, d**-0.5, d, *tile, causal
        launch(kernels.attention_backward_atomic, (LENGTH // tile[1], HEADS), *arrays, *rest)
        dq.copy_(dq_sums)

    def error(found: torch.Tensor) -> float:
        """Judges eight rows at a time, since a causal first row of dQ is all zeros."""
        return distance(found.view(-1, 8 * d), expected.view(-1, 8 * d))

    # With heads of 128, the sums of dK and dV leave no registers for 128 x 128 scores.
    tiles = [(128, 128), (64, 128)] if d == 64 else [(64, 128), (32, 128)]
    pairs = [(tiles[0], (128, 128)), (tiles[0], (128, 64)), (tiles[1], (128, 64))]
    return Case(
        f"attention backward{' with atomic dQ' * atomic}, 32 x 4,096 x {d}{', causal' * causal}",
        10 * HEADS * LENGTH * LENGTH * d / (1 + causal),
        "TFLOP/s",
        gradients,
        expected,
        2e-2,
        {
            OURS: settings(one_kernel, tiles) if atomic else settings(two_kernels, pairs),
            "cuDNN": pytorch(SDPBackend.CUDNN_ATTENTION, inputs, causal),
            "FlashAttention-2": pytorch(SDPBackend.FLASH_ATTENTION, inputs, causal),
        },
        error,
    )


CASES: dict[str, Callable[[], Case]] = {
    f"backward{'_atomic' * atomic}_{d}{'_causal' * causal}": functools.partial(
        attention_backward, d, atomic, causal
    )
    for atomic in (False, True)
    for d, causal in ((64, False), (128, False), (128, True))
}
