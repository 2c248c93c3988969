"""The GPUs that kernels compile for, and what each can do."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from .errors import TileUnsupportedFeatureError, TileValueError

WARP_SIZE = 32
WARPGROUP = 4  # warps that issue one `wgmma` together
REGISTER_FILE = 65536
PORTABLE_CLUSTER = 8
RESERVED_SHARED_BYTES = 1024  # what the system takes from each resident block


class Capacity(NamedTuple):
    """What one multiprocessor can hold."""

    shared_kib: int  # for one block
    threads: int
    blocks: int


# These are the numbers of `cuda::arch_traits` in NVIDIA's CCCL. CUDA 12 calls sm_110 sm_101.
_CAPACITIES = {
    80: Capacity(163, 2048, 32),
    86: Capacity(99, 1536, 16),
    87: Capacity(163, 1536, 16),
    88: Capacity(99, 1536, 16),
    89: Capacity(99, 1536, 24),
    90: Capacity(227, 2048, 32),
    100: Capacity(227, 2048, 32),
    101: Capacity(227, 1536, 24),
    103: Capacity(227, 2048, 32),
    107: Capacity(227, 1024, 16),
    110: Capacity(227, 1536, 24),
    120: Capacity(99, 1536, 24),
    121: Capacity(99, 1536, 24),
}
_LEAST_CAPACITY = Capacity(99, 1024, 16)


@dataclass(frozen=True)
class Target:
    """A compute capability, such as 90 for the H100."""

    capability: int
    # Whether it may have tensor maps that are windowed or add. An export's manifest has no words
    # for those, and the programs that read it would build them wrongly.
    has_extended_maps: bool = True
    # Whether a launch may start several blocks for each point of the grid. An export's can't.
    can_widen_grid: bool = True

    def __post_init__(self) -> None:
        if self.capability < 80:
            raise TileUnsupportedFeatureError(f"numba-tile needs sm_80 or later, not {self}")

    @classmethod
    def parse(cls, name: str) -> Target:
        match = re.fullmatch(r"sm_(\d{2,3})a?", name)
        if not match:
            raise TileValueError(f"Expected the name of a GPU, such as 'sm_90', got {name!r}")
        return cls(int(match[1]))

    def __str__(self) -> str:
        return f"sm_{self.capability}"

    @property
    def architecture(self) -> str:
        """The name for NVIDIA's compilers, where a final `a` unlocks the chip's own features."""
        return f"{self.capability}a" if self.is_hopper else str(self.capability)

    @property
    def has_tma(self) -> bool:
        return self.capability >= 90

    @property
    def has_stmatrix(self) -> bool:
        return self.capability >= 90

    @property
    def has_vector_atomics(self) -> bool:
        return self.capability >= 90

    @property
    def has_multicast(self) -> bool:
        """Later GPUs have clusters too, but the gain has been measured only on Hopper."""
        return self.is_hopper

    @property
    def largest_cluster(self) -> int:
        """Every GPU with clusters allows 8 blocks in one, and Hopper allows more if asked."""
        return 16 if self.is_hopper else PORTABLE_CLUSTER if self.capability > 90 else 0

    @property
    def has_setmaxnreg(self) -> bool:
        return self.is_hopper

    @property
    def is_hopper(self) -> bool:
        """Code for Hopper uses instructions, such as `wgmma`, that no later GPU has."""
        return self.capability == 90

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that one block can have."""
        return 1024 * self.capacity.shared_kib

    @property
    def capacity(self) -> Capacity:
        return _CAPACITIES.get(self.capability, _LEAST_CAPACITY)
