"""Each kernel here runs cleanly, and is caught once a step that orders its accesses is left out."""

import numpy as np
import pytest
from handwritten import Tiled, emulate, make_mbarriers, source_line

from numba_tile.errors import TileExecutionError
from numba_tile.primitives import copies, memory, tensor_cores, threads
from numba_tile.primitives.assembly import F32, I16, I32


def catch(kernel, omitted, pattern, *arguments, **launch):
    """`kernel(k, keep, ...)` emits a step only if `keep(step)`. Returns the error without it."""
    launch.setdefault("shared_bytes", 16384)
    emulate(lambda k, *parameters: kernel(k, lambda step: True, *parameters), *arguments, **launch)
    with pytest.raises(TileExecutionError, match=pattern) as caught:
        emulate(
            lambda k, *parameters: kernel(k, lambda step: step != omitted, *parameters),
            *arguments,
            **launch,
        )
    return caught.value


@pytest.mark.parametrize("space", ["shared", "global"])
@pytest.mark.parametrize(
    "first, second", [("write", "read"), ("read", "write"), ("write", "write")]
)
def test_a_missing_barrier(space, first, second):
    def kernel(k, keep, x):
        base = k.shared if space == "shared" else x
        mine, theirs = k.at(base, k.tid), k.at(base, k.xor(k.tid, I32(32)))
        k.write(mine, k.tid) if first == "write" else k.read(mine)  # earlier
        if keep("barrier"):
            k.barrier(64)
        k.write(theirs, k.tid) if second == "write" else k.read(theirs)  # later

    error = catch(kernel, "barrier", f"Race in {space} memory", np.zeros(64, np.int32), threads=64)
    assert "thread 32 of block (0, 0, 0)" in error.message and "thread 0 of" in error.message
    lines = source_line(error.location) + error.note
    assert "# earlier" in lines and "# later" in lines


def test_a_warp_barrier_orders_lanes_and_a_shuffle_does_not():
    def kernel(k, keep):
        k.write(k.at(k.shared, k.tid), k.tid)
        threads.shuffle_xor(k, k.tid, 1)
        if keep("barrier"):
            threads.warp_barrier(k)
        k.read(k.at(k.shared, k.xor(k.tid, I32(1))))

    catch(kernel, "barrier", "Race in shared")


def test_a_barrier_orders_only_the_warps_that_attend():
    def kernel(k, keep):
        k.write(k.at(k.shared, k.tid), k.tid)
        count = 96 if keep("third warp") else 64
        with k.if_then(k.below(k.tid, count)):
            k.barrier(count, number=1)
            k.read(k.at(k.shared, 95))

    catch(kernel, "third warp", "thread 95", threads=96)


def test_order_is_handed_on_from_barrier_to_barrier():
    def kernel(k, keep):
        k.write(k.shared, k.tid, k.equals(k.tid, 0))
        if keep("first"):
            with k.if_then(k.below(k.warp, 2)):
                k.barrier(64, number=1)
        with k.if_then(k.not_(k.equals(k.warp, 0))):
            k.barrier(64, number=2)
            k.read(k.shared, predicate=k.equals(k.warp, 2))

    catch(kernel, "first", "Race in shared", threads=96)


def test_a_write_must_follow_every_reader():
    def kernel(k, keep):
        k.read(k.shared)
        count = 96 if keep("first warp") else 64
        with k.if_then(k.not_(k.below(k.tid, 96 - count))):
            k.barrier(count, number=1)
        k.write(k.shared, k.tid, k.equals(k.tid, 95))

    catch(kernel, "first warp", "threads 0-31", threads=96)


def test_races_are_judged_byte_by_byte():
    def kernel(k, keep):
        size = 1 if keep("narrow") else 2
        memory.store(k, "shared", k.at(k.shared, k.tid, 1), 1, [I16(1)])
        memory.load(k, "shared", k.at(k.shared, k.and_(k.tid, I32(-size)), 1), size, [I16(0)])

    catch(kernel, "narrow", "Race in shared")


def test_a_scatter_may_repeat_an_index_but_not_across_turns_of_a_loop():
    def kernel(k, keep, x):
        with k.repeat(2):
            for _ in range(2):
                k.write(x, k.tid)
            if keep("barrier"):
                k.barrier(64)

    catch(kernel, "barrier", "Race in global", np.zeros(1, np.int32), threads=64, grid=2)


def test_atomics_race_only_with_plain_accesses():
    def kernel(k, keep, x):
        memory.atomic(k, "add", "s32", x, [I32(1)], k.below(k.tid, 40), ".relaxed.gpu")
        k.read(x, ordering=".relaxed.gpu" if keep("ordering") else "")

    catch(kernel, "ordering", "Race in global", np.zeros(1, np.int32), threads=64)


def test_matrices_need_a_warp_barrier_after_plain_stores():
    def kernel(k, keep):
        row = k.at(k.shared, k.tid, 16)
        memory.store(k, "shared", row, 16, [k.tid] * 4)
        if keep("barrier"):
            threads.warp_barrier(k)
        memory.load_matrices(k, row, 4, False)

    catch(kernel, "barrier", "load_matrices")


@pytest.mark.parametrize(
    "omitted, pattern",
    [
        ("wait until full", r"Race.*tensor_load|Deadlock"),
        ("wait until empty", r"Race.*tensor_load"),
        ("warp barrier", r"Race.*tensor_load.* threads 1-31|Race.*tensor_load.* thread [1-9]"),
        ("fence", r"Missing async_proxy_fence between a read .*tensor_load"),
        ("announce the bytes", "Deadlock"),
    ],
)
def test_a_ring_with_one_slot(omitted, pattern):
    def kernel(k, keep, tensor_map):
        full, empty = make_mbarriers(k, 128, [1, 1], 64)
        leader = k.equals(k.lane, 0)
        with k.if_else(k.equals(k.warp, 0)) as (consumer, producer):
            with producer, k.if_then(leader), k.repeat(3) as turn:
                if keep("wait until empty"):
                    copies.mbarrier_wait(k, empty, k.and_(k.not_(turn), I32(1)))
                if keep("announce the bytes"):
                    copies.mbarrier_expect(k, full, 128, leader)
                copies.tensor_load(k, k.shared, full, tensor_map, [I32(0)], leader)
            with consumer, k.repeat(3) as turn:
                if keep("wait until full"):
                    copies.mbarrier_wait(k, full, k.and_(turn, I32(1)))
                k.read(k.at(k.shared, k.lane))
                if keep("fence"):
                    copies.async_proxy_fence(k)
                if keep("warp barrier"):
                    threads.warp_barrier(k)
                copies.mbarrier_arrive(k, empty, leader)

    catch(kernel, omitted, pattern, Tiled(np.zeros(32, np.int32), (32,)), threads=64)


def test_a_wait_tells_only_of_the_loads_that_signal_its_mbarrier():
    def kernel(k, keep, tensor_map):
        mbarriers, leader = make_mbarriers(k, 256, [1, 1], 32), k.equals(k.tid, 0)
        for slot, mbarrier in enumerate(mbarriers):
            copies.mbarrier_expect(k, mbarrier, 128, leader)
            copies.tensor_load(k, k.at(k.shared, slot, 128), mbarrier, tensor_map, [I32(0)], leader)
        copies.mbarrier_wait(k, mbarriers[0 if keep("right one") else 1], I32(0))
        k.barrier(32)
        k.read(k.shared)

    catch(kernel, "right one", "tensor_load", Tiled(np.zeros(32, np.int32), (32,)))


def test_an_array_may_be_overwritten_once_its_load_has_landed():
    def kernel(k, keep, tensor_map, x):
        [landed], leader = make_mbarriers(k, 128, [1], 32), k.equals(k.tid, 0)
        copies.mbarrier_expect(k, landed, 128, leader)
        copies.tensor_load(k, k.shared, landed, tensor_map, [I32(0)], leader)
        copies.mbarrier_wait(k, landed, I32(0)) if keep("wait") else k.barrier(32)
        k.write_row(x, [k.tid])

    x = np.zeros(32, np.int32)
    catch(kernel, "wait", "Race in global", Tiled(x, (32,)), x)


def test_a_thread_must_wait_even_for_its_own_copy():
    def kernel(k, keep, x):
        [landed] = make_mbarriers(k, 128, [32], 32)
        copies.copy_async(k, k.at(k.shared, k.tid), k.at(x, k.tid), 4, I32(4))
        copies.arrive_after_copies(k, landed)
        copies.mbarrier_wait(k, landed, I32(0)) if keep("wait") else k.barrier(32)
        k.read(k.at(k.shared, k.tid))

    catch(kernel, "wait", "copy_async", np.zeros(32, np.int32))


@pytest.mark.parametrize("omitted", ["commit", "wait"])
def test_a_wait_covers_only_the_older_groups_of_copies(omitted):
    def kernel(k, keep, x):
        copies.copy_async(k, k.at(k.shared, k.tid), k.at(x, k.tid), 4, I32(4))
        copies.copy_async_commit(k)
        if keep("commit"):
            copies.copy_async_commit(k)
        if keep("wait"):
            copies.copy_async_wait(k, 1)
        k.read(k.at(k.shared, k.tid))

    catch(kernel, omitted, "copy_async", np.zeros(32, np.int32))


def test_an_mbarrier_is_not_ready_for_the_cluster_before_a_cluster_barrier():
    def kernel(k, keep):
        [mbarrier] = make_mbarriers(k, 0, [2], 32)
        if keep("barrier"):
            threads.cluster_barrier(k)
        copies.mbarrier_arrive_in_cluster(k, mbarrier, I32(0), k.equals(k.tid, 0))
        threads.cluster_barrier(k)

    catch(kernel, "barrier", "mbarrier_init", grid=2, cluster=2)


@pytest.mark.parametrize(
    "omitted, pattern",
    [
        ("fence", "Missing async_proxy_fence"),
        ("barrier before", "Race in shared.* a read .tensor_store. by"),
        ("commit", "Race in shared.* after a read .tensor_store"),
        ("wait", "Race in shared.* after a read .tensor_store"),
        ("barrier after", "Race in shared.* after a read .tensor_store"),
        ("written", "Race in global.* after a write .tensor_store"),
    ],
)
def test_the_steps_around_a_tensor_store(omitted, pattern):
    def kernel(k, keep, tensor_map, x):
        k.write(k.at(k.shared, k.tid), k.tid)
        if keep("fence"):
            copies.async_proxy_fence(k)
        if keep("barrier before"):
            k.barrier(64)
        copies.tensor_store(k, k.shared, tensor_map, [I32(0)], k.equals(k.tid, 63))
        if keep("commit"):
            copies.tensor_store_commit(k)
        copies.tensor_store_wait(k, 0 if keep("wait") else 1, written=keep("written"))
        if keep("barrier after"):
            k.barrier(64)
        k.write(k.at(k.shared, k.tid), k.read(k.at(x, k.tid)) if omitted == "written" else k.tid)

    x = np.zeros(64, np.int32)
    catch(kernel, omitted, pattern, Tiled(x, (64,)), x, threads=64)


ONES = 0x3C00_3C00  # two halves


def fill_operand(k):
    memory.store(k, "shared", k.at(k.shared, k.tid, 8), 8, [I32(ONES)] * 2)


def add_sixteen(k, total):
    """Starts to add a product of matrices of ones."""
    descriptor = tensor_cores.matrix_descriptor(k, k.lshr(k.shared, I32(4)), 0, 128, 16, 1024)
    return tensor_cores.wgmma(
        k,
        ("f16", "f16"),
        tensor_cores.wgmma_fence(k, total),
        [I32(ONES)] * 4,
        descriptor,
        (False, False),
        accumulate=True,
    )


def prepare_operand(k, keep=lambda step: True):
    fill_operand(k)
    if keep("fence"):
        copies.async_proxy_fence(k)
    k.barrier(128)


@pytest.mark.parametrize(
    "omitted, pattern",
    [
        ("fence", "Missing async_proxy_fence"),
        ("commit", "after a read .wgmma"),
        ("wait", "after a read .wgmma"),
        ("barrier", "Race in shared.*wgmma"),
    ],
)
def test_the_steps_around_a_wgmma(omitted, pattern):
    def kernel(k, keep):
        prepare_operand(k, keep)
        add_sixteen(k, [F32(0)] * 4)
        if keep("commit"):
            tensor_cores.wgmma_commit(k)
        tensor_cores.wgmma_wait(k, 0 if keep("wait") else 1, [])
        if keep("barrier"):
            k.barrier(128)
        fill_operand(k)

    catch(kernel, omitted, pattern, threads=128)


def test_one_fence_serves_for_the_writes_that_its_thread_has_seen():
    def kernel(k, keep):
        fill_operand(k)
        if keep("barrier before the fence"):
            k.barrier(128)
        with k.if_then(k.equals(k.tid, 0)):
            copies.async_proxy_fence(k)
        k.barrier(128)
        add_sixteen(k, [F32(0)] * 4)

    catch(kernel, "barrier before the fence", "Missing async_proxy_fence", threads=128)


def test_a_wgmma_result_is_nan_until_its_own_wait():
    def kernel(k, out):
        prepare_operand(k)
        first = add_sixteen(k, [F32(1)] * 4)
        tensor_cores.wgmma_commit(k)
        second = add_sixteen(k, [F32(2)] * 4)
        tensor_cores.wgmma_commit(k)
        doubled = k.fadd(first[0], first[0])
        early = tensor_cores.wgmma_wait(k, 1, [first[0], second[0], F32(5), doubled])
        tensor_cores.wgmma_wait(k, 0, [])
        late = tensor_cores.wgmma_wait(k, 1, [early[0], early[1], first[1]])
        k.write_row(out, [first[0], *early, *late])

    out = np.zeros((128, 8), np.float32)
    emulate(kernel, out, threads=128, shared_bytes=1024)
    np.testing.assert_array_equal(out, [[np.nan, 17, np.nan, 5, np.nan, 17, 18, 17]] * 128)


def test_accumulators_in_flight_pass_through_a_loop():
    def kernel(k, out):
        prepare_operand(k)
        parked = add_sixteen(k, [F32(1)] * 4)
        slots = [k.variable(F32(0)) for _ in range(4)]
        with k.repeat(100):
            for slot, value in zip(slots, add_sixteen(k, [k.load(slot) for slot in slots])):
                k.store(value, slot)
            tensor_cores.wgmma_commit(k)
            tensor_cores.wgmma_wait(k, 1, [])
        k.write_row(out, tensor_cores.wgmma_wait(k, 0, [*parked, *map(k.load, slots)]))

    out = np.zeros((128, 8), np.float32)
    emulate(kernel, out, threads=128, shared_bytes=1024)
    assert (out == [17] * 4 + [1600] * 4).all()
