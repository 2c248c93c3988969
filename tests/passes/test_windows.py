"""Slices that share a window: their results against NumPy, and what they cost."""

import itertools

import numpy as np
import pytest
import torch
from support import arranged, assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile.passes.operations import Barrier
from numba_tile.passes.window_operations import CopyToWindow, ReadWindow, ToWindow

ZERO, NEG_INF = ct.PaddingMode.ZERO, ct.PaddingMode.NEG_INF


def shifts(halo, shape):
    corners = itertools.product(range(halo + 1), repeat=len(shape))
    return [tuple(slice(at, at + size) for at, size in zip(corner, shape)) for corner in corners]


def box_sum(tile, halo, shape):
    """Each shift has a weight of its own."""
    total = ct.zeros(shape, tile.dtype)
    for n, shift in ct.static_iter(enumerate(shifts(halo, shape))):
        total += tile[shift] * (n % 3 + 1)
    return total


def stencil(halo, shape, prepare=lambda tile: tile, **options):
    bordered = tuple(size + halo for size in shape)

    @ct.kernel
    def kernel(x, out):
        index = tuple(ct.bid(axis) for axis in ct.static_iter(range(len(shape))))
        tile = x.tiled_view(bordered, traversal_steps=shape).load(index, **options)
        ct.store(out, index, box_sum(prepare(tile), halo, shape))

    return kernel


def check_stencil(kernel, x, halo, shape):
    out = blank(*(size - halo for size in x.shape), dtype=x.dtype)
    launch(kernel, x, out, grid=tuple(map(ct.cdiv, out.shape, shape)))
    assert_same(out, sum(x[shift] * (n % 3 + 1) for n, shift in enumerate(shifts(halo, out.shape))))


def compiled(function, shape, dtype=torch.float32):
    @ct.kernel
    def kernel(x, out):
        ct.store(out, (0,) * len(shape), function(ct.load(x, (0,) * len(shape), shape)))

    x = torch.empty((256,) * len(shape), dtype=dtype)
    return kernel.compile(x, torch.empty_like(x), target="sm_90")


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("how", ["plain", "padded", "offset", "strided", "transposed"])
def test_a_halo_is_copied_from_any_array(how, dtype):
    x = arranged(integers(21, 138, dtype=dtype), how)
    check_stencil(stencil(2, (8, 64)), x, 2, (8, 64))


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize(
    ("halo", "shape", "extents"),
    [
        (4, (300,), (777,)),
        (1, (15, 31), (40, 70)),
        (2, (5, 3), (13, 9)),
        (1, (2, 3, 40), (6, 8, 84)),
    ],
)
def test_any_rank_and_shape(halo, shape, extents, direct):
    kernel = stencil(halo, shape) if direct else stencil(halo, shape, lambda tile: tile + 0)
    check_stencil(kernel, integers(*extents), halo, shape)


@pytest.mark.parametrize("how", ["plain", "padded"])
def test_an_unchecked_copy_stays_within_its_tile(how):
    kernel = stencil(1, (8, 32), check_bounds=False)
    check_stencil(kernel, arranged(integers(17, 65), how), 1, (8, 32))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("columns", [64, 61])
@pytest.mark.parametrize(("mode", "fill"), [(ZERO, 0), (NEG_INF, -np.inf)])
def test_a_window_is_padded_on_every_side(mode, fill, columns, dtype):
    @ct.kernel
    def pool(x, out):
        i, j = ct.bid(0), ct.bid(1)
        view = x.tiled_view((17, 33), traversal_steps=(8, 16), padding_mode=mode)
        t = view.load((2 * i - 1, 2 * j - 1))
        ct.store(out, (i, j), ct.maximum(t[:-1:2, :-1:2], t[1::2, 2::2]))

    x = arranged(integers(30, columns, dtype=dtype, low=-9, high=0), "padded")
    out = blank(24, 48, dtype=dtype)
    launch(pool, x, out, grid=(3, 3))
    t = np.pad(x.cpu().numpy(), [(8, 11), (16, 81 - columns)], constant_values=fill)
    assert_same(out, np.maximum(t[:-1:2, :-1:2], t[1::2, 2::2]))


def test_a_tile_is_shifted_in_a_loop_and_in_a_branch():
    @ct.kernel
    def kernel(x, n):
        t = ct.load(x, (0, 0), (6, 50))
        while ct.sum(t[1:, 3] * 0) + n > 0:
            n -= 1
            if n % 3:
                t = ct.cat((t[:, -7:], t[:, :-7]), 1) + ct.cat((t[1:], t[:1]), 0)
        ct.store(x, (0, 0), t)

    x = integers(6, 50)
    expected = x.clone()
    for _ in range(4):
        expected = expected.roll(7, 1) + expected.roll(-1, 0)
    launch(kernel, x, 6)
    assert_same(x, expected)


def test_windows_in_nested_loops_take_their_buffers_in_turn():
    @ct.kernel
    def kernel(x, out):
        total = ct.zeros((16, 64), ct.float32)
        for i in range(3):
            for j in range(i + 1):
                t = x.tiled_view((17, 66), traversal_steps=(16, 64)).load((i, j))
                total += t[1:, 2:] - t[:-1, :-2]
            total = ct.cat((total[5:], total[:5]), 0)
        ct.store(out, (0, 0), total)

    x, out, total = integers(49, 194), blank(16, 64), 0
    launch(kernel, x, out)
    for i in range(3):
        tiles = (x[16 * i :][:17, 64 * j :][:, :66] for j in range(i + 1))
        total = (total + sum(t[1:, 2:] - t[:-1, :-2] for t in tiles)).roll(-5, 0)
    assert_same(out, total)


def test_pieces_at_run_time_indices_are_zero_out_of_range():
    @ct.kernel
    def kernel(x, out):
        t = ct.load(x, (0, 0), (12, 30))
        for i in range(-1, 5):
            ct.store(out, (i + 1, 0), ct.extract(t, (i, i % 2), (3, 15))[::-1, 1:])

    x, out = integers(12, 30, low=1, high=99), blank(18, 14)
    launch(kernel, x, out)
    pieces = [x[3 * i : 3 * i + 3, i % 2 * 15 :][:, 1:15].flip(0) for i in range(4)]
    assert_same(out, torch.cat([0 * pieces[0], *pieces, 0 * pieces[0]]))


@pytest.mark.parametrize("index", [0, 1, -1, 2**31 - 1])
def test_pieces_are_loaded_and_stored_in_place(index):
    @ct.kernel
    def kernel(x, j):
        t = ct.load(x, (0, 0, j), (1, 5, 96), padding_mode=ZERO).astype(ct.float32)[0]
        ct.store(x, (0, 0, j), ct.cat((-t[:, 56:], t[:, :56]), 1).astype(x.dtype)[None])

    x = integers(1, 5, 152, dtype=torch.float16)
    expected = torch.nn.functional.pad(x, (0, 40))
    if index in (0, 1):
        t = expected[..., 96 * index :][..., :96]
        t.copy_(torch.cat([-t[..., 56:], t[..., :56]], 2))
    launch(kernel, x, index)
    assert_same(x, expected[..., :152])


@pytest.mark.parametrize("how", ["plain", "transposed"])
@pytest.mark.parametrize("shape", [(18, 20), (360,), (2, 60, 3), (45, 8, 1)], ids=str)
def test_a_reshape_reads_a_window_with_no_gaps(shape, how):
    @ct.kernel
    def kernel(x, out, row):
        t = ct.load(x, (0, 0), (6, 60)).astype(ct.float32)
        ct.store(out, (0,) * out.ndim, t.reshape(shape)[::-1] + t.reshape(shape)[row] + t[1, 5])

    x, out = arranged(integers(6, 60, dtype=torch.float16, high=99), how), blank(*shape)
    launch(kernel, x, out, 1)
    assert_same(out, x.reshape(shape).flip(0) + x.reshape(shape)[1] + x[1, 5])


def halves(t):
    return t[:, : t.shape[1] // 2], t[:, t.shape[1] // 2 :]


def turned(t):
    low, high = halves(t)
    return ct.cat((low - high, low + high), 1)


def turned_in_pairs(t):
    even, odd = t[:, ::2, None], t[:, 1::2, None]
    return ct.cat((even - odd, even + odd), 2).reshape(t.shape)


@pytest.mark.usefixtures("compiler")
class TestCosts:
    @pytest.mark.parametrize("width", [128, 96])
    @pytest.mark.parametrize("function", [turned, turned_in_pairs])
    def test_halves_never_leave_their_threads(self, function, width):
        ptx = compiled(function, (32, width), torch.float16).ptx
        assert "shfl" not in ptx and "bar.sync" not in ptx and ".shared" not in ptx

    @pytest.mark.parametrize(
        "function",
        [
            lambda t: box_sum(t, 6, (26, 90)),
            lambda t: box_sum(ct.exp(t), 2, (30, 94)),
            lambda t: t[1:][:, 2:][::2, ::3] + t.transpose()[2::3, 1::2].transpose(),
            lambda t: t + ct.cat((-halves(t)[1], halves(t)[0]), 1),
            lambda t: t + ct.cat((t[:, 5:], t[:, :5]), 1) + ct.cat((t[-1:], t[:-1]), 0),
            lambda t: t[ct.bid(0), None] + t[ct.bid(1), None] + t[3, 4],
            lambda t: t.reshape((32, 2, 48))[:, 1] * t.reshape((32, 3, 32))[:, 0, :1],
            lambda t: t[0, None] + t[9, None] + t[20, None],
            lambda t: t[0, :, None] * t[9, :16] + t[20, 7],
        ],
    )
    def test_all_slices_share_one_write_and_one_barrier(self, function):
        kernel = compiled(function, (32, 96))
        assert len(kernel._plan.offsets) == kernel.ptx.count("bar.sync") == 1

    def test_two_windows_share_a_barrier(self):
        def function(t):
            u, v = t + 1, t * t
            return u[1:] + u[:-1] + v[1:] + v[:-1]

        kernel = compiled(function, (32, 64))
        assert len(kernel._program.calls_of(ToWindow)) == 2 and kernel.ptx.count("bar.sync") == 1

    def test_a_tile_that_changes_in_a_loop_has_one_barrier_there(self):
        def function(t):
            for _ in range(ct.num_blocks(0)):
                t = ct.cat((t[1:], t[:1]), 0) + ct.cat((t[:, -3:], t[:, :-3]), 1)
            return t

        (loop,) = compiled(function, (32, 64))._program.loops()
        assert len(loop.body.calls_of(Barrier)) == 1

    def test_a_loop_over_rows_writes_once(self):
        def function(t):
            total = t[0]
            for row in range(1, t.shape[0]):
                total = total * 2 + t[row]
            return total[None]

        kernel = compiled(function, (32, 128))
        (loop,) = kernel._program.loops()
        assert loop.body.calls_of(ReadWindow) and kernel.ptx.count("bar.sync") == 1

    @pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
    @pytest.mark.parametrize("shape", [(32, 128), (64, 64), (256, 16)], ids=str)
    def test_a_thread_reads_its_patch_once_without_conflicts(self, shape, dtype):
        x = torch.empty((256, 256), dtype=dtype)
        kernel = stencil(4, shape).compile(x, torch.empty_like(x), target="sm_90")
        (vectors,) = set(kernel._plan.window_accesses.values())
        assert kernel._program.calls_of(CopyToWindow) and vectors.conflicts == 1
        assert kernel.ptx.count("ld.shared") == vectors.count
        # A thread has 32 outputs, of 25 inputs each.
        assert vectors.count * vectors.size <= 6 * 32 * dtype.itemsize

    def test_explain_gives_the_costs(self):
        x, out = torch.empty((258, 258)), torch.empty((256, 256))
        text = " ".join(
            str(stencil(2, (32, 128)).explain(x, out, target="sm_90")).replace("|", "").split()
        )
        assert "by cp.async, 4 bytes at a time, or 8 if the rows are so aligned" in text
        assert "from a window, by 20 loads of 16 bytes that 9 slices share" in text


@pytest.mark.parametrize("mode", [ZERO, ct.PaddingMode.WRAP])
@pytest.mark.parametrize(
    "dtype, width, left, lead",
    [
        (torch.float32, 256, 1, 16),
        (torch.float32, 96, 5, 32),
        (torch.float16, 128, 3, 16),
        (torch.float64, 32, -3, 112),
        (torch.float32, 16, 1, 0),
    ],
)
def test_a_halo_is_copied_in_whole_cache_lines(mode, dtype, width, left, lead, tile_mode):
    @ct.kernel
    def kernel(x, out):
        i, j = ct.bid(0), ct.bid(1)
        corner = 4 * i - 1, width * j - left
        tile = ct.load(x, offset=corner, shape=(6, width + 2), padding_mode=mode)
        ct.store(out, (i, j), box_sum(tile, 2, (4, width)))

    x = integers(11, 4 * width - 8, dtype=dtype)
    launch(kernel, x, out := blank(*x.shape, dtype=dtype), grid=(3, 4))
    padded = np.pad(x.cpu().numpy(), ((1, 1), (8, 8)), "constant" if mode is ZERO else "wrap")
    parts = enumerate(shifts(2, x.shape))
    assert_same(out, sum(padded[:, 8 - left :][part] * (n % 3 + 1) for n, part in parts))
    if tile_mode != "simulator":
        (copy,) = kernel.compile(x, out)._program.calls_of(CopyToWindow)
        assert copy.operation.lead_bytes == lead
