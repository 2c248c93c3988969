"""Gaussian elimination on square matrices, which are the last two axes of a tile.

Each step takes a multiple of one row from the others. The steps are a real loop, so a large matrix
compiles as quickly as a small one. If the rows are short, each thread has one, and a warp works on
its matrices alone: a step is then a shuffle and a multiply-add for each column, with no barrier.

A vector with an element for each row is a tile whose last axis has size 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import language as ct
from ..extending import traced
from ..language.casts import cast, to_bits
from ..language.complex_numbers.parts import on_each_part
from ..language.complex_values import ComplexTile
from ..language.creation import positions
from ..language.dtypes import bool_, int32
from ..language.machine import current_machine
from ..language.rows import map_rows, take_along
from ..language.values import Tile
from .rearranging import diagonal_numbers

_LONGEST_OWN_ROW = 32
State = tuple[Tile, ...]


def _loop(step: Callable[..., State], count: int, state: State) -> State:
    """This is ordinary tile code, and so is not unrolled."""
    for k in range(count):
        state = step(k, *state)
    return state


def _repeat(step: Callable[..., State], count: int, *state: Tile) -> State:
    return current_machine().call(_loop, step, count, state)


def _on_parts(function: Callable[..., Tile], x: Tile) -> Tile:
    return on_each_part(function)(x) if x.dtype.is_complex else function(x)


def _with_own_rows(x: Tile) -> Tile:
    """The same elements. Mapping each row to itself puts it in one thread's registers."""
    return (
        _on_parts(lambda part: map_rows(list, part), x)
        if max(x.shape[-2:]) <= _LONGEST_OWN_ROW
        else x
    )


def _row(x: Tile, index: Any) -> Tile:
    return _on_parts(lambda part: take_along(part, cast(index, int32), -2), x)


def _column(x: Tile, index: Any) -> Tile:
    return _on_parts(lambda part: take_along(part, cast(index, int32), -1), x)


def _row_numbers(x: Tile) -> Tile:
    return positions(x.shape, x.ndim - 2)


def _vector_of_zeros(x: Tile, dtype: Any) -> Tile:
    return ct.zeros((*x.shape[:-1], 1), dtype)


def _rough_size(x: Tile) -> Tile:
    return ct.abs(x.real) + ct.abs(x.imag) if isinstance(x, ComplexTile) else ct.abs(x)


def _real_part(x: Tile) -> Tile:
    return x.real if isinstance(x, ComplexTile) else x


def _pivot_row(column: Tile, is_free: Tile) -> Tile:
    """The free row whose element is largest, as far as the bits above the row's number tell.

    The number takes the place of the lowest bits, so that one maximum finds both. The size is
    rounded up, so that nothing ties with zero.
    """
    last = column.shape[-2] - 1
    low = (1 << last.bit_length()) - 1
    size = to_bits(_rough_size(column))
    key = ((size + low) | low) - cast(_row_numbers(column), size.dtype)
    best = ct.max(ct.where(is_free, key, 0), -2, keepdims=True)
    return low - cast(best & low, int32)


class Factors(NamedTuple):
    """Rows are never swapped. Row `k` of the triangle is row `order[k]` of `upper`."""

    upper: Tile  # What is below the triangle means nothing.
    right: Tile  # the right side, after the same steps
    order: Tile
    pivots: Tile  # with signs that make their product the determinant


@traced
def _eliminate(
    k: Tile, a: Tile, right: Tile, order: Tile, pivots: Tile, is_free: Tile, is_odd: Tile
) -> State:
    rows, column = _row_numbers(a), _column(a, k)
    chosen = _pivot_row(column, is_free)
    pivot = _row(column, chosen)
    is_free &= rows != chosen
    multiples = ct.where(is_free & (pivot != 0), column / pivot, 0)
    return (
        a - multiples * _row(a, chosen),
        right - multiples * _row(right, chosen),
        ct.where(rows == k, chosen, order),
        ct.where(rows == k, pivot, pivots),
        is_free,
        is_odd ^ (is_free & (rows < chosen)),  # Each row that is overtaken counts as one swap.
    )


def factorise(a: Tile, right: Tile | None = None) -> Factors:
    """Eliminates with partial pivoting. `right` has the same batch axes and rows as `a`."""
    zeros, none = _vector_of_zeros(a, a.dtype), _vector_of_zeros(a, bool_)
    a, right = _with_own_rows(a), zeros if right is None else _with_own_rows(right)
    state = a, right, _vector_of_zeros(a, int32), zeros, ~none, none
    upper, right, order, pivots, _, is_odd = _repeat(_eliminate, a.shape[-1], *state)
    return Factors(upper, right, order, ct.where(is_odd, -pivots, pivots))


@traced
def _eliminate_largest(_: Tile, is_left: Tile, a: Tile, *others: Tile) -> State:
    """A step in the column that has the largest free element. `is_left` says which are unused."""
    sizes = ct.max(ct.where(others[-2], _rough_size(a), 0), -2, keepdims=True)
    k, columns = _pivot_row(ct.transpose(sizes, -2, -1), is_left), _row_numbers(a)
    *state, is_odd = current_machine().call(_eliminate, k, a, *others)
    is_left &= columns != k
    return is_left, *state, is_odd ^ (is_left & (columns < k))


def complete_pivots(a: Tile) -> Tile:
    """Like those of `factorise`, but a pivot is zero only once all that is left of `a` is.

    A step at a zero pivot does nothing, and so loses a derivative. Here that happens last, or with
    several zero pivots, and then their product has the determinant's derivative all the same.
    """
    zeros, none = _vector_of_zeros(a, a.dtype), _vector_of_zeros(a, bool_)
    state = ~none, _with_own_rows(a), zeros, _vector_of_zeros(a, int32), zeros, ~none, none
    *_, pivots, _, is_odd = _repeat(_eliminate_largest, a.shape[-1], *state)
    return ct.where(is_odd, -pivots, pivots)


@traced
def _substitute(done: Tile, upper: Tile, right: Tile, order: Tile, solution: Tile) -> State:
    k = upper.shape[-1] - 1 - done
    column, chosen = _column(upper, k), _row(order, k)
    found = _row(right, chosen) / _row(column, chosen)
    return upper, right - column * found, order, ct.where(_row_numbers(upper) == k, found, solution)


def solution(a: Tile, right: Tile) -> Tile:
    upper, right, order, _ = factorise(a, right)
    return _repeat(_substitute, a.shape[-1], upper, right, order, right)[-1]


@traced
def _eliminate_in_order(k: Tile, a: Tile, pivots: Tile) -> State:
    rows, column = _row_numbers(a), _column(a, k)
    pivot = _row(_real_part(column), k)
    rest = ct.where(rows > k, a - column / pivot * _row(a, k), a)
    return rest, ct.where(rows == k, pivot, pivots)


def upper_cholesky_factor(a: Tile) -> Tile:
    """`a` must be Hermitian. With no pivoting, elimination leaves the factor with scaled rows."""
    state = _with_own_rows(a), _vector_of_zeros(a, a.dtype.part)
    upper, pivots = _repeat(_eliminate_in_order, a.shape[-1], *state)
    roots, offsets = ct.sqrt(pivots), diagonal_numbers(*a.shape[-2:])
    return ct.where(offsets > 0, upper / roots, ct.where(offsets == 0, roots, 0))
