"""Reductions, scans and matrix products of complex tiles. Sums are in `structure`."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...errors import TileTypeError
from .. import checks, matrices, reductions
from ..casts import as_tile, cast, cast_implicitly
from ..complex_values import ComplexTile, is_complex
from ..dtypes import DType
from ..machine import BadArgument, current_machine
from ..shapes import reshape
from ..values import Tile, describe
from .parts import from_parts, part_dtype, rule


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _flattened(values: Any, dtypes: Sequence[DType], parameter: str) -> tuple[Any, ...]:
    """One value for each dtype, with two in place of each that is complex."""
    if len(_as_tuple(values)) != len(dtypes):
        raise BadArgument(parameter, f"Expected {len(dtypes)} value(s), got {describe(values)}")
    flat: list[Any] = []
    for value, dtype in zip(_as_tuple(values), dtypes):
        tile = cast_implicitly(value, dtype, parameter)
        flat += [tile.real, tile.imag] if isinstance(tile, ComplexTile) else [tile]
    return tuple(flat)


def _regrouped(flat: Iterable[Tile], dtypes: Sequence[DType]) -> tuple[Tile, ...]:
    rest = iter(flat)
    return tuple(
        ComplexTile(next(rest), next(rest)) if d.is_complex else next(rest) for d in dtypes
    )


def _on_parts(combine: Callable[..., Any]) -> Callable[..., Any]:
    """`reduce` and `scan` take several tiles at once, so each part goes as a tile of its own."""

    def call(x: Any, /, axis: int, func: Any, identity: Any, **options: Any) -> Any:
        dtypes = [as_tile(tile).dtype for tile in _as_tuple(x)]

        def on_parts(*parts: Tile) -> Any:
            results = current_machine().call(func, *_regrouped(parts, dtypes * 2))
            return _flattened(results, dtypes, "func")

        if is_complex((axis, *options.values())):
            raise BadArgument("axis", "An axis or a flag can't be complex")
        flat, start = _flattened(x, dtypes, "x"), _flattened(identity, dtypes, "identity")
        results = _regrouped(combine(flat, axis, on_parts, start, **options), dtypes)
        return results if isinstance(x, tuple) else results[0]

    return call


reduce = rule(reductions.reduce)(_on_parts(reductions.reduce))
scan = rule(reductions.scan)(_on_parts(reductions.scan))


@rule(reductions.prod)
def prod(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tile:
    x = as_tile(x)
    given = range(x.ndim) if axis is None else checks.integers(axis, "axis")
    axes = {checks.axis(number, x.ndim) for number in given}
    if len(axes) < len(given):
        raise TileTypeError(f"Repeated reduction axis in {axis}")
    for number in sorted(axes, reverse=True):
        x = reduce(x, number, operator.mul, 1, keepdims=True)
    kept = tuple(size for number, size in enumerate(x.shape) if number not in axes)
    return x if checks.boolean(keepdims, "keepdims") else reshape(x, kept)


@rule(reductions.cumprod)
def cumprod(x: Any, /, axis: int = 0, *, reverse: bool = False) -> Tile:
    return scan(x, axis, operator.mul, 1, reverse=reverse)


def _terms(x: Tile, y: Tile, dtype: DType) -> tuple[list[Any], list[Any]]:
    """The pairs of real matrices whose products add up to each part. A real operand has half."""
    (a, *b), (c, *d) = (
        (cast(z.real, dtype), cast(z.imag, dtype))
        if isinstance(z, ComplexTile)
        else (cast(z, dtype),)
        for z in (x, y)
    )
    real = [(a, c), *((-left, right) for left, right in zip(b, d))]
    return real, [*((a, right) for right in d), *((left, c) for left in b)]


@rule(matrices.mma)
def mma(x: Any, y: Any, /, acc: Any) -> Tile:
    x, y, acc = as_tile(x), as_tile(y, "y"), as_tile(acc, "acc")
    if not isinstance(acc, ComplexTile) or part_dtype(x, y, acc) is not acc.real.dtype:
        raise BadArgument("acc", f"{acc.dtype} can't hold a product of {x.dtype} and {y.dtype}")
    totals = [acc.real, acc.imag]
    for part, terms in enumerate(_terms(x, y, acc.real.dtype)):
        for left, right in terms:
            totals[part] = matrices.mma(left, right, totals[part])
    return ComplexTile(*totals)


@rule(matrices.matmul)
def matmul(x: Any, y: Any, /) -> Tile:
    x, y = as_tile(x), as_tile(y, "y")

    def total(first: Any, *others: Any) -> Tile:
        return sum((matrices.matmul(*pair) for pair in others), matrices.matmul(*first))

    return from_parts(*(total(*terms) for terms in _terms(x, y, part_dtype(x, y))))
