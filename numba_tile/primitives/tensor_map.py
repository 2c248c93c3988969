"""What TMA knows about an array. The host encodes it, and passes it as a kernel parameter."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorMap:
    """Axes are listed innermost first. Elements outside the array load as zero bits."""

    address: int
    itemsize: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]  # of all axes but the innermost, which is contiguous
    box: tuple[int, ...]
    swizzle: int  # 32, 64 or 128 bytes, or 0 for none
    rounds: bool = False  # whether it loads float32 as the nearest tfloat32
