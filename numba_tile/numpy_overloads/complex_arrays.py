"""Which of NumPy's functions of whole arrays take complex tiles, and how.

Most need nothing but the rules of the `ct` functions that they are written in. A function that is
not named here is refused, since one that was written for real numbers may miss a conjugate.
"""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import language as ct
from ..errors import TileTypeError
from ..language.casts import cast
from ..language.complex_numbers import conjugate, from_parts, interleaved, separated
from ..language.complex_values import ComplexTile, is_complex
from ..language.dtypes import DType
from ..language.machine import BadArgument, current_machine
from ..language.values import Tile
from .array_arguments import array_like
from .complex_ufuncs import as_it_is
from .operands import as_dtype
from .registry import complex_form

Form = Callable[..., Any]

_UNCHANGED = """
    shape ndim size itemsize nbytes T mT astype promote_types can_cast isdtype issubdtype
    reshape ravel flatten transpose matrix_transpose swapaxes moveaxis squeeze expand_dims
    atleast_1d atleast_2d atleast_3d broadcast_to broadcast_arrays
    array asarray asanyarray ascontiguousarray copy full full_like zeros zeros_like ones ones_like
    empty empty_like eye identity tri tril triu diag diagonal trace meshgrid
    concatenate append stack hstack vstack dstack column_stack unstack
    array_split split hsplit vsplit diff flip flipud fliplr rot90 roll tile repeat pad
    take take_along_axis
    sum prod nansum nanprod cumsum cumprod cumulative_sum cumulative_prod mean average
    all any count_nonzero allclose array_equal
    matmul dot inner outer tensordot einsum cross
"""


def _named(names: str) -> list[Any]:
    """NumPy's functions of these names, and the names themselves, for methods and attributes."""
    return [*names.split(), *(getattr(np, name) for name in names.split() if hasattr(np, name))]


def _as_array(value: Any) -> Any:
    """To these functions a Python number is an array, and so has 64 bits in each part."""
    if isinstance(value, tuple):
        return tuple(map(_as_array, value))
    is_argument = isinstance(value, ComplexTile) and value.real.unrounded and not value.shape
    return cast(value, ct.complex128) if is_argument or isinstance(value, complex) else value


_UFUNC_METHODS = [
    *(each.outer for each in (np.add, np.subtract, np.multiply, np.divide, np.power)),
    *(method for each in (np.add, np.multiply) for method in (each.reduce, each.accumulate)),
]
_LINALG = """
    solve inv det slogdet cholesky norm vector_norm matrix_norm matrix_power matrix_transpose
    matmul vecdot tensordot outer diagonal trace cross
"""
_LIBRARIES = [
    *(getattr(np.fft, name) for name in np.fft.__all__),
    *(getattr(np.linalg, name) for name in _LINALG.split()),
]


@complex_form(*_named(_UNCHANGED), *_LIBRARIES, *_UFUNC_METHODS)
def _unchanged(real_form: Form) -> Form:
    def call(*args: Any, **kwargs: Any) -> Any:
        return real_form(*_as_array(args), **{name: _as_array(it) for name, it in kwargs.items()})

    return call


complex_form(builtins.sum)(as_it_is)


@complex_form(np.result_type)
def _result_type(real_form: Form) -> Form:
    """A Python complex number widens its neighbours as a complex64 does, and integers to 128."""

    def call(*values: Any) -> DType:
        others = [value for value in values if not isinstance(value, complex)]
        if len(others) == len(values):
            return real_form(*values)
        return real_form(real_form(1.0, *others), ct.complex64)

    return call


@complex_form(np.vdot, np.vecdot)
def _conjugating_the_first(real_form: Form) -> Form:
    def call(a: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _unchanged(real_form)(conjugate(array_like(_as_array(a))), *args, **kwargs)

    return call


def _only_the_first(form: Form) -> Form:
    def call(a: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_complex((*args, *kwargs.values())):
            raise TileTypeError("Only the first argument of this function can be complex")
        return form(a if isinstance(a, complex) else array_like(_as_array(a)), *args, **kwargs)

    return call


@complex_form(*_named("round around nan_to_num"))
def _part_by_part(real_form: Form) -> Form:
    def call(z: Any, *args: Any, **kwargs: Any) -> Any:
        return from_parts(*(real_form(part, *args, **kwargs) for part in (z.real, z.imag)))

    return _only_the_first(call)


def _variance(z: Any, *args: Any, **kwargs: Any) -> Tile:
    """The mean of a squared modulus is the sum of the means of the squared parts."""
    real, imag = (current_machine().call(np.var, it, *args, **kwargs) for it in (z.real, z.imag))
    return real + imag


complex_form(np.var, "var")(lambda real_form: _only_the_first(_variance))
complex_form(np.std, "std")(
    lambda real_form: _only_the_first(lambda *args, **kwargs: ct.sqrt(_variance(*args, **kwargs)))
)
complex_form(np.finfo)(
    lambda real_form: lambda dtype: real_form(as_dtype(getattr(dtype, "dtype", dtype)).part)
)


@complex_form("view")
def _view(real_form: Form) -> Form:
    """The parts are neighbours along the last axis, as they are in memory."""

    def view(x: Tile, dtype: Any = None) -> Tile:
        dtype = x.dtype if dtype is None else as_dtype(dtype)
        if dtype is x.dtype:
            return x
        if not x.ndim or x.shape[-1] * x.dtype.bitwidth % dtype.bitwidth:
            raise BadArgument("dtype", f"The last axis of {x.dtype} {x.shape} is no row of {dtype}")
        if is_complex(x):
            x = ct.reshape(interleaved(x, x.ndim), (*x.shape[:-1], -1))
        x = real_form(x, dtype.part)
        return separated(ct.reshape(x, (*x.shape[:-1], -1, 2)), x.ndim) if dtype.is_complex else x

    return view
