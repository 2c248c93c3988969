"""Tiles at offsets in elements, and the padding modes that `np.pad` has."""

import numpy as np
import pytest

import numba_tile as ct

pytestmark = pytest.mark.filterwarnings("ignore:Host array")

MODES = (ct.PaddingMode.ZERO, ct.PaddingMode.EDGE, ct.PaddingMode.WRAP, ct.PaddingMode.REFLECT)
ROOM = 300


def numbered(shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) % 251 + 1).reshape(shape).astype(dtype)


def part_of_padded(x, mode, corner, shape):
    padded = np.pad(x, ROOM, "constant" if mode is ct.PaddingMode.ZERO else mode.value)
    return padded[tuple(slice(ROOM + at, ROOM + at + size) for at, size in zip(corner, shape))]


@pytest.mark.parametrize("mode", MODES)
def test_loads_anywhere(mode):
    @ct.kernel
    def kernel(x, corners, out, by_view):
        n = ct.bid(0)
        i, j = corners[n, 0], corners[n, 1]
        out[n] = ct.load(x, offset=(i, j), shape=(3, 20), padding_mode=mode)
        by_view[n] = x.tiled_view((2, 8), padding_mode=mode).load((i, j))

    corners = np.int32([(0, 0), (1, 1), (-1, -3), (3, 15), (-20, 30), (31, -29), (4, 2)])
    for shape in ((5, 24), (1, 24), (2, 24)):
        x = numbered((8, 24))[: shape[0]]
        out, by_view = np.zeros((7, 3, 20), np.float32), np.zeros((7, 2, 8), np.float32)
        kernel[7](x, corners, out, by_view)
        for corner, found, tiled in zip(corners, out, by_view):
            np.testing.assert_array_equal(found, part_of_padded(x, mode, corner, (3, 20)))
            np.testing.assert_array_equal(tiled, part_of_padded(x, mode, corner * (2, 8), (2, 8)))


def test_loads_very_far_outside_and_of_nothing():
    @ct.kernel
    def kernel(x, far: ct.ScalarInt64, out):
        for n in ct.static_iter(range(3)):
            out[n] = ct.load(x, offset=far, shape=4, padding_mode=MODES[n + 1])
            out[n + 3] = ct.load(x[3:3], 0, 4, padding_mode=MODES[n + 1])

    x, out = numbered(7), np.ones((6, 4), np.float32)
    for periods in (10**15, -(10**15)):
        kernel[1](x, 7 * 12 * periods + 5, out)
        edge = [x[-1 if periods > 0 else 0]] * 4
        np.testing.assert_array_equal(out[:3], [edge, x[[5, 6, 0, 1]], x[[5, 6, 5, 4]]])
        assert not out[3:].any()


@pytest.mark.parametrize(
    ("mode", "dtype", "columns"),
    [*zip(MODES, (np.float32, np.float16, np.float32, np.float64), (96, 104, 100, 99))],
)
def test_slices_of_a_halo(mode, dtype, columns):
    @ct.kernel
    def kernel(x, out):
        i, j = ct.bid(0), ct.bid(1)
        u = ct.load(x, offset=(i * 4 - 1, j * 32 - 2), shape=(6, 36), padding_mode=mode)
        ct.store(out, (i, j), u[:-2, :-4] - u[1:-1, 1:-3] + 2 * u[2:, 4:])

    x, out = numbered((11, columns), dtype), np.zeros((11, columns), dtype)
    kernel[3, ct.cdiv(columns, 32)](x, out)
    u = part_of_padded(x, mode, (-1, -2), (13, columns + 4))
    np.testing.assert_array_equal(out, u[:-2, :-4] - u[1:-1, 1:-3] + 2 * u[2:, 4:])


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_stores_at_offsets(dtype):
    @ct.kernel
    def kernel(x, out, i):
        tile = ct.load(x, offset=(i, -1), shape=(4, 8), padding_mode=ct.PaddingMode.WRAP)
        ct.store(out[0], offset=(-i, 12), tile=tile)
        ct.store(out[1], offset=(i * 4 - 6, i), tile=tile, order="F")

    x, out = numbered((5, 16), dtype), np.zeros((2, 10, 16), dtype)
    x *= 1 + 2j if dtype is np.complex64 else 1
    kernel[1](x, out, 1)
    tile, wanted = np.roll(x, 1, axis=1)[1:5, :8], np.zeros_like(out)
    wanted[0, :3, 12:], wanted[1, 1:9, :2] = tile[1:, :4], tile[2:].T
    np.testing.assert_array_equal(out, wanted)


@pytest.mark.parametrize("mode", [ct.PaddingMode.ZERO, ct.PaddingMode.WRAP])
def test_operands_of_a_pipelined_product(mode):
    @ct.kernel
    def kernel(a, b, out):
        total = ct.zeros((64, 64))
        for k in range(-64, 128, 64):
            left = ct.load(a, offset=(-3, k + 8), shape=(64, 64), padding_mode=mode)
            right = ct.load(
                b[:, 64:192], offset=(k + 64, 64), shape=(64, 64), padding_mode=MODES[0]
            )
            total = ct.mma(left, right, total)
        ct.store(out, offset=(64, 0), tile=total)

    a, b = numbered((50, 112), np.float16) % 3, numbered((192, 160), np.float16) % 5
    out = np.zeros((128, 64), np.float32)
    kernel[1](a, b, out)
    wanted = part_of_padded(a, mode, (-3, -56), (64, 192)).astype(np.float32) @ b[:, 128:]
    np.testing.assert_array_equal(out, np.pad(wanted, ((64, 0), (0, 32))))


@pytest.mark.parametrize("corner", [{}, {"index": 0, "offset": 0}])
def test_a_load_needs_an_index_or_an_offset(corner):
    @ct.kernel
    def kernel(x):
        ct.load(x, shape=4, **corner)

    with pytest.raises(ct.TileTypeError, match="either a tile's `index`, or its `offset`"):
        kernel[1](numbered(4))
