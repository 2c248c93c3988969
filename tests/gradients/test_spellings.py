"""A gradient needs no atomics, whichever way the kernel spells its shifted or packed accesses."""

import pytest
from derivatives import Out, check_derivatives, count, launches, normal

import numba_tile as ct
from numba_tile.language.core.memory import Atomic
from numba_tile.runtime import whole_arrays

ZERO = ct.PaddingMode.ZERO


def check(kernel, *args, grid, needs_atomics, tile_mode):
    check_derivatives(kernel, *args, grid=grid, accumulate=False)
    if tile_mode != "simulator":
        assert any(count(launches(kernel, *args, grid=grid), Atomic)) == needs_atomics


@ct.kernel
def stencil_by_views(u, out):
    def load(view):
        return ct.load(view, (ct.bid(0), ct.bid(1)), (4, 8), padding_mode=ZERO)

    around = load(u[:-2, 1:-1]) + load(u[2:, 1:-1]) + load(u[1:-1, :-2]) * load(u[1:-1, 2:])
    ct.store(out[1:-1, 1:-1], (ct.bid(0), ct.bid(1)), ct.sin(around))


@ct.kernel
def stencil_by_gathers(u, out):
    rows, columns = 4 * ct.bid(0) + ct.arange(4)[:, None], 8 * ct.bid(1) + ct.arange(8)
    centre = ct.gather(u, (rows, columns))
    around = ct.gather(u, (rows - 1, columns)) * ct.gather(u, (rows, columns + 1), padding_value=2)
    is_inside = (rows > 0) & (columns < u.shape[1] - 1)
    ct.scatter(out, (rows, columns), ct.where(is_inside, centre + ct.sin(around), centre))


@ct.kernel
def stencil_along_rows(u, out):
    i, j = ct.bid(0), ct.bid(1)
    left = ct.gather(u, (4 * i + ct.arange(4)[:, None], 8 * j + ct.arange(8) - 1))
    ct.store(out, (i, j), left * ct.load(u[:, 1:], (i, j), (4, 8), padding_mode=ZERO))


@pytest.mark.parametrize("kernel", [stencil_by_views, stencil_by_gathers, stencil_along_rows])
def test_a_stencil(kernel, tile_mode):
    check(
        kernel, normal(10, 13), Out(10, 13), grid=(3, 2), needs_atomics=False, tile_mode=tile_mode
    )


def test_a_distant_tile_of_a_view_is_padding():
    @ct.kernel
    def kernel(u, weights, out, row):
        j = ct.bid(0)
        tile = ct.load(u, offset=(0, 8 * j - 1), shape=(4, 10), padding_mode=ZERO)
        factor = 1 + ct.load(weights[1:, 1:], (row, j), (4, 8), padding_mode=ZERO)
        ct.store(out, (0, j), tile[:, :8] * tile[:, 2:] * factor)

    check_derivatives(kernel, normal(4, 16), normal(5, 17), Out(4, 16), 2**30, grid=(2,))


@ct.kernel
def halves_by_offsets(x, out, half):
    i, start = ct.bid(0), 4 * ct.bid(1)
    gate = ct.load(x, offset=(i, start), shape=(1, 4), padding_mode=ZERO)
    value = ct.load(x, offset=(i, start + half), shape=(1, 4), padding_mode=ZERO)
    ct.store(out, (i, ct.bid(1)), ct.sin(gate) * value)


@ct.kernel
def halves_by_views(x, out, half):
    at = ct.bid(0), ct.bid(1)
    gate, value = (ct.load(x[:, :half], at, (1, 4)), ct.load(x[:, half:], at, (1, 4)))
    ct.store(out[:, :half], at, ct.sin(gate) * value)
    ct.store(out[:, half:], at, ct.cos(gate) * value)


@ct.kernel
def interleaved(x, out):
    at = ct.bid(0), ct.bid(1)
    even, odd = ct.load(x[:, ::2], at, (1, 4)), ct.load(x[:, 1::2], at, (1, 4))
    ct.store(out[:, ::2], at, ct.sin(even) * odd)
    ct.store(out[:, 1::2], at, ct.cos(even) * odd)


@ct.kernel
def a_view_for_each_block(x, out):
    i, start = ct.bid(0), 4 * ct.bid(1)
    tile = ct.load(x[i, start : start + 4], (0,), (4,))
    ct.store(out[i, start : start + 4], (0,), ct.sin(tile))


@pytest.mark.parametrize("kernel", [interleaved, a_view_for_each_block])
def test_views_that_never_meet(kernel, tile_mode):
    check(kernel, normal(3, 14), Out(3, 14), grid=(3, 4), needs_atomics=False, tile_mode=tile_mode)


@pytest.mark.parametrize("half", [20, 19, 21], ids=["abutting", "overlapping", "with a gap"])
def test_halves_of_a_row_at_a_distance_that_is_passed_in(half, tile_mode):
    args = normal(3, 40), Out(3, 20), half
    check(halves_by_offsets, *args, grid=(3, 5), needs_atomics=half < 20, tile_mode=tile_mode)


@pytest.mark.parametrize("blocks", [5, 4], ids=["filled", "with a gap"])
def test_halves_of_a_row_as_views(blocks, tile_mode, monkeypatch):
    cleared, clear = [], whole_arrays.clear
    monkeypatch.setattr(whole_arrays, "clear", lambda item: cleared.append(item) or clear(item))
    args = normal(3, 38), Out(3, 38), 19
    check(halves_by_views, *args, grid=(3, blocks), needs_atomics=False, tile_mode=tile_mode)
    assert bool(cleared) == (blocks == 4)
