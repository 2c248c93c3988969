"""Compares each function and method of whole arrays with NumPy's own, in values and in dtypes.

A family draws its arguments, and gives a function with many results, since compiling is the cost.
Most floats are small multiples of a half, so that a sum is exact in whatever order it is taken.
"""

import inspect
import re

import numpy as np
import pytest
from against_numpy import assert_as_numpy
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

MODULES = (
    *("axes", "counting", "creation", "joining", "methods", "products", "rearranging"),
    *("reductions", "searching", "statistics", "ufunc_methods"),
)
FLOATS, INTEGERS = "fed", "ibBhHIqQ"
FAMILIES = []
HAS_NUMPY_2_1 = hasattr(np, "unstack")


def family(ulps=0, atol=0):
    def register(function):
        FAMILIES.append(pytest.param(function, ulps, atol, id=function.__name__))
        return function

    return register


class Draw:
    """The first of each list of choices is the one that Hypothesis starts with."""

    def __init__(self, data):
        self.data = data
        self.rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))

    def choice(self, choices):
        return self.data.draw(st.sampled_from(list(choices)))

    def dtype(self, codes=FLOATS + INTEGERS + "?"):
        return np.dtype(np.dtype(self.choice(codes)).name)

    def shape(self, ranks=(2, 1, 3), sizes=(3, 5, 6, 7, 1, 2, 4, 12)):
        rank = self.choice(ranks)
        return tuple(self.choice(sizes[axis:] + sizes[:axis]) for axis in range(rank))

    def axis(self, rank):
        return self.choice(range(-rank, rank))

    def axes(self, rank):
        return self.choice([self.axis(rank), None, (-1, 0)[:rank], tuple(range(1, rank))])

    def flag(self):
        return self.choice([False, True])

    def array(self, shape, dtype=None, *, finite=False, small=False):
        """Integers fill their range unless `small`. Floats have NaNs and infinities, if allowed."""
        dtype = self.dtype() if dtype is None else np.dtype(dtype)
        if dtype.kind == "b":
            return self.rng.random(shape) < self.choice([0.5, 0.05, 0.95])
        if dtype.kind in "iu":
            least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
            if small or self.flag():
                least, greatest = max(least, -4), 4
            return self.rng.integers(least, greatest, shape, dtype, endpoint=True)
        values = self.rng.integers(-4, 5, shape) / 2
        is_special = self.rng.random(shape) < (0 if finite else self.choice([0.1, 0, 0.6]))
        specials = self.rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
        return np.where(is_special, specials, values).astype(dtype)


@family()
def sums_and_extremes(draw):
    x = draw.array(draw.shape())
    axis, keep, one = draw.axes(x.ndim), draw.flag(), draw.choice([draw.axis(x.ndim), None])
    return lambda x, mask: (
        *(np.sum(x, axis, keepdims=keep), x.sum(axis), np.nansum(x, axis=axis, keepdims=keep)),
        *(np.max(x, axis, keepdims=keep), np.amax(x), x.max(axis), np.nanmax(x, axis)),
        *(np.min(x, axis, keepdims=keep), np.amin(x), x.min(axis), np.nanmin(x, axis)),
        *(np.argmax(x, one, keepdims=keep), x.argmax(one), np.argmin(x, one), x.argmin()),
        *(np.all(x, axis, keepdims=keep), x.all(), np.any(x, axis, keepdims=keep), x.any(axis)),
        np.count_nonzero(x, (0,), keepdims=keep),
        np.sum(x, axis, initial=1, where=mask),
        np.max(x, axis, initial=1, where=mask),
        *(np.all(x, axis, where=mask), np.any(x, axis, where=mask)),
        *(np.sum(mask, 0, np.int8), np.sum(mask, 0, bool), np.sum(mask, dtype="float32")),
    ), x, draw.array(x.shape[-1:], bool)  # fmt: skip


@family()
def running_totals(draw):
    x = draw.array(draw.shape())
    axis, keep, along = draw.axes(x.ndim), draw.flag(), draw.axis(x.ndim)
    one, order = draw.choice([along, None]), draw.choice([1, 2])
    # Only a product of ones stays exact, however many there are.
    y = np.where(np.isfinite(x), np.sign(x), x) if x.dtype.kind == "f" else x
    return lambda x, y: (
        *(np.prod(y, axis, keepdims=keep), y.prod(), np.nanprod(y, axis)),
        *(np.cumsum(x, one), x.cumsum(along), np.cumprod(y, one), y.cumprod(along)),
        np.cumulative_sum(x, axis=along, include_initial=keep) if HAS_NUMPY_2_1 else x,
        np.cumulative_prod(y, axis=along, include_initial=not keep) if HAS_NUMPY_2_1 else y,
        *(np.diff(x, order, along, append=x, prepend=x.max()), np.diff(x, prepend=0)),
    ), x, y  # fmt: skip


@family(ulps=16)
def statistics(draw):
    x = draw.array(draw.shape(), small=True)
    axis, keep, along = draw.axes(x.ndim), draw.flag(), draw.axis(x.ndim)
    weights = 1 + np.abs(draw.array((x.shape[along],), draw.dtype("fed"), finite=True))
    return lambda x, weights, mask: (
        *(np.mean(x, axis, keepdims=keep), x.mean(), np.mean(x, axis, np.float64, where=mask)),
        *(np.var(x, axis, ddof=1, keepdims=keep), x.var(), np.var(x, axis, where=mask)),
        *(np.std(x, axis, correction=0.5, keepdims=keep), x.std(axis)),
        *(np.nanmean(x, axis, keepdims=keep), np.median(x, along, keepdims=keep), np.median(x)),
        *np.average(x, along, weights, returned=True, keepdims=keep),
        *(np.average(x, axis), np.ptp(np.add(x, 0), axis, keepdims=keep)),
        *(np.allclose(x, x), np.allclose(x, np.add(x, 0.5), atol=1, equal_nan=True)),
        *(np.array_equal(x, x), np.array_equal(x, x, True), np.array_equal(x, np.flip(x))),
    ), x, weights, draw.array(x.shape, bool)  # fmt: skip


@family()
def methods_of_ufuncs(draw):
    x = draw.array(draw.shape())
    n = draw.array(x.shape, draw.dtype(INTEGERS + "?"))
    axis, keep, along = draw.axes(x.ndim), draw.flag(), draw.axis(x.ndim)
    return lambda x, n: (
        *(np.add.reduce(x), np.add.accumulate(x, along)),
        *(np.multiply.reduce(n, axis, keepdims=keep), np.multiply.accumulate(n)),
        *(np.maximum.reduce(x, axis, keepdims=keep), np.maximum.accumulate(x, along)),
        *(np.minimum.reduce(x), np.minimum.accumulate(x)),
        *(np.fmax.reduce(x), np.fmax.accumulate(x), np.fmin.reduce(x), np.fmin.accumulate(x)),
        *(np.bitwise_and.reduce(n, axis), np.bitwise_and.accumulate(n)),
        *(np.bitwise_or.reduce(n), np.bitwise_or.accumulate(n, along)),
        *(np.bitwise_xor.reduce(n), np.bitwise_xor.accumulate(n)),
        *(np.logical_and.reduce(x, axis), np.logical_and.accumulate(x)),
        *(np.logical_or.reduce(x), np.logical_or.accumulate(x, along)),
        *(np.logical_xor.reduce(x), np.logical_xor.accumulate(x)),
    ), x, n  # fmt: skip


@family(ulps=4)
def outer_forms_of_ufuncs(draw):
    x, y = draw.array(draw.shape((2, 1))), draw.array(draw.shape((1,)), draw.dtype(FLOATS))
    n = draw.array(draw.shape((1,)), draw.dtype(INTEGERS))
    return lambda x, y, n: (
        *(np.add.outer(x, y), np.subtract.outer(x, y), np.multiply.outer(y, x)),
        *(np.divide.outer(x, y), np.maximum.outer(x, y), np.minimum.outer(x, y)),
        *(np.equal.outer(x, y), np.not_equal.outer(x, y), np.less.outer(x, y)),
        *(np.less_equal.outer(x, y), np.greater.outer(x, y), np.greater_equal.outer(x, y)),
        *(np.logical_and.outer(x, y), np.logical_or.outer(x, y), np.logical_xor.outer(x, y)),
        *(np.bitwise_and.outer(n, n), np.bitwise_or.outer(n, n), np.bitwise_xor.outer(n, n)),
        *(np.hypot.outer(y, y), np.power.outer(y, y)),
    ), x, y, n  # fmt: skip


@family(ulps=2, atol=1e-15)
def creation(draw):
    x, (rows, columns) = draw.array(draw.shape()), draw.shape((2,))
    dtype, k, flag = draw.dtype().name, draw.choice([1, 0, -2]), draw.flag()
    start, step = draw.choice([2, -3, 0.25]), draw.choice([3, 1, 0.1, -2])
    indexing, v = draw.choice(["xy", "ij"]), draw.array((rows,), draw.dtype(FLOATS), finite=True)
    return lambda x, v: (
        *(np.zeros((rows, columns)), np.ones(rows, dtype), np.full((columns, rows), v)),
        *(np.full(rows, 7), np.full(rows, 0.1), np.full([rows, 2], 2.5, dtype)),
        *(np.zeros_like(x), np.ones_like(x, dtype, shape=rows), np.full_like(x, 2.5)),
        *(np.zeros_like(np.empty(rows, dtype)), np.zeros_like(np.empty_like(x))),
        *(np.arange(rows), np.arange(start, start + 4.5 * step, step)),
        *(np.arange(1, 9, 2, np.uint8), np.arange(0.5, 5, 1.5, int), np.arange(stop=3)),
        *(np.linspace(start, 7, rows, flag), *np.linspace(v, v.max(), 3, retstep=True)),
        *(np.linspace(v, 4, 5, axis=-1), np.linspace(-3, 3, 5, dtype=np.int16)),
        *(np.eye(rows, columns, k, dtype), np.identity(rows), np.tri(rows, columns, k)),
        *(np.tril(x, k), np.triu(x, k), np.diag(v, k), np.diag(np.outer(v, v))),
        *np.meshgrid(v, x, sparse=flag, indexing=indexing),
        *(np.indices((rows, columns)), *np.indices((rows, 2), np.int32, sparse=True)),
        *(np.array([[1, 2.5], [v[0], True]]), np.array([x, x]), np.array(v, ndmin=2)),
        *(np.asarray([1, 2, 3]), np.asanyarray(v, float), np.ascontiguousarray(x.T)),
        *(np.copy(x), x.copy()),
    ), x, v  # fmt: skip


@family()
def axes(draw):
    x = draw.array(draw.shape((3, 2)))
    first, second, order = draw.axis(x.ndim), draw.axis(x.ndim), draw.choice("FC")
    shuffled = tuple(draw.rng.permutation(x.ndim).tolist())
    return lambda x: (
        *(np.reshape(x, (-1, x.shape[0]), order=order), np.ravel(x, order), x.ravel(), x.flatten()),
        *(np.transpose(x), np.permute_dims(x, shuffled), np.matrix_transpose(x), x.T, x.mT),
        *(np.moveaxis(x, first, second), np.moveaxis(x, (0, 1), (-1, 0))),
        *(np.swapaxes(x, first, second), x.swapaxes(0, 1), np.linalg.matrix_transpose(x)),
        *(np.squeeze(x[:1]), x[:, None].squeeze(1), np.expand_dims(x, (0, -1))),
        *(np.broadcast_to(x, (2, *x.shape)), *np.broadcast_arrays(x[:1], x[:, :1])),
        *(np.atleast_1d(x.max()), *np.atleast_2d(x[0], x), np.atleast_3d(x[0])),
        np.array([*np.shape(x), np.ndim(x), np.size(x), np.size(x, 1), x.size]),
        np.array([*np.broadcast_shapes(x.shape, (2, 1, 1, 1)), x.itemsize, x.nbytes]),
        *(x.view(np.uint8), x.view(np.int8).view(x.dtype)),
    ), x  # fmt: skip


@family()
def joining(draw):
    x = draw.array(draw.shape())
    y, axis, v = draw.array(x.shape), draw.axis(x.ndim), draw.array((x.shape[0],))
    return lambda x, y, v: (
        *(np.concatenate([x, y, x], axis), np.concat((x, v), axis=None), np.append(x, y, axis)),
        *(np.stack([x, y], axis), np.stack(x, -1), np.append(v, 1)),
        *(np.hstack([x, y]), np.vstack([x, y]), np.dstack([x, y]), np.column_stack([v, v])),
        *(np.unstack(x, axis=axis)[-2:] if HAS_NUMPY_2_1 else ()),
        *(*np.split(np.stack([x, x]), 2), *np.split(np.append(v, v), [1])),
        *np.array_split(x, min(x.shape[axis], 2), axis),
        *(*np.hsplit(np.hstack([x, y]), 2), *np.vsplit(np.vstack([x, y]), 2)),
    ), x, y, v  # fmt: skip


@family()
def rearranging(draw):
    x, m = draw.array(draw.shape()), draw.array(draw.shape((2, 3), (3, 5, 4, 6)))
    axis, some, k = draw.axis(x.ndim), draw.axes(x.ndim), draw.choice([1, 0, -2, 2])
    counts = (2, *draw.rng.integers(0, 3, x.shape[axis] - 1).tolist())
    widths = draw.choice([(1, 2), 1, ((0, 9),), ((2, 0), (1, 1), (0, 3))[: x.ndim]])
    mode = draw.choice(["reflect", "edge", "wrap", "symmetric"])
    return lambda x, m, shift: (
        *(np.flip(x, some), np.flipud(x), np.fliplr(m), np.rot90(m, k), np.rot90(m, -1, (1, 0))),
        *(np.roll(x, k, axis), np.roll(x, 4), np.roll(m, (1, -7), (0, 1)), np.roll(m, k, (1, 0))),
        *(np.roll(x, shift, axis), np.tile(x, (2, 3)), np.tile(x, 2)),
        *(np.repeat(x, 3, axis), x.repeat(2), np.repeat(x, counts, axis)),
        *(np.pad(x, widths), np.pad(x, widths, constant_values=(1, 2)), np.pad(x, widths, mode)),
        *(np.diagonal(m, k), m.diagonal(0, -1, 0), np.trace(m, k), m.trace(0, -1, 0)),
    ), x, m, draw.array((), draw.dtype("ibq"))  # fmt: skip


@family()
def searching(draw):
    x = draw.array(draw.shape())
    axis, side = draw.axis(x.ndim), draw.choice(["left", "right"])
    one, mode = draw.choice([axis, None]), draw.choice(["wrap", "clip"])
    table = np.sort(draw.array((draw.choice([21, 1, 4, 7]),)))
    edges = np.sort(draw.array((5,), draw.dtype(FLOATS), finite=True))[:: draw.choice([1, -1])]
    size, flag = x.shape[axis], draw.flag()
    index = draw.rng.integers(-size, size, (2, 3), draw.dtype("ibq"))
    return lambda x, table, edges, index: (
        *(np.sort(x, one), np.argsort(x, one, stable=True), x.argsort(kind="stable")),
        *(np.take(x, index, axis), x.take((0, -1)), np.take(x, index * 3, one, mode=mode)),
        np.take_along_axis(x, np.argmax(x, axis, keepdims=True), axis),
        *(np.searchsorted(table, x, side), table.searchsorted(x[0])),
        np.searchsorted(edges, x, sorter=np.argsort(edges)),
        *(np.digitize(x, edges, flag), np.isin(x, table, invert=flag), np.isin(x, [1, 2])),
    ), x, table, edges.copy(), index  # fmt: skip


@family()
def products(draw):
    rows, depth, columns = draw.shape((3,))
    dtype = draw.dtype()
    x = draw.array((*draw.choice([(), (2,), (3, 1)]), rows, depth), dtype, small=dtype.kind == "f")
    y = draw.array((*draw.choice([(), (2,)]), depth, columns), dtype)
    v = draw.array((depth,), dtype if dtype.kind != "f" else draw.dtype(FLOATS))
    return lambda x, y, v: (
        *(np.matmul(x, y), np.matmul(x, v), np.matmul(v, y), np.matmul(v, v)),
        *(np.dot(x, y), x.dot(v), np.dot(v, 2), np.inner(x, x), np.outer(v, y)),
        *(np.vecdot(x, v), np.vdot(x, x), np.tensordot(x, y, ((-1,), (-2,)))),
        *(np.tensordot(v, y, 0), np.tensordot(x, x, x.ndim)),
    ), x, y, v  # fmt: skip


@family()
def einstein_sums(draw):
    (rows, depth), dtype = draw.shape((2,), (3, 5, 4, 2)), draw.dtype("fdiq")
    x, y = (draw.array(shape, dtype, finite=True) for shape in [(2, rows, depth), (depth, depth)])
    return lambda x, y: (
        *(np.einsum("bij,jk->kbi", x, y), np.einsum("...j,...j", x, x), np.einsum("ii", y)),
        *(np.einsum("bij, jj, bkl -> ik", x, y, x), np.einsum("ji", y), np.einsum("i...->...", x)),
    ), x, y  # fmt: skip


@family(ulps=4)
def counting(draw):
    bins, size = draw.choice([(7, 300), (1, 5), (256, 1), (5000, 70), (33, 1000)])
    whole = np.abs(draw.array((size,), draw.dtype("iBq?"), small=True).astype(int)) * (bins // 5)
    whole = whole.astype(draw.dtype("iHq"))
    x, weights = (
        draw.array((size, 3)),
        draw.array((size, 3), draw.dtype("fdh"), finite=True, small=True),
    )
    low, high = draw.choice([(-1.5, 2), (0, 1), (1, 1), (-100, 300.1)])
    edges = np.unique(draw.array((6,), draw.dtype("fd"), finite=True).tolist() + [-1, 3])
    y = draw.array((size,), draw.dtype("fdi"), finite=True, small=True)
    return lambda whole, x, weights, edges, y: (
        *(np.bincount(whole, minlength=bins), np.bincount(whole, weights[:, 0], bins)),
        *np.histogram(x, min(bins, 33), (low, high)),
        *np.histogram(x, 4, range=(low, high), weights=weights),
        *(*np.histogram(x, edges), *np.histogram(x, [-1, 0, 0, 2])),
        *np.histogram(y, density=True),
    ), whole, x, weights, edges, y  # fmt: skip


@family()
def builtins(draw):
    x = draw.array(draw.shape((1, 2)))
    return lambda x: (
        *(sum(x), sum(x, 0.5), any(np.ravel(x)), all(np.ravel(x))),
        *(sum((x.sum(), x.sum())), any((x.max() > 1, False)), all((x.min(), 1))),
    ), x  # fmt: skip


@pytest.mark.parametrize("make, ulps, atol", FAMILIES)
def test_family(make, ulps, atol, tile_mode):
    @settings(
        max_examples=6 if tile_mode == "simulator" else 2,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def check(data):
        assert_as_numpy(*make(Draw(data)), ulps=ulps, atol=atol)

    check()


def _is_ours(template):
    return template._overload_func().__module__.rpartition(".")[2] in MODULES


def _spellings(function):
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return [f"np.{owner.__name__}.{function.__name__}("]
    modules = {"np": vars(np), "np.linalg": vars(np.linalg)}
    names = [
        f"{at}.{name}(" for at in modules for name, it in modules[at].items() if it is function
    ]
    return names or [f"({function.__name__}(", f" {function.__name__}("]


def test_nothing_is_left_out():
    from numba.core.typing.templates import builtin_registry

    from numba_tile.extending import TileType
    from numba_tile.frontend.overloads import templates_of
    from numba_tile.numpy_overloads import registry

    tested = "".join(inspect.getsource(each.values[0]) for each in FAMILIES)
    functions = [each for each in registry.FUNCTIONS if _is_ours(templates_of(each)[-1])]
    assert len(functions) > 100
    assert not [it for it in functions if not any(name in tested for name in _spellings(it))]
    members = [
        template._attr
        for template in builtin_registry.attributes
        if template.key is TileType and template._attr in registry.METHODS + registry.ATTRIBUTES
        if "numba_tile" in template._overload_func.__module__ and _is_ours(template)
    ]
    assert len(members) > 20
    assert not [name for name in members if not re.search(rf"(?<!np)\.{name}\b", tested)]
