"""Copies a tile from its array straight to its window, if nothing else uses the tile.

An array with a halo seldom has rows that are multiples of 16 bytes, and a signature says no more
than that they are not. So a block tests at run time whether it can still copy 8 or 4 bytes at once.
It also tests whether its tile is all inside the array, and if so checks no other bounds.
"""

import math

from ...ir.builder import insert_after
from ...ir.program import Call, Program, Value, is_call
from ...ir.queries import users, with_constant, without_shift
from ...language.core.base import WindowSpec, padded
from ...language.core.memory import Load
from ...layout.copying import CACHE_LINE_BYTES, LEAST_ASYNC_BYTES, CopyPath, strips
from ...layout.pitched import PitchedLayout
from ...layout.registers import VECTOR_BYTES
from ..analysis.coalescing import axes_by_nearness, footprint
from ..analysis.effects import written_arrays
from ..analysis.facts import Facts, find_facts
from ..obstacles import NoDirectCopy, first_of
from ..plan import Plan
from ..window_operations import AwaitCopies, CopyToWindow, ToWindow

_COPY_CYCLES = 8  # for one instruction, which waits for global memory


def copy_loads_directly(program: Program, plan: Plan) -> None:
    """The copy starts where the load was, and is awaited where the window was written."""
    readers, facts = users(program), find_facts(program, plan.traits)
    written = written_arrays(program, facts)
    orders = any(call.operation.acquires or call.operation.releases for call in program.calls())
    for write in program.calls_of(ToWindow):
        load = write.args[0].definition
        if not is_call(load, Load) or len(readers[load.result]) > 1:
            continue
        origins = facts.array(load.args[0]).origins
        obstacle = first_of(
            {
                NoDirectCopy.ORDERED: orders or load.operation.has_effect,
                NoDirectCopy.WRITTEN: plan.cooperative or written & origins,
            }
        )
        plan.record(load, obstacle)
        if not obstacle:
            load.become(_copy_of(load, facts), load.args)
            load.define(Value(WindowSpec(load.result.dtype, load.result.shape)))
            write.become(AwaitCopies(), [load.result])
            if write.parent is not load.parent:  # Copies must land on every path that starts them.
                write.remove()
                insert_after(load, write)


def _copy_of(load: Call[Load], facts: Facts) -> CopyToWindow:
    operation, array, memory = load.operation, facts.array(load.args[0]), footprint(load, facts)
    axes, itemsize = axes_by_nearness(array.traits, operation.shape), memory.itemsize
    inner, rows = axes[0], array.traits.axes[axes[0]]
    widest = itemsize
    if rows.unit_stride:
        # A whole argument whose rows were all multiples of 16 bytes would say so in its traits.
        is_known = array.whole and itemsize << memory.aligned < VECTOR_BYTES
        vector = math.gcd(operation.steps[inner], padded(operation.shape)[inner])
        widest = math.gcd(itemsize * vector, VECTOR_BYTES // 2 if is_known else VECTOR_BYTES)
    edge = aligned = min(itemsize << memory.aligned, widest)
    whole = itemsize * rows.extent_divisor
    # Only `cp.async` can fill the rest of a vector, and only with zeros.
    if operation.padding.bits or aligned < LEAST_ASYNC_BYTES:
        edge = min(aligned, whole)
    if operation.extension:  # Neighbours in the tile may be far apart in the array.
        edge = itemsize
    lead = _lead_bytes(load, inner, facts)
    return CopyToWindow(
        operation, tuple(axes), memory.unit_strides, aligned, widest, edge, edge <= whole, lead
    )


def _lead_bytes(load: Call[Load], inner: int, facts: Facts) -> int:
    """How far the tile's rows are from a line of the cache, if the array's rows start at one.

    Rows of float32 that start at `256 * j - 4` are 16 bytes from it. It is 0 if that is not known.
    """
    index, step = load.args[1 + inner], load.operation.steps[inner]
    itemsize, row = load.result.dtype.itemsize, load.result.shape[inner]
    # `align_offsets` leaves an index such as `(256 * j - 1) // 4`, with a step of 4.
    offset, denominator = with_constant(index, "floordiv") or (index, 1)
    aligned, shift = without_shift(offset)
    if denominator <= 0:
        return 0
    if facts.pattern(aligned).divisor // denominator * step * itemsize < CACHE_LINE_BYTES:
        return 0
    lead = -(shift // denominator) * step * itemsize % CACHE_LINE_BYTES
    return lead if row * itemsize >= lead + CACHE_LINE_BYTES else 0


def copy_paths(copy: CopyToWindow, layout: PitchedLayout, threads: int) -> list[CopyPath]:
    """A block takes the first path that it can. The last one checks bounds, and suits any block."""
    widest, aligned, edge = (
        min(size, _widest_in(layout, copy))
        for size in (copy.widest_bytes, copy.aligned_bytes, copy.edge_bytes)
    )
    lucky = [size for size in (16, 8, LEAST_ASYNC_BYTES) if aligned < size <= widest]

    def path(size: int) -> CopyPath:
        lead = copy.lead_bytes // size if size == VECTOR_BYTES else 0
        vector = size // layout.itemsize
        return CopyPath(size, strips(layout.shape, copy.axes, vector, threads, lead))

    return list(map(path, (*lucky, aligned, edge)))


def _widest_in(layout: PitchedLayout, copy: CopyToWindow) -> int:
    return layout.row_alignment if layout.inner == copy.axes[0] else layout.itemsize


def copying_cycles(copy: CopyToWindow, layout: PitchedLayout, threads: int) -> float:
    size = min(copy.widest_bytes, _widest_in(layout, copy))
    return _COPY_CYCLES * math.prod(layout.shape) * layout.itemsize / (size * threads)
