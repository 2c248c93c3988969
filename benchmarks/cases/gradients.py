"""Races the backward kernels that `ct.vjp` derives from the gallery's forward ones.

Each contender starts after its own forward pass, and ends with fresh gradients for every input.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import kernels
import torch
import torch._functorch.config
import torch._inductor.config
from race import OURS, Case, Run, distance
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import numba_tile as ct
from cases import BF16, launch, random, settings

ROWS, WIDTH, VOCABULARY, SIDE, HEADS, LENGTH = 32768, 4096, 32768, 4096, 16, 8192

# A compiled backward pass is run many times here, and in processes that can't have children.
torch._functorch.config.donated_buffer = False
torch._inductor.config.compile_threads = 1

# From the inputs, the output and a setting, to a kernel, its grid and its arguments.
Launcher = Callable[..., tuple[ct.kernel, tuple[int, ...], tuple[Any, ...]]]


def backward_of(function: Callable[..., Tensor], inputs: Sequence[Tensor], given: Tensor) -> Run:
    """The forward pass is made once, by the first run."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = functools.cache(lambda: function(*leaves))
    return lambda: list(torch.autograd.grad(out(), leaves, given, retain_graph=True))


def our_runs(
    launcher: Launcher, choices: Sequence[Any], duals: Sequence[ct.Dual]
) -> dict[str, Run]:
    @functools.cache
    def forward(setting: Any) -> None:
        kernel, grid, args = launcher(*(dual.array for dual in duals), setting)
        launch(kernel, grid, *args)

    def backward(setting: Any) -> None:
        forward(setting)
        kernel, grid, args = launcher(*duals, setting)
        launch(ct.vjp(kernel), grid, *args)

    return settings(backward, choices)


def gradients(
    name: str,
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    launcher: Launcher,
    choices: Sequence[Any],
    operations: float = 0,
    peers: dict[str, dict[str, Callable[..., Tensor]]] | None = None,
) -> Case:
    """`function` is the reference, and under `torch.compile` the peer, unless there are `peers`."""
    wide = [tensor.float() for tensor in inputs]
    with torch.no_grad():
        out = torch.empty_like(function(*inputs))
    given, sizes = torch.randn_like(out), [tensor.numel() for tensor in inputs]
    expected = backward_of(function, wide, given.float())()
    found = inputs[0].new_empty(sum(sizes))
    duals = [
        ct.Dual(tensor, part.view(tensor.shape), accumulate=False)
        for tensor, part in zip(inputs, found.split(sizes))
    ]

    def error(flat: Tensor) -> float:
        """It judges runs of 4,096 elements, since one row of a gradient may be nearly zero."""
        pairs = zip(flat.split(sizes), expected)
        runs = ((x.view(-1, n := math.gcd(len(x), 4096)), y.reshape(-1, n)) for x, y in pairs)
        return torch.tensor([distance(*pair) for pair in runs]).max().item()

    peers = peers or {"torch.compile": {"": torch.compile(function, dynamic=False)}}
    contenders = {
        who: {setting: backward_of(own, inputs, given) for setting, own in functions.items()}
        for who, functions in peers.items()
    }
    return Case(
        f"generated backward of {name}",
        operations or 2 * found.nbytes + given.nbytes,
        "TFLOP/s" if operations else "GB/s",
        found,
        found,
        2e-2 if found.dtype is BF16 else 1e-4,
        {OURS: our_runs(launcher, choices, [*duals, ct.Dual(out, given)]), **contenders},
        error,
        hides_the_host=True,
    )


def softmax() -> Case:
    return gradients(
        f"softmax, {ROWS:,} x {WIDTH:,}",
        lambda x: x.softmax(1),
        [random(ROWS, WIDTH, dtype=BF16)],
        lambda x, out, tile: (kernels.softmax, (ROWS,), (x, out, tile)),
        [WIDTH],
    )


def rms_norm() -> Case:
    return gradients(
        f"RMS norm, {ROWS:,} x {WIDTH:,}",
        lambda x, weight: torch.rms_norm(x, (WIDTH,), weight, 1e-5),
        [random(ROWS, WIDTH, dtype=BF16), random(WIDTH, dtype=BF16)],
        lambda x, weight, out, tile: (kernels.rms_norm, (ROWS,), (x, weight, out, 1e-5, tile)),
        [WIDTH],
    )


def layer_norm() -> Case:
    return gradients(
        f"LayerNorm, {ROWS:,} x {WIDTH:,}",
        lambda x, weight, bias: torch.layer_norm(x, (WIDTH,), weight, bias, 1e-5),
        [random(ROWS, WIDTH, dtype=BF16), random(WIDTH, dtype=BF16), random(WIDTH, dtype=BF16)],
        lambda x, w, b, out, tile: (kernels.layer_norm, (ROWS,), (x, w, b, out, 1e-5, tile)),
        [WIDTH],
    )


def swiglu() -> Case:
    size = ROWS * WIDTH
    return gradients(
        f"SwiGLU, {size:,} elements",
        lambda gate, up: functional.silu(gate) * up,
        [random(size, dtype=BF16) for _ in range(2)],
        lambda gate, up, out, tile: (kernels.swiglu, (size // tile,), (gate, up, out, tile)),
        [1024, 2048],
    )


def rope() -> Case:
    angles = random(ROWS, 64)
    cos, sin = angles.cos(), angles.sin()

    def turned(x: Tensor) -> Tensor:
        (low, high), c, s = x.float().chunk(2, 2), cos[:, None], sin[:, None]
        return torch.cat((low * c - high * s, high * c + low * s), 2).to(x.dtype)

    case = gradients(
        f"RoPE, {ROWS:,} x 32 heads of 128",
        turned,
        [random(ROWS, 32, 128, dtype=BF16)],
        lambda x, out, heads: (kernels.rope, (ROWS, 32 // heads), (x, cos, sin, out, heads, 128)),
        [8, 16, 32],
    )
    case.work = 2 * case.out.nbytes  # A linear map's gradient does not read its input.
    return case


def cross_entropy() -> Case:
    rows = ROWS // 4
    labels = torch.randint(VOCABULARY, (rows,), device="cuda")
    narrow, unused = labels.int(), random(rows, VOCABULARY, dtype=BF16)
    return gradients(
        f"cross-entropy, {rows:,} x {VOCABULARY:,}",
        lambda logits: functional.cross_entropy(logits.float(), labels, reduction="none"),
        [random(rows, VOCABULARY, dtype=BF16)],
        lambda x, out, tile: (kernels.cross_entropy, (rows,), (x, narrow, out, unused, tile)),
        [VOCABULARY],
    )


def matmul_bias_gelu(keeps_sums: bool) -> Case:
    def function(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(torch.addmm(bias, a, b), approximate="tanh")

    def launcher(a: Any, b: Any, bias: Any, out: Any, tile: tuple[int, int, int]) -> Any:
        grid = SIDE // tile[0], SIDE // tile[1]
        return kernels.matmul_bias_gelu, grid, (a, b, bias, out, *tile, sums)

    a, b, bias = (random(*shape, dtype=BF16) for shape in ((SIDE, SIDE), (SIDE, SIDE), (SIDE,)))
    sums = torch.empty_like(a) if keeps_sums else None
    return gradients(
        f"matmul with bias and GELU, {SIDE:,} cubed{', which stores its sums' * keeps_sums}",
        function,
        [a, b * SIDE**-0.5, bias],
        launcher,
        [(128, 256, 64), (256, 128, 64), (128, 128, 64)],
        4 * SIDE**3,
        {"PyTorch": {"": function}},
    )


def attention(causal: bool) -> Case:
    def function(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        heads = (tensor[None] for tensor in (q, k, v))
        return functional.scaled_dot_product_attention(*heads, is_causal=causal)[0]

    def by_cudnn(*inputs: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return function(*inputs)

    def launcher(q: Any, k: Any, v: Any, out: Any, tile: tuple[int, int]) -> Any:
        args = q, k, v, out, 128**-0.5, 128, *tile, causal
        return kernels.attention, (LENGTH // tile[0], HEADS), args

    return gradients(
        f"attention, {HEADS} x {LENGTH:,} x 128{', causal' * causal}",
        function,
        [random(HEADS, LENGTH, 128, dtype=BF16) for _ in range(3)],
        launcher,
        [(128, 64), (128, 128), (64, 64)],
        10 * HEADS * LENGTH * LENGTH * 128 / (1 + causal),
        {"cuDNN": {"": by_cudnn}},
    )


def linear_recurrence() -> Case:
    """The peer is not `associative_scan`, whose backward makes a square matrix for each row."""

    def by_doubling(decay: Tensor, x: Tensor) -> Tensor:
        for reach in (1 << power for power in range(WIDTH.bit_length() - 1)):
            x = x + decay * functional.pad(x[:, :-reach], (reach, 0))
            decay = decay * functional.pad(decay[:, :-reach], (reach, 0))
        return x

    rows = ROWS // 4
    return gradients(
        f"a linear recurrence, {rows:,} x {WIDTH:,} float32",
        by_doubling,
        [random(rows, WIDTH).sigmoid(), random(rows, WIDTH)],
        lambda a, x, out, tile: (kernels.linear_recurrence, (rows,), (a, x, out, tile)),
        [WIDTH],
    )


def stencil() -> Case:
    def diffuse(u: Tensor) -> Tensor:
        around = sum(u.roll(step, axis) for axis in range(2) for step in (-1, 1))
        return u + 0.1 * (around - 4 * u)

    def launcher(u: Any, out: Any, tile: tuple[int, int]) -> Any:
        return kernels.stencil_periodic, (side // tile[1], side // tile[0]), (u, out, 0.1, *tile)

    side = 4 * SIDE
    name = f"a periodic 5-point stencil, {side:,}^2 float32"
    case = gradients(
        name, diffuse, [random(side, side)], launcher, [(16, 256), (32, 256), (8, 512), (8, 1024)]
    )
    case.work = 2 * case.out.nbytes
    return case


CASES: dict[str, Callable[[], Case]] = {
    **{
        f"vjp_{case.__name__}": case
        for case in (softmax, rms_norm, layer_norm, swiglu, rope, cross_entropy)
    },
    "vjp_matmul_bias_gelu": functools.partial(matmul_bias_gelu, False),
    "vjp_matmul_bias_gelu_stored": functools.partial(matmul_bias_gelu, True),
    "vjp_attention": functools.partial(attention, False),
    "vjp_attention_causal": functools.partial(attention, True),
    "vjp_linear_recurrence": linear_recurrence,
    "vjp_stencil": stencil,
}
