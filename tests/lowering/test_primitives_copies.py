"""mbarriers, `cp.async`, TMA and clusters."""

import math

import numpy as np
import pytest
from handwritten import Tiled, make_mbarriers, on_both, run, swizzle_bytes

from numba_tile.primitives import copies, memory, threads
from numba_tile.primitives.assembly import I16, I32

pytestmark = on_both


def copy_lines(k, source, target, size):
    """One warp copies `size` bytes, between shared and global memory."""
    spaces = ("shared", "global") if source.type == I32 else ("global", "shared")
    with k.repeat(-(-size // 512)) as turn:
        line = k.at(k.lane, turn, 32)
        inside = k.below(line, size // 16)
        words = memory.load(k, spaces[0], k.at(source, line, 16), 16, [I32(0)] * 4, inside)
        memory.store(k, spaces[1], k.at(target, line, 16), 16, words, inside)


def random_array(shape, dtype):
    return np.random.default_rng(0).integers(1, 120, shape).astype(dtype)


def coordinates(corner):
    return [I32(start) for start in reversed(corner)]


def padded_window(array, corner, box):
    """The array with zeros around it, and the box's place in that."""
    padded = np.pad(array, [(size, size) for size in box])
    return padded, tuple(slice(size + start, 2 * size + start) for start, size in zip(corner, box))


@pytest.mark.parametrize("size", [4, 8, 16])
def test_copy_async_fills_with_zeros(device, size):
    def kernel(k, x, out):
        [landed] = make_mbarriers(k, 512, [32], 32)
        valid = k.urem(k.tid, I32(size + 1))
        copies.copy_async(k, k.at(k.shared, k.tid, size), k.at(x, k.tid, size), size, valid)
        copies.arrive_after_copies(k, landed)
        copies.mbarrier_wait(k, landed, I32(0))
        copy_lines(k, k.shared, out, 32 * size)

    x, out = random_array((32, size), np.uint8), np.zeros((32, size), np.uint8)
    run(device, kernel, x, out, shared_bytes=520)
    np.testing.assert_array_equal(out, x * (np.arange(size) < np.arange(32)[:, None] % (size + 1)))


def test_a_thread_awaits_its_own_copies(device):
    def kernel(k, x, out):
        line, is_odd = k.at(k.shared, k.tid, 16), k.equals(k.urem(k.tid, I32(2)), 1)
        memory.store(k, "shared", line, 16, [I32(0)] * 4)
        threads.warp_barrier(k)
        copies.copy_async(k, line, k.at(x, k.tid, 16), 16, I32(16), predicate=is_odd)
        copies.wait_for_copies(k)
        copy_lines(k, k.shared, out, 32 * 16)

    x, out = random_array((32, 16), np.uint8), np.ones((32, 16), np.uint8)
    run(device, kernel, x, out, shared_bytes=512)
    np.testing.assert_array_equal(out, x * (np.arange(32)[:, None] % 2))


def test_groups_of_copies_are_awaited_in_order(device):
    def kernel(k, x, out):
        for group in map(I32, range(3)):
            line = k.at(k.tid, group, 32)
            copies.copy_async(k, k.at(k.shared, line, 16), k.at(x, line, 16), 16, I32(16))
            copies.copy_async_commit(k)
        copies.copy_async_commit(k)  # An empty group counts too.
        for group in range(3):
            copies.copy_async_wait(k, 3 - group)
            k.barrier(32)
            copy_lines(k, k.at(k.shared, I32(group), 512), k.at(out, I32(group), 512), 512)

    x, out = random_array((3, 512), np.uint8), np.zeros((3, 512), np.uint8)
    run(device, kernel, x, out, shared_bytes=1536)
    np.testing.assert_array_equal(out, x)


BOXES = [
    # dtype, array, box, corner, swizzle
    (np.float32, (100,), (64,), (60,), 0),
    (np.int16, (20, 72), (16, 64), (8, 16), 128),
    (np.int16, (20, 72), (16, 32), (8, 48), 64),
    (np.int8, (20, 64), (24, 32), (1, 16), 32),
    (np.float64, (3, 5, 6), (2, 4, 4), (2, 0, 4), 0),
    (np.float32, (3, 2, 5, 32), (2, 2, 4, 32), (0, 1, 2, 0), 128),
    (np.int32, (2, 3, 2, 3, 8), (2, 2, 2, 2, 4), (1, 1, 0, 2, 4), 0),
    (np.int16, (20, 72), (16, 64), (20, 0), 128),
]


@pytest.mark.parametrize(
    "dtype, shape, box, corner, swizzle", [*BOXES, (np.int16, (20, 72), (16, 64), (-3, -8), 128)]
)
def test_tensor_load(device, dtype, shape, box, corner, swizzle):
    x = random_array(shape, dtype)[..., :-1]  # so that rows end within a 16-byte line
    size = math.prod(box) * x.itemsize

    def kernel(k, tensor_map, out):
        [landed], leader = make_mbarriers(k, size, [1], 32), k.equals(k.tid, 0)
        copies.mbarrier_expect(k, landed, size, leader)
        copies.tensor_load(k, k.shared, landed, tensor_map, coordinates(corner), leader)
        copies.mbarrier_wait(k, landed, I32(0))
        copy_lines(k, k.shared, out, size)

    out = np.ones(size, np.uint8)
    run(device, kernel, Tiled(x, box, swizzle), out, shared_bytes=size + 8)
    padded, window = padded_window(x, corner, box)
    np.testing.assert_array_equal(out, swizzle_bytes(padded[window], swizzle))


@pytest.mark.parametrize("dtype, shape, box, corner, swizzle", BOXES)
def test_tensor_store(device, dtype, shape, box, corner, swizzle):
    tile, out = random_array(box, dtype), np.zeros(shape, dtype)

    def kernel(k, image, tensor_map):
        copy_lines(k, image, k.shared, tile.nbytes)
        copies.async_proxy_fence(k)
        threads.warp_barrier(k)
        copies.tensor_store(k, k.shared, tensor_map, coordinates(corner), k.equals(k.tid, 0))
        copies.tensor_store_commit(k)
        copies.tensor_store_wait(k, 0, written=False)

    run(
        device,
        kernel,
        swizzle_bytes(tile, swizzle),
        Tiled(out, box, swizzle),
        shared_bytes=tile.nbytes,
    )
    padded, window = padded_window(np.zeros_like(out), corner, box)
    padded[window] = tile
    np.testing.assert_array_equal(out, padded[tuple(slice(size, -size) for size in box)])


def test_tensor_store_stops_at_the_end_of_a_ragged_row(device):
    def kernel(k, tensor_map):
        k.write(k.at(k.shared, k.tid), k.tid)
        copies.async_proxy_fence(k)
        threads.warp_barrier(k)
        copies.tensor_store(k, k.shared, tensor_map, [I32(0), I32(0)], k.equals(k.tid, 0))
        copies.tensor_store_commit(k)
        copies.tensor_store_wait(k, 0, written=True)

    out = np.full((4, 8), -1, np.int32)
    run(device, kernel, Tiled(out[:, :4], (4, 8)), shared_bytes=128)
    np.testing.assert_array_equal(out, np.where(np.arange(8) < 4, np.arange(32).reshape(4, 8), -1))


@pytest.mark.parametrize("cluster", [1, 2])
def test_a_producer_feeds_a_ring(device, cluster):
    """In a cluster, each block fetches half of a slot for both, and frees it in both."""
    turns, part = 7, 64 // cluster

    def kernel(k, tensor_map, out):
        full, _, empty, _ = make_mbarriers(k, 512, [1, 1, 2 * cluster, 2 * cluster], 96)
        threads.cluster_barrier(k)
        rank, total = k.register("cluster_ctarank"), k.variable(I32(0))
        with k.if_else(k.equals(k.warp, 2)) as (producer, consumer):
            with producer, k.repeat(turns) as turn:
                slot, lap, leader = k.and_(turn, I32(1)), k.lshr(turn, I32(1)), k.equals(k.lane, 0)
                copies.mbarrier_wait(k, k.at(empty, slot, 8), k.and_(k.not_(lap), I32(1)))
                copies.mbarrier_expect(k, k.at(full, slot, 8), 256, leader)
                copies.tensor_load(
                    k,
                    k.at(k.at(k.shared, slot, 256), rank, 4 * part),
                    k.at(full, slot, 8),
                    tensor_map,
                    [k.mul(rank, I32(part)), turn],
                    leader,
                    multicast=I16(3) if cluster > 1 else None,
                )
                threads.warp_barrier(k)
            with consumer, k.repeat(turns) as turn:
                slot, lap = k.and_(turn, I32(1)), k.lshr(turn, I32(1))
                copies.mbarrier_wait(k, k.at(full, slot, 8), k.and_(lap, I32(1)))
                value = k.read(k.at(k.at(k.shared, slot, 256), k.tid))
                k.store(k.add(k.load(total), value), total)
                copies.async_proxy_fence(k)
                threads.warp_barrier(k)
                copies.mbarrier_arrive_in_cluster(
                    k, k.at(empty, slot, 8), k.lane, k.below(k.lane, cluster)
                )
        k.write_row(k.at(out, k.register("ctaid.x"), 4 * 96), [k.load(total)])
        threads.cluster_barrier(k)

    x, out = random_array((turns, 64), np.int32), np.zeros((4, 96), np.int32)
    run(
        device,
        kernel,
        Tiled(x, (1, part)),
        out,
        grid=4,
        threads=96,
        shared_bytes=544,
        cluster=cluster,
    )
    np.testing.assert_array_equal(out[:, :64], [x.sum(axis=0)] * 4)


def test_a_shared_address_holds_the_rank_in_the_cluster(device):
    def kernel(k, out):
        k.write(k.at(out, k.register("ctaid.x")), k.shared, k.equals(k.tid, 0))

    out = np.zeros(2, np.int32)
    run(device, kernel, out, grid=2, shared_bytes=16, cluster=2)
    assert out.tolist() == [1024, 1024 + (1 << 24)]


@pytest.mark.parametrize("signals", [False, True])
def test_blocks_store_into_each_other(device, signals):
    """Each of four blocks gives two words to each, and then waits for its own eight."""

    def kernel(k, out):
        (mbarrier,) = make_mbarriers(k, 32, [1], 32)
        threads.wait_for_cluster_to_start(k)
        rank, sends = k.register("cluster_ctarank"), k.below(k.lane, 4)
        place, words = k.at(k.shared, rank, 8), [rank, k.lane]
        memory.prefetch(k, out, sends)
        memory.store_in_cluster(k, place, k.lane, 8, words, sends, mbarrier if signals else None)
        if signals:
            copies.mbarrier_expect(k, mbarrier, 32, k.equals(k.lane, 0))
            copies.mbarrier_wait(k, mbarrier, I32(0))
        else:
            threads.cluster_barrier(k)
        copy_lines(k, k.shared, k.at(out, rank, 32), 32)

    out = np.zeros((4, 4, 2), np.int32)
    run(device, kernel, out, grid=4, shared_bytes=48, cluster=4)
    assert out.tolist() == [[[sender, own] for sender in range(4)] for own in range(4)]
