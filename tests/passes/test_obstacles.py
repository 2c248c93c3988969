"""Each reason that `explain` can give is recorded when it is true, and not otherwise."""

from unittest import mock

import pytest
import torch
from numba import cuda

import numba_tile as ct
from numba_tile.arguments.binding import Arguments
from numba_tile.explain.remarks import remark_on
from numba_tile.passes.obstacles import (
    NoAsyncCopy,
    NoCluster,
    NoDirectCopy,
    NoFetchAhead,
    NoKeeping,
    NoMulticast,
    NoOwnCopies,
    NoPersistence,
    NoPipeline,
    NoSplit,
    NoStages,
    NoTensorCores,
    NoTma,
    NoVector,
    NoWgmma,
    NoWindow,
    Obstacle,
)
from numba_tile.target import Target

ACQUIRE = {"memory_order": ct.MemoryOrder.ACQUIRE, "memory_scope": ct.MemoryScope.DEVICE}
RELEASE = {"memory_order": ct.MemoryOrder.RELEASE, "memory_scope": ct.MemoryScope.DEVICE}
linked = cuda.declare_device(
    "same", "int32(int32)", link=[cuda.CUSource('extern "C" __device__ int same(int x);')], abi="c"
)


@cuda.jit(device=True)
def call_linked(x):
    return linked(x)


def array(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype)


def recorded(kernel, *args, target="sm_90"):
    plan = kernel.compile(*args, target=target)._plan
    return {obstacle for obstacles in plan.obstacles.values() for obstacle in obstacles}


def copying(x=None, read=lambda x: ct.load(x, (0, 0), (32, 64))):
    @ct.kernel
    def copy(x, out):
        ct.store(out, (0, 0), read(x))

    return recorded(copy, array(64, 64) if x is None else x, array(64, 64))


def differences(x, shape, **options):
    tile = ct.load(x, (0, 0), shape, **options)
    return tile[1:] - tile[:-1]


def differences_in_place(x):
    tile = differences(x, (33, 64))
    ct.store(x, (0, 0), tile)
    return tile


def summing(read, shape=(1, 256), passes=1, **hints):
    """A loop with no product, in which `read` gives each tile."""

    @ct.kernel(**hints)
    def kernel(x, out):
        total = ct.zeros(shape, ct.float32)
        for _ in ct.static_iter(range(passes)):
            for k in range(x.shape[0]):
                total += read(x, out, k, shape)
                ct.store(out, (k + 1, 0), total)
        ct.store(out, (0, 0), total)

    return recorded(kernel, array(8, 256, dtype=torch.float32), array(8, 256, dtype=torch.float32))


def row(x, out, k, shape, **options):
    return ct.load(x, (k, 0), shape, **options)


def asserted_row(x, out, k, shape):
    ct.assert_(k < 8)
    return row(x, out, k, shape)


def row_at(choose):
    return lambda x, out, k, shape: row(x, out, choose(x, out, k).astype(ct.int32), shape)


def spreading(size, change=lambda tile: tile, target="sm_90"):
    @ct.kernel(num_ctas=2)
    def kernel(x):
        ct.store(x, (0,), change(ct.load(x, (0,), (size,))))

    return recorded(kernel, array(size), target=target)


def printed(tile):
    print(ct.bid(0))
    return tile


def spreading_for_export():
    kernel = ct.kernel(lambda x: ct.store(x, (0,), ct.ones((1024,), x.dtype)), num_ctas=2)
    signature = Arguments(kernel._parameters, [array(1024)]).signature
    plan = kernel._compile(signature, Target(90, can_widen_grid=False))._plan
    return {obstacle for obstacles in plan.obstacles.values() for obstacle in obstacles}


def gathering(columns):
    rows = lambda: ct.arange(32, dtype=ct.int32)[:, None]
    return copying(read=lambda x: ct.gather(x, (rows(), columns(ct.arange(64, dtype=ct.int32)))))


def adding(dtype, target="sm_90"):
    @ct.kernel
    def add(x):
        ct.atomic_add(x, ct.arange(2048, dtype=ct.int32), 1)

    return recorded(add, array(2048, dtype=dtype), target=target)


def multiplying(
    read=lambda a, k, out: ct.load(a, (0, k), (64, 64)),
    write=lambda out, total: ct.store(out, (0, 0), total),
    *,
    a=None,
    out=None,
    dtype=torch.float16,
    shape=(64, 64, 64),
    loop=True,
    target="sm_90",
    annotation=ct.Array,
    stages=None,
    ctas=None,
):
    """Nothing is in the way, until an argument puts it there."""
    rows, columns, depth = shape

    @ct.kernel(num_stages=stages, num_ctas=ctas)
    def product(a: annotation, b, out):
        total = ct.zeros((rows, columns), ct.float32)
        if loop:
            for k in range(b.shape[0] // depth):
                total = ct.mma(read(a, k, out), ct.load(b, (k, 0), (depth, columns)), total)
        else:
            total = ct.mma(read(a, 0, out), ct.load(b, (0, 0), (depth, columns)), total)
        write(out, total)

    a = array(256, 256, dtype=dtype) if a is None else a
    out = array(256, 256, dtype=torch.float32) if out is None else out
    return recorded(product, a, array(256, 256, dtype=dtype), out, target=target)


def loading(index=lambda a, k, out: k, **options):
    return lambda a, k, out: ct.load(a, (0, index(a, k, out)), (64, 64), **options)


def shifted_rows(a, k, out):
    rows = ct.load(a, offset=(0, k * 64), shape=(66, 64))
    return rows[1:65] + rows[2:]


def sized(rows, columns, depth, **options):
    read = lambda a, k, out: ct.load(a, (0, k), (rows, depth))
    return multiplying(read, shape=(rows, columns, depth), **options)


def chained(load):
    def square(a, k, out):
        tile = load(a, k, out)
        return tile @ tile

    return multiplying(square, target="sm_80")


def scalar(x, **options):
    return ct.load(x, (0, 0), (), **options).astype(ct.int32)


def from_a_table(a, k, out):
    return ct.load(a, (0, k), ()).astype(ct.int32)


def overwrite(a, k, out):
    ct.store(a, (3, 3), ct.zeros((64, 64), a.dtype))
    return k


def after_acquire(a, k, out):
    scalar(out, **ACQUIRE)
    return k


def returning_early(is_idle):
    @ct.kernel
    def product(a, out):
        if is_idle(ct.bid(0)):
            return
        total = ct.zeros((64, 64), ct.float32)
        for k in range(4):
            total = ct.mma(ct.load(a, (0, k), (64, 64)), ct.load(a, (k, 0), (64, 64)), total)
        ct.store(out, (0, 0), total)

    return recorded(product, array(256, 256), array(64, 64, dtype=torch.float32))


def two_stores(out, total):
    ct.store(out, (0, 0), total)
    ct.store(out, (1, 0), total)


def with_release(out, total):
    ct.store(out, (0, 0), total)
    ct.store(out, (255, 255), 1.0, **RELEASE)


def gather_rows(a, k, out):
    steps = ct.arange(64, dtype=ct.int32)
    return ct.gather(a, (2 * steps[:, None], k * 64 + steps))


def adding_at(top, order):
    def write(out, total):
        steps = ct.arange(64, dtype=ct.int32)
        ct.atomic_add(out, (top + steps[:, None], steps), total, memory_order=order)

    return write


def exported_slice():
    with mock.patch.object(Target, "parse", return_value=Target(90, has_extended_maps=False)):
        return multiplying(lambda a, k, out: loading()(a.slice(0, 8, 99), k, out))


def six_axes(a, k, out):
    return ct.load(a, (0, 0, 0, 0, 0, k), (1, 1, 1, 1, 64, 64)).reshape((64, 64))


NAN = ct.PaddingMode.NAN
CASES = {
    NoVector.ORDERED: lambda: copying(read=lambda x: ct.load(x, (0, 0), (32, 64), **ACQUIRE)),
    NoVector.SCALAR_ATOMIC: lambda: adding(torch.int32),
    NoVector.NARROW_ATOMIC: lambda: adding(torch.float16, "sm_80"),
    NoVector.STRIDED: lambda: copying(array(64, 128)[:, ::2]),
    NoVector.SCATTERED: lambda: gathering(lambda columns: columns * 3),
    NoVector.SHORT_ROWS: lambda: copying(read=lambda x: ct.load(x, (0, 0), (512, 2))),
    NoVector.MISALIGNED_START: lambda: copying(array(64, 72)[:, 1:]),
    NoVector.MISALIGNED_ROWS: lambda: copying(array(64, 65)),
    NoVector.MISALIGNED_TILES: lambda: copying(read=lambda x: ct.load(x, (0, 1), (32, 60))),
    NoVector.MISALIGNED_INDICES: lambda: gathering(lambda columns: columns + ct.bid(0)),
    NoVector.SMALL_TILE: lambda: copying(read=lambda x: ct.load(x, (0, 0), (1, 64))),
    NoVector.LAYOUT: lambda: multiplying(target="sm_80"),
    NoPipeline.NO_PRODUCT: copying,
    NoPipeline.INDIRECT: lambda: multiplying(shifted_rows),
    NoPipeline.ORDERED: lambda: multiplying(loading(**ACQUIRE)),
    NoPipeline.WRITTEN: lambda: multiplying(loading(overwrite)),
    NoPipeline.INDEX_WRITTEN: lambda: multiplying(loading(lambda a, k, out: scalar(out))),
    NoPipeline.INDEX_COMPUTED: lambda: multiplying(
        loading(lambda a, k, out: ct.argmax(ct.load(a, (k, 0), (1, 4096))))
    ),
    NoPipeline.AFTER_ACQUIRE: lambda: multiplying(loading(after_acquire)),
    NoPipeline.SMALL_TILE: lambda: sized(16, 8, 16, target="sm_80"),
    NoPipeline.NO_LOOP: lambda: multiplying(loop=False),
    NoPipeline.THREAD_CODE: lambda: multiplying(
        write=lambda out, total: ct.store(out, (0, 0), ct.map(call_linked, total.astype(ct.int32)))
    ),
    NoPipeline.NO_ROOM: lambda: sized(128, 128, 120, target="sm_86"),
    NoPersistence.ORDER_SHOWS: lambda: multiplying(
        write=lambda out, total: ct.store(out, (0, 0), total + ct.atomic_add(out, (99, 99), 1.0))
    ),
    NoOwnCopies.IRREGULAR_LOOP: lambda: chained(loading(from_a_table)),
    NoOwnCopies.NOT_BY_CP_ASYNC: lambda: chained(loading(padding_mode=NAN)),
    NoPersistence.UNEQUAL_WORK: lambda: returning_early(lambda block: block % 2 == 1),
    NoMulticast.IDLE_BLOCKS: lambda: returning_early(lambda block: block > 3),
    NoMulticast.NO_TMA: lambda: sized(16, 8, 16),
    NoMulticast.THIN_PRODUCT: lambda: sized(16, 64, 64),
    NoMulticast.GATHERS: lambda: multiplying(gather_rows),
    NoMulticast.READS_ITS_OUTPUT: lambda: multiplying(
        write=lambda out, total: ct.store(out, (0, 0), total + ct.load(out, (0, 0), (64, 64)))
    ),
    NoCluster.NO_MULTICAST: lambda: multiplying(loop=False, ctas=2),
    NoCluster.SIZE: lambda: multiplying(ctas=8),
    NoStages.NO_PIPELINE: lambda: multiplying(loop=False, stages=3),
    NoStages.NO_ROOM: lambda: multiplying(stages=16),
    NoTma.OLD_GPU: lambda: multiplying(target="sm_80"),
    NoTma.INDEXED: lambda: multiplying(gather_rows),
    NoTma.FORBIDDEN: lambda: multiplying(loading(allow_tma=False)),
    NoTma.ORDERED: lambda: multiplying(write=with_release),
    NoTma.VIEW: lambda: multiplying(
        lambda a, k, out: loading()(a if k > 1 else a.slice(0, 8, 99), k, out)
    ),
    NoTma.RAGGED_VIEW: lambda: multiplying(lambda a, k, out: loading()(a.slice(1, 8, 99), k, out)),
    NoTma.EXPORTED: exported_slice,
    NoTma.ORDERED_ATOMIC: lambda: multiplying(write=adding_at(0, ct.MemoryOrder.ACQ_REL)),
    NoTma.MISALIGNED_BOXES: lambda: multiplying(write=adding_at(1, ct.MemoryOrder.RELAXED)),
    NoTma.IRREGULAR: lambda: multiplying(a=array(1, 256).expand(256, 256)),
    NoTma.RANK: lambda: multiplying(six_axes, a=array(1, 1, 1, 1, 64, 256)),
    NoTma.WIDE_INDICES: lambda: multiplying(annotation=ct.IndexedWithInt64),
    NoTma.STRIDED: lambda: multiplying(a=array(256, 512)[:, ::2]),
    NoTma.MISALIGNED: lambda: multiplying(a=array(256, 257)),
    NoTma.SHORT_ROWS: lambda: sized(128, 64, 4),
    NoTma.MISALIGNED_TILES: lambda: sized(64, 64, 60),
    NoTma.PADDING: lambda: multiplying(loading(padding_mode=NAN)),
    NoTma.RELEASES: lambda: multiplying(write=with_release),
    NoTma.OTHER_ACCESSES: lambda: multiplying(write=two_stores),
    NoTma.RAGGED_ROWS: lambda: multiplying(out=array(64, 64, dtype=torch.float32)[:, :63]),
    NoTma.LAYOUT: lambda: sized(48, 64, 64),
    NoAsyncCopy.PADDING: lambda: multiplying(loading(padding_mode=NAN)),
    NoAsyncCopy.NARROW: lambda: multiplying(a=array(256, 257)),
    NoAsyncCopy.RAGGED: lambda: multiplying(a=array(256, 256)[:, :251], target="sm_80"),
    NoWindow.NO_ROOM: lambda: copying(read=lambda x: differences(x, (512, 256))[:32, :64]),
    NoDirectCopy.WRITTEN: lambda: copying(read=differences_in_place),
    NoDirectCopy.ORDERED: lambda: copying(read=lambda x: differences(x, (33, 64), **ACQUIRE)),
    NoFetchAhead.ORDERED: lambda: summing(lambda *args: row(*args, **ACQUIRE)),
    NoFetchAhead.WRITTEN: lambda: summing(lambda x, out, k, shape: row(out, x, k, shape)),
    NoFetchAhead.INDEX_WRITTEN: lambda: summing(row_at(lambda x, out, k: ct.load(out, (k, 0), ()))),
    NoFetchAhead.INDEX_COMPUTED: lambda: summing(
        row_at(lambda x, out, k: ct.sum(row(x, out, k, (1, 1024))))
    ),
    NoFetchAhead.GUARDED: lambda: summing(asserted_row),
    NoFetchAhead.NO_ROOM: lambda: summing(row, (128, 256)),
    NoKeeping.NO_ROOM: lambda: summing(
        lambda x, out, k, shape: row(x, out, k, shape) + row(x, out, k + 1, shape), (128, 256), 2
    ),
    NoSplit.OLD_GPU: lambda: spreading(1024, target="sm_80"),
    NoSplit.EXPORTED: spreading_for_export,
    NoSplit.SMALL_TILE: lambda: spreading(128),
    NoSplit.ORDER_SHOWS: lambda: spreading(1024, printed),
    NoSplit.MOVES_TILES: lambda: spreading(1024, ct.cumsum),
    NoTensorCores.DTYPE: lambda: multiplying(dtype=torch.float32),
    NoTensorCores.SMALL_TILE: lambda: sized(64, 64, 8),
    NoWgmma.FEW_ROWS: lambda: sized(32, 32, 64),
    NoWgmma.FEW_COLUMNS: lambda: sized(64, 4, 64),
    NoWgmma.RAGGED_DEPTH: lambda: sized(64, 64, 56),
}


@pytest.mark.parametrize(
    "obstacle", [each for kind in Obstacle.__subclasses__() for each in kind], ids=str
)
def test_an_obstacle_is_recorded_and_has_words(obstacle):
    assert obstacle in CASES[obstacle]()
    assert remark_on(obstacle).reason


def test_nothing_is_recorded_when_nothing_is_in_the_way():
    assert multiplying() == adding(torch.float32) == set()
    assert copying() == gathering(lambda columns: columns) == {NoPipeline.NO_PRODUCT}


def test_an_operand_that_takes_a_detour_is_not_said_to_feed_no_product():
    def scanned(a, k, out):
        return ct.cumsum(loading()(a, k, out), 1)

    found = multiplying(scanned, target="sm_80")
    assert NoPipeline.INDIRECT in found and NoPipeline.NO_PRODUCT not in found


def test_the_advice_on_shifted_operands_works():
    def loaded_apart(a, k, out):
        first = ct.load(a, offset=(1, k * 64), shape=(64, 64))
        return first + ct.load(a, offset=(2, k * 64), shape=(64, 64))

    assert multiplying(loaded_apart) == set()


def test_the_advice_on_indices_works():
    aligned = gathering(lambda columns: columns + ct.assume_divisible_by(ct.bid(0), 8))
    assert aligned == {NoPipeline.NO_PRODUCT}


def test_the_advice_on_slices_and_atomics_works():
    def whole_tiles(a, k, out):
        return loading()(a.slice(1, 64, ct.assume_divisible_by(out.shape[0] - 64, 64)), k, out)

    assert multiplying(whole_tiles) == set()
    assert multiplying(write=adding_at(0, ct.MemoryOrder.RELAXED)) == set()
