"""Reductions and scans: the general ones, and the common ones written on top of them."""

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import TileTypeError
from . import checks
from .arithmetic import Rounding, elementwise, where
from .casts import as_tile, cast, cast_implicitly
from .combiners import record
from .core.collective import Combining, Field, Reduce, Scan
from .creation import positions
from .dtypes import DType, bool_, float32, int32
from .machine import BadArgument, apply, builtin, current_machine
from .markers import is_differentiating
from .maths import isnan
from .shapes import broadcast_together, permute, reshape
from .values import Tile, is_number, literal_of, loosen


def _combine(
    kind: type[Combining], x: Any, axis: Any, func: Any, identity: Any, **options: bool
) -> list[Tile]:
    name = "reduction" if kind is Reduce else "scan"
    if isinstance(x, tuple) and not x:
        raise BadArgument("x", "Expected at least one tile")
    tiles = broadcast_together(*map(as_tile, x if isinstance(x, tuple) else (x,)))
    identities = identity if isinstance(identity, tuple) else (identity,)
    if len(identities) != len(tiles):
        raise BadArgument("identity", f"Expected {len(tiles)} value(s), got {len(identities)}")
    literals = []
    for value, tile in zip(identities, tiles):
        if not is_number(loosen(value)):
            raise checks.unexpected("identity", "a scalar constant", value)
        literals.append(literal_of(cast_implicitly(loosen(value), tile.dtype, "identity")))
    axis = checks.axis(axis, tiles[0].ndim)
    combiner, captures = record(name, func, [tile.dtype for tile in tiles])
    bundle = apply(kind(axis, tuple(literals), combiner, **options), *tiles, *captures)
    return [apply(Field(index), bundle) for index in range(len(tiles))]


def _drop_axes(tile: Tile, axes: Sequence[int], keepdims: Any) -> Tile:
    if checks.boolean(keepdims, "keepdims"):
        return tile
    return reshape(tile, tuple(size for axis, size in enumerate(tile.shape) if axis not in axes))


@builtin
def reduce(x: Any, /, axis: int, func: Any, identity: Any, *, keepdims: bool = False) -> Any:
    """Combines the elements along `axis` with `func(left, right)`.

    `func` takes scalars. It must be associative, but need not commute. If `x` is a tuple of N
    tiles, `func` takes N left values and then N right ones and returns N, and `identity` is a
    tuple too.
    """
    results = _combine(Reduce, x, axis, func, identity)
    results = [_drop_axes(tile, [checks.axis(axis, tile.ndim)], keepdims) for tile in results]
    return tuple(results) if isinstance(x, tuple) else results[0]


@builtin
def scan(x: Any, /, axis: int, func: Any, identity: Any, *, reverse: bool = False) -> Any:
    """Gives each element `func` of all up to and including it, along `axis`.

    `x`, `func` and `identity` are as for `reduce`. With `reverse` the scan starts from the end.
    Either way, the first argument of `func` is what the scan met earlier.
    """
    results = _combine(Scan, x, axis, func, identity, reverse=checks.boolean(reverse, "reverse"))
    return tuple(results) if isinstance(x, tuple) else results[0]


def _arithmetic_tile(x: Any, kind: str) -> Tile:
    x = as_tile(x)
    if x.dtype.is_restricted:
        raise TileTypeError(f"Non-arithmetic dtype {x.dtype} is unsupported for {kind}")
    return cast(x, int32) if x.dtype is bool_ else x


def _widened(x: Tile) -> Tile:
    """16-bit floats are combined as float32, so that they are rounded only once."""
    return cast(x, float32) if x.dtype.is_float and x.dtype.bitwidth < 32 else x


def _identity(function: str, dtype: DType) -> float:
    if function in ("add", "mul"):
        return 1 if function == "mul" else -0.0 if dtype.is_float else 0
    if dtype.is_float and not function.endswith("_or_nan"):
        return math.nan  # An infinity would beat a row of NaNs.
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return greatest if function.startswith("min") else least


def _row(function: str, x: Tile, **options: Any) -> Callable[[Tile, Tile], Tile]:
    """A row of the element-wise table as a combiner, with its options checked against `x`."""
    elementwise(function, x, x, **options)
    return lambda left, right: elementwise(function, left, right, **options)


def _warn_if_narrow(name: str, x: Any) -> None:
    if isinstance(x, Tile) and x.dtype.is_integer and x.dtype.bitwidth < 32:
        current_machine().warn(
            f"{name}() of {x.dtype} gives {x.dtype}, so a result that does not fit wraps around."
            f" Widen the tile first: ct.{name}(x.astype(ct.int32), ...)."
        )


def join_bits(x: Tile, axis: Any) -> Tile:
    """The sum of integers that have no set bit in common, and so can't overflow."""
    return _reduce_by("add", x, axis, False)


def _reduce_by(function: str, x: Any, axis: Any, keepdims: Any, **options: Any) -> Tile:
    x = _arithmetic_tile(x, "reduction")
    given = range(x.ndim) if axis is None else checks.integers(axis, "axis")
    axes = [checks.axis(number, x.ndim) for number in given]
    for number in axes:
        if axes.count(number) > 1:
            raise TileTypeError(f"Repeated reduction axis {number}")
    combine, result = _row(function, x, **options), _widened(x)
    identity = _identity(function, x.dtype)
    if _must_merge_axes(function, x, axes):
        (result,) = _combine(Reduce, _merged(result, axes), -1, combine, identity, commutes=True)
        result = reshape(result, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
    else:
        for number in sorted(axes, reverse=True):
            (result,) = _combine(Reduce, result, number, combine, identity, commutes=True)
    return _drop_axes(cast(result, x.dtype), axes, keepdims)


def _must_merge_axes(function: str, x: Tile, axes: Sequence[int]) -> bool:
    """Taken one axis at a time, an extremum would share its gradient unequally among ties."""
    is_extremum = x.dtype.is_float and function.startswith(("maximum", "minimum"))
    return is_differentiating.get() and is_extremum and len([a for a in axes if x.shape[a] > 1]) > 1


def _merged(x: Tile, axes: Sequence[int]) -> Tile:
    """The tile with these axes made into one, which comes last."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return reshape(permute(x, (*others, *sorted(axes))), (*(x.shape[axis] for axis in others), -1))


@builtin
def sum(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    rounding_mode: Rounding = None,
    flush_to_zero: bool = False,
) -> Tile:
    """The sum along an axis, a tuple of axes, or all of them. Bools are counted in int32."""
    _warn_if_narrow("sum", x)
    return _reduce_by("add", x, axis, keepdims, rounding=rounding_mode, flush=flush_to_zero)


@builtin
def prod(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    rounding_mode: Rounding = None,
    flush_to_zero: bool = False,
) -> Tile:
    """The product along an axis, a tuple of axes, or all of them."""
    _warn_if_narrow("prod", x)
    return _reduce_by("mul", x, axis, keepdims, rounding=rounding_mode, flush=flush_to_zero)


def _extreme(function: str, x: Any, axis: Any, keepdims: Any, flush: Any, nan: Any) -> Tile:
    function += "_or_nan" * checks.boolean(nan, "propagate_nan")
    return cast(_reduce_by(function, x, axis, keepdims, flush=flush), as_tile(x).dtype)


@builtin
def max(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    flush_to_zero: bool = False,
    propagate_nan: bool = False,
) -> Tile:
    """The greatest element along the axes. NaNs are ignored, unless `propagate_nan` is set."""
    return _extreme("maximum", x, axis, keepdims, flush_to_zero, propagate_nan)


@builtin
def min(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    flush_to_zero: bool = False,
    propagate_nan: bool = False,
) -> Tile:
    """The least element along the axes. NaNs are ignored, unless `propagate_nan` is set."""
    return _extreme("minimum", x, axis, keepdims, flush_to_zero, propagate_nan)


def _better_pair(
    greatest: bool, nan_wins: bool, a: Tile, a_index: Tile, b: Tile, b_index: Tile
) -> tuple[Tile, Tile]:
    a_wins, tied = (a > b if greatest else a < b), a == b
    if a.dtype.is_float:
        a_is_nan, b_is_nan = isnan(a), isnan(b)
        a_wins |= a_is_nan & ~b_is_nan if nan_wins else b_is_nan & ~a_is_nan
        tied |= a_is_nan & b_is_nan
    a_wins |= tied & (a_index < b_index)
    return where(a_wins, a, b), where(a_wins, a_index, b_index)


def _position(greatest: bool, x: Any, axis: Any, keepdims: Any, propagate_nan: Any) -> Tile:
    x = _widened(_arithmetic_tile(x, "reduction"))
    if axis is None:
        found = _position(greatest, reshape(x, (-1,)), 0, False, propagate_nan)
        return reshape(found, (1,) * x.ndim * checks.boolean(keepdims, "keepdims"))
    axis = checks.axis(axis, x.ndim)
    index = positions(x.shape, axis)
    nan_wins = checks.boolean(propagate_nan, "propagate_nan")
    better = functools.partial(_better_pair, greatest, nan_wins)
    worst = _identity(("maximum" if greatest else "minimum") + "_or_nan" * nan_wins, x.dtype)
    _, found = _combine(
        Reduce,
        (x, index),
        axis,
        lambda *pairs: better(*pairs),
        (worst, builtins.max(int32.limits)),
        commutes=True,
    )
    return _drop_axes(found, [axis], keepdims)


@builtin
def argmax(
    x: Any, /, axis: Any = None, *, keepdims: bool = False, propagate_nan: bool = False
) -> Tile:
    """The int32 index of the first greatest element. With `propagate_nan`, a NaN is greatest."""
    return _position(True, x, axis, keepdims, propagate_nan)


@builtin
def argmin(
    x: Any, /, axis: Any = None, *, keepdims: bool = False, propagate_nan: bool = False
) -> Tile:
    """The int32 index of the first least element. With `propagate_nan`, a NaN is least."""
    return _position(False, x, axis, keepdims, propagate_nan)


def _scan_by(function: str, x: Any, axis: Any, reverse: Any, **options: Any) -> Tile:
    x = _arithmetic_tile(x, "scan")
    (result,) = _combine(
        Scan,
        _widened(x),
        axis,
        _row(function, x, **options),
        _identity(function, x.dtype),
        reverse=checks.boolean(reverse, "reverse"),
    )
    return cast(result, x.dtype)


@builtin
def cumsum(
    x: Any,
    /,
    axis: int = 0,
    *,
    reverse: bool = False,
    rounding_mode: Rounding = None,
    flush_to_zero: bool = False,
) -> Tile:
    """The running sum along `axis`."""
    _warn_if_narrow("cumsum", x)
    return _scan_by("add", x, axis, reverse, rounding=rounding_mode, flush=flush_to_zero)


@builtin
def cumprod(
    x: Any,
    /,
    axis: int = 0,
    *,
    reverse: bool = False,
    rounding_mode: Rounding = None,
    flush_to_zero: bool = False,
) -> Tile:
    """The running product along `axis`."""
    _warn_if_narrow("cumprod", x)
    return _scan_by("mul", x, axis, reverse, rounding=rounding_mode, flush=flush_to_zero)
