"""Rewrites a kernel's loops for the sizes of a launch, so that more can be proved about them."""

from collections.abc import Collection, Iterator
from typing import Any, TypeGuard

from ....ir.builder import building_before
from ....ir.program import Call, For, Loop, Program, Value
from ....ir.queries import backward_slice
from ....ir.rewriting import replace_uses
from ....language.casts import cast
from ....language.core.collective import Mma
from ....language.core.memory import BlockId, Gather, Load, NumBlocks
from ...simplify import simplify
from ..analysis.host_values import Size, Sizes, bounds_of
from ..analysis.polynomials import Reader, variable
from ..analysis.recovery import is_uniform
from ..arrays import origins
from ..building import Copier
from ..plan import Plan

_MOST_ITERATIONS, _MOST_ELEMENTS = 8, 8192  # of a loop that is unrolled, and of its shared tiles
_MOST_TAPS = 49


def step_by_the_grid(program: Program, plan: Plan) -> None:
    """Makes `range(bid(0), n, 132)` into `range(bid(0), n, num_blocks(0))`, if that is the same.

    Only then is it plain that no two blocks have an index in common.
    """
    for loop in program.loops():
        first = loop.args[0].operation if isinstance(loop, For) else None
        if isinstance(first, BlockId) and not isinstance(loop.args[2].operation, NumBlocks):
            _step_by_the_grid(loop, first.axis, plan)


def _step_by_the_grid(loop: Loop, axis: int, plan: Plan) -> None:
    if not ((stop := bounds_of(loop.args[1])) and (step := bounds_of(loop.args[2]))):
        return

    def is_the_same(sizes: Sizes) -> bool:
        size = sizes.grid[axis]
        runs_at_most_once = stop(sizes)[1] <= min(size, step(sizes)[0])
        return step(sizes) == (size, size) or runs_at_most_once

    counts_up = plan.ask(lambda sizes: step(sizes)[0] > 0)
    if counts_up and plan.ask_of_the_grid(is_the_same, usual=True):
        with building_before(loop) as builder:
            loop.args[2] = builder.emit(NumBlocks(axis))


def unroll_over_weights(
    program: Program, duals: Collection[Value], axes: Collection[int], plan: Plan
) -> None:
    """Unrolls a short loop over the tiles of an array that many blocks load, as a norm's weight is.

    Each tile's gradient then has its own registers, in which a worker can sum it over its blocks.
    The kernel's other passes over the same row are unrolled too, so that their additions join.
    """
    loops = [loop for loop in program.loops() if _is_simple(loop)]
    loads = {loop: _moving_loads(loop, duals) for loop in loops}
    shared = {loop: max(_sizes_if_shared(loads[loop], axes), default=0) for loop in loops}
    passes = {
        loop: [x for x in loops if (x.parent, x.args) == (loop.parent, loop.args)] for loop in loops
    }
    for loop in loops:
        size = max(shared[other] for other in passes[loop])
        if loads[loop] and size:
            _unroll_if_short(program, loop, min(_MOST_ELEMENTS // size, _MOST_ITERATIONS), plan)
    simplify(program)


def unroll_over_taps(program: Program, duals: Collection[Value], plan: Plan) -> None:
    """Unrolls short loops over the taps of a filter, which `halos` can then read as a stencil."""
    for loop in reversed(program.loops()):  # An inner loop comes before the one around it.
        loads = _moving_loads(loop, duals) if _is_simple(loop) else []
        if isinstance(loop, For) and (taps := sum(_is_a_tap(load, loop) for load in loads)):
            _unroll_if_short(program, loop, min(_MOST_TAPS // taps, _MOST_ITERATIONS), plan)


def _is_simple(loop: Loop) -> TypeGuard[For]:
    is_innermost = not loop.body.loops() and not loop.body.calls_of(Mma)
    return isinstance(loop, For) and is_innermost and all(map(is_uniform, loop.args))


def _moving_loads(loop: For, duals: Collection[Value]) -> list[Call[Any]]:
    """Those of differentiated arrays, from a place that moves with the loop's index."""
    return [
        load
        for load in loop.body.calls()
        if isinstance(load.operation, Load | Gather)
        and not origins(load.args[0]).isdisjoint(duals)
        and loop.index in backward_slice(load.args)
    ]


def _sizes_if_shared(loads: list[Call[Any]], axes: Collection[int]) -> Iterator[int]:
    for load in loads:
        if not set(map(BlockId, axes)) <= {each.operation for each in backward_slice(load.args)}:
            yield load.result.padded_size


def _is_a_tap(load: Call[Any], loop: For) -> bool:
    """Whether the tile moves by less than its own size from one iteration to the next."""
    if not isinstance(load.operation, Load):
        return False
    reader, iteration = Reader(), variable("iteration", loop)
    axes = zip(load.args[1:], load.operation.steps, load.result.shape)
    return any(0 < abs(reader.read(x).coefficient(iteration)) * step < n for x, step, n in axes)


def _unroll_if_short(program: Program, loop: For, most: int, plan: Plan) -> None:
    if not (count := _exact_iterations(loop)):
        return
    if not (iterations := plan.ask(lambda sizes: n if (n := count(sizes)) <= most else 0)):
        return
    with building_before(loop) as builder, builder.tile_code(*loop.args) as (start, _, step):
        copier, state = Copier(builder), [phi.initial for phi in loop.phis]
        for number in range(iterations):
            copier.values.update(zip((phi.current for phi in loop.phis), state))
            copier.values[loop.index] = builder.value_of(start + step * cast(number, step.dtype))
            copier.copy_all(loop.body.statements)
            state = [copier[phi.next] for phi in loop.phis]
    loop.remove()
    replace_uses(program.walk(), dict(zip(loop.results, state)))


def _exact_iterations(loop: For) -> Size | None:
    """It gives 0 if the host knows only bounds."""
    bounds = [own for arg in loop.args if (own := bounds_of(arg))]

    def count(sizes: Sizes) -> int:
        (start, stop, step), highs = zip(*(own(sizes) for own in bounds))
        return len(range(start, stop, step)) if step and (start, stop, step) == highs else 0

    return count if len(bounds) == 3 else None
