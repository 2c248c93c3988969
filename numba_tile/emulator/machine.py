"""The state of the emulated GPU: clusters of blocks of warps, and a warp's call of a primitive."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..errors import TileExecutionError
from ..primitives.tensor_map import TensorMap
from . import fibers, history
from .clocks import Clocks, Stream
from .faults import access_fault, name_threads
from .fibers import ALL_LANES, LANES
from .sites import Program, Site

Triple = tuple[int, int, int]
State = TypeVar("State")

BLOCK_REGISTERS = [
    "ctaid.x",
    "ctaid.y",
    "ctaid.z",
    "clusterid.x",
    "cluster_ctarank",
    "nctaid.x",
    "nctaid.y",
    "nctaid.z",
    "nclusterid.x",
    "cluster_nctarank",
    "ntid.x",
]


@dataclass(frozen=True)
class Launch:
    program: Program
    grid: Triple
    regions: np.ndarray  # a row for each: the first address, and the end
    tensor_maps: dict[int, TensorMap]  # by the address that the kernel knows them by


class StateHolder:
    """A cluster, block or warp. `state(kind)` is its one object of that class, for twins' use."""

    _states: dict[type, Any]

    def state(self, kind: type[State]) -> State:
        if kind not in self._states:
            self._states[kind] = kind()
        return self._states[kind]


class Cluster(StateHolder):
    """The resources of one running cluster. When it ends, the grid's next cluster reuses them."""

    def __init__(self, launch: Launch) -> None:
        program = launch.program
        self.launch = launch
        self.clocks = Clocks(program.cluster, program.threads, program.shared_bytes, launch.regions)
        self.blocks = [Block(self, rank) for rank in range(program.cluster)]
        self.warps = [warp for block in self.blocks for warp in block.warps]

    def start(self, first_block: Triple) -> None:
        self._states = {}
        self.clocks.restart()
        x, y, z = first_block
        for block in self.blocks:
            block.start((x + block.rank, y, z))

    def close(self) -> None:
        """Also cuts the cycles of references, so that the large arrays are freed at once."""
        for warp in self.warps:
            warp.stacks.give_back()
        for holder in (*self.warps, *self.blocks, self):
            vars(holder).clear()

    def access_fault(self) -> TileExecutionError:
        positions = [block.position for block in self.blocks]
        return access_fault(self.clocks, self.launch.program, positions)


class Block(StateHolder):
    def __init__(self, cluster: Cluster, rank: int) -> None:
        program = cluster.launch.program
        self.cluster, self.rank = cluster, rank
        self.shared_base = (rank << history.RANK_SHIFT) + history.FIRST_SHARED_ADDRESS
        lines = -(-program.shared_bytes // history.LINE_BYTES)
        self._shared = np.empty((lines, history.LINE_BYTES), np.uint8)
        self._registers = np.zeros(len(BLOCK_REGISTERS), np.int64)
        self._visits = np.zeros((program.threads, len(program.sites)), np.int32)
        slots = max((site.mailbox_slots for site in program.sites), default=0)
        self.mailboxes = np.zeros((program.threads, slots), np.int64)
        self.threads = np.zeros(program.threads, fibers.THREAD)
        self.warps = [Warp(self, first) for first in range(0, program.threads, LANES)]
        self._describe_threads(program)
        self._fresh_threads = self.threads.view(np.int64).copy()

    def _describe_threads(self, program: Program) -> None:
        threads, tids = self.threads, np.arange(program.threads)
        threads["stack_pointer"] = np.concatenate([warp.stacks.tops for warp in self.warps])
        threads["program_counter"] = program.entry
        threads["index"] = self.rank * program.threads + tids
        threads["tid"], threads["rank"] = tids, self.rank
        threads["shared_base"] = self.shared_base
        threads["shared_origin"] = self._shared.ctypes.data - self.shared_base
        threads["registers"] = self._registers.ctypes.data
        threads["mailbox"] = self.mailboxes.ctypes.data + tids * self.mailboxes.strides[0]
        threads["visits"] = self._visits.ctypes.data + tids * self._visits.strides[0]
        threads["history"] = self.cluster.clocks.address

    def start(self, position: Triple) -> None:
        self._states = {}
        self.position = position
        grid, size = self.cluster.launch.grid, len(self.cluster.blocks)
        self._registers[:] = (
            *position,
            position[0] // size,
            self.rank,
            *grid,
            grid[0] // size,
            size,
            len(self.threads),
        )
        self._shared.fill(0xFF)  # a NaN in every format, so that a stray read shows
        self._visits.fill(0)
        self.threads.view(np.int64)[:] = self._fresh_threads
        for warp in self.warps:
            warp.start()

    @property
    def has_exited(self) -> bool:
        return all(warp.stop == fibers.EXITED for warp in self.warps)

    def read_lines(self, addresses: np.ndarray) -> np.ndarray:
        """The 16 bytes of shared memory at each address, along a new last axis."""
        return self._shared.take((addresses - self.shared_base) // history.LINE_BYTES, axis=0)

    def write_bytes(self, address: int, data: np.ndarray) -> None:
        self._shared.reshape(-1)[address - self.shared_base :][: len(data)] = data

    def write_lines(self, addresses: np.ndarray, data: np.ndarray) -> None:
        self._shared[(addresses - self.shared_base) // history.LINE_BYTES] = data


class Warp(StateHolder):
    def __init__(self, block: Block, first_tid: int) -> None:
        self.block, self.first_tid = block, first_tid
        self.clocks = block.cluster.clocks
        self.index = (block.rank * len(block.threads) + first_tid) // LANES  # within the cluster
        self.clock = self.clocks.of_warps[self.index]
        self.mailboxes = block.mailboxes[first_tid : first_tid + LANES]
        self.stacks = fibers.Stacks.take()
        threads = block.threads[first_tid : first_tid + LANES]
        self.address, self._stops = threads.ctypes.data, threads["stop"]

    def start(self) -> None:
        self._states = {}
        self.stop = fibers.PAUSED

    def lanes_by_stop(self) -> dict[int, int]:
        """A mask of lanes for each place where some have stopped."""
        if self.stop != fibers.DIVERGED:
            return {self.stop: ALL_LANES}
        masks: dict[int, int] = {}
        for lane, stop in enumerate(self._stops.tolist()):
            masks[stop] = masks.get(stop, 0) | 1 << lane
        return masks

    def agent(self, stream: Stream) -> int:
        """The agent of lane 0 in `stream`. Those of the other lanes follow it."""
        return self.clocks.agent(stream, LANES * self.index)

    def acquire(self, clock: np.ndarray) -> None:
        np.maximum(self.clock, clock, out=self.clock)

    def name_lanes(self, lanes: int) -> str:
        tids = [self.first_tid + lane for lane in lanes_in(lanes).tolist()]
        return name_threads(tids, self.block.position)


@functools.lru_cache(maxsize=1024)
def lanes_in(mask: int) -> np.ndarray:
    return np.flatnonzero(mask >> np.arange(LANES) & 1)


@dataclass
class Call:
    """Some lanes of a warp, at one site. This is what a twin in Python is given."""

    warp: Warp
    site: Site
    lanes: int

    @property
    def operands(self) -> np.ndarray:
        """A row for each lane of the warp. The operands' bits are extended with zeros."""
        return self.warp.mailboxes[:, : self.site.operand_count]

    @property
    def words(self) -> np.ndarray:
        return self.operands.astype(np.uint32)

    def set_results(self, words: np.ndarray) -> None:
        self.warp.mailboxes[:, : self.site.result_count] = words

    def each_lane(self) -> list[tuple[Call, list[int]]]:
        """The call of each lane on its own, with its operands."""
        return [
            (Call(self.warp, self.site, 1 << lane), self.operands[lane].tolist())
            for lane in lanes_in(self.lanes).tolist()
        ]

    def stamp(self, times: np.ndarray, stream: Stream) -> None:
        """Makes `times`, a row of a clock, cover all accesses of these lanes in `stream`."""
        times[self.warp.agent(stream) + lanes_in(self.lanes)] = self.warp.clocks.tick()

    def release(self, clock: np.ndarray) -> None:
        """Makes `clock` cover these lanes' accesses, and all that their warp's clock covers."""
        np.maximum(clock, self.warp.clock, out=clock)
        self.stamp(clock[history.HAPPENED], Stream.THREAD)

    def access(
        self,
        space: int,
        kind: int,
        addresses: Any,
        size: int = history.LINE_BYTES,
        *,
        stream: Stream = Stream.THREAD,
        agent: int | None = None,
        block: Block | None = None,
    ) -> None:
        """Checks and records accesses by the lanes' agents in `stream`, or else by one `agent`."""
        warp, clocks = self.warp, self.warp.clocks
        first_agent, members = (warp.agent(stream), self.lanes) if agent is None else (agent, 1)
        clocks.access[0] = history.Access(
            space=space,
            rank=(block or warp.block).rank,
            address=0,  # `check` fills in each in turn.
            size=size,
            alignment=1 << (size - 1).bit_length(),
            kind=kind,
            site=self.site.number,
            instance=0,
            warp=warp.index,
            lanes=self.lanes,
            agent=first_agent,
            members=members,
        )
        addresses = np.ascontiguousarray(addresses, np.int64)
        if history.check.call(clocks.address, addresses.ctypes.data, addresses.size):
            raise warp.block.cluster.access_fault()

    def fault(self, problem: str) -> TileExecutionError:
        message = f"{problem}, in {self.warp.name_lanes(self.lanes)}"
        return TileExecutionError(message, self.site.location)
