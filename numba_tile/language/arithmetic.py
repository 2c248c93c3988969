"""Element-wise arithmetic, logic and comparison.

Operands are broadcast together and promoted to one dtype. A loose constant is a Python number,
which has no dtype yet. Arithmetic on two of those follows Python, and gives another.
"""

import builtins
import operator
from collections.abc import Callable
from typing import Any

from ..errors import TileTypeError, TileValueError
from ..limits import MAX_CONSTANT_BITS
from . import checks, methods
from .casts import as_float, as_tile, cast, cast_exactly, constant, is_python_number
from .core.elementwise import TABLE, AssumeDivisible, Elementwise, Select
from .dtypes import MICROSCALING, DType, Kind, bfloat16, bool_, float16, float32, float64, int32
from .machine import BadArgument, apply, arithmetic_builtin, builtin, is_running
from .modes import RoundingMode
from .promotion import common_dtype
from .python_floats import apply_unrounded_too
from .shapes import broadcast, broadcast_together
from .values import Scalar, Tile, describe, is_number, loosen

Rounding = RoundingMode | None

_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": operator.pow,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "lshift": operator.lshift,
    "rshift": operator.rshift,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
}
_LARGEST_UNROLLED_POWER = 4


def elementwise(function: str, *tiles: Tile, rounding: Any = None, flush: Any = False) -> Tile:
    """Applies a function of the element-wise `TABLE` to tiles of one dtype."""
    dtype = tiles[0].dtype
    if dtype.is_restricted and not (dtype.is_float and TABLE[function].gives_bool):
        raise TileTypeError(
            f"`{function}` needs an arithmetic dtype, but {dtype} is not one."
            " Cast it with astype()."
        )
    if dtype in MICROSCALING:
        return elementwise(function, *(cast(tile, float32) for tile in tiles))
    if checks.boolean(flush, "flush_to_zero") and dtype is not float32:
        raise TileTypeError(f"Flush to zero can only be used for float32 type, but got {dtype}")
    operation = Elementwise(function, _check_rounding(function, rounding, dtype), loosen(flush))
    if operation != Elementwise(function):  # Rounding options ask for exactly this dtype.
        return apply(operation, *broadcast_together(*tiles))
    return apply_unrounded_too(operation, *broadcast_together(*tiles))


def _check_rounding(function: str, rounding: Any, dtype: DType) -> Rounding:
    if rounding is None:
        return None
    mode = checks.member(rounding, RoundingMode, "rounding_mode")
    if mode not in TABLE[function].roundings:
        raise TileTypeError(f"Rounding mode {mode.value} is not supported for `{function}`")
    if dtype.kind != Kind.FLOAT:
        raise TileTypeError(
            f"Rounding mode can only be used for unrestricted float types, but got {dtype}"
        )
    if mode in (RoundingMode.APPROX, RoundingMode.FULL) and dtype is not float32:
        raise TileTypeError(
            f"Rounding mode {mode.value} can only be used for float32 type, but got {dtype}"
        )
    return mode


def promoted(x: Any, y: Any, *, to_float: bool = False) -> tuple[Tile, Tile]:
    dtype = common_dtype(checks.operand(x, "x"), checks.operand(y, "y"))
    if to_float and not dtype.is_float:
        dtype = float32
    if dtype is float32 and is_python_number(x) and is_python_number(y):
        return as_float(x), as_float(y)
    return cast_exactly(x, dtype), cast_exactly(y, dtype)


def _bits(function: str, x: int, y: int) -> int:
    """An estimate of the bit length of the result, for the functions that can make it grow fast."""
    bits = x.bit_length()
    return {"mul": bits + y.bit_length(), "lshift": bits + y, "pow": (bits - 1) * y}.get(
        function, 0
    )


def _fold(function: str, x: Any, y: Any) -> Any:
    if isinstance(x, int) and isinstance(y, int) and _bits(function, x, y) > MAX_CONSTANT_BITS:
        raise TileValueError(
            f"`{function}` of these constants is too large: the limit is {MAX_CONSTANT_BITS:,} bits"
        )
    try:
        result = _IN_PYTHON[function](x, y)
    except (ArithmeticError, ValueError) as error:
        raise TileValueError(f"`{function}` of the constants {x} and {y}: {error}") from None
    return float("nan") if isinstance(result, complex) else result


def _arithmetic(function: str, x: Any, y: Any, *, to_float: bool = False, **options: Any) -> Any:
    if is_number(x) and is_number(y):
        return _fold(function, x, y)
    x, y = promoted(x, y, to_float=to_float)
    if x.dtype is bool_:
        raise TileTypeError(
            f"Binary arithmetic op `{function}` does not support bool, please cast bool to int"
        )
    return elementwise(function, x, y, **options)


@methods.register
@arithmetic_builtin
def add(x: Any, y: Any, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Any:
    """`x + y`. Integers wrap."""
    return _arithmetic("add", x, y, rounding=rounding_mode, flush=flush_to_zero)


@methods.register
@arithmetic_builtin
def sub(x: Any, y: Any, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Any:
    """`x - y`. Integers wrap."""
    return _arithmetic("sub", x, y, rounding=rounding_mode, flush=flush_to_zero)


@methods.register
@arithmetic_builtin
def mul(x: Any, y: Any, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Any:
    """`x * y`. Integers wrap."""
    return _arithmetic("mul", x, y, rounding=rounding_mode, flush=flush_to_zero)


def _wrapping(function: str, x: Any, y: Any) -> Tile:
    if not (checks.is_integer(x) and checks.is_integer(y)):
        raise TileTypeError(f"wrapping_{function}() needs integers")
    dtypes = {value.dtype for value in (x, y) if isinstance(value, Tile)}
    if len(dtypes) != 1:
        raise TileTypeError(
            f"wrapping_{function}() needs operands of one dtype, of which at most one is a"
            f" plain number, got {describe(x)} and {describe(y)}"
        )
    (dtype,) = dtypes
    operands = (v if isinstance(v, Tile) else v % (1 << dtype.bitwidth) for v in (x, y))
    return elementwise(function, *(cast(value, dtype) for value in operands))


@arithmetic_builtin
def wrapping_add(x: Any, y: Any, /) -> Tile:
    """`x + y`, for integers of one dtype. The sum wraps, and so does a constant that can't fit."""
    return _wrapping("add", x, y)


@arithmetic_builtin
def wrapping_sub(x: Any, y: Any, /) -> Tile:
    """`x - y`, by the rules of `wrapping_add`."""
    return _wrapping("sub", x, y)


@arithmetic_builtin
def wrapping_mul(x: Any, y: Any, /) -> Tile:
    """`x * y`, by the rules of `wrapping_add`."""
    return _wrapping("mul", x, y)


@methods.register
@arithmetic_builtin
def truediv(
    x: Any, y: Any, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False
) -> Any:
    """`x / y`. Integers are divided as float32."""
    return _arithmetic("truediv", x, y, to_float=True, rounding=rounding_mode, flush=flush_to_zero)


@methods.register
@arithmetic_builtin
def floordiv(x: Any, y: Any, /) -> Any:
    """`x // y`, rounded toward negative infinity. An integer divided by zero gives 0.

    It agrees with `x % y`, as in NumPy. For 16-bit floats it is `floor(x / y)`, as in cuTile.
    """
    if not (is_number(x) and is_number(y)) and promoted(x, y)[0].dtype in (float16, bfloat16):
        return elementwise("floor", truediv(x, y))
    return _arithmetic("floordiv", x, y)


@methods.register
@arithmetic_builtin
def mod(x: Any, y: Any, /) -> Any:
    """`x % y`, which has the sign of `y`. An integer modulo zero gives 0."""
    return _arithmetic("mod", x, y)


@methods.register
@arithmetic_builtin
def divmod(x: Any, y: Any, /) -> tuple[Any, Any]:
    """`(x // y, x % y)`, for integers."""
    if as_tile(x).dtype.is_float or as_tile(y, "y").dtype.is_float:
        raise TileTypeError("divmod() is not implemented for floating point values")
    return floordiv(x, y), mod(x, y)


def cdiv(x: Any, y: Any, /) -> Any:
    """`x / y` rounded up, for integers. It also works on the host."""
    if type(x) is int and type(y) is int and y != 0:  # `torch.compile` can trace only this far.
        return -(-x // y)
    if not (isinstance(x, Tile) or isinstance(y, Tile)):
        return -_fold("floordiv", -x, y) if is_running() else -(-x // y)
    if not (checks.is_integer(x) and checks.is_integer(y)):
        raise TileTypeError("cdiv() needs integers")
    return floordiv(x, y) + not_equal(mod(x, y), 0)


@methods.register
@arithmetic_builtin
def pow(x: Any, y: Any, /) -> Any:
    """`x ** y`. Integers are raised as float32."""
    if isinstance(x, Tile) and is_number(y) and y in range(1, _LARGEST_UNROLLED_POWER + 1):
        base = promoted(x, y, to_float=True)[0]
        power = wide = base if base.dtype in (float32, float64) else cast(base, float32)
        for _ in range(int(y) - 1):
            power = mul(power, wide)
        return power if wide is base else cast(power, base.dtype)
    return _arithmetic("pow", x, y, to_float=True)


def _extremum(function: str, x: Any, y: Any, flush_to_zero: Any, propagate_nan: Any) -> Any:
    if checks.boolean(propagate_nan, "propagate_nan"):
        function += "_or_nan"
    if isinstance(x, int) and isinstance(y, int):
        return builtins.min(x, y) if function.startswith("min") else builtins.max(x, y)
    if is_number(x) and is_number(y):
        return loosen(elementwise(function, constant(x, float64), constant(y, float64)))
    return elementwise(function, *promoted(x, y), flush=flush_to_zero)


@arithmetic_builtin
def minimum(x: Any, y: Any, /, *, flush_to_zero: bool = False, propagate_nan: bool = False) -> Any:
    """`min(x, y)`. A NaN is ignored, unless `propagate_nan` is set."""
    return _extremum("minimum", x, y, flush_to_zero, propagate_nan)


@arithmetic_builtin
def maximum(x: Any, y: Any, /, *, flush_to_zero: bool = False, propagate_nan: bool = False) -> Any:
    """`max(x, y)`. A NaN is ignored, unless `propagate_nan` is set."""
    return _extremum("maximum", x, y, flush_to_zero, propagate_nan)


@methods.register
@arithmetic_builtin
def negative(x: Any, /) -> Any:
    """`-x`. A bool is negated as an int32."""
    if is_number(x):
        return -x
    x = as_tile(x)
    return elementwise("negative", cast(x, int32) if x.dtype is bool_ else x)


@methods.register
@arithmetic_builtin
def abs(x: Any, /) -> Any:
    """The absolute value."""
    return builtins.abs(x) if is_number(x) else elementwise("abs", as_tile(x))


def _bitwise(function: str, x: Any, y: Any) -> Any:
    first, second = as_tile(x).dtype, as_tile(y, "y").dtype
    if first.is_float or second.is_float:
        raise TileTypeError(
            f"Bitwise operations require integers or booleans, got {first} and {second}"
        )
    if is_number(x) and is_number(y):
        return _fold(function, x, y)
    if isinstance(x, Tile) and isinstance(y, Tile) and first is not second:
        raise TileTypeError(f"Bitwise operands must have same data type, got {first} and {second}")
    return elementwise(function, *promoted(x, y))


@methods.register
@arithmetic_builtin
def bitwise_and(x: Any, y: Any, /) -> Any:
    """`x & y`, for integers or bools of one dtype."""
    return _bitwise("and", x, y)


@methods.register
@arithmetic_builtin
def bitwise_or(x: Any, y: Any, /) -> Any:
    """`x | y`, for integers or bools of one dtype."""
    return _bitwise("or", x, y)


@methods.register
@arithmetic_builtin
def bitwise_xor(x: Any, y: Any, /) -> Any:
    """`x ^ y`, for integers or bools of one dtype."""
    return _bitwise("xor", x, y)


@methods.register
@arithmetic_builtin
def bitwise_not(x: Any, /) -> Any:
    """`~x`. For a bool it is the logical opposite."""
    if as_tile(x).dtype.is_float:
        raise TileTypeError("Bitwise operations require integers or booleans, got a float")
    if is_number(x):
        return not x if isinstance(x, bool) else ~x
    return elementwise("invert", x)


def _shift(function: str, x: Any, y: Any) -> Any:
    if not (checks.is_integer(x) and checks.is_integer(y)):
        raise TileTypeError("Bitwise shift requires an integer on each side")
    return _arithmetic(function, x, y)


@methods.register
@arithmetic_builtin
def bitwise_lshift(x: Any, y: Any, /) -> Any:
    """`x << y`. A shift by the width or more, or by a negative amount, gives 0."""
    return _shift("lshift", x, y)


@methods.register
@arithmetic_builtin
def bitwise_rshift(x: Any, y: Any, /) -> Any:
    """`x >> y`, which keeps the sign. A shift by the width or more leaves only the sign."""
    return _shift("rshift", x, y)


def _compare(function: str, x: Any, y: Any) -> Any:
    if is_number(x) and is_number(y):
        return _fold(function, x, y)
    return elementwise(function, *promoted(x, y))


@methods.register
@arithmetic_builtin
def equal(x: Any, y: Any, /) -> Any:
    """`x == y`."""
    return _compare("equal", x, y)


@methods.register
@arithmetic_builtin
def not_equal(x: Any, y: Any, /) -> Any:
    """`x != y`."""
    return _compare("not_equal", x, y)


@methods.register
@arithmetic_builtin
def less(x: Any, y: Any, /) -> Any:
    """`x < y`."""
    return _compare("less", x, y)


@methods.register
@arithmetic_builtin
def less_equal(x: Any, y: Any, /) -> Any:
    """`x <= y`."""
    return _compare("less_equal", x, y)


@arithmetic_builtin
def greater(x: Any, y: Any, /) -> Any:
    """`x > y`."""
    return _compare("less", y, x)


@arithmetic_builtin
def greater_equal(x: Any, y: Any, /) -> Any:
    """`x >= y`."""
    return _compare("less_equal", y, x)


@builtin
def where(cond: Any, x: Any, y: Any, /) -> Tile:
    """`x` where `cond` is true, and `y` elsewhere."""
    condition = cast(checks.operand(cond, "cond"), bool_)
    tiles = broadcast_together(condition, *promoted(x, y))
    if condition.constant is not None:
        return broadcast(tiles[1] if condition.constant else tiles[2], tiles[0].shape)
    return apply_unrounded_too(Select(), *tiles)


@builtin
def assume_divisible_by(x: Scalar, divisor: int) -> Scalar:
    """Returns `x`, and promises the compiler that it is a multiple of `divisor`."""
    if not checks.is_integer(x) or (isinstance(x, Tile) and x.shape):
        raise checks.unexpected("x", "an integer scalar", x)
    divisor = checks.integer(divisor, "divisor")
    if divisor < 1:
        raise BadArgument("divisor", f"Expected a positive divisor, got {divisor}")
    known = loosen(x)
    if isinstance(known, Tile):
        return apply(AssumeDivisible(divisor), known)
    if known % divisor:
        raise TileTypeError(f"The constant {known} is not divisible by {divisor}")
    return x
