"""The operations that the passes add to the language's own, and the objects that they refer to."""

from dataclasses import dataclass, field
from typing import ClassVar

from ..language.core.base import ArraySpec, Effect, Operation, Pure, Shape, Spec, TileSpec
from ..language.core.memory import Gather, Load, Store
from ..language.dtypes import bool_, int32, tfloat32
from ..layout.linear import Columns
from ..layout.shared import SWIZZLE_ALIGNMENT, SharedLayout
from .matrix_unit import MatrixUnit


@dataclass(frozen=True)
class Move(Pure):
    """Gives the same tile, in the layout of its result."""

    can_speculate: ClassVar[bool] = False  # Its place has been chosen.

    def result(self, tile: TileSpec) -> TileSpec:
        return tile


@dataclass(frozen=True)
class ConvertLayout(Move):
    """From registers to registers."""


@dataclass(frozen=True)
class ToShared(Move):
    """From registers to shared memory."""

    for_async_reader: bool = False  # If so, a proxy fence follows the writes.


@dataclass(frozen=True)
class FromShared(Move):
    """From shared memory to registers."""


@dataclass(frozen=True)
class Barrier(Effect):
    """Waits for all the threads of this role: the producer's, or the consumers'."""


@dataclass(frozen=True)
class BackOff(Effect):
    """Sleeps for a time that grows with its operand, which counts the attempts that failed."""


@dataclass(frozen=True)
class Prefetch(Effect):
    """Asks L2 for what `access` would read. The operands are those of `access`."""

    access: Load | Gather


@dataclass(frozen=True)
class Shelf:
    """Slots in shared memory for one load's tiles, in which each thread has its own place."""

    spec: TileSpec
    vector: Columns  # the bits of the index that one instruction moves
    slots: int
    offset: int
    slot_bytes: int

    def __str__(self) -> str:
        return f"{self.offset}[{self.slots}]"


@dataclass(frozen=True)
class Keep(Effect):
    """The operands are a slot's number, and the tile to put there."""

    shelf: Shelf


@dataclass(frozen=True)
class Recall(Effect):
    """Gives the tile in a slot, in the layout that it was kept in."""

    shelf: Shelf

    def result(self, slot: TileSpec) -> TileSpec:
        return self.shelf.spec


@dataclass(frozen=True)
class NextFunction(Effect):
    """The rest of the kernel is a function of its own. The operands are the values that it uses."""


@dataclass(frozen=True)
class UnitMma(Pure):
    """An `Mma` on a chosen unit. On an asynchronous one it only starts, and a `WaitMma` ends it."""

    can_speculate: ClassVar[bool] = False

    unit: MatrixUnit = field(repr=False)
    spec: TileSpec = field(repr=False)
    accumulates: bool = True  # If not, the sum starts from zero and there is no third operand.
    copies_left: bool = False  # See `schedule/invariant_operands.py`.

    @property
    def name(self) -> str:
        return self.unit.name.lower()

    def result(self, left: TileSpec, right: TileSpec, *total: TileSpec) -> TileSpec:
        assert total == (self.spec,) * self.accumulates and left.shape[-1] == right.shape[-2]
        assert self.spec.shape == (*left.shape[:-1], right.shape[-1])
        return self.spec


@dataclass(frozen=True)
class WaitMma(Effect):
    """Waits until at most `pending` products are in flight, and gives its first operand, complete.

    Its other operands are what that product was reading, which must stay alive until here.
    """

    unit: MatrixUnit = field(repr=False)
    pending: int
    gives_result: bool = field(default=True, repr=False)  # If not, it has only those others.

    def result(self, *operands: TileSpec) -> TileSpec | None:
        return operands[0] if operands and self.gives_result else None


# The extent of a windowed axis, and the stride from which its wrapping axis subtracts its own.
WINDOW, WRAPPING_STRIDE = 2**25, 2**39


@dataclass(frozen=True)
class TensorMapSpec(Spec):
    """The type of a parameter that describes a whole array argument to TMA."""

    array: int  # its position among the parameters
    axes: tuple[int, ...]  # innermost first
    box: Shape  # the size of one copy along those axes
    swizzle: int
    element_type: str  # as in `TensorMap`
    windowed: tuple[int, ...]  # each has two more axes, after the rest: see `tensor_maps.py`

    @property
    def rounds(self) -> bool:
        return self.element_type == "TFLOAT32"

    def __str__(self) -> str:
        return f"tensor_map(box={self.box})"


@dataclass(frozen=True)
class Boxes:
    """How a tile is cut into boxes, each of which one TMA instruction copies."""

    axes: tuple[int, ...]
    steps: Shape
    shape: Shape
    outside: Columns  # the bits of the index that tell the boxes apart
    shared: SharedLayout
    poison: int  # as in `Access`


@dataclass(frozen=True, kw_only=True)
class RoundingLoad(Load):
    """A load of float32 that TMA rounds to tfloat32 on the way."""

    def result(self, array: ArraySpec, *index: TileSpec) -> TileSpec:
        return TileSpec(tfloat32, self.shape)


@dataclass(frozen=True, kw_only=True)
class AddTile(Store):
    """An atomic add of a whole tile, whose old elements are not wanted."""

    function: ClassVar[str] = "add"


@dataclass(eq=False)
class Ring:
    """A ring buffer in shared memory, whose slots the producer fills with one load's tiles.

    Each slot has two mbarriers: one says that it is full, and the other that it is free.
    """

    number: int
    spec: TileSpec
    layout: SharedLayout
    by_tma: bool
    in_loop: bool
    # If not 0, the block whose rank in the cluster differs in this bit may multicast half of each
    # slot. It must then be told, too, when a slot is free.
    multicast_peer: int = 0
    rides_along: bool = False  # whether its tiles feed no product
    loads: int = 0  # how many loads fill it in turn, such as the pieces of a large one
    through_registers: bool = False
    freed_by_every_lane: bool = False
    # These are set when shared memory is allocated.
    depth: int = 0  # the number of slots, which are the stages of the software pipeline
    slots: int = 0  # the offset of the first slot
    mbarriers: int = 0  # the offset of the first mbarrier

    def __str__(self) -> str:
        return f"ring{self.number}" + (f"[{self.depth}]" if self.depth else "")

    @property
    def multicasts(self) -> bool:
        return self.multicast_peer != 0

    @property
    def slot_bytes(self) -> int:
        return max(self.layout.size, SWIZZLE_ALIGNMENT)


@dataclass(frozen=True)
class Fill(Effect):
    """The producer waits for the ring's next slot to be free, and fills it."""

    ring: Ring


@dataclass(frozen=True)
class FillByTma(Fill):
    """The operands are a tensor map and the index.

    If the ring multicasts, a last one says whether the peer wants the same tile.
    """

    boxes: Boxes = field(repr=False)


@dataclass(frozen=True)
class FillByCpAsync(Fill):
    """Each thread copies its part with `cp.async`. The operands are those of `access`."""

    access: Load | Gather


@dataclass(frozen=True)
class FillFromRegisters(Fill):
    """The operand is the tile, which the producer has loaded in the ordinary way."""


@dataclass(frozen=True)
class AcquireSlot(Effect):
    """The consumers wait for the ring's next slot to be full. It gives that slot's tile."""

    ring: Ring

    def result(self) -> TileSpec:
        return self.ring.spec


@dataclass(frozen=True)
class ReleaseSlot(Effect):
    """Frees the oldest slot that was acquired, unless no more than `keep` are held."""

    ring: Ring
    keep: int = 0


@dataclass(frozen=True)
class CopyAhead(FillByCpAsync):
    """With no producer, the warps that compute refill the ring's current slot, and do not wait."""


@dataclass(frozen=True)
class CurrentSlot(AcquireSlot):
    """With no producer, gives the tile in the ring's current slot, which has been awaited."""


@dataclass(frozen=True)
class CommitGroup(Effect):
    """Ends a group of `CopyAhead`s, and moves each of these rings on to its next slot."""

    rings: tuple[Ring, ...] = field(repr=False)


@dataclass(frozen=True)
class AwaitGroup(Effect):
    """Waits for the oldest group of copies that is in flight, and then for all the threads.

    The rings of its loop, of which `ring` is one, have room for `groups` groups at each depth. All
    of those are in flight, except for `spent` ones, which have been used and not yet refilled.
    """

    ring: Ring = field(repr=False)
    groups: int
    spent: int

    @property
    def pending(self) -> int:
        return self.groups * self.ring.depth - self.spent - 1


@dataclass(frozen=True)
class RingDepth(Pure):
    """The number of the ring's slots, which is known once shared memory has been allocated."""

    ring: Ring

    def result(self) -> TileSpec:
        return TileSpec(int32)


@dataclass(frozen=True)
class ProxyFence(Effect):
    """Keeps TMA from refilling a slot that this thread's earlier loads are still reading."""


@dataclass(frozen=True)
class PingPongWait(Effect):
    """Waits until the other warpgroup hands over the tensor cores. The first starts with them."""


@dataclass(frozen=True)
class PingPongSignal(Effect):
    """Hands the tensor cores to the other warpgroup."""


@dataclass(frozen=True)
class StoreByTma(Effect):
    """Each warp sends its own boxes. The operands are a tensor map, the index and the tile."""

    boxes: Boxes = field(repr=False)
    buffers: int  # in shared memory, for each warp
    adds: bool = False  # whether it is an atomic add

    @property
    def buffer_bytes(self) -> int:
        return max(self.boxes.shared.size, SWIZZLE_ALIGNMENT)


@dataclass(frozen=True)
class IsConsumer(Effect):
    """Sets up the rings' mbarriers, and is true in the warps that compute."""

    def result(self) -> TileSpec:
        return TileSpec(bool_)


@dataclass(frozen=True)
class BeginRole(Effect):
    """What follows, up to an `EndRole`, is run by the producer's warps or by the consumers'."""

    producer: bool = False


@dataclass(frozen=True)
class Unpair(Effect):
    """If its operand is true, a cluster's blocks are out of step, and each frees its own slots."""


@dataclass(frozen=True)
class EndRole(Effect):
    pass


@dataclass(frozen=True)
class ResidentBlock(Pure):
    """In a persistent kernel, this block's number among those launched, or how many those are."""

    count: bool = False

    def result(self) -> TileSpec:
        return TileSpec(int32)


def is_async_mma(operation: Operation | None) -> bool:
    return isinstance(operation, UnitMma) and operation.unit.is_asynchronous
