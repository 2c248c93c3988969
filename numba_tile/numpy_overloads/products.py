"""Products of vectors, matrices and tensors. All of them come down to `_product`."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import language as ct
from ..errors import TileTypeError
from ..language import checks
from ..language.casts import cast
from ..language.dtypes import bool_, int32, uint8
from ..language.machine import BadArgument
from ..language.shapes import common_shape
from ..language.values import Tile
from .array_arguments import alike, axes_of, implements_and_folds
from .axes import moveaxis, ravel, with_rank
from .operands import widened
from .rearranging import diagonal
from .reductions import sum_
from .registry import implements, method
from .ufuncs import refuse_out

# Eight sums of this many products of bytes still fit in an int32, as a 64-bit result needs them to.
_DEEPEST_EXACT_SUM = 4096


def _times(x: Tile, y: Tile) -> Tile:
    return x & y if x.dtype is bool_ else x * y


def _sum_of_products(x: Tile, y: Tile, axis: Any) -> Tile:
    products = _times(widened(x), widened(y))
    return cast(sum_(products, axis, products.dtype), x.dtype)


def _integer_product(x: Tile, y: Tile, shape: tuple[int, ...]) -> Tile:
    """Tensor cores multiply bytes, so this is long multiplication, with bytes for its digits.

    The result wraps around, and so is the same whether the operands are signed or not.
    """
    zeros, places = ct.zeros(shape, int32), range(x.dtype.itemsize)
    if len(places) == 8 and (depth := x.shape[-1]) > _DEEPEST_EXACT_SUM:
        halves = slice(depth // 2), slice(depth // 2, None)
        return ct.add(*(_integer_product(x[..., it], y[..., it, :], shape) for it in halves))
    if len(places) == 1:
        return cast(ct.mma(cast(x, uint8), cast(y, uint8), zeros), x.dtype)
    left, right = ([cast(tile >> 8 * place, uint8) for place in places] for tile in (x, y))
    total = ct.zeros(shape, x.dtype)
    for place in places:
        sums = zeros
        for first, second in zip(left, right[place::-1]):
            sums = ct.mma(first, second, sums)
        total += cast(sums, x.dtype) << 8 * place
    return total


def _product(x: Tile, y: Tile) -> Tile:
    """Matrices of one dtype, or batches of them that broadcast."""
    if x.shape[-1] != y.shape[-2]:
        raise TileTypeError(
            f"A product needs the inner dimensions to agree, but they are {x.shape[-1]} and"
            f" {y.shape[-2]}"
        )
    batch = common_shape(x.shape[:-2], y.shape[:-2])
    shape = (*batch, x.shape[-2], y.shape[-1])
    if len(batch) > 1:
        x, y = (ct.broadcast_to(tile, batch + tile.shape[-2:]) for tile in (x, y))
        return ct.reshape(_product(*(ct.reshape(t, (-1, *t.shape[-2:])) for t in (x, y))), shape)
    is_integer = x.dtype.is_integer or x.dtype is bool_
    if not x.dtype.is_restricted and _is_thin(x, y, is_integer):
        return _sum_of_products(ct.expand_dims(x, -1), ct.expand_dims(y, -3), -2)
    return _integer_product(x, y, shape) if is_integer else ct.matmul(x, y)


def _is_thin(x: Tile, y: Tile, is_integer: bool) -> bool:
    """Whether no operand is used often enough to repay a trip to the matrix units."""
    rows, depth, columns = x.shape[-2], x.shape[-1], y.shape[-1]
    return rows == columns == 1 or depth == 1 or (is_integer and min(rows, columns) == 1)


@implements(np.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Tile:
    refuse_out(out)
    x, y = alike(x1, x2)
    if not (x.ndim and y.ndim):
        raise TileTypeError("matmul() takes no scalars. Use `*`.")
    product = _product(with_rank(x, 2), y if y.ndim > 1 else ct.expand_dims(y, 1))
    *batch, rows, columns = product.shape
    return ct.reshape(product, (*batch, *[rows] * (x.ndim > 1), *[columns] * (y.ndim > 1)))


def _contracted(x: Tile, y: Tile, batch: int, summed: int) -> Tile:
    """The first `batch` axes of both pair up. The last `summed` of `x` meet the next of `y`."""
    rows, columns = x.shape[batch : x.ndim - summed], y.shape[batch + summed :]
    depths = x.shape[x.ndim - summed :], y.shape[batch : batch + summed]
    if depths[0] != depths[1]:
        raise TileTypeError(f"The axes to sum over have the sizes {depths[0]} and {depths[1]}")
    left = ct.reshape(x, (*x.shape[:batch], math.prod(rows), -1))
    right = ct.reshape(y, (*y.shape[:batch], -1, math.prod(columns)))
    product = _product(left, right)
    return ct.reshape(product, (*product.shape[:batch], *rows, *columns))


@implements_and_folds(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tile:
    x, y = alike(a, b)
    if not isinstance(axes, tuple):
        count = checks.integer(axes, "axes")
        axes = tuple(range(-count, 0)), tuple(range(count))
    if len(axes) != 2:
        raise BadArgument("axes", "Expected a number, or the axes of `a` and those of `b`")
    ours, theirs = axes_of(axes[0], x.ndim, "axes"), axes_of(axes[1], y.ndim, "axes")
    if len(ours) != len(theirs):
        raise BadArgument("axes", "Expected as many axes of `a` as of `b`")
    x = moveaxis(x, ours, tuple(range(-len(ours), 0)))
    return _contracted(x, moveaxis(y, theirs, tuple(range(len(theirs)))), 0, len(ours))


@method("dot")
@implements_and_folds(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Tile:
    refuse_out(out)
    x, y = alike(a, b)
    return tensordot(x, y, (-1, max(y.ndim - 2, 0))) if x.ndim and y.ndim else _times(x, y)


@implements_and_folds(np.inner)
def inner(a: Any, b: Any, /) -> Tile:
    x, y = alike(a, b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else _times(x, y)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Tile:
    refuse_out(out)
    x, y = alike(a, b)
    return _times(ct.reshape(x, (-1, 1)), ct.reshape(y, (1, -1)))


@implements_and_folds(np.vecdot)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1) -> Tile:
    refuse_out(out)
    x, y = (moveaxis(tile, axis, -1) for tile in alike(x1, x2))
    if x.shape[-1] != y.shape[-1]:
        raise TileTypeError(f"The vectors have the lengths {x.shape[-1]} and {y.shape[-1]}")
    return _sum_of_products(x, y, -1)


@implements_and_folds(np.vdot)
def vdot(a: Any, b: Any, /) -> Tile:
    return vecdot(ravel(a), ravel(b))


# A tile, and a letter for each of its axes.
_Term = tuple[Tile, str]


def _spelled_out(subscripts: str, tiles: Sequence[Tile]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with unused ones in place of `...`."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    names = given.split(",")
    if len(names) != len(tiles):
        raise BadArgument("subscripts", f"They are for {len(names)} operand(s), not {len(tiles)}")
    hidden = [x.ndim - len(name) + 3 if "..." in name else 0 for name, x in zip(names, tiles)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    spare = spare[: max(hidden)]
    names = [name.replace("...", spare[len(spare) - n :], 1) for name, n in zip(names, hidden)]
    if not arrow:
        result = "..." + "".join(
            sorted(it for it in given if it.isalpha() and given.count(it) == 1)
        )
    result, letters = result.replace("...", spare, 1), set("".join(names))
    fits = all(len(name) == x.ndim for name, x in zip(names, tiles))
    is_sound = set(spare) <= set(result) <= letters <= set(string.ascii_letters)
    if not (fits and is_sound and len(set(result)) == len(result)):
        shapes = " and ".join(str(x.shape) for x in tiles)
        raise BadArgument("subscripts", f"{subscripts!r} is not valid for the shapes {shapes}")
    return names, result


def _with_only(term: _Term, wanted: str) -> _Term:
    """Takes the diagonal for a letter that is repeated, and sums over those that aren't wanted."""
    x, name = term
    while repeated := [letter for letter in name if name.count(letter) > 1]:
        first, last = name.index(repeated[0]), name.rindex(repeated[0])
        if x.shape[first] != x.shape[last]:
            raise BadArgument("subscripts", f"The axes named {repeated[0]} differ in {x.shape}")
        others = name[:first] + name[first + 1 : last] + name[last + 1 :]
        x, name = diagonal(x, 0, first, last), others + repeated[0]
    unwanted = tuple(axis for axis, letter in enumerate(name) if letter not in wanted)
    kept = "".join(letter for letter in name if letter in wanted)
    return sum_(x, unwanted, x.dtype) if unwanted else x, kept


def _arranged(term: _Term, order: str) -> Tile:
    return ct.permute(term[0], tuple(map(term[1].index, order)))


def _joined(left: _Term, right: _Term, wanted: str) -> _Term:
    left, right = _with_only(left, wanted + right[1]), _with_only(right, wanted + left[1])
    batch = "".join(it for it in left[1] if it in right[1] and it in wanted)
    summed = "".join(it for it in left[1] if it not in wanted)
    rows = "".join(it for it in left[1] if it not in right[1])
    columns = "".join(it for it in right[1] if it not in left[1])
    x, y = _arranged(left, batch + rows + summed), _arranged(right, batch + summed + columns)
    return _contracted(x, y, len(batch), len(summed)), batch + rows + columns


@implements(np.einsum)
def einsum(subscripts: Any, /, *operands: Any, optimize: Any = False, out: Any = None) -> Tile:
    """The operands are multiplied from left to right, whatever `optimize` says."""
    refuse_out(out)
    subscripts, tiles = checks.string(subscripts, "subscripts"), alike(*operands)
    names, result = _spelled_out(subscripts, tiles)
    term = tiles[0], names[0]
    for position in range(1, len(tiles)):
        still_wanted = result + "".join(names[position + 1 :])
        term = _joined(term, (tiles[position], names[position]), still_wanted)
    return _arranged(_with_only(term, result), result)
