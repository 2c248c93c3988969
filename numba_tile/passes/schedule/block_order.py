"""Chooses the order in which a pipelined kernel's blocks run, when no block could tell.

If blocks have unequal work, as in causal attention, the longest should start first, so that the
short ones fill the gaps at the end. `start_longest_first` reverses the axes along which loops grow:

    %0 = block_id(axis=0)               ->      %0 = num_blocks(axis=0) - 1 - block_id(axis=0)
    for k in range(0, %0, 1): ...               for k in range(0, %0, 1): ...

If they have equal work, those that load the same tiles should run together, so that L2 serves most
loads. `block_ids` computes that order, and a persistent kernel follows it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from ...ir.builder import building_before
from ...ir.program import For, If, Loop, Program, Statement, Value, While
from ...ir.queries import backward_slice, control_values, dependencies, grid_axes_behind, users
from ...language.arithmetic import minimum
from ...language.core.effects import Assert
from ...language.core.elementwise import Elementwise
from ...language.core.memory import Access, BlockId, NumBlocks
from ...language.core.numbers import Literal
from ...language.values import Tile
from ..plan import Plan

BAND_ROWS = 16  # About 128 blocks run at once, and they then cover a nearly square part of a grid.
_RISES_WITH_ITS_OPERANDS = {"add", "mul", "minimum", "maximum"}
_PERIODIC = {"mod", "xor"}


def blocks_are_independent(program: Program) -> bool:
    """Whether no block can wait for another, or tell in which order they ran.

    A block learns nothing from a write, even an atomic one, unless it uses the old value.
    """
    readers = users(program)
    return all(
        isinstance(call.operation, Assert)
        or (
            isinstance(call.operation, Access)
            and call.operation.writes
            and not readers[call.result]
        )
        for call in program.calls()
        if call.operation.has_effect
    )


def steering_axes(loads: Iterable[Statement]) -> set[int]:
    """The axes of the grid along which blocks may take different ways around these loads."""
    return grid_axes_behind(control_values(dependencies(loads)))


def blocks_have_equal_work(plan: Plan) -> bool:
    return not steering_axes(plan.pipelined)


def blocks_idle_in_runs(plan: Plan) -> bool:
    """Whether blocks differ only by branches that, like `bid(0) >= count`, seldom change direction.

    That is a guess, for a condition on one axis of the grid with nothing periodic in it. A wrong
    guess only costs time: a resident block might be dealt more than its share of the busy ones.
    """
    control = dependencies(plan.pipelined)
    conditions = control_values(each for each in control if isinstance(each, If))
    bounds = control_values(each for each in control if isinstance(each, Loop))
    periodic = [
        value
        for value in backward_slice(conditions)
        if isinstance(value.operation, Elementwise) and value.operation.function in _PERIODIC
    ]
    return len(grid_axes_behind(conditions)) == 1 and not grid_axes_behind(bounds + periodic)


def sharing_axes(program: Program, loads: Sequence[Statement]) -> list[int]:
    """The axes of the grid along which neighbours load the same tiles, most bytes first.

    One along which they may take different ways comes last, since they can't share a cluster.
    """
    used = {call.operation.axis for call in program.calls_of(BlockId)}
    shared_bytes: Counter[int] = Counter()
    for load in loads:
        for axis in used - grid_axes_behind(load.args):
            shared_bytes[axis] += sum(tile.size * tile.dtype.itemsize for tile in load.results)
    steering = steering_axes(loads)
    return sorted(shared_bytes, key=lambda axis: (axis in steering, -shared_bytes[axis], axis))


def block_ids(number: Tile, grid: Sequence[Tile], sharing: Sequence[int], width: int) -> list[Tile]:
    """The ids of the block that runs `number`-th. This is tile code, which a builder records.

    The first two sharing axes are taken as rows and columns. The order goes through bands of rows.
    It crosses each band in strips that are `width` columns wide, and goes down each strip:

        0 1 | 6  7
        2 3 | 8  9          one band of 3 rows, with a width of 2
        4 5 | 10 11
    """
    order, ids = [*sharing, *(axis for axis in range(3) if axis not in sharing)], {}
    if len(sharing) >= 2:
        (rows, columns), order = (grid[axis] for axis in order[:2]), order[2:]
        plane, band = rows * columns, columns * minimum(rows, BAND_ROWS)
        place, number = number % plane, number // plane
        top, in_band = place // band * BAND_ROWS, place % band
        strip = minimum(rows - top, BAND_ROWS) * width
        left, in_strip = in_band // strip * width, in_band % strip
        actual_width = 1 if width == 1 else minimum(columns - left, width)
        ids[sharing[0]] = top + in_strip // actual_width
        ids[sharing[1]] = left + in_strip % actual_width
    for axis in order:
        ids[axis], number = number % grid[axis], number // grid[axis]
    return [ids[axis] for axis in range(3)]


def start_longest_first(program: Program, plan: Plan) -> None:
    if not plan.pipelined or not blocks_are_independent(program):
        return
    growing = _rises_along(
        bound for each in dependencies(plan.pipelined) for bound in _upper_bound(each)
    )
    for call in program.calls_of(BlockId):
        if call.operation.axis in growing:
            with building_before(call) as builder:
                count = builder.emit(NumBlocks(call.operation.axis))
                with builder.tile_code(count) as (blocks,):
                    last = builder.value_of(blocks - 1)
                call.become(Elementwise("sub"), [last, builder.emit(call.operation)])


def _upper_bound(loop: Statement | Value) -> Sequence[Value]:
    """The bound that a loop counts up to, if it is such a loop."""
    if isinstance(loop, For):
        return [] if _is_negative(loop.args[2]) else [loop.args[1]]
    if isinstance(loop, While) and loop.args[0].operation == Elementwise("less"):
        counter, bound = loop.args[0].sources
        return [bound] if counter.phi else []
    return []


def _rises_along(values: Iterable[Value]) -> set[int]:
    """A guess, which takes what is not a constant to be positive. A wrong one only costs time."""
    axes: set[int] = set()
    reached = list(values)
    for value in reached:
        operation, sources = value.operation, value.sources
        if isinstance(operation, BlockId):
            axes.add(operation.axis)
        function = operation.function if isinstance(operation, Elementwise) else None
        if function in ("sub", "floordiv"):
            sources = sources[:1]
        elif function not in _RISES_WITH_ITS_OPERANDS:
            continue
        if not (function == "mul" and any(map(_is_negative, sources))):
            reached += [source for source in sources if source not in reached]
    return axes


def _is_negative(value: Value) -> bool:
    return isinstance(value.operation, Literal) and bool(value.operation.value < 0)
