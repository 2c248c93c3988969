"""Has a few blocks, the *workers*, do the work of many, by a loop over some axes of the grid.

    %0 = block_id(axis=0)           for %1 in range(block_id(axis=0), launch:x, num_blocks(axis=0)):
    ...                      ->         %0 = %1
                                        ...

There are two reasons to. A tape then needs a row only for each worker. And a gradient that all the
blocks along an axis add to, such as a weight's, is summed in the worker's registers first.
"""

import functools
import math
import operator
from collections.abc import Collection, Iterable, Sequence

from ....errors import TileValueError
from ....ir.builder import Builder, building_before, tile_of
from ....ir.program import Call, For, Program, Value
from ....ir.queries import dependencies, loops_around
from ....ir.rewriting import replace_uses
from ....language.core.base import TileSpec
from ....language.core.collective import Mma
from ....language.core.memory import Access, BlockId, NumBlocks
from ....language.core.threads import Simt
from ....language.dtypes import int32
from ....language.machine import apply
from ....language.values import Tile
from ....limits import GRID_LIMITS, MOST_PERSISTENT_BLOCKS
from ..additions import additions_in, address_of, cotangent_of
from ..analysis.host_values import Size, Sizes
from ..operations import Worker
from ..plan import GRID_SIZES, Launch

# For each multiprocessor. Few blocks with matrix products fit at once.
_WORKERS, _WORKERS_WITH_PRODUCTS = 8, 2
_LEAST_SHARE = 1 / 8  # Of a block's traffic. Atomics on a smaller tile than that cost little.


def axes_behind(values: Sequence[Value]) -> set[int]:
    """The axes of the grid whose block ids they depend on."""
    operations = (each.operation for each in dependencies(values) if isinstance(each, Value))
    return {operation.axis for operation in operations if isinstance(operation, BlockId)}


def strided_axis(loop: For) -> int | None:
    """`axis`, if the loop is over `range(bid(axis), n, num_blocks(axis))`."""
    start, _, step = (arg.operation for arg in loop.args)
    return start.axis if isinstance(start, BlockId) and step == NumBlocks(start.axis) else None


def axes_worth_looping(
    program: Program, shared: Sequence[Call[Access]], axes: Collection[int]
) -> set[int]:
    """Those that the largest `shared` addition ignores, if it is large and outside loops."""
    # A persistent kernel's blocks are workers already.
    axes = set(axes) - {strided_axis(loop) for loop in program.loops() if isinstance(loop, For)}
    ignoring = {call: axes - axes_behind(address_of(call)) for call in shared}
    outside = [call for call in shared if ignoring[call] and not loops_around(call.parent)]
    if not outside:
        return set()
    largest = max(outside, key=lambda call: cotangent_of(call).size)
    return ignoring[largest] if is_large(cotangent_of(largest), program) else set()


def is_large(tile: Value, program: Program) -> bool:
    """Whether it is a fair share of what a block accesses at once, and that is not itself tiny."""
    tiles = [call.result for call in program.calls_of(Access) if call.result.spec]
    most = max(each.size for each in (*tiles, *map(cotangent_of, additions_in(program))))
    return tile.size >= _LEAST_SHARE * most > 1


def grid_sizes(program: Program) -> list[Value]:
    """The sizes of the forward launch's grid, as parameters."""
    named = {parameter.name: parameter for parameter in program.parameters}
    return [named.get(name) or program.add_parameter(name, TileSpec(int32)) for name in GRID_SIZES]


def is_a_grid(sizes: Iterable[int]) -> bool:
    return all(size <= limit for size, limit in zip(sizes, GRID_LIMITS))


def block_ids(number: Tile, axes: Sequence[int], sizes: Sequence[Value]) -> dict[int, Tile]:
    """The ids along `axes` of the block that has this number among them."""
    ids = {}
    for axis in axes[:-1]:
        number, ids[axis] = divmod(number, tile_of(sizes[axis]))
    return ids | {axes[-1]: number}


def count_of_blocks(axes: Sequence[int], sizes: Sequence[Value]) -> Tile:
    return functools.reduce(operator.mul, (tile_of(sizes[axis]) for axis in axes))


def can_have_workers(program: Program) -> bool:
    """Thread code may read `blockIdx`, which would be the worker's."""
    return not program.calls_of(Simt)


def number_the_blocks(program: Program) -> None:
    """Makes every block of the grid a worker, with its own row of each tape."""
    sizes = list(map(tile_of, grid_sizes(program)))
    for call in program.calls_of(Worker):
        with building_before(call) as builder, builder.tile_code():
            x, y, z = (apply(BlockId(axis)) for axis in range(3))
            number = builder.value_of(x + sizes[0] * (y + sizes[1] * z))
        replace_uses(program.walk(), {call.result: number})
        call.remove()


def workers(program: Program, axes: Collection[int], is_generous: bool = False) -> Size:
    """How many blocks share the work along these axes. Each block along the others has as many.

    With `is_generous`, there may be more than can run at once.
    """
    on_each = _WORKERS_WITH_PRODUCTS if program.calls_of(Mma) and not is_generous else _WORKERS
    is_limited = can_have_workers(program)

    def count(sizes: Sizes) -> int:
        blocks = math.prod(sizes.grid[axis] for axis in axes)
        others = math.prod(size for axis, size in enumerate(sizes.grid) if axis not in axes)
        if blocks > MOST_PERSISTENT_BLOCKS // 2:
            raise TileValueError(f"The grid {sizes.grid} has too many blocks to differentiate")
        room = min(sizes.multiprocessors * on_each, sizes.most_workers)
        return min(blocks, max(room // max(others, 1), 1)) if is_limited else blocks

    return count


def loop_over_grid(launch: Launch, axes: Sequence[int], count: Size) -> None:
    """Along the first of `axes` it then has `count` workers, and along the others one."""

    def grid(sizes: Sizes) -> tuple[int, ...]:
        own = dict.fromkeys(axes, 1) | {axes[0]: count(sizes)}
        return tuple(own.get(axis, size) for axis, size in enumerate(sizes.grid))

    launch.grid, launch.has_workers = grid, True
    _add_loop(launch.program, axes)


def _add_loop(program: Program, axes: Sequence[int]) -> None:
    sizes, calls, body = grid_sizes(program), program.calls(), program.take_all()
    builder = Builder(program)
    worker, step = builder.emit(BlockId(axes[0])), builder.emit(NumBlocks(axes[0]))
    with builder.tile_code():
        builder.add(loop := For(worker, builder.value_of(count_of_blocks(axes, sizes)), step))
    builder = Builder(loop.body)
    with builder.tile_code(loop.index) as (number,):
        ids = {axis: builder.value_of(own) for axis, own in block_ids(number, axes, sizes).items()}
    loop.body.append(*body)
    replacements = {}
    for call in calls:
        if isinstance(operation := call.operation, Worker):
            replacements[call.result] = worker
        elif isinstance(operation, BlockId | NumBlocks) and operation.axis in axes:
            source = ids if isinstance(operation, BlockId) else sizes
            replacements[call.result] = source[operation.axis]
    replace_uses(program.walk(), replacements)
