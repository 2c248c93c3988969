"""What a launch tells the compiler about an array, beyond its type."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AxisTraits:
    """Divisors count elements. An axis of at most one element has no stride that matters."""

    unit_stride: bool = False
    stride_divisor: int = 1
    extent_divisor: int = 1
    single: bool = False


@dataclass(frozen=True)
class ArrayTraits:
    alignment: int  # of the first element, in bytes
    axes: tuple[AxisTraits, ...]
    # Whether the array is not empty, and its strides are positive and small enough for TMA.
    regular: bool = False

    def row_alignment(self, axis: int, itemsize: int) -> int:
        """The alignment of every element whose index along `axis` is 0."""
        others = [
            traits.stride_divisor * itemsize
            for other, traits in enumerate(self.axes)
            if other != axis and not traits.single
        ]
        return min([self.alignment, *others])
