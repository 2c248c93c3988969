"""Accesses that TMA makes though they are not plain loads of an argument."""

import pytest
import torch
from support import DEVICE, assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile.passes import operations as ops

ZERO, HALF = ct.PaddingMode.ZERO, torch.float16
pytestmark = pytest.mark.usefixtures("compiler")


def scheduled(kernel, *args):
    return kernel.compile(*args, target="sm_90")._program


def by_tma(kernel, *args):
    """How many loads and how many stores."""
    program = scheduled(kernel, *args)
    return len(program.calls_of(ops.FillByTma)), len(program.calls_of(ops.StoreByTma))


def window(matrix, top, left, rows, columns):
    """That part of the matrix, with zeros around it."""
    padded = torch.nn.functional.pad(matrix.float(), (256, 256, 256, 256))
    return padded[256 + top :, 256 + left :][:rows, :columns]


@ct.kernel
def rows_between(a, b, out, bounds, shift):
    start, stop = ct.load(bounds, (0,), ()), ct.load(bounds, (1,), ())
    i, total = ct.bid(0) + shift, ct.zeros((64, 64), ct.float32)
    for k in range(2):
        left = ct.load(a.slice(0, start, stop), (i, k), (64, 64), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, 0), (64, 64)), total)
    ct.store(out.slice(0, start, stop), (i, 0), total + ct.sum(total, 0))


@pytest.mark.parametrize("start, stop", [(0, 150), (0, 1), (7, 100), (149, 150), (9, 9), (70, 134)])
def test_a_slice_ends_where_it_should(start, stop):
    a, b, out = integers(150, 128, dtype=HALF), integers(128, 64, dtype=HALF), blank(150, 64)
    args = a, b, out, torch.tensor([start, stop], dtype=torch.int32, device=DEVICE), -1
    assert by_tma(rows_between, *args) == (2, 1)
    # The native launcher takes over after a few launches, and builds its own tensor maps.
    for _ in range(12 if DEVICE == "cuda" else 1):
        out.fill_(77)
        launch(rows_between, *args, grid=(5,))
    expected = torch.full_like(out, 77)
    for first in range(start, stop, 64):
        rows = slice(first, min(first + 64, stop))
        product = a[rows].float() @ b.float()
        expected[rows] = product + product.sum(0)
    assert_same(out, expected)


def test_blocks_of_a_cluster_may_have_different_slices():
    @ct.kernel
    def kernel(a, b, out):
        i, j, total = ct.bid(0), ct.bid(1), ct.zeros((128, 64), ct.float32)
        rows = b.slice(0, 3 * (i // 3), 100 + i // 2)
        for k in range(2):
            right = ct.load(rows, (k, j), (64, 64), padding_mode=ZERO)
            total = ct.mma(ct.load(a, (i, k), (128, 64)), right, total)
        ct.store(out, (i, j), total)

    a, b, out = integers(512, 128, dtype=HALF), integers(128, 64, dtype=HALF), blank(512, 64)
    assert all(
        fill.operation.ring.multicasts for fill in scheduled(kernel, a, b, out).calls_of(ops.Fill)
    )
    launch(kernel, a, b, out, grid=(4,))
    rights = [window(b[3 * (i // 3) : 100 + i // 2], 0, 0, 128, 64) for i in range(4)]
    assert_same(out, (a.float().view(4, 128, 128) @ torch.stack(rights)).view(512, 64))


def test_a_slice_of_whole_tiles_along_the_contiguous_axis():
    @ct.kernel
    def kernel(a, b, out, first):
        columns, total = a.slice(1, 64 * first, 64 * first + 128), ct.zeros((64, 64), ct.float32)
        for k in range(3):
            left = ct.load(columns, (0, k), (64, 64), padding_mode=ZERO)
            total = ct.mma(left, ct.load(b, (k, 0), (64, 64)), total)
        ct.store(out, (0, 0), total)

    a, b, out = integers(64, 320, dtype=HALF), integers(192, 64, dtype=HALF), blank(64, 64)
    assert by_tma(kernel, a, b, out, 1) == (2, 1)
    launch(kernel, a, b, out, 1)
    assert_same(out, a[:, 64:192].float() @ b[:128].float())


def arange(size):
    return ct.arange(size, dtype=ct.int32)


@ct.kernel
def gathered(a, b, out, top, left):
    rows, depths = top + arange(64), 8 * left + arange(32)
    total = ct.zeros((64, 64), ct.float32)
    for k in range(3):
        first = ct.gather(a, (rows[:, None], depths))
        second = ct.gather(b, (arange(64)[None, :], depths[:, None]), mask=k != 1)
        total, depths = ct.mma(first, second, total), depths + 32
    ct.scatter(out, (64 * top + arange(64)[:, None], arange(64)), total)


@pytest.mark.parametrize("top, left", [(0, 0), (1, 2), (-1, -1), (50, -5)])
def test_gathers_and_a_scatter_of_rectangles(top, left):
    a, b, out = integers(70, 88, dtype=HALF), integers(60, 88, dtype=HALF), blank(100, 56)
    assert by_tma(gathered, a, b, out, top, left) == (2, 1)
    launch(gathered, a, b, out, top, left)
    first, second = window(a, top, 8 * left, 64, 96), window(b, 0, 8 * left, 64, 96)
    second[:, 32:64] = 0
    expected = blank(3400, 64)
    expected[64 + 64 * top :][:64] = first @ second.T
    assert_same(out, expected[64:164, :56])


@pytest.mark.parametrize(
    "mask, kept",
    [
        (lambda rows, a: (rows < a.shape[0])[None, :], lambda x: x[:, :40]),
        (lambda rows, a: (rows < a.shape[1] - 50)[:, None], lambda x: x[:14]),
        (lambda rows, a: (rows % 2 == 0)[:, None], lambda x: x[::2]),
    ],
)
def test_a_mask_of_the_user_s_own_is_kept(mask, kept):
    @ct.kernel
    def kernel(a, b, out):
        rows, total = arange(64), ct.zeros((64, 64), ct.float32)
        for k in range(2):
            left = ct.gather(a, (rows[:, None], rows), mask=mask(rows, a))
            total = ct.mma(left, ct.load(b, (k, 0), (64, 64)), total)
        ct.store(out, (0, 0), total)

    a, b, out = integers(40, 64, dtype=HALF), integers(128, 64, dtype=HALF), blank(64, 64)
    launch(kernel, a, b, out)
    left = torch.zeros_like(out)
    kept(left).copy_(kept(window(a, 0, 0, 64, 64)))
    assert_same(out, left @ (b[:64] + b[64:]).float())


def product(a, b):
    total = ct.zeros((64, 64), ct.float32)
    for k in range(2):
        total = ct.mma(ct.load(a, (0, k), (64, 64)), ct.load(b, (k, 0), (64, 64)), total)
    return total


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("step, is_by_tma", [(64, True), (16, True), (1, False)])
def test_tiles_are_added_atomically(dtype, step, is_by_tma):
    @ct.kernel
    def kernel(a, b, out):
        rows = (ct.bid(0) - 1) * step + arange(64)[:, None]
        update = product(a, b).astype(out.dtype)
        ct.atomic_add(out, (rows, arange(64)), update, memory_order=ct.MemoryOrder.RELAXED)

    a, b = integers(64, 128, dtype=HALF, low=-1, high=2), torch.eye(128, 64).to(DEVICE, HALF)
    out = integers(100, 56, dtype=dtype)
    assert by_tma(kernel, a, b, out) == (2, is_by_tma)
    shifted = [window(a[:, :64], (1 - block) * step, 0, 100, 56) for block in range(3)]
    expected = out + 2 * sum(shifted)
    launch(kernel, a, b, out, grid=(3, 2))
    assert_same(out, expected)


def test_an_add_that_tma_can_t_lay_out_is_made_by_the_threads():
    @ct.kernel
    def kernel(a, b, out):
        out.tiled_view((1, 64)).atomic_store_add((0, 0), ct.sum(product(a, b), 0, keepdims=True))

    a, b, out = integers(64, 128, dtype=HALF), integers(128, 64, dtype=HALF), blank(1, 60)
    assert scheduled(kernel, a, b, out).calls_of(ops.AddTile)
    launch(kernel, a, b, out, grid=(3,))
    assert_same(out, 77 + 3 * (a.float() @ b.float()).sum(0, keepdim=True)[:, :60])
