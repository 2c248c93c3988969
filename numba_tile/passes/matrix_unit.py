"""What the passes need to know about hardware that multiplies matrices.

The units themselves are in `numba_tile.units`, one to a file. A *side* is 0 for a product's left
operand, of shape (M, K), and 1 for its right one, of shape (K, N). Both may have a batch axis.
"""

import abc
from typing import NamedTuple

from ..language.core.base import Shape, TileSpec
from ..layout.linear import Columns
from ..layout.registers import Layout
from ..layout.shared import SharedLayout
from ..target import Target
from .obstacles import Obstacle


class Surroundings(NamedTuple):
    """What bears on the layout of a product's accumulator, besides its shape."""

    # Whether a left operand is computed from its result. A synchronous unit is told so if that is
    # true of any product, so that all of its layouts agree.
    chained: bool = False
    # For each side, whether the operand is contiguous along K.
    along_depth: tuple[bool, ...] = (True, False)


class MatrixUnit(abc.ABC):
    name: str
    # How many registers of each thread the accumulators should take, which sets the warp count.
    accumulator_registers: int
    # How many more it needs for operands, if that is more than a few.
    operand_registers = 0
    # How many warps work on one instruction together.
    warps = 1
    # Whether a product only starts at its statement, and must be waited for. Such a unit reads
    # shared memory by itself, through the async proxy, and not by the threads' loads.
    is_asynchronous = False
    # Whether it can start a sum from nothing, so that zeros need not be put in the accumulator.
    can_start_from_zero = False

    def exists_on(self, target: Target) -> bool:
        return True

    @abc.abstractmethod
    def obstacle(self, left: TileSpec, result: TileSpec) -> Obstacle | None:
        """Why it can't do a product of this dtype and shape, or None if it can."""

    @abc.abstractmethod
    def accumulator_layout(self, shape: Shape, warp_bits: int, around: Surroundings) -> Layout:
        """Which thread has each element of the result."""

    @abc.abstractmethod
    def operand_layout(
        self, accumulator: Layout, left: TileSpec, right: TileSpec, side: int
    ) -> Layout | None:
        """The layout in which it takes an operand from registers. None if it can't take one so."""

    def instruction_registers(self, result: TileSpec) -> int:
        """How many of a thread's registers one instruction takes, if that is more than a few."""
        return 0

    def can_read(self, layout: SharedLayout, shape: Shape, side: int) -> bool:
        """Whether it can take an operand from shared memory, as that is laid out there."""
        return True

    def can_transpose(self, itemsize: int, outer: Columns) -> bool:
        """Whether an operand in shared memory may be contiguous along M or N, and not along K."""
        return True
