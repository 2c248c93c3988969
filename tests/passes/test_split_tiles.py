"""A tile that is too large for one block is spread over the blocks of a cluster."""

import pytest
import torch
from support import assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile.passes.obstacles import NoSplit
from numba_tile.passes.schedule import prefetch_blocks

pytestmark = pytest.mark.usefixtures("compiler")


@ct.kernel
def summarise(x, out, places, ROWS: ct.Constant[int], TILE: ct.Constant[int]):
    i = ct.bid(0) + ct.num_blocks(0) * ct.bid(1)
    rows = ct.load(x, (i, 0), (ROWS, TILE), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (i, 0), rows - ct.sum(rows, axis=1, keepdims=True))
    ct.store(places, (i,), ct.argmax(rows, axis=1))


def plan_of(kernel, *args):
    compiled = kernel.compile(*args, target="sm_90")
    obstacles = compiled._plan.obstacles.get(compiled._program, ())
    return compiled._plan.split, [each for each in obstacles if isinstance(each, NoSplit)]


@pytest.mark.parametrize(
    ("rows", "tile", "length", "hint", "blocks"),
    [
        (1, 32768, 30_001, None, 4),
        (1, 20_000, 20_000, None, 4),
        (1, 8192, 8192, 16, 16),
        (4, 256, 256, 2, 2),
        (1, 1024, 1000, 1, 1),
    ],
)
def test_reductions_reach_across_the_cluster(rows, tile, length, hint, blocks):
    x = integers(4 * rows, length, dtype=torch.int32, low=1, high=9999)
    out, places = torch.zeros_like(x), blank(4 * rows, dtype=torch.int32)
    kernel, args = summarise.replace_hints(num_ctas=hint), (x, out, places, rows, tile)
    launch(kernel, *args, grid=(2, 2))
    assert_same(out, x - x.sum(1, keepdim=True))
    assert_same(places, x.argmax(1))
    assert plan_of(kernel, *args) == (blocks, [])


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float64])
def test_a_reduction_in_a_loop_that_must_keep_its_order(dtype):
    @ct.kernel(num_ctas=8)
    def last_of_each(x, out):
        for k in range(x.shape[0]):
            row = ct.load(x, (k, 0), (1, 32768))
            ct.store(out, (k,), ct.reduce(row, 1, lambda a, b: ct.where(b == 0, a, b), 0))

    x, out = integers(3, 32768, dtype=dtype, low=1, high=99), blank(3, dtype=dtype)
    x[:, 19_000:] = 0
    launch(last_of_each, x, out)
    assert_same(out, x[:, 18_999])


def test_a_cluster_sees_its_own_stores():
    @ct.kernel(num_ctas=2)
    def reverse(x, scratch, out):
        ct.store(scratch, (0,), ct.load(x, (0,), (1024,)))
        ct.store(out, (0,), ct.gather(scratch, 1023 - ct.arange(1024, dtype=ct.int32)))

    x, scratch, out = integers(1024, high=999), blank(1024), blank(1024)
    launch(reverse, x, scratch, out)
    assert_same(out, x.flip(0))
    assert plan_of(reverse, x, scratch, out) == (2, [])


def test_a_kernel_that_moves_whole_tiles_stays_in_one_block():
    @ct.kernel(num_ctas=2)
    def transpose(x, out):
        ct.store(out, (0, 0), ct.load(x, (0, 0), (64, 64)).transpose())

    x, out = integers(64, 64), blank(64, 64)
    launch(transpose, x, out)
    assert_same(out, x.T)
    assert plan_of(transpose, x, out) == (1, [NoSplit.MOVES_TILES])


def test_a_cluster_asks_for_a_later_row_only_if_there_is_one(monkeypatch):
    monkeypatch.setattr(prefetch_blocks, "_BYTES_AHEAD", 2 * 4 * 32768)

    @ct.kernel
    def sums(x, out):
        ct.store(out, (ct.bid(0),), ct.sum(ct.load(x, (ct.bid(0), 0), (1, 32768))))

    x, out = integers(3, 32768), blank(3)
    launch(sums, x, out, grid=(3,))
    assert_same(out, x.sum(1))
    assert "prefetch" in sums.compile(x, out, target="sm_90").ptx
