"""Threads, loads, stores, atomics and the console."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from handwritten import on_both, run

from numba_tile.primitives import console, memory, threads
from numba_tile.primitives.assembly import F32, F64, I16, I32, I64

pytestmark = on_both


def test_special_registers(device):
    names = [
        "tid.x",
        "ctaid.x",
        "ctaid.y",
        "ctaid.z",
        "nctaid.x",
        "nctaid.y",
        "nctaid.z",
        "ntid.x",
        "laneid",
        "cluster_ctarank",
        "clusterid.x",
        "nclusterid.x",
    ]

    def kernel(k, out):
        x, y, z = (k.register(f"ctaid.{axis}") for axis in "xyz")
        block = k.at(k.at(x, y, 4), z, 12)
        k.write_row(k.at(out, block, 64 * 4 * len(names)), [k.register(name) for name in names])

    out = np.zeros((2, 3, 4, 64, len(names)), np.int32)
    run(device, kernel, out, grid=(4, 3, 2), threads=64, cluster=2)
    for z, y, x, tid in np.ndindex(out.shape[:-1]):
        assert out[z, y, x, tid].tolist() == [tid, x, y, z, 4, 3, 2, 64, tid % 32, x % 2, x // 2, 2]


def test_scalar_parameters(device):
    def kernel(k, out, *scalars):
        with k.if_then(k.equals(k.tid, 0)):
            for index, value in enumerate(scalars):
                widen = k.fpext if value.type in (F32, F64) else k.sitofp
                k.write(k.at(out, index, 8), widen(value, F64))

    scalars = [
        np.int8(-3),
        np.int16(-300),
        np.int32(-70000),
        np.int64(-(2**40)),
        np.float32(0.5),
        np.float64(0.1),
    ]
    out = np.zeros(len(scalars))
    run(device, kernel, out, *scalars)
    assert out.tolist() == [float(scalar) for scalar in scalars]


def test_shuffles(device):
    def kernel(k, x, lanes, out):
        [value], [lane] = k.read_row(x, 1), k.read_row(lanes, 1)
        k.write_row(out, [threads.shuffle_xor(k, value, 5), threads.shuffle(k, value, lane)])

    x, lanes = np.random.default_rng(0).integers(-99, 99, (2, 64), np.int32)
    out, tids = np.zeros((64, 2), np.int32), np.arange(64)
    run(device, kernel, x, lanes, out, threads=64)
    np.testing.assert_array_equal(out.T, [x[tids ^ 5], x[tids // 32 * 32 + lanes % 32]])


@pytest.mark.parametrize(
    "word, count, size",
    [
        (I16, 1, 1),
        (I16, 1, 2),
        (I16, 4, 8),
        (I32, 1, 4),
        (I32, 2, 8),
        (I32, 4, 16),
        (I64, 2, 16),
    ],
    ids=str,
)
def test_reversal_through_shared_memory(device, word, count, size):
    def kernel(k, x, out):
        otherwise = [word(0)] * count
        words = memory.load(k, "global", k.at(x, k.tid, size), size, otherwise, k.below(k.tid, 50))
        memory.store(k, "shared", k.at(k.shared, k.tid, size), size, words)
        k.barrier(64)
        opposite = k.at(k.shared, k.sub(I32(63), k.tid), size)
        words = memory.load(k, "shared", opposite, size, otherwise)
        memory.store(k, "global", k.at(out, k.tid, size), size, words, k.below(k.tid, 60))

    x = np.random.default_rng(0).integers(1, 256, (50, size), np.uint8)
    out = np.ones((64, size), np.uint8)
    run(device, kernel, x, out, threads=64, shared_bytes=64 * size)
    assert (out[:14] == 0).all() and (out[60:] == 1).all()
    np.testing.assert_array_equal(out[14:60], x[:3:-1])


def test_a_byte_is_extended_with_zeros_and_a_skipped_load_keeps_its_default(device):
    def kernel(k, x, out):
        [byte] = memory.load(k, "global", k.at(x, k.tid, 1), 1, [I16(-2)], k.below(k.tid, 2))
        k.write(k.at(out, k.tid, 2), byte)

    out = np.zeros(32, np.int16)
    run(device, kernel, np.uint8([255, 128]), out)
    assert out.tolist() == [255, 128] + [-2] * 30


def test_a_named_barrier_leaves_other_warps_alone(device):
    def kernel(k, out):
        with k.if_then(k.below(k.tid, 64)):
            k.write(k.at(k.shared, k.tid), k.tid)
            k.barrier(64, number=1)
            k.write_row(out, [k.read(k.at(k.shared, k.xor(k.tid, I32(32))))])

    out = np.zeros(64, np.int32)
    run(device, kernel, out, threads=128, shared_bytes=256)
    np.testing.assert_array_equal(out, np.arange(64) ^ 32)


def test_the_largest_block(device):
    size = 227 * 1024

    def kernel(k, out):
        k.write(k.at(k.shared, k.tid, -4, size - 4), k.tid)
        k.barrier(1024)
        k.write_row(out, [k.read(k.at(k.shared, k.tid, 4, size - 4096))])

    out = np.zeros(1024, np.int32)
    run(device, kernel, out, threads=1024, shared_bytes=size)
    np.testing.assert_array_equal(out, np.arange(1024)[::-1])


ATOMICS = {
    "add": (np.add, ["s32", "u64", "f16", "bf16", "f32", "f64"]),
    "min": (np.minimum, ["s32", "u32", "s64"]),
    "max": (np.maximum, ["s32", "u64"]),
    "and": (np.bitwise_and, ["b32"]),
    "or": (np.bitwise_or, ["b64"]),
    "xor": (np.bitwise_xor, ["b32"]),
    "exch": (lambda old, new: new, ["b32", "b64"]),
    "cas": (lambda old, expected, new: np.where(old == expected, new, old), ["b32", "b64"]),
}


@pytest.mark.parametrize(
    "operation, kind",
    [(operation, kind) for operation, (_, kinds) in ATOMICS.items() for kind in kinds],
)
def test_atomics(device, operation, kind):
    prefix = {"s": "int", "u": "uint", "b": "uint", "f": "float"}[kind[0]]
    dtype = np.dtype(ml_dtypes.bfloat16 if kind == "bf16" else prefix + kind[1:])
    register = {"f32": F32, "f64": F64}.get(kind) or {2: I16, 4: I32, 8: I64}[dtype.itemsize]

    def kernel(k, *arrays):
        target, olds, *sources = (k.at(array, k.tid, dtype.itemsize) for array in arrays)
        values = [k.read(source, register) for source in sources]
        acts = k.below(k.tid, 24)
        k.write(olds, *memory.atomic(k, operation, kind, target, values, acts, ".acq_rel.gpu"))

    data = np.random.default_rng(0).normal(0, 2, (3 + (operation == "cas"), 32))
    target, olds, *operands = (data if "f" in kind else data.astype(np.int64)).astype(dtype)
    before, active = target.copy(), np.arange(32) < 24
    run(device, kernel, target, olds, *operands)
    expected = ATOMICS[operation][0](before, *operands)
    assert target.tolist() == np.where(active, expected, before).tolist()
    assert olds.tolist() == np.where(active, before, operands[0]).tolist()


@pytest.mark.parametrize("dtype, register", [(np.int32, I32), (np.float64, F64)])
def test_sums_in_shared_memory(device, dtype, register):
    size = np.dtype(dtype).itemsize

    def kernel(k, amounts, out):
        own, common = (k.at(k.shared, index, size) for index in (k.tid, k.and_(k.tid, I32(3))))
        amount = k.read(k.at(amounts, k.tid, size), register)
        k.write(own, amount)
        threads.barrier(k, I32(0), 64)
        memory.add_in_shared(k, common, amount, k.below(k.tid, 50))
        threads.barrier(k, I32(0), 64)
        k.write(k.at(out, k.tid, size), k.read(own, register))

    amounts = (np.arange(64) * 1.5 - 20).astype(dtype)
    out, expected = np.zeros_like(amounts), amounts.copy()
    np.add.at(expected, np.arange(50) % 4, amounts[:50])
    run(device, kernel, amounts, out, threads=64, shared_bytes=64 * size)
    assert out.tolist() == expected.tolist()


@pytest.mark.parametrize("reads", [True, False], ids=["atom", "red"])
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("kind", ["f32", "f16x2", "bf16x2"])
def test_vector_sums_round_to_even_and_flush_only_float32(device, kind, count, reads):
    dtype = {"f32": np.float32, "f16x2": np.float16, "bf16x2": ml_dtypes.bfloat16}[kind]

    def kernel(k, target, updates, olds):
        address, words = k.at(target, k.tid, 4 * count), k.read_row(updates, count)
        acts = k.below(k.tid, 24)
        if found := memory.atomic(k, "add", kind, address, words, acts, ".relaxed.gpu", reads):
            k.write_row(olds, found)

    def flushed(x):
        return np.where(abs(x) < tiny, np.copysign(dtype(0), x), x) if kind == "f32" else x

    tiny, shape = ml_dtypes.finfo(dtype).tiny, (32, 4 * count // np.dtype(dtype).itemsize)
    data = np.random.default_rng(0).normal(0, 2, (2, *shape))
    data[:, ::2] *= float(tiny)
    (target, updates), olds = data.astype(dtype), np.zeros(shape, dtype)
    before, active = target.copy(), np.arange(32)[:, None] < 24
    run(device, kernel, target, updates, olds)
    total = flushed(flushed(before) + flushed(updates))
    assert target.tobytes() == np.where(active, total, before).tobytes()
    assert not reads or olds.tobytes() == np.where(active, before, updates).tobytes()


def test_a_lock_between_blocks(device):
    def kernel(k, lock, total):
        leader = k.equals(k.tid, 0)
        with k.if_then(leader):
            k.spin_until(
                lambda: k.equals(
                    memory.atomic(k, "cas", "b32", lock, [I32(0), I32(1)], leader, ".acquire.gpu")[
                        0
                    ],
                    0,
                )
            )
            with k.repeat(3):
                k.write(total, k.add(k.read(total, ordering=".relaxed.gpu"), I32(1)))
            k.write(lock, I32(0), ordering=".release.gpu")

    lock, total = np.zeros((2, 1), np.int32)
    run(device, kernel, lock, total, grid=20)
    assert (lock[0], total[0]) == (0, 60)


def test_blocks_can_wait_for_later_ones(device):
    def kernel(k, flags):
        mine = k.at(flags, k.register("ctaid.x"))
        with k.if_then(k.equals(k.tid, 0)):
            following = k.at(mine, 1)
            k.spin_until(lambda: k.not_(k.equals(k.read(following, ordering=".acquire.gpu"), 0)))
            k.write(mine, k.add(k.read(following), I32(1)), ordering=".release.gpu")

    flags = np.int32([0] * 132 + [1])
    run(device, kernel, flags, grid=132)
    np.testing.assert_array_equal(flags, np.arange(133, 0, -1))


def test_printf(device, capfd):
    def kernel(k):
        with k.if_then(k.equals(k.tid, 3)):
            console.printf(
                k,
                "%lld %llu %5.2f %llx 100%%\n",
                [I64(-1), I64(-1), k.sitofp(k.tid, F64), I64(255)],
            )

    run(device, kernel)
    ctypes.CDLL(None).fflush(None)  # the driver prints through C's buffered stdout
    assert capfd.readouterr().out == f"-1 {2**64 - 1}  3.00 ff 100%\n"
