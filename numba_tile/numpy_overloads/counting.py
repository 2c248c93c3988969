"""Histograms. Both kinds find each element's bin, and leave the counting to `Tally`."""

import math
from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.casts import cast
from ..language.core.tally import MOST_BINS, Tally
from ..language.dtypes import bool_, float64, int32, int64, uint8, uint64
from ..language.machine import BadArgument, apply
from ..language.shapes import pick
from ..language.values import Tile, is_number
from .array_arguments import alike, array_like, flag
from .creation import linspace
from .operands import checked, result_type, widened
from .reductions import sum_
from .registry import implements
from .searching import count_before, vector


def _tally(index: Tile, bins: int, weights: Tile | None) -> Tile:
    """int64 counts, or float64 sums of the weights. An index that is no bin's is left out."""
    if weights is not None and weights.shape != index.shape:
        raise BadArgument("weights", f"Expected the shape {index.shape}, got {weights.shape}")
    amounts = [] if weights is None else [cast(weights, float64)]
    pieces = tuple(
        apply(Tally(min(bins - first, MOST_BINS)), index - first if first else index, *amounts)
        for first in range(0, bins, MOST_BINS)
    )
    return cast(ct.cat(pieces, 0), float64 if amounts else int64)


def _optional(weights: Any) -> Tile | None:
    return None if weights is None else array_like(weights, "weights")


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Tile:
    """The result has exactly `minlength` bins, and a value outside them is not counted."""
    x, bins = vector(x, "x"), checks.integer(minlength, "minlength")
    if bins < 1:
        raise BadArgument("minlength", "A tile's shape is fixed, so give the number of bins here")
    checks.tile_shape(bins, "minlength")
    if not (x.dtype.is_integer or x.dtype is bool_):
        raise BadArgument("x", f"Expected integers, got {x.dtype}. Use np.histogram().")
    if x.dtype.bitwidth == 64:  # Its low half alone might look like a bin's number.
        x = ct.minimum(cast(x, uint64), bins)
    return _tally(cast(x, int32), bins, _optional(weights))


def _outer_edges(x: Tile, bounds: Any) -> tuple[Any, Any]:
    if bounds is None:
        bounds = ct.min(x, propagate_nan=True), ct.max(x, propagate_nan=True)
    if not isinstance(bounds, tuple) or len(bounds) != 2:
        raise checks.unexpected("range", "a pair of scalars", bounds)
    low, high = (checks.scalar(checked(bound, "range"), "range") for bound in bounds)
    if is_number(low) and is_number(high):
        if not -math.inf < low <= high < math.inf:
            raise BadArgument("range", f"Expected finite bounds in order, got {low} and {high}")
        return (low - 0.5, high + 0.5) if low == high else (low, high)
    low, high = (cast(bound, result_type(low, high, 1.0)) for bound in (low, high))
    return ct.where(low == high, low - 0.5, low), ct.where(low == high, high + 0.5, high)


def _equal_bins(x: Tile, count: int, bounds: Any) -> tuple[Tile, Tile]:
    """The edges, and the last of them that each element is not below, or -1.

    Arithmetic finds the nearest edge, and a comparison with it says which side the element is on.
    So rounding can't put an element in a bin whose edges, as they are returned, don't enclose it.
    """
    low, high = _outer_edges(x, bounds)
    dtype = result_type(x, *(bounds or ()))
    dtype = dtype if dtype.is_float else float64
    edges = linspace(low, high, count + 1, dtype=dtype)
    x = widened(cast(x, dtype))
    low, high, origin = cast(low, float64), cast(high, float64), cast(low, x.dtype)
    scale = count / (high - low)
    offset = 0.5 + (cast(origin, float64) - low) * scale
    guess = cast((x - origin) * cast(scale, x.dtype) + cast(offset, x.dtype), int32)
    nearest = ct.minimum(ct.maximum(guess, 0), count)
    return edges, ct.where(x >= pick(widened(edges), [nearest], x.shape), nearest, nearest - 1)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tile, Tile]:
    x, weights = array_like(a), _optional(weights)
    x = cast(x, uint8) if x.dtype is bool_ else x
    if isinstance(bins, str):
        raise BadArgument("bins", "A tile's shape is fixed, so give a number of bins or the edges")
    if array_like(bins, "bins").ndim:
        edges = vector(bins, "bins")
        table, x = alike(edges, x)
        index = count_before(table, x, "right") - 1
    else:
        edges, index = _equal_bins(x, checks.tile_shape(bins, "bins")[0], range)
    (count,) = checks.tile_shape(edges.shape[0] - 1, "bins")
    # Only the last bin includes its right edge.
    index = ct.where(ct.equal(*alike(x, edges[-1])), count - 1, index)
    totals = _tally(index, count, weights)
    totals = totals if weights is None else cast(totals, weights.dtype)
    if density is None or not flag(density, "density"):
        return totals, edges
    widths = cast(edges[1:] - edges[:-1], float64)
    return cast(totals, float64) / widths / cast(sum_(totals), float64), edges
