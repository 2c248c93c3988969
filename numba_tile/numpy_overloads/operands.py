"""NumPy's rules for arguments: which dtype an operation has, and what counts as a tile or a dtype.

They differ from those of the operators, which are cuTile's. Here int32 with float32 is float64, and
a Python number takes the dtype of the tile that it meets, as in NumPy 2.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import TileTypeError
from ..language import checks
from ..language.casts import cast, cast_exactly
from ..language.dtypes import DType, bfloat16, float16, float32, float64
from ..language.machine import BadArgument
from ..language.python_floats import python_float, with_unrounded
from ..language.values import Array, Scalar, Tile, Unrounded, is_number


def as_dtype(value: Any, parameter: str = "dtype") -> DType:
    """It also takes `float`, `int`, `bool` and names such as "float32"."""
    if isinstance(value, str) or any(value is kind for kind in (bool, int, float, complex)):
        try:
            value = np.dtype(value)
        except TypeError as error:
            raise BadArgument(parameter, str(error)) from None
    return checks.dtype(value, parameter)


def checked(value: Any, parameter: str = "x") -> Scalar:
    """A tile or a Python number."""
    if isinstance(value, Array):
        raise BadArgument(parameter, "Expected a tile, but this is an array. Use ct.load() first.")
    return checks.operand(value, parameter)


def is_weak(value: Any) -> bool:
    """Whether it is a Python number. A kernel's float argument is, though it comes at run time."""
    if isinstance(value, Tile):
        return not value.shape and bool(value.unrounded)
    return is_number(value)


def _is_certainly_weak(tile: Tile) -> bool:
    """After `total = 0.0`, a loop may leave a float32 in `total`, which must not be narrowed."""
    return bool(tile.unrounded and not tile.shape and tile.unrounded.applies.constant)


def stand_in(value: Scalar | DType) -> Any:
    """What NumPy is shown in its place: a dtype, in which float16 is for bfloat16, or a number."""
    if not isinstance(value, Tile | DType):
        return value
    if isinstance(value, Tile) and _is_certainly_weak(value):
        return 0.0
    dtype = value.dtype if isinstance(value, Tile) else value
    if dtype.is_restricted:
        raise TileTypeError(f"{dtype} has no arithmetic. Cast it with astype().")
    return (float16 if dtype is bfloat16 else dtype).numpy


def _dtypes_of(values: Sequence[Any]) -> set[DType]:
    typed = [value for value in values if isinstance(value, Tile | DType)]
    return {value.dtype if isinstance(value, Tile) else value for value in typed}


def our_dtype(found: np.dtype, values: Sequence[Any]) -> DType:
    """The dtype that NumPy's answer means, when it was shown the `stand_in`s of these values."""
    dtype, given = checks.dtype(found), _dtypes_of(values)
    if dtype is float16 and bfloat16 in given:
        return float32 if float16 in given else bfloat16
    return dtype


def result_type(*values: Scalar | DType) -> DType:
    """`np.result_type`, in which bfloat16 behaves as float16 does, and the two give float32."""
    dtypes = _dtypes_of(values)
    if len(dtypes) == 1 and not any(map(is_number, values)):
        return dtypes.pop()
    return our_dtype(np.result_type(*map(stand_in, values)), values)


def in_both_precisions(compute: Callable[[DType], Any], operands: Sequence[Scalar]) -> Any:
    """Computes in float32 and in float64, so that each float result is a Python float.

    The one that the kernel does not use is dead code. See `language/python_floats.py`.
    """
    flags = [it.unrounded.applies for it in operands if isinstance(it, Tile) and it.unrounded]
    unknown = [flag for flag in flags if flag.constant is None or not flag.constant]

    def joined(single: Any, double: Any) -> Any:
        if isinstance(double, tuple):
            return tuple(map(joined, single, double))
        if double.dtype is not float64:
            return double
        if not unknown:
            return python_float(single, double)
        return with_unrounded(single, Unrounded(double, functools.reduce(operator.and_, unknown)))

    return joined(compute(float32), compute(float64))


def widened(tile: Tile) -> Tile:
    """A 16-bit float as float32, in which NumPy too computes a formula of several steps."""
    return cast(tile, float32) if tile.dtype in (float16, bfloat16) else tile


def operand(value: Any, parameter: str = "x") -> Tile:
    """A tile, as `np.asarray` would make it."""
    return promoted(checked(value, parameter))[0]


def promoted(*values: Any) -> list[Tile]:
    """The values as tiles of their `result_type`. They are not broadcast."""
    dtype = result_type(*map(checked, values))
    return [cast_exactly(value, dtype) for value in values]
