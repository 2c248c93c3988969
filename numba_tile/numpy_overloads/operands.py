"""NumPy's rules for arguments: which dtype an operation has, and what counts as a tile or a dtype.

They differ from those of the operators, which are cuTile's. Here int32 with float32 is float64, and
a Python number takes the dtype of the tile that it meets, as in NumPy 2.
"""

from typing import Any

import numpy as np

from ..errors import TileTypeError
from ..language import checks
from ..language.casts import cast_exactly
from ..language.dtypes import DType, bfloat16, find_dtype, float16, float32
from ..language.machine import BadArgument
from ..language.values import Array, Scalar, Tile, is_number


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


def _for_numpy(value: Any) -> Any:
    """A kernel's float argument is a Python number too, though its value comes at run time."""
    if isinstance(value, Tile):
        return 0.0 if value.unrounded and not value.shape else value.dtype.numpy
    return value.numpy if isinstance(value, DType) else value


def result_type(*values: Scalar | DType) -> DType:
    """`np.result_type`, in which bfloat16 behaves as float16 does, and the two give float32."""
    typed = [value for value in values if isinstance(value, Tile | DType)]
    dtypes = {value.dtype if isinstance(value, Tile) else value for value in typed}
    if len(dtypes) == 1 and not any(map(is_number, values)):
        return dtypes.pop()
    if restricted := [dtype for dtype in dtypes if dtype.is_restricted]:
        raise TileTypeError(f"{restricted[0]} has no arithmetic. Cast it with astype().")
    given = [float16 if getattr(it, "dtype", it) is bfloat16 else it for it in values]
    found = find_dtype(np.result_type(*map(_for_numpy, given)))
    assert found
    if found is float16 and bfloat16 in dtypes:
        return float32 if float16 in dtypes else bfloat16
    return found


def operand(value: Any, parameter: str = "x") -> Tile:
    """A tile, as `np.asarray` would make it."""
    return promoted(checked(value, parameter))[0]


def promoted(*values: Any) -> list[Tile]:
    """The values as tiles of their `result_type`. They are not broadcast."""
    dtype = result_type(*map(checked, values))
    return [cast_exactly(value, dtype) for value in values]
