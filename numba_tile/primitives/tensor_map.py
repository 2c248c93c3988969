"""What TMA knows about an array. The host encodes it, and passes it as a kernel parameter."""

from dataclasses import dataclass

# Drivers up to CUDA 13.1 may set bit 85 in the map of an array that spans less than 128 KiB, and
# then Blackwell's TMA can fault. CUTLASS clears it on every GPU, and so do we.
LAST_FAULTY_DRIVER = 13010
SMALL_ARRAY_BYTES = 128 * 1024
FAULTY_BYTE, FAULTY_BIT = divmod(85, 8)


@dataclass(frozen=True)
class TensorMap:
    """Axes are listed innermost first. Elements outside the array load as zero bits."""

    address: int
    itemsize: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]  # of all axes but the innermost, which is contiguous
    box: tuple[int, ...]
    swizzle: int  # 32, 64 or 128 bytes, or 0 for none
    # The driver's name for the elements' type, if it is not the unsigned integer of their size.
    # TFLOAT32 loads float32 as the nearest tfloat32, and the other floats are for adding.
    element_type: str = ""

    @property
    def span(self) -> int:
        """The bytes from the start of the first element to the end of the last."""
        strides = (self.itemsize, *self.byte_strides)
        return self.itemsize + sum((n - 1) * stride for n, stride in zip(self.shape, strides))
