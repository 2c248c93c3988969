"""What the passes are told, and what they decide about the kernel as a whole."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..target import WARP_SIZE, WARPGROUP, Target
from .operations import Ring

_STATIC_SHARED_BYTES = 48 * 1024


@dataclass(frozen=True)
class Hints:
    occupancy: int | None = None
    warps: int | None = None
    # Whether it is a function that all the threads of a numba.cuda kernel's block call.
    cooperative: bool = False


@dataclass
class Plan:
    target: Target
    hints: Hints
    # Set on the second try, after the first needed more shared memory than there is.
    frugal: bool = False
    warps: int = 0  # not counting the producer's
    rings: list[Ring] = field(default_factory=list)
    # Whether a few resident blocks loop over the grid, whose size is then in three parameters.
    persistent: bool = False
    cluster: int = 1
    blocks_per_sm: int = 0  # 0 leaves it to ptxas
    # Registers for each thread of the producer and of the consumers, if they trade any.
    registers: tuple[int, int] | None = None
    shared_bytes: int = 0
    turn_mbarriers: int = 0  # where those are by which two warpgroups take turns
    # Where in shared memory each `cuda.shared.array` of the thread code is, by its symbol.
    thread_arrays: dict[str, int] = field(default_factory=dict)

    @property
    def shared_limit(self) -> int:
        return _STATIC_SHARED_BYTES if self.cooperative else self.target.shared_bytes

    @property
    def cooperative(self) -> bool:
        return self.hints.cooperative

    @property
    def producer_warps(self) -> int:
        """How many of the producer's warps have work. One is enough to drive TMA."""
        return 1 if all(ring.by_tma for ring in self.rings) else WARPGROUP

    @property
    def threads(self) -> int:
        return WARP_SIZE * (self.warps + WARPGROUP * bool(self.rings))

    def warps_in(self, producer: bool) -> int:
        return self.producer_warps if producer else self.warps
