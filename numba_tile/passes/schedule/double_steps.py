"""Takes two steps of a product's loop at once, if one step loads only half of each line of L2.

A float16 tile with an inner dimension of 32 has rows of 64 bytes. TMA fetches those about as slowly
as rows of 128, and each step has its own waits. An odd last step loads a double tile too, into the
same ring, and uses its first half.

    for k in range(0, n, 1) ...:                    for k in range(0, n // 2, 1) ...:
        %1 = load(a, i, k, shape=(64, 32))              %1 = load(a, i, k, shape=(64, 64))
        yield wgmma(%1, ...)                 ->         yield wgmma(%1, ...)
                                                    for k in range(n // 2, (n + 1) // 2, 1) ...:
                                                        %2 = load(a, i, k, shape=(64, 64))
                                                        yield wgmma(%2[:, :32], ...)
"""

from dataclasses import replace

from ...ir.builder import Builder, building_before
from ...ir.program import Call, For, Program, Value
from ...ir.queries import is_defined_in, is_zero, uniform_literal, users
from ...ir.rewriting import replace_uses
from ...language.arithmetic import maximum
from ...layout.shared import LINE_BYTES
from ...transforms.simplify import remove_dead_code
from ..analysis.facts import find_facts
from ..analysis.tensor_maps import tma_axes, tma_obstacle
from ..operations import UnitMma, is_async_mma
from ..plan import Plan
from .reloading import LoadedOperand, depth_axis, depth_slice, loaded_operand

_MOST_STEP_BYTES = 24 * 1024  # Four slots of twice this still fit in shared memory.


def take_double_steps(program: Program, plan: Plan) -> None:
    if plan.hints.stages or plan.most_slot_bytes < 2 * _MOST_STEP_BYTES:
        return
    for product in program.calls_of(UnitMma) if plan.pipelined else ():
        loop, readers = product.parent.owner, users(program)
        left, right = (loaded_operand(product, side, readers) for side in (0, 1))
        if not (isinstance(loop, For) and left and right and _only_sums(loop, product)):
            continue
        if all(_steps_with(loop, each, plan) for each in (left, right)) and _pays(
            plan, left, right
        ):
            _double(program, plan, loop, product, [left, right])


def _only_sums(loop: For, product: Call[UnitMma]) -> bool:
    start, _, step = loop.args
    one = uniform_literal(step)
    sums = [([phi.current], phi.next) for phi in loop.phis] == [(product.args[2:], product.result)]
    is_quiet = not any(call.operation.has_effect for call in loop.body.calls())
    counts = is_zero(start) and one and one.bits == 1
    return bool(counts) and sums and is_quiet and is_async_mma(product.operation)


def _steps_with(loop: For, operand: LoadedOperand, plan: Plan) -> bool:
    """Whether TMA makes the load, and each iteration's tile is next to the last one's."""
    load = operand.load
    if load not in plan.pipelined or tma_obstacle(load, plan.facts, plan.target):
        return False
    varying = [position for position, arg in enumerate(load.args) if is_defined_in(arg, loop)]
    is_whole = plan.facts.array(load.args[0]).whole and load.operation.check_bounds
    return bool(is_whole) and varying == [1 + operand.axis] and load.args[varying[0]] is loop.index


def _pays(plan: Plan, *operands: LoadedOperand) -> bool:
    rows = [
        each.load.result.shape[each.axis] * each.load.result.dtype.itemsize
        for each in operands
        if tma_axes(each.load, plan.facts)[0] == each.axis
    ]
    fits = sum(each.load.result.padded_bytes for each in operands) <= _MOST_STEP_BYTES
    return fits and any(size < LINE_BYTES for size in rows)


def _double(
    program: Program, plan: Plan, loop: For, product: Call[UnitMma], operands: list[LoadedOperand]
) -> None:
    (start, stop, one), (total,) = loop.args, loop.phis
    depth = product.args[0].shape[-1]

    def new_loop(first: Value, end: Value, initial: Value, used: int) -> Value:
        builder.add(new := For(first, end, one, loop.location))
        inner, carried, tiles = Builder(new.body, product.location), new.carry(initial), []
        for side, operand in enumerate(operands):
            load, tile = operand.again(inner, 2 * depth, new.index)
            plan.pipelined[load] = replace(plan.pipelined[operand.load])
            plan.pieces[load] = operand.load
            tiles.append(depth_slice(inner, tile, depth_axis(product, side), slice(used)))
        carried.next = inner.emit(product.operation, *tiles, carried.current)
        return carried.result

    with building_before(loop) as builder:
        with builder.tile_code(stop) as (steps,):
            steps = maximum(steps, 0)
            pairs, all_pairs = map(builder.value_of, (steps // 2, steps - steps // 2))
        result = new_loop(pairs, all_pairs, new_loop(start, pairs, total.initial, 2 * depth), depth)
    replace_uses(program.walk(), {total.result: result})
    for operand in operands:
        del plan.pipelined[operand.load]
    remove_dead_code(program)
    plan.facts = find_facts(program, plan.traits)
