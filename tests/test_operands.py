"""Products whose operands are computed, rounded or laid out so that `wgmma` can't read them."""

import pytest
import torch
from support import assert_same, blank, integers, launch

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def matmul(a, b, out, TM: Size, TN: Size, TK: Size, DTYPE: ct.Constant):
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (i, k), (TM, TK), padding_mode=ct.PaddingMode.ZERO)
        right = ct.load(b, (k, j), (TK, TN), padding_mode=ct.PaddingMode.ZERO)
        total = ct.mma(left.astype(DTYPE), right.astype(DTYPE), total)
    ct.store(out, (i, j), total)


def multiply(a, b, tile, dtype):
    out = blank(a.shape[0], b.shape[1])
    grid = ct.cdiv(out.shape[0], tile[0]), ct.cdiv(out.shape[1], tile[1])
    launch(matmul, a, b, out, *tile, dtype, grid=grid)
    return out


@pytest.mark.parametrize("tile", [(128, 128, 64), (16, 64, 128)], ids=str)
def test_a_slot_is_not_refilled_while_threads_read_it(tile, tile_mode):
    """Only a busy GPU shows this as a wrong result. The emulator finds the missing fence."""
    size = 4096 if tile_mode == "gpu" else 128
    a, b = integers(size, 1280, dtype=torch.int8), integers(size, 1280, dtype=torch.int8).T
    assert_same(multiply(a, b, tile, ct.bfloat16), a.float() @ b.float())
