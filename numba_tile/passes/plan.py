"""What the passes are told, and those of their decisions that are not operations in the IR."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import Location
from ..ir.program import Call, Carried, Loop, Phi, Program, Region, Statement, Value
from ..ir.queries import enclosing
from ..language.core.memory import Access
from ..layout.conversion import Conversion, ThroughShared
from ..layout.copying import CopyPath
from ..layout.linear import Columns
from ..layout.pitched import PitchedLayout, Vectors
from ..layout.registers import VECTOR_BYTES
from ..target import WARP_SIZE, WARPGROUP, Target
from .analysis.coalescing import AccessPlan
from .analysis.facts import Facts
from .analysis.traits import ArrayTraits
from .matrix_unit import MatrixUnit
from .obstacles import Obstacle
from .operations import AcquireSlot, Ring, UnitMma

_STATIC_SHARED_BYTES = 48 * 1024


@dataclass(frozen=True)
class Hints:
    occupancy: int | None = None
    warps: int | None = None
    stages: int | None = None
    cluster: int | None = None
    # Whether it is a function that all the threads of a numba.cuda kernel's block call.
    cooperative: bool = False


@dataclass
class PipelinedLoad:
    """A load that the producer will make, ahead of its use."""

    in_loop: bool
    rides_along: bool = False  # whether it feeds no product
    multicast_peer: int = 0  # as in `Ring`
    peer_agrees: Value | None = None  # whether, at run time, that block wants the same tile


class OverlappedLoop(NamedTuple):
    """A loop whose last products are still in flight when its next iteration starts."""

    loop: Loop
    products: list[Call[UnitMma]]  # all its asynchronous products, in order
    in_flight: dict[Call[UnitMma], Carried]  # the last of those, and the phis that carry them
    slots: list[Call[AcquireSlot]]  # what those are reading


class OwnCopies(NamedTuple):
    """The rings of one loop, which the warps that compute fill for themselves."""

    rings: list[Ring]
    least_depth: int


@dataclass
class Plan:
    # What the passes are told.
    target: Target
    hints: Hints
    traits: Mapping[str, ArrayTraits]  # by the name of the parameter
    units: Sequence[MatrixUnit]  # those that the target has, best first
    # These change for a new attempt, after one that needed more shared memory than there is.
    most_slot_bytes: float = math.inf
    saves_shared_memory: bool = False  # whether tiles go to shared memory only just before each use
    may_split: bool = True  # False after a cluster turned out to pass whole tiles around

    # What they decide about the whole kernel.
    least_warps: int = 0  # what a pass before `choose_warps` needs
    warps: int = 0  # not counting the producer's
    producer: Region | None = None
    producer_warps: int = 1  # those that have work. If it is 1, so is the number of threads.
    rings: list[Ring] = field(default_factory=list)
    own_copies: list[OwnCopies] = field(default_factory=list)  # if there are rings, but no producer
    # How many registers of each thread are left for operands that do not change in a loop.
    free_registers: int = 0
    # Whether a few resident blocks loop over the grid, whose size is then in three parameters.
    persistent: bool = False
    cluster: int = 1
    split: int = 1  # how many blocks share each tile. `warps` counts those of them all.
    blocks_per_sm: int = 0  # 0 leaves it to ptxas
    # The registers of each producer thread and each consumer thread, if `setmaxnreg` moves any.
    registers: tuple[int, int] | None = None
    shared_bytes: int = 0
    store_bytes: int = 0  # of each warp's buffers for TMA stores
    ping_pong_mbarriers: int = 0  # their offset in shared memory
    # For each buffer that a cluster's blocks write to each other, by its offset, the offset of the
    # mbarrier that counts its bytes. Without one, they wait at a barrier of the whole cluster.
    arrivals: dict[int, int] = field(default_factory=dict)
    # The offset of each `cuda.shared.array` of the thread code, by its symbol.
    thread_arrays: dict[str, int] = field(default_factory=dict)

    # What they find and decide about single values and statements.
    facts: Facts = field(default_factory=Facts)
    pipelined: dict[Call[Access], PipelinedLoad] = field(default_factory=dict)
    # The load that each of these took the place of. Those that stand for the same one share a ring.
    pieces: dict[Statement, Statement] = field(default_factory=dict)
    overlapped: list[OverlappedLoop] = field(default_factory=list)
    accesses: dict[Statement, AccessPlan] = field(default_factory=dict)
    # How a call passes elements between threads. A reduction has one for each of its tiles.
    exchanges: dict[Statement, Sequence[Conversion]] = field(default_factory=dict)
    # The order in which a reduction or scan combines the bits of its axis.
    combining_order: dict[Statement, Columns] = field(default_factory=dict)
    windows: dict[Statement, PitchedLayout] = field(default_factory=dict)  # by their writers
    alternating: set[Statement] = field(default_factory=set)  # the writes that have two buffers
    window_accesses: dict[Statement, Vectors] = field(default_factory=dict)
    window_copies: dict[Statement, Sequence[CopyPath]] = field(default_factory=dict)
    # The conversions whose addresses must not be computed ahead, for want of registers.
    unhoisted: set[Statement] = field(default_factory=set)
    # Each load that is made for its loop's next iteration, and its copy before the loop.
    fetched_ahead: dict[Statement, Statement] = field(default_factory=dict)
    # The phis that carry a tile as it was loaded, and the bits of that load's vectors.
    packed: dict[Phi, Columns] = field(default_factory=dict)
    offsets: dict[Statement, int] = field(default_factory=dict)  # of its buffer in shared memory
    # Why a faster way was not taken, by a statement or by the whole kernel, for `explain`.
    obstacles: dict[Statement | Program, list[Obstacle]] = field(default_factory=dict)
    swapped: set[Location | None] = field(default_factory=set)  # products that became transposes

    def record(self, statement: Statement | Program, obstacle: Obstacle | None) -> None:
        if obstacle:
            self.obstacles.setdefault(statement, []).append(obstacle)

    def scratch_sizes(self, statement: Statement) -> list[int]:
        """The bytes of each of its exchanges through shared memory. Each has a barrier inside."""
        trips = [way for way in self.exchanges.get(statement, ()) if isinstance(way, ThroughShared)]
        return [max(trip.shared.size, VECTOR_BYTES) for trip in trips]

    @property
    def shared_limit(self) -> int:
        return _STATIC_SHARED_BYTES if self.cooperative else self.target.shared_bytes

    @property
    def cooperative(self) -> bool:
        return self.hints.cooperative

    @property
    def threads(self) -> int:
        return WARP_SIZE * (self.warps // self.split + WARPGROUP * bool(self.producer))

    def in_producer(self, region: Region) -> bool:
        return self.producer is not None and self.producer in enclosing(region)

    def warps_in(self, region: Region) -> int:
        return self.producer_warps if self.in_producer(region) else self.warps
