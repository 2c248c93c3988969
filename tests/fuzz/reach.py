"""Names the compiler's choices that a program puts to the test.

They are read from the scheduled program. An operation counts only if the simulator ran its line,
so one in a loop with no trips, or on a branch that no block takes, does not.
"""

import collections
import contextlib
import math
import statistics
import sys

from numba_tile.ir.program import If, While
from numba_tile.ir.queries import backward_slice, grid_axes_behind, is_defined_in, loops_around
from numba_tile.language.core.base import TileSpec
from numba_tile.language.core.collective import Reduce, Scan
from numba_tile.language.core.memory import Atomic, Gather, Load, NumBlocks, Store, tiles_before
from numba_tile.language.core.views import Permute
from numba_tile.language.dtypes import float32, float64
from numba_tile.language.pieces import Concatenate
from numba_tile.language.slicing import Slice
from numba_tile.layout.fragments import has_rows_in_order, outer_and_depth
from numba_tile.passes import operations
from numba_tile.passes.analysis.coalescing import access_of, shape_of
from numba_tile.passes.layouts.assign import products_that_feed_others
from numba_tile.passes.obstacles import NoMulticast
from numba_tile.passes.operations import (
    AcquireSlot,
    AwaitGroup,
    Fill,
    FillByCpAsync,
    FillByTma,
    ReleaseSlot,
    StoreByTma,
    ToShared,
    UnitMma,
    WaitMma,
)
from numba_tile.passes.schedule.block_order import BAND_ROWS, sharing_axes
from numba_tile.passes.schedule.product_order import async_products
from numba_tile.passes.window_operations import CopyToWindow, ReadWindow, ToWindow
from numba_tile.passes.windows.arrange import sharing_key
from numba_tile.units import UNITS
from numba_tile.units.wgmma import describe

_MOST_TRACED = 16  # blocks, since tracing slows the simulator

# The passes' own operations, so that a new one must be reached too.
_SCHEDULED = [
    kind
    for kind in vars(operations).values()
    if getattr(kind, "__module__", "") == operations.__name__
    and hasattr(kind, "result")
    and not kind.__subclasses__()
    and kind is not operations.RoundingLoad  # It always goes on to become a fill.
]


@contextlib.contextmanager
def counting_lines(filename):
    """Gives a list that gains, for each early block, how often it ran each line of that file."""
    blocks, previous = [], sys.gettrace()

    def on_call(frame, event, _):
        if frame.f_code.co_filename != filename:
            return None
        if frame.f_code.co_name == "kernel":
            if len(blocks) == _MOST_TRACED:
                return sys.settrace(previous)
            blocks.append(collections.Counter())
        return lambda frame, event, _: blocks[-1].update([frame.f_lineno] * (event == "line"))

    sys.settrace(on_call)
    try:
        yield blocks
    finally:
        sys.settrace(previous)


class Run:
    """A scheduled program, and what its launch made of it."""

    def __init__(self, compiled, grid, residents, arrays, counts):
        self.source, self.program, self.plan = compiled._source, compiled._program, compiled._plan
        self.grid, self.blocks, self.residents = grid, math.prod(grid), residents
        self.arrays, self.counts = arrays, counts
        self.calls = [call for call in self.program.calls() if any(self.times(call))]

    def times(self, call):
        """The different numbers of times that blocks ran its line. The passes' own always run."""
        return {lines[call.location.line] for lines in self.counts} if call.location else {1}

    def of(self, kind):
        return [call for call in self.calls if isinstance(call.operation, kind)]

    def fills(self):
        return self.of(Fill) if self.plan.producer else []

    def gathers_ahead(self):
        gathers = [call for call in self.calls if isinstance(access_of(call), Gather)]
        return [call for call in gathers if self.plan.in_producer(call.parent)]

    def trips(self):
        """For each ring in a loop, the numbers of tiles that blocks took from it."""
        takes = self.program.calls_of(AcquireSlot)
        return [self.times(take) for take in takes if take.operation.ring.in_loop]

    def laps_its_ring(self, take):
        takers = min(self.blocks, self.residents) if self.plan.persistent else self.blocks
        taken = self.blocks * statistics.mean(lines[take.location.line] for lines in self.counts)
        return taken > takers * take.operation.ring.depth

    def loads_of(self, takes):
        places = {take.location for take in takes}
        return [call for call in self.source.calls_of(Load | Gather) if call.location in places]

    def sharing_axes(self):
        takes = [take for take in self.program.calls_of(AcquireSlot) if take.operation.ring.in_loop]
        is_ordered = self.plan.persistent and self.fills()
        return sharing_axes(self.source, self.loads_of(takes)) if is_ordered else []

    def band_sizes(self):
        """The rows and columns of the grid, if its blocks go in bands."""
        sizes = [self.grid[axis] for axis in self.sharing_axes()[:2]]
        return sizes if len(sizes) == 2 and min(sizes) > 1 else None

    def has_multicast_rings(self):
        return any(fill.operation.ring.multicasts for fill in self.fills())

    def multicasts(self):
        """Whether neighbours in the order of blocks surely want the same tile of a paired ring."""
        paired = self.loads_of(
            take for take in self.of(AcquireSlot) if take.operation.ring.multicasts
        )
        return any(
            self.grid[axis] > 1 and axis not in grid_axes_behind(load.args)
            for axis in self.sharing_axes()[:1]
            for load in paired
        )

    def loops_over_grid(self):
        return bool(self.fills()) and self.plan.persistent and self.blocks > self.residents

    def accesses(self):
        return [self.plan.accesses[call] for call in self.calls if call in self.plan.accesses]

    def atomics(self):
        return [self.plan.accesses[call] for call in self.of(Atomic)]

    def wgmmas(self):
        return async_products(self.calls)

    def is_swapped(self, product):
        """Programs write their own transposes on other lines than their products."""
        right = product.args[1]
        return isinstance(right.operation, Permute) and right.call.location == product.location

    def is_under_a_branch(self, call):
        """Whether some trips of its innermost loop can go round it."""
        return isinstance(call.parent.owner, If) and bool(loops_around(call.parent))

    def has_flagged_exit(self):
        """Whether a loop is left by `break` or `return`, which guards its test with a branch."""
        tests = [loop.test for loop in self.source.loops() if isinstance(loop, While)]
        return any(isinstance(each, If) for test in tests for each in test.statements)


def _is_transposed(call, side):
    """Whether `wgmma` reads an operand whose rows in shared memory don't run along the depth."""
    tile = call.args[side]
    bits = outer_and_depth(tile.shape, side)
    return tile.in_shared_memory and describe(tile.layout, *bits).transposed


def _has_operation(kind):
    return lambda run: run.of(kind)


def _uses_unit(unit):
    return lambda run: any(call.operation.unit is unit for call in run.of(UnitMma))


def _has_occupancy(blocks):
    return lambda run: run.fills() and run.plan.blocks_per_sm == blocks


def _has_parameter(dtype):
    return lambda run: any(each.spec == TileSpec(dtype) for each in run.source.parameters)


def _can_start_early(kind):
    return lambda run: any(
        any(map(tiles_before, shape_of(call), call.operation.steps)) for call in run.of(kind)
    )


def _has_scratch(name):
    return lambda run: any(
        run.plan.scratch_sizes(call) for call in run.calls if type(call.operation).__name__ == name
    )


FEATURES = {
    **{kind.__name__: _has_operation(kind) for kind in _SCHEDULED},
    "a load fetched ahead": lambda run: any(c in run.plan.fetched_ahead for c in run.calls),
    "tiles split over a cluster": lambda run: run.plan.split > 1,
    "an exchange between blocks, by mbarrier": lambda run: run.plan.arrivals,
    "an exchange between blocks, by barrier": lambda run: (
        run.plan.split > 1 and run.plan.shared_bytes and not run.plan.arrivals
    ),
    **{f"Product by {unit.name}": _uses_unit(unit) for unit in UNITS},
    **{
        f"{name} through shared memory": _has_scratch(name)
        for name in ("ConvertLayout", "Reduce", "Scan", "Pick", "Slice")
    },
    "Gather": _has_operation(Gather),
    "Atomic": _has_operation(Atomic),
    "an atomic add of vectors": lambda run: any(plan.vector for plan in run.atomics()),
    "an atomic that reads nothing": lambda run: any(not plan.reads for plan in run.atomics()),
    "a loop with an early exit": Run.has_flagged_exit,
    "a slice in a ring's slot": lambda run: any(c.result.in_shared_memory for c in run.of(Slice)),
    **{kind.__name__: _has_operation(kind) for kind in (ToWindow, CopyToWindow)},
    "a window read at a run-time index": lambda run: any(c.args[1:] for c in run.of(ReadWindow)),
    "a window with two buffers": lambda run: run.plan.alternating.intersection(run.calls),
    "slices that share their reads": lambda run: (
        len(set(map(sharing_key, run.of(ReadWindow)))) < len(run.of(ReadWindow))
    ),
    "a producer": Run.fills,
    "a producer that scans": lambda run: any(run.plan.in_producer(c.parent) for c in run.of(Scan)),
    "a windowed load": lambda run: any(c.args[0].spec.windowed for c in run.of(FillByTma)),
    "a windowed store": lambda run: any(c.args[0].spec.windowed for c in run.of(StoreByTma)),
    "an add by TMA": lambda run: any(call.operation.adds for call in run.of(StoreByTma)),
    "a gather by TMA": lambda run: any(
        isinstance(load.operation, Gather) for load in run.loads_of(run.of(FillByTma))
    ),
    "a ring that several loads fill": lambda run: any(
        fill.operation.ring.loads > 1 and run.plan.most_slot_bytes < math.inf
        for fill in run.fills()
    ),
    "two steps at once": lambda run: (
        run.fills() and run.plan.pieces and run.plan.most_slot_bytes == math.inf
    ),
    "a ring that feeds no product": lambda run: any(
        f.operation.ring.rides_along for f in run.fills()
    ),
    "persistence past a return": lambda run: (
        run.fills() and NoMulticast.IDLE_BLOCKS in run.plan.obstacles.get(run.program, ())
    ),
    "a maximum taken before its scale": lambda run: any(
        isinstance(call.parent.owner, If) and loops_around(call.parent) and call.args[0].call
        for call in run.of(Reduce)
        if isinstance(call.args[0].operation, WaitMma)
    ),
    "a sum in two halves": lambda run: any(
        call.result.size == 128 * 256 for call in run.of(Concatenate)
    ),
    "a product whose warpgroups share K": lambda run: any(
        call.result.shape[:-1] == (2, 64) and run.plan.swapped for call in run.wgmmas()
    ),
    "a staged operand with two buffers": lambda run: {*run.of(ToShared)} & run.plan.alternating,
    "wgmma that continues one in flight": lambda run: any(
        not call.operation.gives_result for call in run.of(WaitMma)
    ),
    "a producer that fills by cp.async": lambda run: run.fills() and run.of(FillByCpAsync),
    "own copies in several groups": lambda run: any(
        call.operation.groups > 1 for call in run.of(AwaitGroup)
    ),
    "an operand held in registers": lambda run: (
        run.plan.own_copies
        and any(
            c.args[0].in_registers and not is_defined_in(c.args[0], loop)
            for c in run.of(UnitMma)
            for loop in loops_around(c.parent)[:1]
        )
    ),
    "mma.sync with under 16 rows": lambda run: any(
        c.operation.unit.name == "mma.sync" and c.result.shape[-2] <= 8 for c in run.of(UnitMma)
    ),
    "FMA in several pieces": lambda run: any(
        c.operation.unit.name == "FMA" and c.result.register_layout.register_count > 64
        for c in run.of(UnitMma)
    ),
    "a producer of gathered tiles": Run.gathers_ahead,
    "a producer that gathers by cp.async": lambda run: {*run.gathers_ahead()} & {*run.fills()},
    "a producer with TMA and other fills": lambda run: (
        0 < len(run.of(FillByTma)) < len(run.fills())
    ),
    "a producer that trades registers": lambda run: run.fills() and run.plan.registers,
    "fewer rings, for want of shared memory": lambda run: (
        run.plan.most_slot_bytes < math.inf and run.of(UnitMma)
    ),
    "a ring outside the loops": lambda run: any(
        not t.operation.ring.in_loop for t in run.of(AcquireSlot)
    ),
    "a ring whose slots are used again": lambda run: any(
        map(run.laps_its_ring, run.of(AcquireSlot))
    ),
    "a ring with no trips": lambda run: any(0 in trips for trips in run.trips()),
    "a ring with unequal trips": lambda run: any(len(trips) > 1 for trips in run.trips()),
    **{f"{count} on each multiprocessor": _has_occupancy(count) for count in (1, 2, 3)},
    "more blocks than are resident": Run.loops_over_grid,
    "the longest blocks first": lambda run: (
        len(run.of(NumBlocks)) > len(run.source.calls_of(NumBlocks))
    ),
    "blocks in bands": Run.band_sizes,
    "blocks in several bands": lambda run: run.band_sizes() and run.band_sizes()[0] > BAND_ROWS,
    "a cluster of two": lambda run: run.has_multicast_rings() and run.plan.cluster == 2,
    "a cluster of four": lambda run: run.has_multicast_rings() and run.plan.cluster == 4,
    "a cluster with a spare block": lambda run: (
        run.has_multicast_rings() and run.blocks % run.plan.cluster
    ),
    "clusters with unequal shares of the grid": lambda run: (
        run.has_multicast_rings()
        and run.loops_over_grid()
        and -run.blocks % run.residents >= run.plan.cluster
    ),
    "multicast": Run.multicasts,
    "multicast along both axes": lambda run: (
        run.band_sizes() and {1, 2} <= {fill.operation.ring.multicast_peer for fill in run.fills()}
    ),
    "multicast beside a gather": lambda run: run.multicasts() and run.gathers_ahead(),
    "multicast in an odd grid": lambda run: run.multicasts() and run.blocks % 2,
    "wgmma in flight across trips": lambda run: any(c.operation.keep for c in run.of(ReleaseSlot)),
    "wgmma in flight past a wait": lambda run: any(c.operation.pending for c in run.of(WaitMma)),
    "wgmma from registers": lambda run: any(call.args[0].in_registers for call in run.wgmmas()),
    "wgmma from copied registers": lambda run: any(
        call.operation.copies_left for call in run.wgmmas()
    ),
    "wgmma with a transposed left": lambda run: any(_is_transposed(c, 0) for c in run.wgmmas()),
    "wgmma with a transposed right": lambda run: any(_is_transposed(c, 1) for c in run.wgmmas()),
    "wgmma by two warpgroups": lambda run: run.wgmmas() and run.plan.warps == 8,
    "wgmma with its operands swapped": lambda run: any(map(run.is_swapped, run.wgmmas())),
    "wgmma with few columns": lambda run: any(c.result.shape[-1] <= 16 for c in run.wgmmas()),
    "wgmma with interleaved rows": lambda run: any(
        not has_rows_in_order(c.result.register_layout, c.result.shape) for c in run.wgmmas()
    ),
    "wgmma with K reordered": lambda run: any(
        isinstance(each.operation, Permute) and len(each.shape) > 3 and each.in_registers
        for call in run.wgmmas()
        for each in backward_slice(call.args[:1])
        if each.call and each.call.location == call.location
    ),
    "TMA that rounds": lambda run: any(call.args[0].spec.rounds for call in run.of(FillByTma)),
    "wgmma under a branch": lambda run: any(map(run.is_under_a_branch, run.wgmmas())),
    "wgmma of an earlier product": lambda run: (
        run.wgmmas() and products_that_feed_others(run.program)
    ),
    "one mask for a vector": lambda run: any(p.vector and p.whole_vectors for p in run.accesses()),
    "masks within a vector": lambda run: any(not p.whole_vectors for p in run.accesses()),
    "an access with no mask": lambda run: any(
        not getattr(access_of(call), "check_bounds", True) for call in run.calls
    ),
    "a negative stride": lambda run: any(min(a.strides, default=0) < 0 for a in run.arrays),
    "overlapping arguments": lambda run: any(array.within for array in run.arrays),
    "a float argument in 32 bits": _has_parameter(float32),
    "a float argument in 64 bits": _has_parameter(float64),
    "a load that can start before its array": _can_start_early(Load),
    "a store that can start before its array": _can_start_early(Store),
    "a stride of zero": lambda run: any(0 in array.strides for array in run.arrays),
}


def features(run):
    return frozenset(name for name, is_reached in FEATURES.items() if is_reached(run))
