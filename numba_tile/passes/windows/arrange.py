"""Chooses each window's pitches, and the vectors in which it is written and read.

Slices in one region whose threads lie alike share their vectors, so they are planned together. The
pitches are those with the fewest cycles of shared memory in all. A window in a loop gets two
buffers, so that it needs no second barrier before it is written again. The IR does not change.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from ...ir.program import Call, Program, is_call
from ...ir.queries import loops_around
from ...language.core.base import WindowSpec
from ...layout.linear import Shape, axis_bits, position_in
from ...layout.padding import is_padding
from ...layout.pitched import (
    Pattern,
    PitchedLayout,
    Position,
    best_pitches,
    dense,
    plan_vectors,
)
from ...layout.registers import Layout
from ...target import WARP_SIZE
from ..analysis.liveness import owner_of
from ..plan import Plan
from ..window_operations import CopyToWindow, Hop, ReadWindow, WriteWindow
from .direct_copies import copy_paths, copying_cycles

_MOST_DOUBLED_BYTES = 32 * 1024  # Beyond this, the lost occupancy costs more than a barrier.
_ITERATIONS = 8  # a guess, by which an access in a loop counts for more


def arrange_windows(program: Program, plan: Plan) -> None:
    reads: dict[Call[Any], dict[Hashable, list[Call[ReadWindow]]]] = defaultdict(dict)
    for read in program.calls_of(ReadWindow):
        reads[owner_of(read.args[0])].setdefault(sharing_key(read), []).append(read)
    for write in program.calls_of(WriteWindow):
        _arrange(write, list(reads[write].values()), plan)
    # A read that runs whenever the write does has a barrier before it, in every iteration. So when
    # a buffer's turn comes again, all threads have finished with it.
    looping = [
        write
        for write, groups in reads.items()
        if loops_around(write.parent)
        and any(it[0].parent is write.parent for it in groups.values())
    ]
    has_room = sum(plan.windows[write].size for write in looping) <= _MOST_DOUBLED_BYTES
    if has_room and not (plan.rings or plan.cooperative):
        plan.alternating.update(looping)


def sharing_key(read: Call[ReadWindow]) -> Hashable:
    """Reads with equal keys have the same base address, and the first runs whenever the rest do."""
    layout, operation = read.result.register_layout, read.operation
    threads = tuple(displacement(operation, bit) for bit in layout.threads)
    return read.parent, tuple(read.args), operation.jumps, threads


def displacement(read: ReadWindow, index: int) -> Position:
    """How far the element with this index lies from the slice's first, in the window."""
    moved = [0] * len(read.starts)
    for bits, (axis, step) in zip(axis_bits(read.shape), read.hops):
        moved[axis] += step * position_in(bits, index)
    return tuple(moved)


def wanted_positions(read: ReadWindow, layout: Layout, window: Shape) -> dict[int, Position]:
    """Thread 0's position in each register, but for those that no thread has an element in."""
    spread, wanted = displacement(read, sum(layout.threads)), {}
    jumping = {jump.axis for jump in read.jumps}
    for register, index in enumerate(layout.indices()):
        first = tuple(map(sum, zip(read.starts, displacement(read, index))))
        is_near = (
            axis in jumping or (at + min(far, 0) < size and at + max(far, 0) >= 0)
            for axis, (at, far, size) in enumerate(zip(first, spread, window))
        )
        if not is_padding(read.shape, index) and (read.wraps or all(is_near)):
            wanted[register] = first
    return wanted


def whole(shape: Shape) -> ReadWindow:
    """The slice that is all of a window, which is what its writer covers."""
    return ReadWindow((0,) * len(shape), tuple(Hop(axis, 1) for axis in range(len(shape))), shape)


def _pattern(slices: list[tuple[ReadWindow, Layout]], shape: Shape, writes: bool) -> Pattern:
    read, layout = slices[0]
    threads = tuple(displacement(read, bit) for bit in layout.threads)
    jumps = tuple(tuple(step * (a == axis) for a in range(len(shape))) for axis, step in read.jumps)
    wanted = {at for each in slices for at in wanted_positions(*each, shape).values()}
    return Pattern(threads, jumps, wanted, writes)


def _arrange(write: Call[WriteWindow], groups: list[list[Call[ReadWindow]]], plan: Plan) -> None:
    spec = write.result.spec
    assert isinstance(spec, WindowSpec)
    shape, itemsize = spec.shape, spec.dtype.itemsize
    threads = WARP_SIZE * plan.warps_in(write.parent)
    accesses: list[tuple[list[Any], Pattern]] = [
        (group, _pattern([(it.operation, it.result.register_layout) for it in group], shape, False))
        for group in groups
    ]
    if copy := write.operation if isinstance(write.operation, CopyToWindow) else None:
        axes = copy.axes
    else:
        layout = write.args[0].register_layout
        accesses.append(([write], _pattern([(whole(shape), layout)], shape, writes=True)))
        axes = _axes_by_nearness(layout, shape)
    depth = len(loops_around(write.parent))
    weights = [_ITERATIONS ** (len(loops_around(calls[0].parent)) - depth) for calls, _ in accesses]

    def cycles(layout: PitchedLayout) -> float:
        own = (plan_vectors(pattern, layout).cycles for _, pattern in accesses)
        total = sum(weight * each for weight, each in zip(weights, own))
        return total + (copying_cycles(copy, layout, threads) if copy else 0)

    wraps = any(read.operation.wraps for group in groups for read in group)
    chosen = dense(shape, itemsize) if wraps else best_pitches(shape, itemsize, axes, cycles)
    plan.windows[write] = chosen
    for calls, pattern in accesses:
        plan.window_accesses.update(dict.fromkeys(calls, plan_vectors(pattern, chosen)))
    if is_call(write, CopyToWindow):
        plan.window_copies[write] = copy_paths(write.operation, chosen, threads)


def _axes_by_nearness(layout: Layout, shape: Shape) -> tuple[int, ...]:
    """The axis along which the writer has its vectors or its lanes, and then the rest as in C."""
    starts = {bits[0]: axis for axis, bits in enumerate(axis_bits(shape)) if bits}
    near = (*layout.registers[:1], *layout.lanes)
    first = [starts[bit] for bit in near if bit in starts][:1]
    if 1 in near[:2]:
        first = [starts[1]]
    return tuple(dict.fromkeys([*first, *reversed(range(len(shape)))]))
