"""gradcheck of each operation of the tile language. test_numpy_layer.py has NumPy's functions."""

import math

import pytest
import torch
from derivatives import Out, gradcheck, gradients, normal
from gradients.expressions import batches, check_expressions
from support import DEVICE

import numba_tile as ct
from numba_tile.language.core.base import Operation
from numba_tile.language.core.elementwise import TABLE
from numba_tile.transforms.autodiff.rules.partials import PARTIALS, STEPWISE
from numba_tile.transforms.autodiff.rules.tangents import TANGENTS

# Operands, and the rows of the table in whose domain they are.
DOMAINS = {
    "x, y": "add sub mul atan2 hypot minimum maximum minimum_or_nan maximum_or_nan",
    "4 * x, ct.where(y > 0, p, -p)": "truediv floordiv mod fmod",
    "3 * u": "negative abs floor ceil rint trunc logb cbrt exp exp2 expm1",
    "x": "sin cos sinh cosh tanh atan asinh erf erfc",
    "p": "sqrt rsqrt log log2 log10",
    "u": "tan asin acos atanh log1p",
    "ct.floor(2 * x) + 0.5 + u / 3": "tgamma lgamma",
    "1 + p": "acosh",
    "p, x": "pow",
    "x, ct.floor(3 * u)": "ldexp",
}
OPERANDS = {name: operands for operands, names in DOMAINS.items() for name in names.split()}
INTEGER_ROWS = [
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
    "invert",
    "integer_power",
    "gcd",
    "count_bits",
]
MADE_AFTER_DIFFERENTIATION = ["mul_or_zero", "in_base_two"]


def test_every_row_of_floats_has_a_rule_and_a_check():
    rows = {name for name, row in TABLE.items() if not row.gives_bool}
    rows -= {*INTEGER_ROWS, *MADE_AFTER_DIFFERENTIATION}
    assert rows == {*PARTIALS, *STEPWISE} == set(OPERANDS)


def kinds_of(base):
    return {kind for child in base.__subclasses__() for kind in (child, *kinds_of(child))}


def test_every_operation_has_a_rule_or_a_reason_for_none():
    reasons = {
        "abstract": "Pure Effect Composite Pinned Combining Access TiledAccess IndexedAccess",
        "repeated on the gradient": "Load Store Gather Scatter Atomic ListItem SliceArray"
        " StepArray ChooseAxes FlatArray",
        "expanded first": "ScaledMma",
        "refused": "Bitcast Map Simt",
        "has no float operand": "Literal Undefined Iota Table ConstantArray BlockId NumBlocks"
        " Extent Stride ListLength AssumeDivisible CountsFromEnd RuleCotangent",
        "has no result": "Print Assert Return AfterSimt LetLaterGridStart WaitForEarlierGrid",
    }
    without = set()
    for kind in kinds_of(Operation):
        try:
            TANGENTS.of(kind)
        except NotImplementedError:
            without |= {kind.__name__} if ".language." in kind.__module__ else set()
    assert without == set(" ".join(reasons.values()).split())


ROW = """
from numba_tile.extending import traced
from numba_tile.language.arithmetic import elementwise

row = traced(lambda name, *tiles: elementwise(name, *tiles))
"""


@pytest.mark.parametrize("batch", batches([f"row({n!r}, {x})" for n, x in OPERANDS.items()]))
def test_the_table(batch, tmp_path):
    check_expressions(batch, tmp_path, lanewise=True, helpers=ROW)


LANEWISE = """
ct.where(x > y, x * y, ct.sin(y)); ct.where(x > 0, ct.sqrt(x), 0); ct.where(x > 0, 1.0, ct.log(-x))
x**3; p**-1.5; 2.0**x; x**0; x * x[:1, :1]
x.astype(ct.int32) * y; (x > 0) * y; x.astype(ct.complex128) * z; ct.bitcast(x, ct.float64)
max(x, y, u), min(x, 0.25); (lambda a: a * y)(x); ct.full((3, 5), x[0, 0], ct.float64)
ct.add(x, y, rounding_mode=ct.RoundingMode.RZ); ct.truediv(x, p, rounding_mode=ct.RoundingMode.RM)
zeros**2.0; zeros**1; zeros**9; zeros ** ct.full((3, 5), 1.0, ct.float64); zeros ** ct.floor(p)
(zeros * zeros) ** (p + 1); zeros * nothing; zeros / p; ct.atan2(nothing, p), ct.atan2(p, nothing)
ct.maximum(x, x); ct.minimum(zeros, zeros * 1)
"""


@pytest.mark.parametrize("batch", batches(LANEWISE))
def test_choices_casts_and_powers(batch, tmp_path):
    check_expressions(batch, tmp_path, lanewise=True)


COMBINERS = """
def affine(a, b, c, d):
    return a * c, b * c + d

def log_sum(a, b):
    top = ct.maximum(a, b)
    return top + ct.log(ct.exp(a - top) + ct.exp(b - top))

def softmax_state(m, s, n, r):
    top = ct.maximum(m, n)
    return top, s * ct.exp(m - top) + r * ct.exp(n - top)

def with_index(a, i, b, j):
    return ct.where(a >= b, a, b), ct.where(a >= b, i, j)

def segmented(a, starts, b, restarts):
    return ct.where(restarts, b, a + b), starts | restarts

def matrices(a, b, c, d, e, f, g, h):
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h

def scaled(k):
    return lambda a, b: a + b + k * a * b

def columns():
    return ct.broadcast_to(ct.arange(5, dtype=ct.int32), (3, 5))
"""
COLLECTIVE = """
ct.sum(x * y); ct.sum(t, (0, 2), keepdims=True); ct.max(x, 1); ct.min(x, 0); ct.max(t)
ct.max(x, 0, propagate_nan=True); ct.argmax(x, 1) * y[:, 0]; ct.sum(x[:1], 0)
ct.prod(x[:2, :4], 1); ct.prod(zeros[:, :4], 1); ct.prod(zeros, 0); ct.prod(t[:, :2, :3])
ct.cumsum(x, 1); ct.cumsum(t, 1, reverse=True); ct.cumprod(zeros, 1)
ct.cumprod(x[:2, :4], 0, reverse=True); ct.cumprod(x[:1], 0)
ct.scan((x, y), 1, affine, (1, 0)); ct.scan((zeros, y), 0, affine, (1, 0), reverse=True)
ct.reduce((x[:, :4], y[:, :4]), 1, affine, (1, 0)); ct.scan(x, 1, log_sum, -1e30)
ct.reduce((x, p), 1, softmax_state, (-1e30, 0)); ct.scan(x, 1, ct.maximum, -math.inf)
ct.reduce((x, columns()), 1, with_index, (-math.inf, 0))[0]
ct.scan((x, y > 0), 1, segmented, (0, False))[0]
ct.scan(x, 1, scaled(y[0, 0]), 0); ct.reduce(u, 0, scaled(y[0, 1]), 0)
ct.scan(ct.ones((3, 5), ct.float64), 1, scaled(u[0, 0]), 0, reverse=True)
ct.scan((x, y, u, p), 1, matrices, (1, 0, 0, 1))
ct.scan((x, ct.ones((3, 5), ct.float64)), 1, affine, (1, 0))[1]
ct.reduce(x, 1, lambda a, b: b + a, 0); ct.reduce(x, 1, lambda a, b: min(a, b), math.inf)
ct.sort(x); ct.sort(t, 1, descending=True); ct.topk(x, 2)[0]; ct.topk(x, 2, 0, descending=False)[0]
x[0][ct.argsort(y[0])]
x @ y.T; x.T @ x; x @ y[0]; x[:, 0] @ y; x[0] @ y[1]; t @ x.T; t @ ct.transpose(t, 1, 2)
ct.mma(x, y.T, p[:, :3]); ct.mma(t, y.T, t[:, :, 1:4]); ct.mma(ct.exp(x), ct.sin(y).T, x @ x.T)
ct.mma(ct.ones((3, 2), ct.float64), ct.ones((2, 5), ct.float64), x)
ct.sum(z, 1); ct.prod(z[:2, :4], 0); ct.cumsum(z, 1); ct.cumprod(disc, 1); z @ w.T; z @ x.T
ct.scan(z / 4, 1, lambda a, b: np.log(np.exp(a) + np.exp(b)), -1e30)
z * np.exp(2j * np.pi * ct.arange(5) / 5) * cmath.sqrt(2j) * cmath.exp(1j * ct.bid(0) / 3)
ct.scan((z, w), 1, affine, (1, 0)); ct.mma(z, w.T, z[:, :3]); ct.reduce(z, 0, scaled(w[0, 0]), 0)
"""


@pytest.mark.parametrize("batch", batches(COLLECTIVE))
def test_reductions_scans_sorts_and_products(batch, tmp_path):
    check_expressions(batch, tmp_path, helpers=COMBINERS)


MOVES = """
x.reshape((5, 3)); t.reshape((3, 10)); x.reshape((-1,)); ct.permute(t, (2, 0, 1))[:3]; x.transpose()
ct.broadcast_to(x[:, :1], (2, 3, 7)); ct.expand_dims(x, 1); x[0, 0] * t
x[1:, 1:4]; x[::2, 1::3]; x[::-1]; x[:, 3:0:-2]; t[1, ..., None, 2]; x[-1, -2]; x[1:2]; t[:, 2:, :1]
x[ct.bid(0)]; x[:, ct.bid(0) + 1]; x[ct.bid(0) - 2, ct.bid(0)]; x[:, ct.arange(7) % 3]
x[ct.arange(4)[:, None] % 3, ct.arange(3) * 2]; t[ct.arange(3) % 2, :, ct.arange(3)]
ct.cat((x, y), 0); ct.cat((x, y[:, :2], x), 1); ct.cat((x, ct.zeros((2, 5), ct.float64)), 0)
ct.extract(t, (1, 0, 0), (1, 3, 5)); ct.extract(x, (ct.bid(0), 0), (1, 5))
ct.extract(x[:, :4], (1, ct.bid(0)), (1, 2)); ct.extract(x, (ct.bid(0), 2), ())
ct.insert(x, (1, 0), y[:1]); ct.insert(x, (0, ct.bid(0)), y[:, 1:2]); ct.insert(x, (1, 1), 2.0)
z[::-1, 1:].T; ct.cat((z, w), 1); z[:, ct.arange(4) // 2]; ct.where(x > 0, z, y); z.reshape((5, 3))
"""
ACCESSES = """
x_array.tiled_view((3, 3), padding_mode=ZERO).load((ct.bid(0), 1)), x
x_array.tiled_view((3, 3), padding_mode=ZERO, traversal_steps=(2, 1)).load((ct.bid(0), 2)), x
x_array.tiled_view((1, 2), padding_mode=ZERO, traversal_steps=(2, 3)).load((ct.bid(0), 1)), x
ct.load(y_array, (0, ct.bid(0)), (3, 3), order="F", padding_mode=ZERO), y
ct.load(y_array, offset=(-1, ct.bid(0)), shape=(7, 6), padding_mode=ct.PaddingMode.REFLECT), y
ct.load_advanced_indexing(p_array, (ct.arange(3) * 3 % 7, ct.Slice(1, 5)), padding_mode=ZERO), p
ct.gather(z_array, (ct.arange(6)[:, None] // 2, ct.arange(5) - ct.bid(0))), z
ct.load(t_array[1, ::-2].slice(1, 1, 4), (ct.bid(0), 0), (2, 3), padding_mode=ZERO), t
"""


@pytest.mark.parametrize("batch", batches(MOVES) + batches(ACCESSES))
def test_moves(batch, tmp_path):
    check_expressions(batch, tmp_path, helpers="ZERO = ct.PaddingMode.ZERO\n")


def test_stores_through_views_and_index_tiles():
    @ct.kernel
    def stores(x, spaced, rows):
        tile = ct.sin(ct.load(x, (ct.bid(0), 0), (3, 5), padding_mode=ct.PaddingMode.ZERO))
        spaced.tiled_view((3, 5), traversal_steps=(4, 5)).store((ct.bid(0), 0), tile)
        index = (ct.bid(0) * 3 + ct.arange(3)) * 2 % 7, ct.Slice(1, 5)
        ct.store_advanced_indexing(rows, index, tile * tile)

    gradcheck(stores, normal(5, 4), Out(6, 4), Out(6, 5), grid=(2,))


def test_picking_from_a_tile_of_more_elements_than_a_histogram_has_bins():
    @ct.kernel
    def picks(x, out):
        ct.store(out, (0,), ct.load(x, (0,), (4100,))[ct.arange(50) // 2 * 1366 % 4100])

    gradcheck(picks, normal(4100), Out(50))


def test_ties_share_a_gradient_and_kinks_have_none():
    @ct.kernel
    def kinks(x, y, a, b, c, largest, larger, lengths):
        ct.store(largest, (0,), ct.max(ct.load(x, (0,), (5,))))
        ct.store(larger, (0,), ct.maximum(ct.load(y, (0,), (5,)), 1))
        first, second, third = (
            ct.load(a, (0,), (5,)),
            ct.load(b, (0,), (5,)),
            ct.load(c, (0,), (5,)),
        )
        lengths_of_zeros = abs(first) + math.hypot(second, second) + ct.sqrt(ct.sum(third * third))
        ct.store(lengths, (0,), lengths_of_zeros)

    x = torch.tensor([3, 1, 3, 0, 3], dtype=torch.float64, device=DEVICE)
    of_x, of_y, *at_zero = gradients(kinks, x, x, *[0 * x] * 3, Out(1), Out(5), Out(5))
    torch.testing.assert_close(of_x, (x == 3).double() / 3)
    torch.testing.assert_close(of_y, x.new_tensor([1, 0.5, 1, 0, 1]))
    torch.testing.assert_close(at_zero, [0 * x] * 3)
