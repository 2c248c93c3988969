"""The methods and attributes that no function of NumPy's gives, and Python's builtins on a tile.

Any other method, such as `sum`, is registered beside the function of that name.
"""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

from .. import language as ct
from ..errors import TileTypeError
from ..language import checks
from ..language.casts import cast
from ..language.dtypes import bool_, uint8
from ..language.machine import BadArgument
from ..language.values import Tile, is_number
from .array_arguments import array_like
from .axes import transpose
from .operands import as_dtype, checked, promoted, result_type
from .reductions import all_, any_, sum_
from .registry import attribute, implements, method


@attribute("T")
def transposed(x: Tile) -> Tile:
    return transpose(x)


@attribute("size")
def size(x: Tile) -> int:
    return math.prod(x.shape)


@attribute("itemsize")
def itemsize(x: Tile) -> int:
    return x.dtype.itemsize


@attribute("nbytes")
def nbytes(x: Tile) -> int:
    return size(x) * itemsize(x)


@method("view")
def view(x: Tile, dtype: Any = None) -> Tile:
    """With a dtype of another width, the last axis gets longer or shorter."""
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    if dtype is bool_:
        return cast(view(x, uint8), bool_)
    x = cast(x, uint8) if x.dtype is bool_ else x
    if dtype.bitwidth == x.dtype.bitwidth:
        return ct.bitcast(x, dtype)
    if not x.ndim or x.shape[-1] * x.dtype.bitwidth % dtype.bitwidth:
        raise BadArgument("dtype", f"The last axis of {x.dtype} {x.shape} is no row of {dtype}")
    return ct.reshape(ct.unpack_from_bytes(ct.pack_to_bytes(x), dtype), (*x.shape[:-1], -1))


def _rows(iterable: Any) -> Tile:
    x = array_like(iterable, "iterable")
    if not x.ndim:
        raise BadArgument("iterable", "A scalar has no items")
    return x


@implements(builtins.sum)
def python_sum(iterable: Any, /, start: Any = 0) -> Any:
    """A tile's items are its rows. Those of a tuple are added with `+`."""
    if isinstance(iterable, tuple):
        terms = iterable if iterable and is_number(start) and start == 0 else (start, *iterable)
        first = cast(terms[0], ct.int32) if getattr(terms[0], "dtype", None) is bool_ else terms[0]
        return functools.reduce(ct.add, terms[1:], first)
    x = _rows(iterable)
    total = sum_(x, 0, result_type(x, checked(start, "start")))
    return total if is_number(start) and start == 0 else ct.add(*promoted(total, start))


def _python_test(name: str, of_tile: Callable[..., Tile], combine: Any, empty: bool) -> Any:
    def test(iterable: Any, /) -> Any:
        if isinstance(iterable, tuple):
            truths = (checks.scalar(item, "iterable") != 0 for item in iterable)
            return functools.reduce(combine, truths, empty)
        x = _rows(iterable)
        if size(x) > x.shape[0]:
            raise TileTypeError(f"A row is neither true nor false. Use np.{name}() on the tile.")
        return of_tile(x)

    return test


implements(builtins.all)(_python_test("all", all_, ct.bitwise_and, True))
implements(builtins.any)(_python_test("any", any_, ct.bitwise_or, False))
