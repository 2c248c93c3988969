"""NumPy's functions that choose each element from among their operands."""

from typing import Any

import numpy as np

from ..errors import TileTypeError
from ..language import arithmetic, checks
from ..language.casts import as_float, as_tile, cast
from ..language.dtypes import finfo
from ..language.machine import BadArgument
from ..language.values import Tile, is_number, loosen
from .arithmetic import maximum, minimum
from .floats import isnan, isneginf, isposinf
from .operands import as_dtype, checked, is_weak, promoted
from .registry import implements, method
from .ufuncs import folded, refuse_out


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None or y is None:
        raise TileTypeError(
            "where() needs three arguments: the shape of a list of indices depends on the data",
            note="Keep the mask, and choose with np.where(mask, x, y).",
        )
    operands = checked(condition, "condition"), checked(x), checked(y, "y")
    if all(map(is_number, operands)):
        return folded(np.where, *operands)
    is_python_float = is_weak(x) and is_weak(y) and not (is_number(x) and is_number(y))
    if is_python_float and not as_tile(condition).shape:
        return arithmetic.where(condition, x, y)
    return arithmetic.where(condition, *promoted(x, y))


def _reachable(bound: Any, a: Any, is_upper: bool) -> Any:
    """None in place of a Python integer that no element of an integer tile can pass."""
    if isinstance(bound, int) and isinstance(a, Tile) and a.dtype.is_integer:
        least, greatest = a.dtype.limits
        return None if (bound >= greatest if is_upper else bound <= least) else bound
    return bound


@method("clip")
def clip_between(
    a: Any, min: Any = None, max: Any = None, out: Any = None, *, dtype: Any = None
) -> Any:
    refuse_out(out)
    sides = {maximum: _reachable(min, a, False), minimum: _reachable(max, a, True)}
    bounds = {choose: bound for choose, bound in sides.items() if bound is not None}
    operands = [checked(value, "a") for value in (a, *bounds.values())]
    if dtype is not None:
        operands = [cast(value, as_dtype(dtype)) for value in operands]
    if all(map(is_number, operands)):
        return folded(np.clip, a, min, max)
    is_python_float = all(map(is_weak, operands))
    result, *limits = map(as_float, operands) if is_python_float else promoted(*operands)
    for choose, limit in zip(bounds, limits):
        result = choose(result, limit)
    return result


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
) -> Any:
    if a_min is None and a_max is None:
        return clip_between(a, min, max, out, dtype=dtype)
    if min is not None or max is not None:
        raise TileTypeError("clip() takes either `a_min` and `a_max`, or `min` and `max`")
    return clip_between(a, a_min, a_max, out, dtype=dtype)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not checks.boolean(copy, "copy"):
        raise BadArgument("copy", "A tile can't be changed in place. Assign the result to a name.")
    if is_number(checked(x)):
        return folded(np.nan_to_num, x, True, *map(loosen, (nan, posinf, neginf)))
    if not x.dtype.is_float:
        return x
    largest, result = float(finfo(x.dtype).max), x
    for name, test, value in (
        ("nan", isnan, nan),
        ("posinf", isposinf, largest if posinf is None else posinf),
        ("neginf", isneginf, -largest if neginf is None else neginf),
    ):
        filler = value if is_number(checked(value, name)) else cast(value, x.dtype)
        result = arithmetic.where(test(x), filler, result)
    return result
