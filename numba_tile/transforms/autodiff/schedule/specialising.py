"""Rewrites a kernel's loops for the sizes of a launch, so that more can be proved about them."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any, TypeGuard

from ....ir.builder import building_before
from ....ir.program import Call, For, Loop, Program, Region, Value
from ....ir.queries import backward_slice, grid_axes_behind
from ....ir.rewriting import replace_uses
from ....language.casts import cast
from ....language.core.collective import Mma
from ....language.core.memory import BlockId, Gather, Load, NumBlocks
from ....language.modes import PaddingMode
from ...simplify import simplify
from ..analysis.host_values import Size, Sizes, bounds_of
from ..analysis.polynomials import Reader, variable
from ..analysis.recovery import is_uniform
from ..arrays import origins, written_in
from ..building import Copier
from ..plan import Plan

_MOST_ITERATIONS, _MOST_ELEMENTS = 8, 8192  # of a loop that is unrolled, and of its shared tiles
_REGULAR_EXTENSIONS = None, PaddingMode.WRAP  # With these, `halos` can gather a gradient.
_MOST_TAPS = 9  # With more, the code for a filter that is not linear grows too large.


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
    The kernel's other passes over the same row are unrolled too, and load it only once.
    """
    passes = defaultdict[tuple[Any, ...], list[For]](list)
    for loop in program.loops():
        if _is_simple(loop) and _moving_loads(loop, duals):
            passes[loop.parent, *loop.args].append(loop)
    regions = []
    for (region, *_), loops in passes.items():
        loads = [load for loop in loops for load in _moving_loads(loop, duals)]
        shared = [load for load in loads if not set(axes) <= grid_axes_behind(load.args)]
        if size := max((load.result.padded_size for load in shared), default=0):
            most = min(_MOST_ELEMENTS // size, _MOST_ITERATIONS)
            if _unroll_if_short(program, loops, [loops[0]], most, plan):
                regions.append(region)
    simplify(program)
    for region in regions:
        _merge_loads(program, region)


def _merge_loads(program: Program, region: Region) -> None:
    """`simplify` leaves loads alone, in case a kernel can't afford to hold their tiles."""
    written, first = written_in(program), dict[tuple[Any, ...], Value]()
    replacements = {}
    for call in region.statements:
        if not (isinstance(call, Call) and isinstance(call.operation, Load | Gather)):
            continue
        if not call.operation.has_effect and written.isdisjoint(origins(call.args[0])):
            earlier = first.setdefault((call.operation, *call.args), call.result)
            if earlier is not call.result:
                replacements[call.result] = earlier
    replace_uses(program.walk(), replacements)
    simplify(program)


def unroll_over_taps(program: Program, duals: Collection[Value], plan: Plan) -> None:
    """Unrolls short loops over the taps of a filter, which `halos` can then read as a stencil."""
    for outer in [each for each in program.statements if isinstance(each, For)]:
        nest = [outer, *outer.body.loops()]
        loops = [each for each in nest if isinstance(each, For) and all(map(is_uniform, each.args))]
        taps = {
            load for loop in loops for load in _moving_loads(loop, duals) if _is_a_tap(load, loop)
        }
        if taps and loops == nest and not outer.body.calls_of(Mma):
            _unroll_if_short(program, loops[::-1], loops, _MOST_TAPS // len(taps), plan)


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


def _is_a_tap(load: Call[Any], loop: For) -> bool:
    """Whether the tile moves by less than its own size from one iteration to the next."""
    if not isinstance(load.operation, Load) or load.operation.extension not in _REGULAR_EXTENSIONS:
        return False
    reader, iteration = Reader(), variable("iteration", loop)
    axes = zip(load.args[1:], load.operation.steps, load.result.shape)
    return any(0 < abs(reader.read(x).coefficient(iteration)) * step < n for x, step, n in axes)


def _unroll_if_short(
    program: Program, loops: list[For], nest: list[For], most: int, plan: Plan
) -> bool:
    """Unrolls `loops` if the body of `nest` runs at most `most` times. Returns whether it did."""
    counts = {loop: count for loop in loops if (count := _exact_iterations(loop))}
    if len(counts) < len(loops):
        return False

    def iterations(sizes: Sizes) -> tuple[int, ...]:
        is_short = 0 < math.prod(counts[loop](sizes) for loop in nest) <= most
        return tuple(count(sizes) for count in counts.values()) if is_short else ()

    answer = plan.ask(iterations)
    for loop, number in zip(loops, answer):
        _unroll(program, loop, number)
    return bool(answer)


def _unroll(program: Program, loop: For, iterations: int) -> None:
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
