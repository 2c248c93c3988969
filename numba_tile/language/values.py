"""Tiles and arrays, as a kernel sees them. Their methods are short forms of the API's functions."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from .core.base import ArraySpec, BundleSpec, Shape, TileSpec
from .core.numbers import Literal
from .dtypes import MICROSCALING, NIBBLES, DType, default_dtype, float32, int8, int64
from .methods import registered
from .modes import PaddingMode, RoundingMode

if TYPE_CHECKING:
    from .raw_memory import RawArrayMemory
    from .tiled_views import TiledView


def _method(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return getattr(registered, name)(*(operands[::-1] if reflected else operands))

    return method


def _operator_pair(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(name), _method(name, reflected=True)


def numpy_dtype(name: Any) -> Any:
    """The dtype that NumPy takes a string or a Python type for. Anything else, as it is."""
    if isinstance(name, str) or any(name is kind for kind in (bool, int, float, complex)):
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            return np.dtype(name)
    return name


class Unrounded(NamedTuple):
    """The float64 value of a float32 tile that stands for Python floats. See `python_floats`."""

    value: Tile
    # A scalar bool. It is false if the path that the kernel took brought an ordinary float32.
    applies: Tile


class Tile:
    """An immutable block of elements, whose shape is known at compile time.

    A scalar is a tile of shape `()`. Operators work on each element, and broadcast.
    """

    def __init__(self, spec: TileSpec, handle: Any = None, constant: np.ndarray | None = None):
        self.spec = spec
        self.handle = handle
        # The value of a scalar that is known at compile time. It then has no handle.
        self.constant = constant
        self.unrounded: Unrounded | None = None

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.spec.dtype

    @property
    def shape(self) -> Shape:
        """The size of each axis, as constants."""
        return self.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def item(self) -> Tile:
        """The only element of this tile, as a scalar."""
        return registered.reshape(self, ())

    def reshape(self, shape: Any, *sizes: int) -> Tile:
        """The same as `ct.reshape(self, shape)`. As in NumPy, `x.reshape(4, 8)` works too."""
        return registered.reshape(self, (shape, *sizes) if sizes else shape)

    def permute(self, axes: Any) -> Tile:
        """The same as `ct.permute(self, axes)`."""
        return registered.permute(self, axes)

    def transpose(self, axis0: Any = None, axis1: int | None = None, *axes: int) -> Tile:
        """With two axes, swaps them, as `ct.transpose` does. Any other form is NumPy's.

        With no axes it reverses them all. With a tuple, or with three or more, it permutes them.
        """
        rank = len(getattr(self, "shape", ()))  # `self` may be a Python number.
        if axes:
            return registered.permute(self, (axis0, axis1, *axes))
        if axis1 is None and axis0 is None:
            return registered.permute(self, tuple(reversed(range(rank))))
        if axis1 is None and (isinstance(axis0, tuple) or rank == 1):
            return registered.permute(self, axis0)
        return registered.transpose(self, axis0, axis1)

    def astype(self, dtype: Any, *, rounding_mode: RoundingMode | None = None) -> Tile:
        """The same as `ct.astype(self, dtype)`. As in NumPy, `float` and `"float32"` work too."""
        return registered.astype(self, numpy_dtype(dtype), rounding_mode=rounding_mode)

    def extract(self, index: Any, shape: Any) -> Tile:
        """The same as `ct.extract(self, index, shape)`."""
        return registered.extract(self, index, shape)

    def insert(self, index: Any, value: Any) -> Tile:
        """The same as `ct.insert(self, index, value)`."""
        return registered.insert(self, index, value)

    def __getitem__(self, index: Any) -> Tile:
        """NumPy's indexing: slices of constants, `None`, `...`, integers and tiles of integers.

        An integer may be known only at run time. If it is then out of range, a GPU takes the
        nearest element, and the emulator and the simulator raise an error.
        """
        return registered.subscript(self, index)

    __add__, __radd__ = _operator_pair("add")
    __sub__, __rsub__ = _operator_pair("sub")
    __mul__, __rmul__ = _operator_pair("mul")
    __truediv__, __rtruediv__ = _operator_pair("truediv")
    __floordiv__, __rfloordiv__ = _operator_pair("floordiv")
    __mod__, __rmod__ = _operator_pair("mod")
    __divmod__, __rdivmod__ = _operator_pair("divmod")
    __pow__, __rpow__ = _operator_pair("pow")
    __matmul__, __rmatmul__ = _operator_pair("matmul")
    __and__, __rand__ = _operator_pair("bitwise_and")
    __or__, __ror__ = _operator_pair("bitwise_or")
    __xor__, __rxor__ = _operator_pair("bitwise_xor")
    __lshift__, __rlshift__ = _operator_pair("bitwise_lshift")
    __rshift__, __rrshift__ = _operator_pair("bitwise_rshift")
    __lt__, __gt__ = _operator_pair("less")
    __le__, __ge__ = _operator_pair("less_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("bitwise_not")
    __hash__ = object.__hash__
    __iter__ = None
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operator to us

    def __index__(self) -> NoReturn:
        raise ValueError(
            "Symbolic tile has no concrete value and thus cannot be converted to an integer"
        )

    def __bool__(self) -> NoReturn:
        raise ValueError(
            "Symbolic tile has no concrete value and thus cannot be converted to a boolean"
        )

    def __repr__(self) -> str:
        # The simulator knows the elements, and shows them in a debugger.
        return getattr(self.handle, "text", None) or f"<tile[{self.dtype}, {self.shape}]>"


class Array:
    """A strided array in global memory, which the host passed to the kernel."""

    def __init__(self, spec: ArraySpec, handle: Any) -> None:
        self.spec = spec
        self.handle = handle
        # The extents and strides that are known at compile time, by axis.
        self.static_shape: dict[int, int] = {}
        self.static_strides: dict[int, int] = {}

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.spec.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        """The number of elements along each axis, as run-time scalars."""
        return registered.extents(self)

    @property
    def strides(self) -> tuple[Any, ...]:
        """The distance between neighbours along each axis, in elements."""
        return registered.strides(self)

    @property
    def size(self) -> Any:
        """The number of elements. With several axes it is an int64, unless it is a constant."""
        sizes = [int64(it) if self.ndim > 1 and isinstance(it, Tile) else it for it in self.shape]
        return functools.reduce(operator.mul, sizes) if sizes else 1

    @property
    def T(self) -> Array:
        """A view with the axes in reverse order."""
        return registered.transposed_array(self)

    def slice(self, axis: int, start: Any, stop: Any) -> Array:
        """A view of the elements from `start` up to `stop` along `axis`. Nothing is copied."""
        return registered.slice(self, axis, start, stop)

    def tiled_view(
        self,
        tile_shape: Any,
        *,
        padding_mode: PaddingMode = PaddingMode.UNDETERMINED,
        traversal_steps: Any = None,
    ) -> TiledView:
        """A view that loads and stores tiles of `tile_shape`.

        Tiles start `traversal_steps` elements apart, which by default is their shape.
        """
        return registered.tiled_view(self, tile_shape, padding_mode, traversal_steps)

    def get_raw_memory(self) -> RawArrayMemory:
        """A view that loads and stores by offsets from the first element, whatever the strides."""
        return registered.get_raw_memory(self)

    def __getitem__(self, index: Any) -> Any:
        """NumPy's indexing. An integer for each axis reads an element, and tiles of them gather.

        Any other subscript gives a view. An index that is out of bounds reads zero on a GPU, and
        is an error in the emulator and the simulator.
        """
        return registered.array_item(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Writes a number or a tile, converted to the array's dtype, at any such subscript."""
        registered.set_array_item(self, index, value)

    __iter__ = None

    def _description(self) -> str:
        """What an error message adds to the array's type."""
        return ""

    def __repr__(self) -> str:
        return f"<array[{self.dtype}, ({', '.join('?' * self.ndim)})]>"


@dataclasses.dataclass(frozen=True, eq=False)
class Bundle:
    """Several tiles from one operation. Users never see it."""

    spec: BundleSpec
    handle: Any


Value = Tile | Array | Bundle
Number = bool | int | float
Scalar = Number | Tile


def is_number(value: Any) -> bool:
    """Whether this is a loose constant: a Python number, which has no dtype until it meets one."""
    return isinstance(value, Number)


def literal_of(tile: Tile) -> Literal:
    assert tile.constant is not None
    return Literal.of(tile.constant, tile.dtype)


def loosen(value: Any) -> Any:
    """A scalar that is known at compile time, as a Python number. Anything else, as it is."""
    if isinstance(value, Tile) and value.constant is not None:
        if value.dtype in MICROSCALING:
            return loosen(float32(value))
        if value.dtype in NIBBLES:
            return loosen(int8(value))
        return float(value.constant) if value.dtype.is_float else value.constant.item()
    return value


def describe(value: Any) -> str:
    """The type of any value that a kernel can hold, for an error message."""
    if isinstance(value, enum.Enum):
        return f"<enum constant {type(value).__name__}.{value.name}>"
    if is_number(value):
        return f"Tile[{default_dtype(value)},()]"
    if isinstance(value, Tile):
        return f"Tile[{value.dtype},({','.join(map(str, value.shape))})]"
    if isinstance(value, Array):
        unknown = ",".join("?" * value.ndim)
        return f"Array[{value.dtype},({unknown}):({unknown})]{value._description()}"
    if isinstance(value, tuple):
        return f"Tuple[{','.join(map(describe, value))}]"
    if isinstance(value, DType | type | np.dtype):
        return repr(value)
    return "None" if value is None else type(value).__name__
