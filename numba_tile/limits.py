"""What a kernel or a launch may ask for. docs/limits.md has the same numbers."""

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Iterator

from .errors import TileRecursionError, TileTypeError

MAX_TILE_ELEMENTS = 1 << 20  # with each side rounded up to a power of two
MAX_RANK = 32  # of a tile or an array
MAX_TABLE_BYTES = 1 << 22  # of a NumPy array that a kernel captures

MAX_ITERATIONS = 1000  # of one `static_iter`
MAX_CALL_DEPTH = 200
# Nested loops, and functions that call themselves twice, multiply within the two limits above.
MAX_STEPS = 80_000
MAX_WORK = 1_000_000  # as passes/analysis/work.py counts it
MAX_SEQUENCE_LENGTH = 1 << 16  # of a tuple or a string that a kernel builds
MAX_NESTING = 100  # of tuples, dataclasses and dicts, as arguments or in a kernel
MAX_NESTED_ITEMS = 1 << 18  # in one such value, at all depths
MAX_CONSTANT_BITS = 1 << 16  # of an integer that is worked out at compile time

MAX_ARGUMENTS = 4096  # counting what tuples and dataclasses hold, and a list as one
MAX_PARAMETER_BYTES = 32_764  # CUDA's own

GRID_LIMITS = (2**31 - 1, 65535, 65535)
MOST_PERSISTENT_BLOCKS = 2**31 - 1  # A persistent kernel numbers its blocks in 32 bits.

# The front end recurses into calls and expressions, and the passes along chains of operations.
_EXTRA_RECURSION = 20_000
_recursion_lock, _this_thread = threading.Lock(), threading.local()


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Raises Python's recursion limit, unless this thread has already done so."""
    was_raised, _this_thread.is_raised = getattr(_this_thread, "is_raised", False), True
    try:
        with _more_frames(0 if was_raised else _EXTRA_RECURSION):
            yield
    finally:
        _this_thread.is_raised = was_raised


@contextlib.contextmanager
def _more_frames(frames: int) -> Iterator[None]:
    """All threads share the limit, so each adds to it and later subtracts."""
    with _recursion_lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)
    try:
        yield
    finally:
        with _recursion_lock:
            sys.setrecursionlimit(sys.getrecursionlimit() - frames)


def less_recursion() -> contextlib.AbstractContextManager[None]:
    """Lowers the limit for the user's own Python: deep recursion through C would crash 3.11."""
    return _more_frames(-12_000 if sys.getrecursionlimit() > _EXTRA_RECURSION else 0)


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise TileRecursionError(
            f"Tuples, dataclasses and dicts are nested past the limit of {MAX_NESTING} deep"
        )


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
