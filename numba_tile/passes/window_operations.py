"""The operations on a *window*: a copy of a tile in shared memory, which its slices read."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from ..language.core.base import ArraySpec, Pure, Shape, TileSpec, WindowSpec
from ..language.core.memory import Load


class Hop(NamedTuple):
    """A move by `step` positions along an axis of a window."""

    axis: int
    step: int


@dataclass(frozen=True)
class WindowOperation(Pure):
    can_speculate: ClassVar[bool] = False  # Its place has been chosen.


@dataclass(frozen=True)
class WriteWindow(WindowOperation):
    """Gives a new window."""


@dataclass(frozen=True)
class ToWindow(WriteWindow):
    """Each thread writes the elements of the tile that it holds."""

    def result(self, tile: TileSpec) -> WindowSpec:
        return WindowSpec(tile.dtype, tile.shape)


@dataclass(frozen=True)
class CopyToWindow(WriteWindow):
    """Starts to copy what `load` would give. The operands are those of `load`."""

    load: Load = field(repr=False)
    axes: tuple[int, ...] = field(repr=False)  # by their strides in the array, least first
    unit_strides: tuple[bool, ...] = field(repr=False)
    # The bytes that one instruction can copy: surely, if the launch is lucky, and at an edge.
    aligned_bytes: int = field(repr=False)
    widest_bytes: int = field(repr=False)
    edge_bytes: int = field(repr=False)
    whole_vectors: bool = field(repr=False)  # whether none lies across the array's edge
    lead_bytes: int = field(repr=False)  # of each row, that are likely to precede a cache line

    def result(self, array: ArraySpec, *index: TileSpec) -> WindowSpec:
        return WindowSpec(array.dtype, self.load.shape)


@dataclass(frozen=True)
class AwaitCopies(WindowOperation):
    """Gives the same window, once this thread's part of it has landed."""

    def result(self, window: WindowSpec) -> WindowSpec:
        return window


@dataclass(frozen=True)
class ReadWindow(WindowOperation):
    """A slice of a window. Elements that lie outside the window are undefined.

    Its first element is at `starts`, and each of its axes has a hop. The operands after the
    window are run-time indices, each of which moves the slice by its own hop in `jumps`.
    """

    starts: Shape
    hops: tuple[Hop, ...]
    shape: Shape
    jumps: tuple[Hop, ...] = ()
    # Whether positions run on from the end of a row into the next, so that rows can have no gaps.
    wraps: bool = False

    def result(self, window: WindowSpec, *indices: TileSpec) -> TileSpec:
        assert len(indices) == len(self.jumps)
        return TileSpec(window.dtype, self.shape)
