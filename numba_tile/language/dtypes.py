"""The element types of tiles and arrays."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import TileValueError
from .methods import registered

if TYPE_CHECKING:
    from .values import Tile


class Kind(enum.IntEnum):
    """Where kinds meet, the later one wins. The restricted kinds have no arithmetic."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3
    RESTRICTED_FLOAT = 4
    RESTRICTED_INTEGER = 5


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """The type of an element. In a kernel, `ct.int16(5)` makes a scalar of that type."""

    name: str
    bitwidth: int
    kind: Kind
    _numpy_name: str

    def __call__(self, value: Any = 0, /) -> Tile:
        return registered.make_scalar(value, self)

    @property
    def __name__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<DType '{self.name}'>"

    def __reduce__(self) -> str:
        # Dtypes are compared by identity, so a copy or a pickle must find the original.
        return self.name

    @functools.cached_property
    def numpy(self) -> np.dtype:
        if hasattr(np, self._numpy_name):
            return np.dtype(self._numpy_name)
        import ml_dtypes  # It can take ten times as long to import as NumPy.

        return np.dtype(getattr(ml_dtypes, self._numpy_name))

    @property
    def itemsize(self) -> int:
        return -(-self.bitwidth // 8)

    @property
    def is_float(self) -> bool:
        return self.kind in (Kind.FLOAT, Kind.RESTRICTED_FLOAT)

    @property
    def is_complex(self) -> bool:
        return self.kind == Kind.COMPLEX

    @property
    def part(self) -> DType:
        """The dtype of the real and imaginary parts. A real dtype is its own."""
        return _BY_NAME[f"float{self.bitwidth // 2}"] if self.is_complex else self

    @property
    def is_restricted(self) -> bool:
        return self.kind >= Kind.RESTRICTED_FLOAT

    @property
    def is_integer(self) -> bool:
        return self.kind == Kind.INTEGER

    @property
    def is_signed_integer(self) -> bool:
        return self.is_integer and self.numpy.kind == "i"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type, or of bool."""
        if self.kind == Kind.BOOL:
            return 0, 1
        return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)


_BY_NAME: dict[str, DType] = {}


def _define(name: str, bitwidth: int, kind: Kind, numpy_name: str = "") -> DType:
    _BY_NAME[name] = DType(name, bitwidth, kind, numpy_name or name)
    return _BY_NAME[name]


bool_ = _define("bool_", 8, Kind.BOOL)
int8 = _define("int8", 8, Kind.INTEGER)
int16 = _define("int16", 16, Kind.INTEGER)
int32 = _define("int32", 32, Kind.INTEGER)
int64 = _define("int64", 64, Kind.INTEGER)
uint8 = _define("uint8", 8, Kind.INTEGER)
uint16 = _define("uint16", 16, Kind.INTEGER)
uint32 = _define("uint32", 32, Kind.INTEGER)
uint64 = _define("uint64", 64, Kind.INTEGER)
float16 = _define("float16", 16, Kind.FLOAT)
bfloat16 = _define("bfloat16", 16, Kind.FLOAT)
float32 = _define("float32", 32, Kind.FLOAT)
float64 = _define("float64", 64, Kind.FLOAT)
complex64 = _define("complex64", 64, Kind.COMPLEX)
complex128 = _define("complex128", 128, Kind.COMPLEX)
tfloat32 = _define("tfloat32", 32, Kind.RESTRICTED_FLOAT, "float32")
float8_e4m3fn = _define("float8_e4m3fn", 8, Kind.RESTRICTED_FLOAT)
float8_e5m2 = _define("float8_e5m2", 8, Kind.RESTRICTED_FLOAT)
# NumPy holds these as their bits, since only `microscaling` and `nibbles` know what they mean.
float8_e8m0fnu = _define("float8_e8m0fnu", 8, Kind.RESTRICTED_FLOAT, "uint8")
float8_e5m3fnu = _define("float8_e5m3fnu", 8, Kind.RESTRICTED_FLOAT, "uint8")
float4_e2m1fn = _define("float4_e2m1fn", 4, Kind.RESTRICTED_FLOAT, "uint8")
int4 = _define("int4", 4, Kind.RESTRICTED_INTEGER, "uint8")
uint4 = _define("uint4", 4, Kind.RESTRICTED_INTEGER, "uint8")

NIBBLES = (int4, uint4)
MICROSCALING = (float8_e8m0fnu, float8_e5m3fnu, float4_e2m1fn)
FLOAT8 = (float8_e4m3fn, float8_e5m2)
COMPLEX_OF = {float32: complex64, float64: complex128}
UNSIGNED = {8: uint8, 16: uint16, 32: uint32, 64: uint64}


def find_dtype(value: Any) -> DType | None:
    """Our name for a dtype of ours, NumPy's, Numba's or PyTorch's. None for anything else."""
    if isinstance(value, DType):
        return value
    if isinstance(value, type) and value in np.sctypeDict.values():
        value = np.dtype(value)
    if isinstance(value, np.dtype):
        name = value.name if value.isnative else ""
    elif (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        name = str(value).removeprefix("torch.")
    elif type(value).__module__.startswith(("numba.", "numba_tile.extending")):
        name = str(getattr(value, "name", ""))
    else:
        return None
    return _BY_NAME.get("bool_" if name == "bool" else name)


def default_dtype(number: float) -> DType:
    """The dtype of a loose constant that must stand alone."""
    if isinstance(number, bool):
        return bool_
    if isinstance(number, float):
        return float32
    if isinstance(number, complex):
        return complex64
    for dtype in (int32, int64, uint64):
        if fits(number, dtype):
            return dtype
    raise TileValueError(f"Constant {number} is out of range of any supported integer type")


def fits(number: float, dtype: DType) -> bool:
    least, greatest = dtype.limits
    return least <= number <= greatest


def finfo(dtype: DType) -> Any:
    import ml_dtypes

    return ml_dtypes.finfo(dtype.numpy)


def dtype_named(name: str) -> DType | None:
    return _BY_NAME.get(name)
