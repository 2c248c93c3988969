"""What each optimising pass must leave in the schedule. Each check fails without its pass."""

import numpy as np
import pytest

import numba_tile as ct
from numba_tile.ir.program import For, While
from numba_tile.ir.queries import loops_around
from numba_tile.language.core.memory import NumBlocks
from numba_tile.passes import operations as ops

pytestmark = pytest.mark.usefixtures("compiler")

HALVES, FLOATS = np.zeros((512, 512), np.float16), np.zeros((512, 512), np.float32)


def schedule(step, *, arrays=(HALVES, HALVES), steps=lambda: 8, **hints):
    @ct.kernel(num_worker_warps=8, **hints)
    def kernel(a, b, out):
        i, j = ct.bid(0), ct.bid(1)
        first = second = ct.zeros((128, 64), ct.float32)
        for k in range(steps()):
            left, right = ct.load(a, (i, k), (128, 64)), ct.load(b, (k, j), (64, 64))
            first, second = step(left, right, first, second)
        ct.store(out, (i, j), first + second)

    compiled = kernel.compile(*arrays, FLOATS, target="sm_90")
    return compiled._program, compiled._plan


def plain(a, b, first, second):
    return ct.mma(a, b, first), second


def chained(a, b, first, second):
    return ct.mma(ct.exp(a @ b), b, first), second


def product_loop(program):
    """The names of what the consumers' innermost loop does with products, slots and each other."""
    kinds = ops.UnitMma | ops.WaitMma | ops.AcquireSlot | ops.ReleaseSlot
    kinds |= ops.PingPongWait | ops.PingPongSignal
    calls = program.calls_of(ops.UnitMma)[0].parent.calls_of(kinds)
    return [f"{c.operation.name}{getattr(c.operation, 'pending', '')}" for c in calls]


def loads_are_made_by_a_producer():
    program, plan = schedule(plain)
    fills = program.calls_of(ops.FillByTma)
    assert len(fills) == 2 and all(plan.in_producer(fill.parent) for fill in fills)
    assert product_loop(program)[:3] == ["acquire_slot", "acquire_slot", "wgmma"]


def the_grid_is_the_outermost_loop():
    program, _ = schedule(plain)
    for call in program.calls_of(ops.UnitMma | ops.FillByTma):
        *inner, outermost = loops_around(call.parent)
        assert inner and isinstance(outermost, For)
        assert outermost.args[0].sources[0].operation == ops.ResidentBlock()


def both_loads_can_be_multicast():
    program, plan = schedule(plain)
    assert plan.cluster == 2
    assert [fill.operation.ring.multicasts for fill in program.calls_of(ops.Fill)] == [True, True]


def the_longest_blocks_start_first():
    program, _ = schedule(plain, steps=lambda: ct.bid(1) + 1)
    assert {call.operation.axis for call in program.calls_of(NumBlocks)} == {1}


def a_product_stays_in_flight_into_the_next_iteration():
    program, _ = schedule(plain)
    assert product_loop(program)[2:] == ["wgmma", "wait_mma1", "release_slot", "release_slot"]


def the_second_product_of_a_chain_is_awaited_after_the_next_first():
    program, _ = schedule(chained)
    names = [name for name in product_loop(program) if "mma" in name]
    assert names == ["wgmma", "wait_mma0", "wait_mma0", "wgmma"]


def the_warpgroups_hand_over_around_the_work_between_products():
    program, _ = schedule(chained)
    names = [name for name in product_loop(program) if name.startswith(("wgmma", "ping"))]
    assert names == ["wgmma", "ping_pong_signal", "ping_pong_wait", "wgmma"]


def carried_products_come_last():
    def two_chains(a, b, first, second):
        return ct.mma(a @ b, b, first), ct.mma(a @ b.transpose(), b, second)

    program, _ = schedule(two_chains)
    adds = [call.operation.accumulates for call in program.calls_of(ops.UnitMma)]
    assert adds == [False, False, True, True]


def a_computed_right_operand_stays_in_registers():
    program, _ = schedule(lambda a, b, first, second: plain(a, b + 1, first, second))
    (product,) = program.calls_of(ops.UnitMma)
    assert product.args[0].in_registers and not program.calls_of(ops.ToShared)


def tma_rounds_to_tfloat32():
    def rounded(a, b, first, second):
        return plain(a.astype(ct.tfloat32), b.astype(ct.tfloat32), first, second)

    program, _ = schedule(rounded, arrays=(FLOATS, FLOATS.T))
    assert not program.calls_of(ops.FromShared)
    assert all(fill.args[0].spec.rounds for fill in program.calls_of(ops.Fill))


def the_result_goes_out_by_tma():
    assert len(schedule(plain)[0].calls_of(ops.StoreByTma)) == 1


def a_selected_left_operand_is_copied():
    program, _ = schedule(lambda a, b, *sums: plain(ct.where(a > 0, a, -a), b, *sums))
    assert program.calls_of(ops.UnitMma)[0].operation.copies_left


def a_spinning_block_sleeps_before_it_retries():
    @ct.kernel
    def spin(lock):
        while True:
            if ct.atomic_cas(lock, 0, 0, 1) == 0:
                break

    (loop,) = spin.compile(np.zeros(1, np.int32))._program.loops()
    effects = [call.operation.name for call in loop.body.calls() if call.operation.has_effect]
    assert isinstance(loop, While) and effects[0] == "back_off"


def slices_of_a_ring_s_tiles_are_read_in_place():
    program, _ = schedule(lambda a, b, *sums: plain(a[:, :32], b[32:], *sums))
    (product,) = program.calls_of(ops.UnitMma)
    assert all(operand.in_shared_memory for operand in product.args[:2])
    assert not program.calls_of(ops.Move | ops.Barrier)


CHECKS = {
    slices_of_a_ring_s_tiles_are_read_in_place: "add_producer",
    loads_are_made_by_a_producer: "add_producer",
    the_grid_is_the_outermost_loop: "make_persistent",
    both_loads_can_be_multicast: "form_clusters",
    the_longest_blocks_start_first: "start_longest_first",
    a_product_stays_in_flight_into_the_next_iteration: "overlap_iterations",
    the_second_product_of_a_chain_is_awaited_after_the_next_first: "overlap_iterations",
    the_warpgroups_hand_over_around_the_work_between_products: "ping_pong",
    carried_products_come_last: "order_products",
    a_computed_right_operand_stays_in_registers: "swap_operands",
    tma_rounds_to_tfloat32: "round_while_loading",
    the_result_goes_out_by_tma: "use_tma_stores",
    a_selected_left_operand_is_copied: "copy_invariant_operands",
    a_spinning_block_sleeps_before_it_retries: "back_off_from_locks",
}


@pytest.mark.parametrize("check", CHECKS)
def test_it_holds_with_its_pass_and_not_without(check, switch_off):
    check()
    switch_off(CHECKS[check])
    with pytest.raises(AssertionError):
        check()


@pytest.mark.parametrize("ctas", [1, 2, 4])
def test_num_ctas_is_obeyed(ctas):
    assert schedule(plain, num_ctas=ctas)[1].cluster == ctas
