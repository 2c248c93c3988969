"""Twins of barriers, mbarriers and fences.

Besides making threads wait, they pass on vector clocks (see `history`). A thread that arrives adds
its clock to the barrier's, and one that has waited adds the barrier's clock to its own.
"""

import numpy as np

from ..primitives.copies import MBARRIER_BYTES
from .clocks import MBARRIERS_PER_BLOCK, Stream
from .fibers import EXITED, LANES
from .history import FENCED, HAPPENED, ORDERED, SHARED, WRITES
from .machine import Block, Call, lanes_in

NAMED_BARRIERS = 16


class BarrierPhase:
    """One use of a barrier: how many threads have arrived, and the maximum of their clocks."""

    def __init__(self, clock: np.ndarray, threads: int) -> None:
        self.clock, self.threads = clock, threads
        self.arrived = 0
        self.votes = 0
        self.is_over = False


class LatestPhases(dict[int, BarrierPhase]):
    """The latest phase of each barrier of a block or cluster, by the barrier's number."""


class Waiting:
    """The barrier phase that a warp is waiting in, if any."""

    phase: BarrierPhase | None = None


def _arrive_at(call: Call, phases: LatestPhases, number: int, threads: int) -> BarrierPhase:
    waiting = call.warp.state(Waiting)
    if waiting.phase is None:
        if number not in phases or phases[number].is_over:
            phases[number] = BarrierPhase(call.warp.clocks.blank(), threads)
        waiting.phase = phases[number]
        waiting.phase.arrived += LANES
        call.release(waiting.phase.clock)
    return waiting.phase


def _try_leave(call: Call, phase: BarrierPhase, expected: int) -> bool:
    phase.is_over |= phase.arrived >= expected
    if phase.is_over:
        call.warp.acquire(phase.clock)
        call.warp.state(Waiting).phase = None
    return phase.is_over


def _arrive_at_named(call: Call) -> BarrierPhase:
    number, threads = call.operands.item(0, 0), call.site.options["threads"]
    if number >= NAMED_BARRIERS:
        raise call.fault(f"A block has {NAMED_BARRIERS} barriers, so none has the number {number}")
    phase = _arrive_at(call, call.warp.block.state(LatestPhases), number, threads)
    if phase.threads != threads:
        raise call.fault(f"Barrier {number} is in use for {phase.threads} threads, not {threads}")
    return phase


def barrier(call: Call) -> bool:
    phase = _arrive_at_named(call)
    return _try_leave(call, phase, phase.threads)


def barrier_count(call: Call) -> bool:
    is_new = call.warp.state(Waiting).phase is None
    phase = _arrive_at_named(call)
    phase.votes += int(call.operands[:, 1].sum()) * is_new
    if _try_leave(call, phase, phase.threads):
        call.set_results(np.array(phase.votes))
    return phase.is_over


def cluster_barrier(call: Call) -> bool:
    cluster = call.warp.block.cluster
    phase = _arrive_at(call, cluster.state(LatestPhases), 0, LANES * len(cluster.warps))
    exited = LANES * sum(warp.stop == EXITED for warp in cluster.warps)
    return _try_leave(call, phase, phase.threads - exited)


def warp_barrier(call: Call) -> None:
    call.stamp(call.warp.clock[HAPPENED], Stream.THREAD)


def async_proxy_fence(call: Call) -> None:
    clock = call.warp.clock
    np.maximum(clock[FENCED], clock[HAPPENED], out=clock[FENCED])
    call.stamp(clock[FENCED], Stream.THREAD)


class Mbarrier:
    """A phase ends when all its arrivals have come, and all the bytes that they announced."""

    def __init__(self, agent: int, arrivals: int, clock: np.ndarray) -> None:
        self.agent = agent  # of the TMA loads that signal it
        self.arrivals = self.missing_arrivals = arrivals
        self.missing_bytes = 0  # negative while loads are ahead of their announcement
        self.parity = 0  # of the phase that is open
        self.gathered = clock  # the maximum of the clocks of all arrivals so far
        self.published = clock.copy()  # what was gathered when the last phase ended

    def arrive(self, call: Call, count: int) -> None:
        for _ in range(count):
            if self.missing_arrivals == 0:
                raise call.fault(f"An mbarrier has had its {self.arrivals} arrivals for this phase")
            self.missing_arrivals -= 1
            self._end_phase_if_complete()

    def deliver(self, size: int, time: int) -> None:
        self.gathered[HAPPENED, self.agent] = time
        self.missing_bytes -= size
        self._end_phase_if_complete()

    def _end_phase_if_complete(self) -> None:
        if self.missing_arrivals == 0 and self.missing_bytes == 0:
            self.missing_arrivals = self.arrivals
            self.parity ^= 1
            self.published[:] = self.gathered


class Mbarriers(dict[int, Mbarrier]):
    """A block's mbarriers, by address."""


def find_mbarrier(call: Call, block: Block, address: int) -> Mbarrier:
    mbarrier = block.state(Mbarriers).get(address)
    if mbarrier is None:
        raise call.fault(
            f"No mbarrier has been initialised at offset {address - block.shared_base}"
            f" of block {block.position}"
        )
    return mbarrier


def _use_mbarrier(call: Call, block: Block, address: int) -> Mbarrier:
    call.access(SHARED, WRITES | ORDERED, address, MBARRIER_BYTES, block=block)
    return find_mbarrier(call, block, address)


def peer_block(call: Call, rank: int) -> Block:
    """A block of the caller's cluster, whose shared memory is about to be touched."""
    blocks = call.warp.block.cluster.blocks
    if rank >= len(blocks):
        raise call.fault(f"A cluster of {len(blocks)} has no block of rank {rank}")
    if blocks[rank].has_exited:
        raise call.fault(
            f"Block {blocks[rank].position} has exited, but {call.site.name} needs"
            " its shared memory"
        )
    return blocks[rank]


def _by_operands(call: Call) -> list[tuple[Call, tuple[int, ...]]]:
    """Splits a call into calls whose lanes agree on their operands. Mostly, all of them do."""
    lanes = lanes_in(call.lanes)
    rows = call.operands[lanes]
    if (rows == rows[0]).all():
        return [(call, tuple(rows[0].tolist()))]
    return [(single, tuple(operands)) for single, operands in call.each_lane()]


def mbarrier_init(call: Call) -> None:
    block, clocks = call.warp.block, call.warp.clocks
    mbarriers = block.state(Mbarriers)
    for single, (address,) in call.each_lane():
        single.access(SHARED, WRITES, address, MBARRIER_BYTES)
        if address in mbarriers:
            agent = mbarriers[address].agent
        elif len(mbarriers) < MBARRIERS_PER_BLOCK:
            index = block.rank * MBARRIERS_PER_BLOCK + len(mbarriers)
            agent = clocks.agent(Stream.TENSOR_LOAD, index)
        else:
            raise single.fault(f"The emulator has room for {MBARRIERS_PER_BLOCK} mbarriers a block")
        mbarriers[address] = Mbarrier(agent, call.site.options["arrivals"], clocks.blank())


def _arrive(call: Call, block: Block, address: int, announced_bytes: int = 0) -> None:
    mbarrier = _use_mbarrier(call, block, address)
    call.release(mbarrier.gathered)
    mbarrier.missing_bytes += announced_bytes * call.lanes.bit_count()
    mbarrier.arrive(call, call.lanes.bit_count())


def mbarrier_arrive(call: Call) -> None:
    for group, (address,) in _by_operands(call):
        _arrive(group, call.warp.block, address)


def mbarrier_expect(call: Call) -> None:
    for group, (address,) in _by_operands(call):
        _arrive(group, call.warp.block, address, call.site.options["size"])


def mbarrier_arrive_in_cluster(call: Call) -> None:
    for group, (address, rank) in _by_operands(call):
        peer = peer_block(group, rank)
        _arrive(group, peer, address - call.warp.block.shared_base + peer.shared_base)


def store_in_cluster(call: Call) -> None:
    size, count = call.site.options["size"], call.site.options["words"]
    for single, (address, rank, *rest) in call.each_lane():
        peer = peer_block(single, rank)
        moved = peer.shared_base - call.warp.block.shared_base
        signal = find_mbarrier(single, peer, rest[count] + moved) if rest[count:] else None
        agent = signal.agent if signal else None
        single.access(SHARED, WRITES, address + moved, size, agent=agent, block=peer)
        data = np.array(rest[:count], np.int64).view(np.uint8).reshape(count, 8)
        peer.write_bytes(address + moved, data[:, : size // count].ravel())
        if signal:
            signal.deliver(size, call.warp.clocks.tick())


def arrive_after_copies(call: Call) -> None:
    """Releases only the thread's copies. An ordinary arrival would release its other accesses."""
    block = call.warp.block
    for group, (address,) in _by_operands(call):
        group.access(SHARED, WRITES | ORDERED, address, MBARRIER_BYTES, stream=Stream.COPY_ASYNC)
        mbarrier = find_mbarrier(group, block, address)
        group.stamp(mbarrier.gathered[HAPPENED], Stream.COPY_ASYNC)
        mbarrier.arrive(group, group.lanes.bit_count())


def wait_for_copies(call: Call) -> None:
    call.stamp(call.warp.clock[HAPPENED], Stream.COPY_ASYNC)


class CopyGroups:
    """When each lane of a warp committed each of its groups of `copy_async`s."""

    def __init__(self) -> None:
        self.commit_times: list[list[int]] = [[] for _ in range(LANES)]


def copy_async_commit(call: Call) -> None:
    time = call.warp.clocks.tick()
    for lane in lanes_in(call.lanes).tolist():
        call.warp.state(CopyGroups).commit_times[lane].append(time)


def copy_async_wait(call: Call) -> None:
    warp, pending = call.warp, call.site.options["pending"]
    for lane in lanes_in(call.lanes).tolist():
        if len(times := warp.state(CopyGroups).commit_times[lane]) > pending:
            agent = warp.agent(Stream.COPY_ASYNC) + lane
            warp.clock[HAPPENED, agent] = max(warp.clock[HAPPENED, agent], times[-1 - pending])


def mbarrier_wait(call: Call) -> bool:
    block = call.warp.block
    groups = _by_operands(call)
    for group, (address, parity) in groups:
        if find_mbarrier(group, block, address).parity == parity & 1:
            return False
    for group, (address, _) in groups:
        call.warp.acquire(_use_mbarrier(group, block, address).published)
    return True
