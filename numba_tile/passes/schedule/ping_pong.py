"""Makes two warpgroups alternate at the tensor cores, in a loop with work between its products.

Left alone, the two fall into step: both multiply, and then both do the rest while the tensor cores
idle. In a ping-pong schedule (FlashAttention-3), one does the rest while the other multiplies. A
warpgroup has the tensor cores from the loop's last products to the next iteration's first.

                                            ping_pong_wait()
    for k ...:                              for k ...:
        %1 = wgmma(%q, %k)                      %1 = wgmma(%q, %k)
                                                ping_pong_signal()
        %2 = exp(%1)                 ->         %2 = exp(%1)
                                                ping_pong_wait()
        yield wgmma(%2, %v, %sum)               yield wgmma(%2, %v, %sum)
                                            ping_pong_signal()

If no product outlasts its iteration, each is a turn of its own.
"""

import itertools
from collections.abc import Sequence

from ...ir.builder import insert_after, insert_before
from ...ir.program import Call, Program, Region, is_call
from ...language.core.base import Operation
from ...language.core.elementwise import Elementwise
from ...language.core.numbers import Cast
from ...target import WARPGROUP
from ..operations import Barrier, PingPongSignal, PingPongWait, WaitMma
from ..plan import OverlappedLoop, Plan
from .product_order import async_products


def ping_pong(program: Program, plan: Plan) -> None:
    if not plan.rings or plan.warps != 2 * WARPGROUP:
        return
    overlapped = {found.loop: found for found in plan.overlapped}
    for loop in program.loops():
        calls = [call for region in loop.regions for call in region.calls()]
        products = async_products(calls)
        if any(_has_a_barrier(plan, call) for call in calls) or not products:
            continue
        if loop in overlapped:
            _take_turns_across_iterations(overlapped[loop])
        elif all(product.parent is loop.body for product in products) and _has_other_work(calls):
            _take_turns_at_each_group(loop.body)


def _take_turns_across_iterations(found: OverlappedLoop) -> None:
    first, last = found.products[0], found.products[-len(found.in_flight)]
    if first.parent is not found.loop.body or not _has_other_work(found.loop.body.calls()):
        return
    if first is not last:
        for statement in (found.loop, last):
            insert_before(statement, Call(PingPongWait(), [], first.location))
        for statement in (first, found.loop):
            insert_after(statement, Call(PingPongSignal(), [], first.location))


def _take_turns_at_each_group(body: Region) -> None:
    """A group is the products that start between one wait and the next."""
    groups = itertools.groupby(body.statements, lambda each: is_call(each, WaitMma))
    for products in [async_products(list(group)) for _, group in groups]:
        if products:
            insert_before(products[0], Call(PingPongWait(), [], products[0].location))
            insert_after(products[-1], Call(PingPongSignal(), [], products[-1].location))


def _has_other_work(calls: Sequence[Call[Operation]]) -> bool:
    return any(
        call.result.is_tile and isinstance(call.operation, Elementwise | Cast) for call in calls
    )


def _has_a_barrier(plan: Plan, call: Call[Operation]) -> bool:
    """A warpgroup that waited at a barrier while it held the tensor cores would wait for ever."""
    operation = call.operation
    synchronises = isinstance(operation, Barrier) or operation.takes_whole_tiles
    return synchronises or bool(plan.scratch_sizes(call))
