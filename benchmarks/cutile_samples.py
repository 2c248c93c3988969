"""cuTile's own samples, unchanged, beside PyTorch's nearest calls. They come from its checkout."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import torch
from cases import BF16, random, settings
from cases.attention import attention_peers, exact_attention
from race import OURS, Case
from torch.nn.functional import layer_norm

import numba_tile as ct


def norm(sample: ModuleType, backward: bool) -> Case:
    rows, width, eps = 16384, 4096, 1e-5
    inputs = [
        random(*shape, dtype=BF16).requires_grad_(backward)
        for shape in ((rows, width), (width,), (width,))
    ]
    gradient = random(rows, width, dtype=BF16)

    def pytorch(
        x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float
    ) -> torch.Tensor:
        return layer_norm(x, (width,), weight, bias, eps)

    def run(
        function: Callable[..., torch.Tensor], inputs: list[torch.Tensor]
    ) -> Callable[[], torch.Tensor]:
        if not backward:
            return partial(function, *inputs, eps)
        out = function(*inputs, eps)
        return lambda: torch.autograd.grad(out, inputs, gradient.to(out.dtype), retain_graph=True)[
            0
        ]

    expected = run(pytorch, [tensor.float() for tensor in inputs])()
    contenders = {
        OURS: {"": run(sample.cutile_layer_norm, inputs)},
        "PyTorch": {"": run(pytorch, inputs)},
    }
    name = f"LayerNorm sample, {'backward' if backward else 'forward'}, 16,384 x 4,096 bfloat16"
    return Case(
        name,
        (2 + backward) * gradient.nbytes,
        "GB/s",
        torch.empty_like(gradient),
        expected,
        1e-2,
        contenders,
    )


def experts(sample: ModuleType) -> Case:
    tokens, hidden, inner, count, chosen = 8192, 4096, 2048, 8, 2
    x = random(tokens, hidden, dtype=BF16)
    up = random(count, 2 * inner, hidden, dtype=BF16) / hidden**0.5
    down = random(count, hidden, inner, dtype=BF16) / inner**0.5
    scores, ids = random(tokens, count).topk(chosen)
    args = (x, up, down, scores.softmax(1).to(BF16))
    ours = settings(
        lambda tile: sample.cutile_moe(*args, ids, *tile), [(128, 128, 64), (128, 256, 64)]
    )
    return Case(
        "MoE sample, 8,192 tokens, 2 of 8 experts, 4,096 x 2,048",
        6 * tokens * chosen * hidden * inner,
        "TFLOP/s",
        torch.empty_like(x),
        sample.torch_moe(*(arg.float() for arg in args), ids),
        2e-2,
        {OURS: ours, "PyTorch": {"": lambda: sample.torch_moe(*args, ids)}},
    )


def batch(sample: ModuleType) -> Case:
    count, n = 16, 2048
    a, b, out = (random(count, n, n, dtype=BF16) for _ in range(3))

    def ours(tile: tuple[int, int, int]) -> None:
        grid = (count, n // tile[0], n // tile[1])
        ct.launch(torch.cuda.current_stream(), grid, sample.batch_matmul_kernel, (a, b, out, *tile))

    return Case(
        "BatchMatMul sample, 16 x 2,048 cubed, bfloat16",
        2 * count * n**3,
        "TFLOP/s",
        out,
        a.float() @ b.float(),
        4e-3,
        {
            OURS: settings(ours, [(128, 256, 128), (128, 256, 64)]),
            "PyTorch": {"": lambda: torch.bmm(a, b, out=out)},
        },
    )


def attention(sample: ModuleType, causal: bool) -> Case:
    heads, n, d = 32, 8192, 128
    q, k, v = (random(1, heads, n, d, dtype=BF16) for _ in range(3))
    ours = settings(
        lambda tile: sample.cutile_fmha(q, k, v, tile_m=tile[0], tile_n=tile[1], causal=causal),
        [(128, 128), (128, 64)],
    )
    return Case(
        f"AttentionFMHA sample, 32 x 8,192 x 128{', causal' * causal}",
        4 * heads * n * n * d / (1 + causal),
        "TFLOP/s",
        torch.empty_like(q),
        exact_attention(q, k, v, causal),
        1e-2,
        {OURS: ours, "PyTorch": attention_peers(q, k, v, causal)},
    )


def cases(checkout: Path) -> dict[str, Callable[[], Case]]:
    ct.install_alias()
    sys.path.append(str(checkout / "samples"))
    norms, moe, bmm, fmha = map(
        importlib.import_module, ("LayerNorm", "MoE", "BatchMatMul", "AttentionFMHA")
    )
    return {
        "sample_norm": partial(norm, norms, backward=False),
        "sample_norm_backward": partial(norm, norms, backward=True),
        "sample_moe": partial(experts, moe),
        "sample_bmm": partial(batch, bmm),
        "sample_attention": partial(attention, fmha, causal=False),
        "sample_attention_causal": partial(attention, fmha, causal=True),
    }
