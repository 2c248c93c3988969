"""`np.fft`, for lengths that are powers of two. `butterflies.py` has the transform itself.

The transforms of real data are complex ones of the same length, and cost nearly as much.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import language as ct
from ..errors import TileTypeError
from ..language import checks
from ..language.casts import cast
from ..language.complex_values import ComplexTile
from ..language.core.base import padded
from ..language.core.views import Resize
from ..language.creation import positions
from ..language.dtypes import float64, int32
from ..language.machine import BadArgument, apply
from ..language.values import Tile
from .array_arguments import array_like, axes_of, one_of
from .butterflies import Pair, transform
from .linalg import inexact
from .operands import checked, widened
from .rearranging import roll
from .registry import implements
from .ufuncs import refuse_out

MAX_FFT_LENGTH = 16384  # Its numbers, as complex64, take half of a multiprocessor's registers.


def _parts(x: Tile) -> Pair:
    if isinstance(x, ComplexTile):
        return Pair(x.real, x.imag)
    real = widened(inexact(x))
    return Pair(real, ct.zeros(real.shape, real.dtype))


def _length(n: Any, default: int) -> int:
    length = default if n is None else checks.integer(n, "n")
    if length < 1:
        raise TileTypeError(f"A transform needs at least 1 point, and this one has {length}")
    if length > MAX_FFT_LENGTH:
        raise TileTypeError(
            f"A transform of {length:,} points is past the limit of {MAX_FFT_LENGTH:,}."
            " Call torch.fft or cupy.fft on the array.",
        )
    if length.bit_count() > 1:
        raise TileTypeError(
            f"On a tile, a transform's length must be a power of two, not {length}. To pad with"
            f" zeros, ask for {padded((length,))[0]} points. Or multiply by the DFT's matrix.",
        )
    return length


def _first(x: Tile, axis: int, count: int) -> Tile:
    return x[(*[slice(None)] * axis, slice(count))]


def _fitted(x: Tile, axis: int, length: int) -> Tile:
    """Cropped, or padded with zeros, to a power of two."""
    x = _first(x, axis, length)
    shape = (*x.shape[:axis], padded(x.shape)[axis], *x.shape[axis + 1 :])
    x = x if x.shape == shape else apply(Resize(shape), x)
    while x.shape[axis] < length:
        x = ct.cat((x, ct.zeros(x.shape, x.dtype)), axis)
    return x


def _transformed(x: Pair, length: int, axis: int, norm: Any, inverse: bool) -> Pair:
    norm = one_of(norm, (None, "backward", "ortho", "forward"), "norm")
    x = transform(Pair(*(_fitted(part, axis, length) for part in x)), axis, inverse)
    if norm == "ortho":
        return Pair(*(part * length**-0.5 for part in x))
    return Pair(*(part * (1 / length) for part in x)) if inverse != (norm == "forward") else x


def _checked(a: Any, axis: Any, out: Any) -> tuple[Tile, int]:
    refuse_out(out)
    x = array_like(a)
    return x, checks.axis(axis, x.ndim)


def _of_complex(inverse: bool) -> Callable[..., Tile]:
    def of_complex(
        a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
    ) -> Tile:
        x, axis = _checked(a, axis, out)
        return ComplexTile(*_transformed(_parts(x), _length(n, x.shape[axis]), axis, norm, inverse))

    return of_complex


def _from_real(inverse: bool) -> Callable[..., Tile]:
    def from_real(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Tile:
        x, axis = _checked(a, axis, out)
        if x.dtype.is_complex:
            raise BadArgument("a", f"Expected real numbers, got {x.dtype}. Use np.fft.fft().")
        length = _length(n, x.shape[axis])
        whole = _transformed(_parts(x), length, axis, norm, inverse)
        return ComplexTile(*(_first(part, axis, length // 2 + 1) for part in whole))

    return from_real


def _to_real(inverse: bool) -> Callable[..., Tile]:
    def to_real(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Tile:
        x, axis = _checked(a, axis, out)
        length = _length(n, 2 * (x.shape[axis] - 1))
        real, imag = (_first(part, axis, length // 2 + 1) for part in _parts(x))
        # A negative frequency would add as much to the result's real part as its twin does. So it
        # is left out, and the twin counts twice.
        has_twin = 2 * positions(real.shape, axis) % length != 0
        half = Pair(ct.where(has_twin, 2 * real, real), ct.where(has_twin, 2 * imag, 0))
        return cast(_transformed(half, length, axis, norm, inverse).real, inexact(x).dtype.part)

    return to_real


fft = implements(np.fft.fft)(_of_complex(inverse=False))
ifft = implements(np.fft.ifft)(_of_complex(inverse=True))
rfft = implements(np.fft.rfft)(_from_real(inverse=False))
irfft = implements(np.fft.irfft)(_to_real(inverse=True))
implements(np.fft.hfft)(_to_real(inverse=False))
implements(np.fft.ihfft)(_from_real(inverse=True))


def _lengths_and_axes(x: Tile, s: Any, axes: Any) -> list[tuple[int | None, int]]:
    sizes = None if s is None else checks.integers(s, "s")
    if axes is None:
        axes = tuple(range(-len(sizes or x.shape), 0))
    axes = [checks.axis(axis, x.ndim, "axes") for axis in checks.integers(axes, "axes")]
    if not axes:
        raise BadArgument("axes", "Expected at least one axis")
    if sizes is None:
        return [(None, axis) for axis in axes]
    if len(sizes) != len(axes):
        raise BadArgument("s", f"Expected a length for each of {len(axes)} axes, got {sizes}")
    return [(x.shape[axis] if size == -1 else size, axis) for size, axis in zip(sizes, axes)]


def _along_axes(
    along_last: Callable[..., Tile], along_others: Callable[..., Tile], default_axes: Any
) -> Callable[..., Tile]:
    def along_axes(
        a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Any = None
    ) -> Tile:
        refuse_out(out)
        x = array_like(a)
        *others, last = _lengths_and_axes(x, s, axes)
        steps = [(along_last, last), *((along_others, each) for each in reversed(others))]
        # An inverse undoes the steps in the opposite order, and so ends with real numbers.
        for along, (length, axis) in steps if along_others is fft else reversed(steps):
            x = along(x, length, axis, norm)
        return x

    return along_axes


for _prefix, _last, _others in (
    ("", fft, fft),
    ("i", ifft, ifft),
    ("r", rfft, fft),
    ("ir", irfft, ifft),
):
    implements(getattr(np.fft, f"{_prefix}fft2"))(_along_axes(_last, _others, (-2, -1)))
    implements(getattr(np.fft, f"{_prefix}fftn"))(_along_axes(_last, _others, None))


def _shift(direction: int) -> Callable[..., Tile]:
    def shift(x: Any, axes: Any = None) -> Tile:
        x = array_like(x, "x")
        for axis in axes_of(axes, x.ndim, "axes"):
            x = roll(x, direction * (x.shape[axis] // 2), axis)
        return x

    return shift


implements(np.fft.fftshift)(_shift(1))
implements(np.fft.ifftshift)(_shift(-1))


def _frequencies(cycles: Tile, n: int, d: Any, device: Any) -> Tile:
    one_of(device, (None,), "device")
    return cast(cycles, float64) * (1 / (n * cast(checks.scalar(checked(d, "d"), "d"), float64)))


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Tile:
    (n,) = checks.tile_shape(checks.integer(n, "n"), "n")
    cycles = ct.arange(n, dtype=int32)
    return _frequencies(ct.where(2 * cycles < n, cycles, cycles - n), n, d, device)


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Tile:
    (n,) = checks.tile_shape(checks.integer(n, "n"), "n")
    return _frequencies(ct.arange(n // 2 + 1, dtype=int32), n, d, device)
