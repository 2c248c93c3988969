"""Before Hopper, chained products have no producer: the warps that compute load ahead."""

import pytest
import torch
from support import assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile.passes.operations import UnitMma

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
M, N, D = 32, 16, 32


@pytest.fixture(autouse=True)
def _oldest_gpu(monkeypatch):
    monkeypatch.setenv("NUMBA_TILE_ARCH", "sm_80")


def rows(x, j, count=N, width=D):
    return ct.load(x, (j, 0), (count, width), padding_mode=ZERO)


def step(queries, keys, values, total):
    zeros = ct.zeros((queries.shape[0], keys.shape[0]), ct.float32)
    scores = ct.mma(queries, keys.transpose(), zeros)
    return ct.mma(scores.astype(ct.float16), values, total)


@ct.kernel
def chain(q, k, v, out, start, stop, STEP: Size, M: Size, N: Size, D: Size):
    queries, total = rows(q, 0, M, D), ct.zeros((M, D), ct.float32)
    for j in range(start, stop, STEP):
        total = step(queries, rows(k, j, N, D), rows(v, j, N, D), total)
    ct.store(out, (0, 0), total)


class Problem:
    def __init__(self, m=M, n=N, d=D, steps=12):
        sizes = m, steps * n - 3, steps * n - 3
        self.q, self.k, self.v = (integers(size, d, dtype=torch.float16) for size in sizes)
        self.out, self.n = blank(m, d), n
        self.arrays = self.q, self.k, self.v, self.out

    def over(self, steps):
        keys, values = (x.float().split(self.n) for x in (self.k, self.v))
        terms = (self.q.float() @ keys[j].T @ values[j] for j in steps)
        return sum(terms, torch.zeros_like(self.out))

    def run(self, kernel, *args):
        launch(kernel, *self.arrays, *args)
        return self.out

    def plan(self, kernel, *args):
        return kernel.compile(*self.arrays, *args)._plan


@pytest.mark.parametrize("stages, stride", [(None, 1), (2, 1), (3, 2)])
def test_loops_that_are_shorter_and_longer_than_their_rings(stages, stride):
    p, kernel = Problem(), chain.replace_hints(num_stages=stages)
    for start, stop in [(0, 12), (0, 0), (5, 2), (3, 4), (1, 3), (8, 12)]:
        assert_same(p.run(kernel, start, stop, stride, M, N, D), p.over(range(start, stop, stride)))


def test_a_loop_that_ends_at_the_largest_index_loads_nothing_more():
    @ct.kernel
    def kernel(q, k, v, out, first):
        queries, total = rows(q, 0, M), ct.zeros((M, D), ct.float32)
        for j in range(first, first + 3):
            keys = ct.load(k, (j - first, 0), (N, D), check_bounds=False)
            total = step(queries, keys, rows(v, j - first), total)
        ct.store(out, (0, 0), total)

    p = Problem(steps=4)
    assert_same(p.run(kernel, 2**31 - 4), p.over(range(3)))


def test_rings_of_one_slot(compiler):
    p = Problem(128, 64, 128, steps=3)
    assert_same(p.run(chain, 0, 3, 1, 128, 64, 128), p.over(range(3)))
    plan = p.plan(chain, 0, 3, 1, 128, 64, 128)
    assert [ring.depth for ring in plan.rings] == [1, 1]
    # Each warp has 32 rows, and so reads each key and value once for two instructions.
    assert (plan.threads, plan.blocks_per_sm) == (128, 2)


@pytest.mark.parametrize("m, n, is_held", [(64, 64, True), (128, 128, True), (128, 64, False)])
def test_an_invariant_operand_stays_in_registers_if_there_is_room(compiler, m, n, is_held):
    compiled = chain.compile(*Problem(m, n, 128).arrays, 0, 3, 1, m, n, 128)
    assert compiled._program.calls_of(UnitMma)[0].args[0].in_registers == is_held
    assert compiled._plan.producer is None


@ct.kernel
def two_loops(q, k, v, out, middle):
    queries, total = rows(q, 0, M), ct.zeros((M, D), ct.float32)
    for _ in range(2):
        for j in range(middle):
            total = step(queries, rows(k, j), rows(v, j), total)
        for j in range(middle, 12):
            total = step(queries, rows(k, j), rows(v, j), total)
    ct.store(out, (0, 0), total)


@pytest.mark.parametrize("middle", [0, 3, 11])
def test_loops_that_take_turns(middle):
    p = Problem()
    assert_same(p.run(two_loops, middle), 2 * p.over(range(12)))


def test_loops_that_take_turns_share_their_space(compiler):
    first, second = Problem().plan(two_loops, 3).own_copies
    assert first.rings[0].slots == second.rings[0].slots


def test_a_tile_that_both_products_read():
    @ct.kernel
    def kernel(q, k, v, out):
        queries, total = rows(q, 0, M), ct.zeros((M, D), ct.float32)
        for j in range(12):
            keys = rows(k, j)
            total = step(queries, keys, keys, total)
        ct.store(out, (0, 0), total)

    p = Problem()
    p.v = p.k
    assert_same(p.run(kernel), p.over(range(12)))


def test_a_broadcast_of_a_slot_is_not_read_after_its_refill():
    @ct.kernel
    def kernel(q, k, v, out):
        queries, total = rows(q, 0, M), ct.zeros((M, D), ct.float32)
        for j in range(12):
            keys = rows(k, j)
            twice = ct.broadcast_to(keys[None], (2, N, D)).reshape((M, D))
            total = step(queries, keys, rows(v, j), total) + twice
        ct.store(out, (0, 0), total)

    p = Problem()
    sums = torch.cat([p.k.float(), torch.zeros_like(p.out[:3])]).view(12, N, D).sum(0)
    assert_same(p.run(kernel), p.over(range(12)) + sums.repeat(2, 1))


def test_a_tile_that_is_carried_to_the_next_iteration():
    @ct.kernel
    def kernel(q, k, v, out):
        queries, keys, total = rows(q, 0, M), rows(k, 0), ct.zeros((M, D), ct.float32)
        for j in range(11):
            total = step(queries, keys, rows(v, j), total)
            keys = rows(k, j + 1)
            total = step(queries, keys, rows(v, j + 1), total)
        ct.store(out, (0, 0), total)

    p = Problem()
    assert_same(p.run(kernel), p.over([*range(11), *range(1, 12)]))


@pytest.mark.parametrize("dtype, has_producer", [(torch.float16, True), (torch.float64, False)])
def test_a_plain_product_keeps_its_producer_if_the_registers_allow(compiler, dtype, has_producer):
    @ct.kernel
    def product(a, out):
        total = ct.zeros((128, 128), out.dtype)
        for j in range(8):
            total = ct.mma(ct.load(a, (0, j), (128, 16)), ct.load(a, (j, 0), (16, 128)), total)
        ct.store(out, (0, 0), total)

    compiled = product.compile(blank(128, 128, dtype=dtype), blank(128, 128, dtype=dtype))
    assert bool(compiled._plan.producer) == has_producer and compiled._plan.rings
    assert " 0 bytes spill stores" in compiled.ptxas_log
