"""Subscripts of arrays, and tiles of indices, against NumPy's."""

import hypothesis.extra.numpy as numpy_strategies
import numpy as np
import pytest
from against_numpy import assert_as_numpy, assert_refused, on_tiles
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numba import cuda

import numba_tile as ct

pytestmark = pytest.mark.filterwarnings("ignore:Host array")

X = np.arange(1, 211, dtype=np.float32).reshape(5, 6, 7)
ROWS, COLUMNS = np.int32([[4], [-1], [0]]), np.int64([2, -5, 3, 3])
ZERO = ct.PaddingMode.ZERO


def seeded(examples):
    options = {"phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, **options
    )


def many(strategy, count):
    """Compiling is what costs, so a kernel takes several examples."""
    return st.lists(strategy, min_size=count, max_size=count).map(tuple)


def views_of(x, indices):
    """Each view's extents and then its elements, with zeros beyond it up to 8 along each axis."""

    @ct.kernel
    def kernel(x, sizes, outs):
        for n in ct.static_iter(range(len(indices))):
            view = x[indices[n]]
            for axis in ct.static_iter(range(view.ndim)):
                sizes[n, axis] = view.shape[axis]
            corner = (0,) * view.ndim
            ct.store(outs[n], corner, ct.load(view, corner, boxes[n], padding_mode=ZERO))

    boxes = tuple(tuple(size + 1 for size in x[index].shape) for index in indices)
    sizes, outs = np.zeros((len(indices), 8), int), tuple(np.ones(box, x.dtype) for box in boxes)
    kernel[1](x, sizes, outs)
    for index, size, out in zip(indices, sizes, outs):
        assert tuple(size[: out.ndim]) == x[index].shape, index
        np.testing.assert_array_equal(out, np.pad(x[index], (0, 1)), str(index))


@seeded(4)
@given(many(numpy_strategies.basic_indices(X.shape, min_dims=1, max_dims=4, allow_newaxis=True), 6))
def test_views(indices):
    views_of(X, indices)


def test_views_of_complex_arrays():
    at = np.s_
    views_of(X + 1j / X, (at[1], at[:, -2, 2:], at[..., 3], at[::-2, None, 1:4, -1], at[2, 3]))


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_bounds_at_run_time_are_clamped(step):
    bounds = [-(2**31), -9, -7, -3, -1, 0, 2, 6, 7, 8, 2**31 - 1]

    @ct.kernel
    def kernel(x, bounds, out):
        i, j = ct.bid(0), ct.bid(1)
        ct.store(out[i, j], 0, ct.load(x[bounds[i] : bounds[j] : step], 0, 8, padding_mode=ZERO))

    x, out = X[0, 0], np.ones((len(bounds), len(bounds), 8), np.float32)
    kernel[len(bounds), len(bounds)](x, np.int32(bounds), out)
    for i, j in np.ndindex(out.shape[:2]):
        wanted = x[bounds[i] : bounds[j] : step]
        np.testing.assert_array_equal(out[i, j], np.pad(wanted, (0, 8 - len(wanted))))


def assert_same_writes(function, *arrays):
    """Runs `function` on NumPy arrays, and as a kernel on copies of them."""
    copies = [array.copy() for array in arrays]
    function(*arrays)
    ct.kernel(function)[1](*copies)
    for found, wanted in zip(copies, arrays):
        np.testing.assert_array_equal(found, wanted)


def test_elements_and_assignments():
    def assign(x, y, n):
        i = n[0]
        y[0, 0, 0] = x[1, -2, i]
        y[-1, i, 2] += x[i][3][-i] * 2
        y.T[1, 2, 3] = x.size + x[2].T.shape[0] + len(x[None])
        y[1, 1:3, :4] = 2.5
        y[2, -2:, None, i : i + 3] = np.arange(3)
        y[3, i, ::-2] = np.arange(4) * x[0, 0, 1]
        y[4, 0] = np.arange(7).reshape(1, 1, 7)
        y[4, 1, 4:2] = 9
        n[1] = x[0, 0, 2] / -2

    assert_same_writes(assign, X, np.zeros_like(X), np.int32([-4, 0]))


def test_gathers_and_scatters():
    def move(x, y, z):
        rows = np.arange(3) * 2 - 1
        y[rows, 1, :4] = x[2, rows, -4:]
        y[rows[:, None], 2:4, rows] = x[rows, :2, 0][:, None]
        y[0, 5, rows] += x[:, 1:][rows, 0, rows + 1]
        y[..., 6][rows, 0] = 7
        z[rows, 1:3] = z[0, 0] + z[::-1].T[rows, :2] * 0 + 2j
        z[2][rows] = 1

    assert_same_writes(move, X, np.zeros_like(X), np.ones((6, 6), np.complex64))


def test_a_view_goes_through_helpers_loops_and_branches():
    def next_row(plane, row):
        return plane[row % plane.shape[0]]

    def walk(x, out, n):
        row, rest = x[0, 0], x[1]
        for i in range(n[0]):
            out[i, 0] = row[-1] + rest[0, 0]
            row, rest = next_row(x[i] if i % 2 else x[-1], i * 5), rest[1:]
            if row[0] == 148:
                break
        out[4, 1] = row[1] + rest.shape[0]

    assert_same_writes(walk, X, np.zeros((5, 2), np.float32), np.int32([5]))


@cuda.jit(device=True)
def negate_first_column(plane):
    if cuda.threadIdx.x < plane.shape[0]:
        plane[cuda.threadIdx.x, 0] *= -1


def test_every_access_takes_a_view():
    @ct.kernel
    def kernel(x, y):
        pairs = x[1].T.tiled_view((2, 4), traversal_steps=(1, 2))
        y[0].slice(1, 1, 5).tiled_view((2, 4)).store((1, 0), pairs.load((3, 1)))
        ct.store(y[1], (0, 0), ct.load(x[:, 2], (0, 0), (4, 2), order="F"))
        ct.atomic_add(y[2, :, 3], ct.arange(8), 1.0)
        y[2].tiled_view((1, 2)).atomic_store_add((1, 0), 5.0)
        ct.scatter(y[3, None], (ct.arange(2), 0, 0), ct.gather(x[4, 5], ct.arange(2)))
        y[3, 1].get_raw_memory().store_offset(2, ct.num_tiles(x[0].T, 0, (2, 2)) + x[0].strides[0])
        ct.simt(negate_first_column, y[4].T[1:])

    y, wanted = X.copy(), X.copy()
    kernel[1](X, y)
    wanted[0, 2:4, 1:5], wanted[1, :4, :2] = X[1].T[3:5, 2:6], X[:, 2].T[:4, :2]
    wanted[2, :, 3] += 1
    wanted[2, 1, :2] += 5
    wanted[3, 0, 0], wanted[3, 1, 2] = X[4, 5, 0], 4 + 7
    wanted[4, 0, 1:] *= -1
    np.testing.assert_array_equal(y, wanted)


@pytest.mark.parametrize(
    "access",
    [
        lambda x, i: ct.store(x[i], (0, 0), 0.0),
        lambda x, i: x[0, 0, -i - 3],
        lambda x, i: x[ct.arange(3) + i - 2, 0, 0],
        lambda x, i: x[ct.arange(3), 0, :8],
        lambda x, i: ct.arange(5)[ct.arange(3) + i - 2],
    ],
)
def test_an_index_out_of_bounds_changes_nothing_and_fails_on_a_cpu(access, tile_mode):
    @ct.kernel
    def kernel(x, i):
        access(x, i)

    room = np.ones((6, 6, 7), np.float32)
    if tile_mode == "gpu":
        kernel[1](room[:5], 5)
    else:
        with pytest.raises(ct.TileExecutionError, match="out of bounds for axis"):
            kernel[1](room[:5], 5)
    assert room.all()


def test_a_tile_must_fit_the_view_that_it_is_assigned_to(tile_mode):
    @ct.kernel
    def kernel(x):
        x[1:4] = ct.zeros(4)

    x = np.ones(8, np.float32)
    if tile_mode == "gpu":
        kernel[1](x)
        np.testing.assert_array_equal(x, [1, 0, 0, 0, 1, 1, 1, 1])
    else:
        with pytest.raises(ct.TileExecutionError, match="size, 4, is not the view's"):
            kernel[1](x)


def fill(x):
    x[0, 0, :] = 0


def copy_row(x):
    x[0, 0] = x[1, 1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x[ct.arange(5) > 2], "boolean mask"),
        (lambda x: x[ct.arange(5)], "axis 1 needs a slice of constant length"),
        (lambda x: x[0, 0, 0, 0], "Too many indices"),
        (lambda x: x[0.5], "must be an integer"),
        (lambda x: x[:: ct.bid(0)], "step must be an integer constant"),
        (lambda x: x[: ct.arange(2)], "bounds must be integer scalars"),
        (lambda x: x[0] if ct.bid(0) else x[:, 0], r"depends on path.*axes \(0, 2\)"),
        (fill, "axis 0, whose length is not a constant"),
        (copy_row, "can't be assigned"),
    ],
)
def test_mistakes(mistake, message):
    @ct.kernel
    def kernel(x):
        mistake(x)

    with pytest.raises(ct.TileTypeError, match=message):
        kernel[1](X.copy())


@st.composite
def with_tiles(draw):
    """A subscript of X in which "rows" and "columns" stand for tiles."""
    either = st.sampled_from(["rows", "columns", -2, np.s_[:], np.s_[3:0:-2], np.s_[1:2]])
    items = draw(
        st.permutations([draw(st.sampled_from(["rows", "columns"])), *draw(many(either, 2))])
    )
    for extra in draw(st.sampled_from([(), (None,), (...,), (None, ...)])):
        items.insert(draw(st.integers(0, len(items))), extra)
    return tuple(items)


@seeded(4)
@given(many(with_tiles(), 4))
def test_tiles_and_tables_are_indexed_by_tiles(subscripts):
    def filled(items, **tiles):
        return tuple(tiles[item] if isinstance(item, str) else item for item in items)

    def index(x, rows, columns):
        found = ()
        for n in ct.static_iter(range(4)):
            items = ct.static_eval(filled(subscripts[n], rows=rows, columns=columns))
            found += x[items], X[items]
        return found

    expected = [X[filled(items, rows=ROWS, columns=COLUMNS)] for items in subscripts for _ in "xX"]
    for found, wanted in zip(on_tiles(index, [X, ROWS, COLUMNS], expected), expected):
        np.testing.assert_array_equal(found, wanted)


def test_tables_as_indices_and_with_indices_at_run_time():
    large, twiddles = np.arange(1 << 21).astype(np.int8)[::-1], np.exp(1j * X[0, 0])

    def index(x, rows, small):
        i = rows[1, 0]
        tables = X[i], X[2, i, ::2], X[ROWS, 1, COLUMNS], large[rows * 123_457], large[i]
        return *tables, x[ROWS], x[..., COLUMNS], x[small, i], twiddles[rows], twiddles[1:] * 1

    assert_as_numpy(index, X, ROWS, np.uint8([4, 0]))
    assert_refused(lambda x: x[COLUMNS + 0 > 0], "boolean mask", X)
    assert_refused(lambda x: x[:3][ROWS], "Index 4 is out of bounds for axis 0", X)
