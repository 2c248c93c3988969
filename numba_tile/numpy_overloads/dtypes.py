"""NumPy's functions of dtypes. All but `astype` are answered at compile time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..errors import TileTypeError
from ..language import dtypes
from ..language.casts import cast
from ..language.dtypes import DType, bfloat16, find_dtype, float16, float32, float64, int8, uint8
from ..language.machine import BadArgument
from ..language.values import Array, Tile, is_number
from .operands import as_dtype, checked, result_type, stand_in
from .registry import implements


class FloatInfo(NamedTuple):
    bits: int
    nmant: int
    nexp: int
    minexp: int
    maxexp: int
    precision: int
    eps: Tile
    epsneg: Tile
    max: Tile
    min: Tile
    tiny: Tile
    smallest_normal: Tile
    smallest_subnormal: Tile
    resolution: Tile
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    min: int
    max: int
    dtype: DType


def _dtype_of(value: Any, parameter: str = "dtype") -> DType:
    return value.dtype if isinstance(value, Tile | Array) else as_dtype(value, parameter)


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: Any = True) -> Tile:
    """A tile never changes, so a copy of it can't be told from the tile itself."""
    return cast(checked(x), as_dtype(dtype))


@implements(np.finfo)
def finfo(dtype: Any) -> FloatInfo:
    dtype = _dtype_of(dtype)
    if dtype not in (float16, bfloat16, float32, float64, *dtypes.FLOAT8):
        raise BadArgument(
            "dtype", f"NumPy has no limits for {dtype}. For integers, use np.iinfo()."
        )
    info = dtypes.finfo(dtype)

    def field(name: str) -> Any:
        value = getattr(info, name)
        return int(value) if isinstance(value, int | np.integer) else cast(float(value), dtype)

    return FloatInfo._make([*map(field, FloatInfo._fields[:-1]), dtype])


@implements(np.iinfo)
def iinfo(int_type: Any) -> IntegerInfo:
    dtype = _dtype_of(int_type, "int_type")
    if not dtype.is_integer:
        raise BadArgument(
            "int_type", f"Expected an integer, not {dtype}. For floats, use np.finfo()."
        )
    return IntegerInfo(dtype.bitwidth, *dtype.limits, dtype)


@implements(np.result_type)
def common_dtype(first: Any, /, *others: Any) -> DType:
    values = (first, *others)
    return result_type(
        *(it if isinstance(it, Tile) or is_number(it) else _dtype_of(it) for it in values)
    )


@implements(np.promote_types)
def promote_types(type1: Any, type2: Any, /) -> DType:
    return result_type(as_dtype(type1, "type1"), as_dtype(type2, "type2"))


def _asked(function: Callable[..., Any], *args: Any) -> bool:
    try:
        return bool(function(*args))
    except (TypeError, ValueError) as error:
        raise TileTypeError(f"{function.__name__}(): {error}") from None


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    source, target = _dtype_of(from_, "from_"), as_dtype(to, "to")
    if {source, target} == {float16, bfloat16}:  # Neither holds all of the other's values.
        return _asked(np.can_cast, np.float32, np.float16, casting)
    return _asked(np.can_cast, stand_in(source), stand_in(target), casting)


def _is_of_kind(function: Callable[..., Any], dtype: DType, kind: Any) -> bool:
    """`kind` is one dtype, or NumPy's name for a family of them."""
    if exact := find_dtype(kind):
        return dtype is exact
    if dtype.is_restricted:
        dtype = float32 if dtype.is_float else uint8 if dtype is dtypes.uint4 else int8
    return _asked(function, stand_in(dtype), kind)


@implements(np.isdtype)
def isdtype(dtype: Any, kind: Any) -> bool:
    kinds = kind if isinstance(kind, tuple) else (kind,)
    return any(_is_of_kind(np.isdtype, as_dtype(dtype), each) for each in kinds)


@implements(np.issubdtype)
def issubdtype(arg1: Any, arg2: Any) -> bool:
    kind = as_dtype(arg2, "arg2") if isinstance(arg2, str) else arg2
    if isinstance(arg1, type) and issubclass(arg1, np.generic):  # such as `np.floating`
        return not find_dtype(kind) and _asked(np.issubdtype, arg1, kind)
    return _is_of_kind(np.issubdtype, as_dtype(arg1, "arg1"), kind)
