"""The results of persistent, multicast and ping-pong schedules, and of overlapped products."""

import pytest
import torch
from numba import cuda
from support import assert_same, blank, integers, launch

import numba_tile as ct

HALF, SIDE, STEPS = torch.float16, 32, 10


def tile(array, i, j, rows=SIDE):
    return ct.load(array, (i, j), (rows, SIDE))


def zeros(rows=64):
    return ct.zeros((rows, SIDE), ct.float32)


def assert_ptxas_keeps_wgmma_asynchronous(kernel, *args):
    """ptxas warns when it has to run each `wgmma` alone."""
    assert "C75" not in kernel.compile(*args, target="sm_90").ptxas_log


def test_every_block_of_an_odd_grid_runs():
    @ct.kernel
    def batched(a, b, out):
        batch, i, j, acc = ct.bid(1), ct.bid(2), ct.bid(0), zeros()
        for k in range(2):
            left = ct.load(a, (batch, i, k), (1, 64, SIDE)).reshape((64, SIDE))
            acc = ct.mma(left, tile(b, k, j), acc)
        ct.store(out, (batch, i, j), acc[None] + ct.num_blocks(0))

    for columns, batches, rows in [(1, 1, 1), (17, 1, 3), (3, 3, 1)]:
        a, b = integers(batches, rows * 64, 64, dtype=HALF), integers(64, columns * 32, dtype=HALF)
        out = blank(batches, rows * 64, columns * 32)
        launch(batched, a, b, out, grid=(columns, batches, rows))
        assert_same(out, a.float() @ b.float() + columns)


def test_neighbours_that_want_the_same_tile_only_sometimes():
    @ct.kernel
    def routed(a, b, out, table):
        i, acc, position = ct.bid(0), zeros(), 0
        for k in range(STEPS):
            acc = ct.mma(tile(a, position % 2, k, 64), tile(b, k, ct.load(table, (i, k), ())), acc)
            position += i
        ct.store(out, (i, 0), acc)

    a, b = integers(2, 64, STEPS, SIDE, dtype=HALF), integers(STEPS, SIDE, 2, SIDE, dtype=HALF)
    table, out = integers(5, STEPS, dtype=torch.int32, low=0, high=2), blank(5, 64, SIDE)
    launch(routed, a.view(128, -1), b.view(-1, 64), out.view(-1, SIDE), table, grid=(5,))
    for i, row in enumerate(table):
        parts = (a[i * k % 2, :, k].float() @ b[k, :, j].float() for k, j in enumerate(row))
        assert_same(out[i], sum(parts))


@pytest.mark.parametrize("atomic", [False, True])
def test_a_block_that_adds_to_its_output_runs_once(atomic):
    @ct.kernel
    def adding(a, b, out):
        i, acc = ct.bid(0), zeros()
        for k in range(2):
            acc = ct.mma(tile(a, i, k, 64), tile(b, k, 0), acc)
        if atomic:
            rows = i * 64 + ct.arange(64, dtype=ct.int32)[:, None]
            ct.atomic_add(out, (rows, ct.arange(SIDE, dtype=ct.int32)), acc)
        else:
            ct.store(out, (i, 0), tile(out, i, 0, 64) + acc)

    a, b, out = integers(192, 64, dtype=HALF), integers(64, SIDE, dtype=HALF), blank(192, SIDE)
    launch(adding, a, b, out, grid=(3,))
    assert_same(out, a.float() @ b.float() + 77)


def plain(x, y, acc, k):
    return ct.mma(x, y, acc)


def computed_left(x, y, acc, k):
    return ct.mma(x + 1, y, acc)


def computed_right(x, y, acc, k):
    return ct.mma(x, y + 1, acc)


def twice(x, y, acc, k):
    return ct.mma(x, y, ct.mma(x, y, acc))


def chained(x, y, acc, k):
    return ct.mma((x @ y) % 3, y, -acc)


def chained_with_a_branch(x, y, acc, k):
    scores = x @ y
    if k % 3 == 0:
        scores, acc = scores % 3, -acc
    return ct.mma(scores, y, acc)


def fed_back(x, y, acc, k):
    return ct.mma((acc % 3).astype(ct.float16) + x, y, zeros(128))


REFERENCES = {
    plain: lambda x, y, acc, k: acc + x @ y,
    computed_left: lambda x, y, acc, k: acc + (x + 1) @ y,
    computed_right: lambda x, y, acc, k: acc + x @ (y + 1),
    twice: lambda x, y, acc, k: acc + 2 * x @ y,
    chained: lambda x, y, acc, k: (x @ y) % 3 @ y - acc,
    chained_with_a_branch: lambda x, y, acc, k: acc + x @ y @ y if k % 3 else (x @ y) % 3 @ y - acc,
    fed_back: lambda x, y, acc, k: (acc % 3 + x) @ y,
}


@pytest.mark.parametrize("step", REFERENCES)
def test_two_warpgroups_over_any_number_of_steps(step):
    @ct.kernel(num_worker_warps=8)
    def looping(a, b, out, steps):
        i, acc = ct.bid(0), zeros(128)
        for k in range(steps):
            acc = step(tile(a, i, k, 128), tile(b, k, 0), acc, k)
        ct.store(out, (i, 0), acc)

    a, b = integers(5 * 128, STEPS * SIDE, dtype=HALF), integers(STEPS * SIDE, SIDE, dtype=HALF)
    for steps, blocks in [(0, 1), (1, 5), (STEPS, 1)]:
        out, expected = blank(blocks * 128, SIDE), blank(blocks * 128, SIDE).zero_()
        launch(looping, a, b, out, steps, grid=(blocks,))
        for k, x, y in zip(range(steps), a[: len(out)].split(SIDE, 1), b.split(SIDE)):
            expected = REFERENCES[step](x.float(), y.float(), expected, k)
        assert_same(out, expected)
    assert_ptxas_keeps_wgmma_asynchronous(looping, a, b, out, 1)


def test_a_sum_that_can_wait_goes_after_a_product_that_is_needed():
    @ct.kernel(num_worker_warps=8)
    def two_chains(a, b, out, steps):
        first, second = zeros(128), zeros(128)
        for k in range(steps):
            x, y = tile(a, 0, k, 128), tile(b, k, 0)
            first = ct.mma((x @ y) % 3, y, first)
            second = ct.mma((x @ y.transpose()) % 5, y, second)
        ct.store(out, (0, 0), first - second)

    a, b = integers(128, STEPS * SIDE, dtype=HALF), integers(STEPS * SIDE, SIDE, dtype=HALF)
    out, pairs = blank(128, SIDE), zip(a.float().split(SIDE, 1), b.float().split(SIDE))
    launch(two_chains, a, b, out, STEPS)
    assert_same(out, sum(((x @ y) % 3 - (x @ y.T) % 5) @ y for x, y in pairs))
    assert_ptxas_keeps_wgmma_asynchronous(two_chains, a, b, out, 1)


@pytest.mark.parametrize("computed", ["before", "inside", "half inside"])
def test_a_left_operand_that_no_step_changes(computed):
    """Left in the same registers for the whole loop, it would be overwritten by ptxas."""

    @ct.kernel(num_worker_warps=8)
    def two_products(a, b, out, steps):
        x, acc = tile(a, 0, 0, 128), zeros(128)
        left, start = x + 1, x.astype(ct.float32)
        for k in range(steps):
            y = tile(b, k, 0)
            if computed == "inside":
                scores = ct.mma(x + 1, y, start)
            elif computed == "half inside":
                scores = ct.mma(ct.cat(((x + 1)[:, :16], tile(a, 0, k, 128)[:, 16:]), 1), y, start)
            else:
                scores = ct.mma(left, y, start)
            acc = ct.mma((scores % 3).astype(ct.float16), y, acc)
        ct.store(out, (0, 0), acc)

    a, b = integers(128, STEPS * SIDE, dtype=HALF), integers(STEPS * SIDE, SIDE, dtype=HALF)
    out, expected, x = blank(128, SIDE), 0, a[:, :SIDE].float()
    launch(two_products, a, b, out, STEPS)
    for step, y in zip(a.float().split(SIDE, 1), b.float().split(SIDE)):
        left = torch.cat((x[:, :16] + 1, step[:, 16:]), 1) if computed == "half inside" else x + 1
        expected += (left @ y + x) % 3 @ y
    assert_same(out, expected)
    compiled = two_products.compile(a, b, out, 1, target="sm_90")
    assert "to_shared(" in compiled.scheduled_ir or compiled.ptx.count("activemask") == 1


def test_a_running_sum_that_is_only_read_inside_its_loop():
    @ct.kernel
    def history(a, b, out):
        acc = zeros()
        for k in range(STEPS):
            x, y = tile(a, 0, k, 64), tile(b, k, 0)
            if k % 2:
                ct.store(out, (0, k // 2), acc)
            acc = ct.mma(x, y, acc)

    a, b = integers(64, STEPS * SIDE, dtype=HALF), integers(STEPS * SIDE, SIDE, dtype=HALF)
    out = blank(64, STEPS // 2 * SIDE)
    launch(history, a, b, out)
    ends = range(SIDE, STEPS * SIDE, 2 * SIDE)
    assert_same(out, torch.cat([a[:, :end].float() @ b[:end].float() for end in ends], 1))


def test_loops_that_follow_each_other_and_keep_only_their_last_product():
    @ct.kernel
    def last(a, b, out, steps):
        acc, x = zeros(), tile(a, 0, 0, 64)
        for k in range(steps):
            acc = ct.mma(x, tile(b, k, 0), zeros())
        for k in range(steps):
            x = tile(a, 0, k, 64)
            acc = ct.mma(x, tile(b, k, 0), acc)
        ct.store(out, (0, 0), acc + x)

    a, b = integers(64, STEPS * SIDE, dtype=HALF), integers(STEPS * SIDE, SIDE, dtype=HALF)
    out = blank(64, SIDE)
    launch(last, a, b, out, STEPS)
    a, b = a.float(), b.float()
    assert_same(out, a[:, :SIDE] @ b[-SIDE:] + a @ b + a[:, -SIDE:])


@pytest.mark.parametrize("grid", [(5, 1), (5, 2), (4, 3), (19, 4)])
@pytest.mark.parametrize("busy", [0, 3, 18])
def test_blocks_that_return_early_share_a_load_along_the_other_axis(grid, busy, tile_mode):
    @ct.kernel
    def guarded(a, b, out, count):
        i, j, acc = ct.bid(0), ct.bid(1), zeros()
        if i >= count:
            return
        for k in range(STEPS):
            acc = ct.mma(tile(a, i, k, 64), tile(b, k, j), acc)
        ct.store(out, (i, j), acc)

    rows, columns = 64 * grid[0], SIDE * grid[1]
    a, b = integers(rows, STEPS * SIDE, dtype=HALF), integers(STEPS * SIDE, columns, dtype=HALF)
    out, expected = blank(rows, columns), a.float() @ b.float()
    launch(guarded, a, b, out, busy, grid=grid)
    expected[64 * busy :] = 77
    assert_same(out, expected)
    if tile_mode != "simulator":
        assert guarded.compile(a, b, out, busy, target="sm_90")._plan.cluster == 2


def test_gathered_rows_beside_a_load_that_is_multicast():
    @ct.kernel(num_ctas=2)
    def gathering(a, order, b, out):
        i, j = ct.bid(0) % 2, ct.bid(0) // 2
        rows, acc = ct.load(order, (i,), (128,))[:, None], ct.zeros((128, 256), ct.float32)
        for k in range(ct.cdiv(a.shape[1], 64)):
            left = ct.gather(a, (rows, k * 64 + ct.arange(64, dtype=ct.int32)))
            acc = ct.mma(left, ct.load(b, (k, j), (64, 256), order=(1, 0)), acc)
        ct.store(out, (i, j), acc)

    a, b = integers(2, 256, 192, dtype=HALF)
    order, out = torch.randperm(256).to(a.device, torch.int32), blank(256, 256)
    launch(gathering, a, order, b, out, grid=(2,))
    assert_same(out, a[order].float() @ b.float().T)


@pytest.mark.parametrize("grid", [(1, 1), (1, 5), (5, 1), (2, 2), (3, 3), (17, 3)])
def test_a_cluster_of_four_shares_both_operands_on_any_grid(grid):
    @ct.kernel
    def small(a, b, out):
        i, j, acc = ct.bid(0), ct.bid(1), zeros()
        for k in range(STEPS):
            acc = ct.mma(tile(a, i, k, 64), tile(b, k, j), acc)
        ct.store(out, (i, j), acc)

    rows, columns, depth = 64 * grid[0], SIDE * grid[1], STEPS * SIDE
    a, b = integers(rows, depth, dtype=HALF), integers(depth, columns, dtype=HALF)
    out = blank(rows, columns)
    launch(small, a, b, out, grid=grid)
    assert_same(out, a.float() @ b.float())
    assert ".reqnctapercluster 4" in small.compile(a, b, out, target="sm_90").ptx


def test_results_that_wait_for_a_second_store_get_more_warps():
    @ct.kernel
    def epilogue(a, b, out, other, BOTH: ct.Constant[bool]):
        acc = ct.zeros((128, 128), ct.float32)
        for k in range(STEPS):
            acc = ct.mma(tile(a, 0, k, 128), ct.load(b, (k, 0), (SIDE, 128)), acc)
        gate = ct.tanh(acc)
        ct.store(out, (0, 0), acc * gate)
        if BOTH:
            ct.store(other, (0, 0), acc + gate)

    a, out = integers(128, 128, dtype=HALF), blank(128, 128)
    one, two = (epilogue.compile(a, a, out, out, both, target="sm_90") for both in (False, True))
    assert two.threads == one.threads + 128
    assert " 0 bytes spill stores" in two.ptxas_log


@pytest.mark.parametrize("order", [ct.MemoryOrder.RELAXED, ct.MemoryOrder.ACQ_REL])
@pytest.mark.parametrize("stages", [None, 2, 5])
def test_a_split_sum_with_an_atomic_epilogue_is_persistent(order, stages, compiler):
    @ct.kernel(num_stages=stages)
    def split(a, b, out):
        i, part, acc = ct.bid(0), ct.bid(1), zeros()
        for k in range(STEPS // 2):
            step = part * (STEPS // 2) + k
            acc = ct.mma(tile(a, i, step, 64), tile(b, step, 0), acc)
        rows = i * 64 + ct.arange(64, dtype=ct.int32)[:, None]
        ct.atomic_add(out, (rows, ct.arange(SIDE, dtype=ct.int32)), acc, memory_order=order)

    a, b = integers(5 * 64, STEPS * SIDE, dtype=HALF), integers(STEPS * SIDE, SIDE, dtype=HALF)
    out = blank(5 * 64, SIDE)
    launch(split, a, b, out, grid=(5, 2))
    assert_same(out, a.float() @ b.float() + 77)
    plan = split.compile(a, b, out, target="sm_90")._plan
    assert plan.persistent and (not stages or {ring.depth for ring in plan.rings} == {stages})


@pytest.mark.parametrize("scale", [0.375, -0.375, 0.0, 3.3, 1.1e9])
def test_a_softmax_of_a_scaled_product_with_any_scale(scale):
    @ct.kernel
    def weighted(a, b, tops, out, scale):
        top, acc = ct.full((64, 1), -1e30, ct.float32), zeros()
        for k in range(3):
            scores = ct.mma(tile(a, 0, 0, 64), tile(b, k, 0), zeros()) * scale
            largest = ct.max(scores, 1, keepdims=True)
            weights = ct.exp(scores - largest).astype(ct.float16)
            top, acc = max(top, largest), ct.mma(weights, tile(b, k, 0), acc)
        ct.store(tops, (0, 0), top)
        ct.store(out, (0, 0), acc)

    a, b = integers(64, SIDE, dtype=HALF), integers(3, SIDE, SIDE, dtype=HALF)
    tops, out = blank(64, 1), blank(64, SIDE)
    launch(weighted, a, b.flatten(0, 1), tops, out, scale)
    scores = a.float() @ b.float() * scale
    assert_same(tops, scores.amax((0, 2))[:, None])
    weights = (scores - scores.amax(2, keepdim=True)).exp()
    torch.testing.assert_close(out, (weights @ b.float()).sum(0), atol=5e-3, rtol=0)


@cuda.jit(device=True)
def halvings(value):
    count = 0
    while value >= 1:
        value, count = value / 2, count + 1
    return count


def test_a_mapped_loop_in_the_epilogue_keeps_the_kernel_persistent(tile_mode):
    @ct.kernel
    def counted(a, b, out):
        acc = zeros()
        for k in range(STEPS):
            acc = ct.mma(tile(a, ct.bid(0), k, 64), tile(b, k, 0), acc)
        ct.store(out, (ct.bid(0), 0), ct.map(halvings, abs(acc)).astype(ct.float32))

    a, b = integers(5 * 64, STEPS * SIDE, dtype=HALF), integers(STEPS * SIDE, SIDE, dtype=HALF)
    out = blank(5 * 64, SIDE)
    launch(counted, a, b, out, grid=(5,))
    assert_same(out, torch.frexp(a.float() @ b.float()).exponent)
    if tile_mode != "simulator":
        assert counted.compile(a, b, out, target="sm_90")._plan.persistent
