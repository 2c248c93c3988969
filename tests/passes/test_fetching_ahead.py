"""Loads that no producer takes are made an iteration early, and a second pass reuses them."""

import numpy as np
import pytest
import torch
from support import DEVICE, assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile.passes.obstacles import NoFetchAhead, NoKeeping
from numba_tile.passes.operations import Prefetch, Recall

pytestmark = pytest.mark.usefixtures("compiler")

ZERO = ct.PaddingMode.ZERO


def run(kernel, *args, grid=(1,)):
    """Returns how many loads are fetched ahead, and why the others are not."""
    launch(kernel, *args, grid=grid)
    compiled = kernel.compile(*args)
    plan, calls = compiled._plan, compiled._program.calls()
    obstacles = {each for call in calls for each in plan.obstacles.get(call, ())}
    ahead = [call for call in calls if call in plan.fetched_ahead]
    return len(ahead), {each for each in obstacles if isinstance(each, NoFetchAhead | NoKeeping)}


@ct.kernel
def strided_copy(x, out, n):
    for k in range(ct.bid(0), n, ct.num_blocks(0)):
        # With no bounds check, the emulator refuses a load for an iteration that does not exist.
        tile = ct.gather(x, k * 256 + ct.arange(256, dtype=ct.int32), check_bounds=False)
        ct.store(out, (k,), tile)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("tiles", [0, 1, 7])
def test_a_loop_fetches_only_for_iterations_that_it_will_make(dtype, tiles):
    x, out = integers(256 * max(tiles, 1), dtype=dtype, high=2), blank(256 * 7, dtype=dtype)
    assert run(strided_copy, x, out, tiles, grid=(2,)) == (1, set())
    assert_same(out[: 256 * tiles], x[: 256 * tiles])
    assert strided_copy.compile(x, out, tiles)._program.calls_of(Prefetch)


def test_an_index_that_is_loaded_is_fetched_two_iterations_ahead():
    @ct.kernel
    def total(x, rows, out):
        sums, k = ct.zeros((1, 128), ct.float32), 0
        while k < rows.shape[0]:
            sums += ct.load(x, (ct.gather(rows, k, check_bounds=False), 0), (1, 128))
            k += 1
        ct.store(out, (0, 0), sums)

    x, out = integers(9, 128), blank(1, 128)
    rows = integers(5, dtype=torch.int32, low=0, high=9)
    assert run(total, x, rows, out) == (2, set())
    assert_same(out[0], x[rows].sum(0))


def test_a_load_in_a_branch_is_fetched_only_if_its_iteration_takes_that_branch():
    @ct.kernel
    def some(x, out):
        for k in range(9):
            if k % 3 != 1:
                continue
            ct.store(out, (k // 3,), ct.gather(x, k - 1, check_bounds=False))

    x, out = integers(7, high=99), blank(3)
    assert run(some, x, out) == (1, set())
    assert_same(out, x[::3])


def test_an_update_in_place_is_fetched_ahead_but_a_recurrence_is_not():
    @ct.kernel
    def double(x, distance: ct.Constant[int]):
        for k in range(3):
            ct.store(x, (k + distance,), 2 * ct.load(x, (k,), (512,)))

    x = integers(4, 512)
    for distance, factors in ((0, [2, 2, 2, 1]), (1, [1, 2, 4, 8])):
        y = x[0].repeat(4)
        expected = (0, {NoFetchAhead.WRITTEN}) if distance else (1, set())
        assert run(double, y, distance) == expected
        assert_same(y.view(4, 512), x[0] * torch.tensor(factors, device=DEVICE)[:, None])


@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge"])
def test_a_load_that_extends_its_array_sees_the_stores_to_other_tiles(mode):
    padding = ct.PaddingMode[mode.upper()]

    @ct.kernel
    def in_a_loop(x, out):
        for k in range(3):
            tile = ct.load(x, k, 512, padding_mode=padding)
            ct.store(out, k, tile)
            ct.store(x, k, tile + 1)

    @ct.kernel
    def straight(x, out):
        ct.store(x, 0, ct.arange(2048, dtype=ct.float32))
        ct.store(out, 0, ct.load(x, 0, 2048, padding_mode=padding))

    x, out = integers(600), blank(1536)
    current, expected = x.cpu().numpy().copy(), []
    for start in range(0, 1536, 512):
        expected.append(np.pad(current, (0, 936), mode)[start : start + 512])
        current[start : start + 512] += 1
    assert run(in_a_loop, x, out) == (0, {NoFetchAhead.WRITTEN})
    assert out.tolist() == np.concatenate(expected).tolist()

    out = blank(2048)
    launch(straight, x, out)
    assert out.tolist() == np.pad(np.arange(600), (0, 1448), mode).tolist()


def test_a_load_is_not_fetched_ahead_of_the_store_to_its_tile():
    @ct.kernel
    def read_back(x, out):
        for k in range(3):
            ct.store(x, (k,), ct.full((512,), k, ct.float32))
            ct.store(out, (k,), ct.load(x, (k,), (512,)))

    out = blank(1536)
    assert run(read_back, integers(1536), out) == (0, {NoFetchAhead.WRITTEN})
    assert_same(out, torch.arange(1536) // 512)


def test_a_chain_of_pointers_is_followed_in_order():
    @ct.kernel
    def follow(links, out):
        place = 0
        for k in range(4):
            place = ct.load(links, (place,), ())
            ct.store(out, (k,), place)

    links, out = torch.tensor([2, 0, 3, 1], dtype=torch.int32, device=DEVICE), blank(4).int()
    assert run(follow, links, out) == (0, {NoFetchAhead.INDEX_COMPUTED})
    assert_same(out, [2, 3, 1, 0])


def test_a_product_kernel_fetches_ahead_what_its_producer_leaves():
    @ct.kernel
    def scaled(a, b, scales, out):
        total = ct.zeros((64, 64), ct.float32)
        for k in range(a.shape[1] // 64):
            product = ct.load(a, (0, k), (64, 64)) @ ct.load(b, (k, 0), (64, 64))
            total += product * ct.load(scales, (k,), ())
        ct.store(out, (0, 0), total)

    a, b = integers(64, 192, dtype=torch.float16), integers(192, 64, dtype=torch.float16)
    scales, out = integers(3), blank(64, 64)
    assert run(scaled, a, b, scales, out) == (1, set())
    assert_same(out, a.float() * scales.repeat_interleave(64) @ b.float())


@ct.kernel
def centre(x, out, TILE: ct.Constant[int]):
    row, steps, largest = ct.bid(0), ct.cdiv(x.shape[1], TILE), ct.float32(-99)
    for k in range(steps):
        largest = max(largest, ct.max(ct.load(x, (row, k), (1, TILE), padding_mode=ZERO)))
    for k in range(steps):
        tile = ct.load(x, (row, k), (1, TILE), padding_mode=ZERO)
        ct.store(out, (row, k), (tile - largest).astype(out.dtype))


@pytest.mark.parametrize("length", [1000, 20_001, 20_008])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_second_pass_takes_its_first_tiles_from_shared_memory(length, dtype):
    x, out = integers(2, length, dtype=dtype, high=99), blank(2, length, dtype=dtype)
    launch(centre, x, out, 1024, grid=(2,))
    assert_same(out, x - x.amax(1, keepdim=True))
    (recall,) = centre.compile(x, out, 1024)._program.calls_of(Recall)
    assert 1 < recall.operation.shelf.slots < 19
    assert "from shared memory, in the first" in str(centre.explain(x, out, 1024))


@pytest.mark.parametrize("first_pass_writes", [False, True])
def test_a_second_pass_may_write_in_place_but_must_see_what_the_first_wrote(first_pass_writes):
    @ct.kernel
    def twice(x, out):
        for k in range(x.shape[0] // 512):
            ct.store(x if first_pass_writes else out, (k,), ct.load(x, (k,), (512,)) + 1)
        for k in range(x.shape[0] // 512):
            ct.store(x, (k,), ct.load(x, (k,), (512,)) * 2)

    x, out = integers(1536), blank(1536)
    expected = (x + first_pass_writes) * 2
    launch(twice, x, out)
    assert_same(x, expected)
    assert bool(twice.compile(x, out)._program.calls_of(Recall)) != first_pass_writes


def test_only_what_nothing_writes_is_loaded_as_read_only():
    @ct.kernel
    def accumulate(x, total):
        ct.store(total, (0,), ct.load(total, (0,), (128,)) + ct.load(x, (0,), (128,)))

    @ct.kernel
    def after_a_wait(x, total):
        ct.grid_dependency_control_wait()
        ct.store(total, (0,), ct.load(x, (0,), (128,)))

    args = integers(128), blank(128)
    assert accumulate.compile(*args).llvm_ir.count("ld.global.nc") == 1
    assert "ld.global.nc" not in after_a_wait.compile(*args, target="sm_90").llvm_ir
