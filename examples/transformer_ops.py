"""The kernels of transformer_kernels.py as PyTorch operators, each with its backward."""

import torch
import transformer_kernels as kernels
from torch import Tensor

import numba_tile as ct
from numba_tile.torch import custom_op

EPS = 1e-6
NORM_BLOCKS = 1024
ATTENTION_TILE = (128, 128)
ATTENTION_BACKWARD_TILE = (128, 64)
PRODUCT_TILE = (128, 256, 64)
FUSED_PRODUCT_TILE = (128, 128, 64)


def whole_row(x):
    return 1 << (int(x.shape[1]) - 1).bit_length()


@custom_op
def norm(x: Tensor, weight: Tensor) -> Tensor:
    """The result is bfloat16, ready for the product that follows."""
    out = torch.empty_like(x, dtype=torch.bfloat16)
    ct.launch(None, (x.shape[0],), kernels.norm, (x, weight, out, EPS, whole_row(x)))
    return out


@norm.backward
def norm_backward(grad_out: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    blocks = torch.sym_min(x.shape[0], NORM_BLOCKS)
    grad_x, parts = torch.empty_like(x), weight.new_empty(blocks, x.shape[1])
    args = (grad_out, x, weight, grad_x, parts, EPS, whole_row(x))
    ct.launch(None, (blocks,), kernels.norm_backward, args)
    return grad_x, parts.sum(0)


def launch_by_head(kernel, arrays, tile):
    """Launches on views that are (batch, heads, length, ...), of arrays that have length first."""
    batch, length, heads, depth = arrays[0].shape
    views = (array.transpose(1, 2) for array in arrays)
    ct.launch(None, (ct.cdiv(length, tile[0]), heads, batch), kernel, (*views, depth, *tile))


@custom_op(outputs=("out", "log_totals"))
def attention(qkv: Tensor) -> tuple[Tensor, Tensor]:
    """Causal attention. `qkv` is (batch, length, 3, heads, depth)."""
    batch, length, _, heads, depth = qkv.shape
    out = qkv.new_empty(batch, length, heads, depth)
    log_totals = qkv.new_empty(batch, heads, length, dtype=torch.float32)
    launch_by_head(kernels.attention, (*qkv.unbind(2), out, log_totals.mT), ATTENTION_TILE)
    return out, log_totals


@attention.backward
def attention_backward(grad_out: Tensor, qkv: Tensor, out: Tensor, log_totals: Tensor) -> Tensor:
    grad_qkv, means = torch.empty_like(qkv), torch.empty_like(log_totals)
    grad_q, grad_k, grad_v = grad_qkv.unbind(2)
    given, tile = (*qkv.unbind(2), grad_out, log_totals.mT, means.mT), ATTENTION_BACKWARD_TILE
    launch_by_head(kernels.attention_means, (grad_out, out, means.mT), (64,))
    launch_by_head(kernels.attention_backward_q, (*given, grad_q), tile)
    launch_by_head(kernels.attention_backward_kv, (*given, grad_k, grad_v), tile)
    return grad_qkv


def product(a, b, kernel=kernels.matmul, *extra):
    tile = FUSED_PRODUCT_TILE if extra else PRODUCT_TILE
    out = a.new_empty(a.shape[0], b.shape[1])
    grid = (ct.cdiv(out.shape[0], tile[0]), ct.cdiv(out.shape[1], tile[1]))
    ct.launch(None, grid, kernel, (a, b, out, *extra, *tile))
    return out


@custom_op(outputs=("out", "hidden", "slopes"))
def mlp(x: Tensor, up: Tensor, down: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`gelu(x @ up.T) @ down.T`"""
    slopes = x.new_empty(x.shape[0], up.shape[0])
    hidden = product(x, up.T, kernels.matmul_gelu, slopes)
    return product(hidden, down.T), hidden, slopes


@mlp.backward
def mlp_backward(
    grad_out: Tensor, x: Tensor, up: Tensor, down: Tensor, hidden: Tensor, slopes: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    grad_inner = product(grad_out, down, kernels.matmul_times, slopes)
    return product(grad_inner, up), product(grad_inner.T, x), product(grad_out.T, hidden)
