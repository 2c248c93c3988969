"""The kernels of transformer_kernels.py as PyTorch functions.

The norm and the MLP go through `call`, which derives their backward. Attention is an operator with
a backward of its own.
"""

import torch
import transformer_kernels as kernels
from torch import Tensor

import numba_tile as ct
from numba_tile.torch import OutputPlaceholder, call, custom_op

EPS = 1e-6
ATTENTION_TILE = (128, 128)
ATTENTION_BACKWARD_TILE = (128, 64)
PRODUCT_TILE = (128, 256, 64)


def whole_row(x):
    return 1 << (int(x.shape[1]) - 1).bit_length()


def norm(x, weight):
    """The result is bfloat16, ready for the product that follows."""
    out = OutputPlaceholder(x.shape, torch.bfloat16)
    return call((x.shape[0],), kernels.norm, (x, weight, out, EPS, whole_row(x)))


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


def product(kernel, a, b, outputs):
    out = OutputPlaceholder((a.shape[0], b.shape[1]), a.dtype)
    grid = (ct.cdiv(a.shape[0], PRODUCT_TILE[0]), ct.cdiv(b.shape[1], PRODUCT_TILE[1]))
    return call(grid, kernel, (a, b, *[out] * outputs, *PRODUCT_TILE))


def mlp(x, up, down):
    """`gelu(x @ up.T) @ down.T`"""
    hidden, _ = product(kernels.matmul_gelu, x, up.T, outputs=2)
    return product(kernels.matmul, hidden, down.T, outputs=1)
