"""NumPy's element-wise functions of complex tiles, and the functions that take one apart."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.casts import as_tile, cast
from ..language.complex_numbers import conjugate, evaluate, formulas, on_each_part
from ..language.complex_values import is_complex
from ..language.dtypes import DType, bool_
from ..language.machine import BadArgument, current_machine
from ..language.values import Tile, is_number
from .array_arguments import array_like, flag
from .operands import as_dtype, checked, is_weak, stand_in
from .registry import attribute, complex_form, implements, method
from .ufuncs import check_options, folded, refuse_out

FORMULAS: dict[np.ufunc, Callable[..., Any]] = {
    np.absolute: formulas.modulus,
    np.sign: formulas.sign,
    np.sqrt: formulas.sqrt,
    np.exp: formulas.exp,
    np.exp2: formulas.exp2,
    np.expm1: formulas.expm1,
    np.log: formulas.log,
    np.log2: formulas.log2,
    np.log10: formulas.log10,
    np.log1p: formulas.log1p,
    np.sin: formulas.sin,
    np.cos: formulas.cos,
    np.tan: formulas.tan,
    np.arcsin: formulas.asin,
    np.arccos: formulas.acos,
    np.arctan: formulas.atan,
    np.sinh: formulas.sinh,
    np.cosh: formulas.cosh,
    np.tanh: formulas.tanh,
    np.arcsinh: formulas.asinh,
    np.arccosh: formulas.acosh,
    np.arctanh: formulas.atanh,
    np.isnan: formulas.is_nan,
    np.isinf: formulas.is_infinite,
    np.isfinite: formulas.is_finite,
}
_OPERATIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.float_power: operator.pow,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.negative: operator.neg,
    np.positive: lambda z: z,
    np.conjugate: conjugate,
    np.square: lambda z: z * z,
    np.reciprocal: lambda z: 1 / z,
    np.rint: lambda z: on_each_part(current_machine().call)(np.rint, z),
    np.logical_not: lambda z: z == 0,
    np.logical_and: lambda x, y: (x != 0) & (y != 0),
    np.logical_or: lambda x, y: (x != 0) | (y != 0),
    np.logical_xor: lambda x, y: (x != 0) ^ (y != 0),
}


def is_constant(value: Any) -> bool:
    return isinstance(value, int | float | complex)


def _is_weak(value: Any) -> bool:
    """Whether it is a Python number, which may have come as a kernel's argument."""
    return is_weak(value.real) and is_weak(value.imag) if is_complex(value) else is_weak(value)


def _promoted(operands: tuple[Any, ...], dtype: DType | None = None) -> list[Any]:
    """Tiles in the precision that NumPy would choose. A real one stays real, to save work."""
    for operand in operands:
        checked(as_tile(operand) if isinstance(operand, complex) else operand)
    if dtype is None:
        if not (strong := [it for it in operands if not _is_weak(it)]):
            return list(operands)
        dtype = checks.dtype(np.result_type(1j, *map(stand_in, strong)))
    return [
        it if is_constant(it) else cast(it, dtype if is_complex(it) else dtype.part)
        for it in operands
    ]


def _in_dtype(function: np.ufunc, operands: tuple[Any, ...], dtype: DType) -> tuple[Tile, ...]:
    if not (dtype.is_complex and f"{'D' * function.nin}->D" in function.types):
        raise BadArgument("dtype", "With complex numbers, cast the operands or the result instead")
    return tuple(cast(it if is_constant(it) else checked(it), dtype) for it in operands)


def _ufunc(function: np.ufunc, body: Callable[..., Any]) -> None:
    def call(*args: Any, out: Any = None, **options: Any) -> Any:
        operands, outs = args[: function.nin], args[function.nin :]
        refuse_out(outs[0] if outs else out)
        check_options(options)
        if options.get("dtype") is not None:
            operands = _in_dtype(function, operands, as_dtype(options["dtype"]))
        if all(map(is_constant, operands)):
            return folded(function, *operands)
        return body(*_promoted(operands, ct.complex128 if function is np.float_power else None))

    complex_form(function)(lambda real_form: call)


for _function, _formula in FORMULAS.items():
    _ufunc(_function, lambda z, formula=_formula: evaluate(formula, z))
for _function, _operation in _OPERATIONS.items():
    _ufunc(_function, _operation)


@complex_form(np.where)
def _where(real_form: Callable[..., Any]) -> Callable[..., Any]:
    def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
        if all(map(is_constant, (condition, x, y))):
            return folded(np.where, condition, x, y)
        condition = cast(condition, bool_) if is_complex(condition) else condition
        if x is None or y is None or not is_complex((x, y)):
            return real_form(condition, x, y)
        if all(map(is_constant, (x, y))) and condition.shape:
            x = cast(x, ct.complex128)
        return ct.where(condition, *_promoted((x, y)))

    return where


@complex_form(np.isclose)
def _isclose(real_form: Callable[..., Any]) -> Callable[..., Any]:
    def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
        a, b = _promoted((a, b))
        is_near = ct.less_equal(ct.abs(a - b), ct.add(atol, ct.mul(rtol, ct.abs(b))))
        close = (is_near & evaluate(formulas.is_finite, b)) | (a == b)
        return close | (ct.isnan(a) & ct.isnan(b)) if flag(equal_nan, "equal_nan") else close

    return isclose


def _number_or_tile(value: Any) -> Any:
    return value if is_constant(value) or isinstance(value, Tile) else array_like(value, "val")


@attribute("real")
@implements(np.real)
def real(val: Any) -> Any:
    val = _number_or_tile(val)
    return val.real if is_complex(val) else val


@attribute("imag")
@implements(np.imag)
def imag(val: Any) -> Any:
    val = _number_or_tile(val)
    return val.imag if is_complex(val) or is_number(val) else ct.zeros(val.shape, val.dtype)


method("conj")(conjugate)
method("conjugate")(conjugate)


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = _number_or_tile(z)
    if is_complex(z):
        radians = evaluate(formulas.angle, z)
    else:
        radians = current_machine().call(np.arctan2, 0, z)
    return radians * (180 / math.pi) if flag(deg, "deg") else radians


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    return is_complex(x)


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return not is_complex(x)


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return imag(x) != 0


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return imag(x) == 0


def as_it_is(implementation: Callable[..., Any]) -> Callable[..., Any]:
    """The form for an implementation that was written with complex numbers in mind."""
    return implementation


complex_form("real", "imag", "conj", "conjugate", np.real, np.imag, np.angle)(as_it_is)
complex_form(np.iscomplex, np.iscomplexobj, np.isreal, np.isrealobj)(as_it_is)
