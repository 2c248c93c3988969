"""What all of NumPy's ufuncs have in common: their options, and how they choose their dtypes.

    @ufunc(np.square)
    def square(x):
        return x * x

NumPy is asked which of the ufunc's loops suits the operands. The function under `@ufunc` gets tiles
of that loop's dtypes, not yet broadcast, and its results are cast to the loop's too. So it may work
in a wider dtype, and it never sees one that NumPy would refuse.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..errors import TileTypeError, TileValueError
from ..language.arithmetic import elementwise
from ..language.casts import cast, cast_exactly
from ..language.dtypes import DType
from ..language.machine import BadArgument
from ..language.values import Scalar, is_number, loosen
from .operands import as_dtype, checked, in_both_precisions, is_weak, our_dtype, stand_in
from .registry import implements

F = TypeVar("F", bound=Callable[..., Any])
Body = Callable[..., Any]

_CASTINGS = ("safe", "same_kind", "unsafe")
_ABOUT_MEMORY = ("order", "subok")  # A tile has no order in memory, and no subclasses.


def refuse_out(out: Any) -> None:
    if out is not None:
        raise BadArgument("out", "A tile can't be changed in place. Assign the result to a name.")


def check_options(options: dict[str, Any]) -> None:
    if loosen(options.get("where", True)) is not True:
        raise BadArgument("where", "Use np.where(mask, result, other) on the result instead.")
    if options.get("casting", "safe") not in _CASTINGS:
        raise BadArgument("casting", f"Expected one of {_CASTINGS}")
    for name in options.keys() - {"where", "casting", "dtype", *_ABOUT_MEMORY}:
        raise BadArgument(name, "It is not supported on tiles. To choose a dtype, use dtype=.")


def _loop(
    function: np.ufunc, operands: Sequence[Scalar], dtype: DType | None, casting: str
) -> list[DType]:
    """The dtypes of the operands and then of the results."""

    def kind(value: Scalar) -> Any:
        shown = stand_in(value)
        if isinstance(shown, bool):
            return np.dtype(bool)
        return shown if isinstance(shown, np.dtype) else type(shown)

    given = (*map(kind, operands), *[None] * function.nout)
    signature = (*[None] * function.nin, *[dtype and stand_in(dtype)] * function.nout)
    try:
        found = function.resolve_dtypes(given, signature=signature, casting=casting)  # type: ignore
    except TypeError as error:
        raise TileTypeError(f"{function.__name__}(): {error}") from None
    deciding = [dtype] if dtype and dtype.is_float else operands
    return [our_dtype(each, deciding) for each in found]


def _in_loop(body: Body, operands: Sequence[Scalar], loop: Sequence[DType]) -> Any:
    results = body(*map(cast_exactly, operands, loop))
    if isinstance(results, tuple):
        return tuple(map(cast, results, loop[len(operands) :]))
    return cast(results, loop[-1])


def folded(function: Callable[..., Any], *numbers: Any, **options: Any) -> Any:
    """NumPy's own result for Python numbers, as a Python number or a tuple of them."""
    try:
        with np.errstate(all="ignore"):
            result = function(*numbers, **options)
    except (OverflowError, TypeError, ValueError) as error:
        kind = TileTypeError if isinstance(error, TypeError) else TileValueError
        raise kind(f"{function.__name__}(): {error}") from None
    if isinstance(result, tuple):
        return tuple(each.item() for each in result)
    return np.asarray(result).item()


def call_ufunc(function: np.ufunc, body: Body, operands: Sequence[Any], **options: Any) -> Any:
    refuse_out(options.pop("out", None))
    check_options(options)
    operands = list(map(checked, operands, ("x",) if function.nin == 1 else ("x1", "x2")))
    dtype = None if options.get("dtype") is None else as_dtype(options["dtype"])
    if not dtype and all(map(is_number, operands)):
        return folded(function, *operands)
    loop = _loop(function, operands, dtype, options.get("casting", "same_kind"))
    if dtype or not all(map(is_weak, operands)):
        return _in_loop(body, operands, loop)

    def compute(precision: DType) -> Any:
        return _in_loop(body, operands, [precision if each.is_float else each for each in loop])

    return in_both_precisions(compute, operands)


def _with_numpy_s_signature(function: np.ufunc, body: Body) -> Callable[..., Any]:
    def unary(x: Any, /, out: Any = None, **options: Any) -> Any:
        return call_ufunc(function, body, [x], out=out, **options)

    def binary(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
        return call_ufunc(function, body, [x1, x2], out=out, **options)

    return unary if function.nin == 1 else binary


def ufunc(*functions: np.ufunc) -> Callable[[F], F]:
    def register(body: F) -> F:
        for function in functions:
            implements(function)(_with_numpy_s_signature(function, body))
        return body

    return register


def ufuncs_from_table(rows: dict[np.ufunc, str]) -> None:
    """For those that are just one row of the element-wise `TABLE`."""
    for function, row in rows.items():
        ufunc(function)(functools.partial(elementwise, row))
