"""What a kernel or a launch may ask for. docs/limits.md has the same numbers."""

import functools
import math

from .errors import TileTypeError

MAX_TILE_ELEMENTS = 1 << 20  # with each side rounded up to a power of two
MAX_RANK = 32  # of a tile or an array

MAX_ITERATIONS = 1000  # of one `static_iter`
MAX_CALL_DEPTH = 200
# Nested loops, and functions that call themselves twice, multiply within the two limits above.
MAX_STEPS = 80_000
MAX_SEQUENCE_LENGTH = 1 << 16  # of a tuple or a string that a kernel builds
MAX_CONSTANT_BITS = 1 << 16  # of an integer that is worked out at compile time

MAX_ARGUMENTS = 4096  # counting what tuples and dataclasses hold, and a list as one
MAX_PARAMETER_BYTES = 32_764  # CUDA's own

GRID_LIMITS = (2**31 - 1, 65535, 65535)
MOST_PERSISTENT_BLOCKS = 2**31 - 1  # A persistent kernel numbers its blocks in 32 bits.


def check_rank(rank: int, what: str) -> None:
    if rank > MAX_RANK:
        raise TileTypeError(f"{what} of rank {rank} is past the limit of {MAX_RANK} dimensions")


@functools.lru_cache(maxsize=1024)
def check_tile_shape(shape: tuple[int, ...]) -> None:
    check_rank(len(shape), "A tile")
    if math.prod(1 << (size - 1).bit_length() for size in shape) > MAX_TILE_ELEMENTS:
        raise TileTypeError(
            f"A tile of shape {shape} is past the limit of {MAX_TILE_ELEMENTS:,} elements"
        )


def check_length(length: int, what: str) -> None:
    if length > MAX_SEQUENCE_LENGTH:
        raise TileTypeError(
            f"A {what} of length {length:,} is past the limit of {MAX_SEQUENCE_LENGTH:,}"
        )
