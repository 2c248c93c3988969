"""A run of indices is still known to be one inside loops and views, and through bit arithmetic."""

import pytest
import torch
from support import assert_same, blank, integers, launch

import numba_tile as ct

SIZE, LENGTH = 1024, 3000


def run():
    return ct.arange(SIZE, dtype=ct.int32)


def copy(x, out, index, mask=None):
    ct.scatter(out, index, ct.gather(x, index, mask=mask), mask=mask)


def counted(x, out, n):
    for offset in range(0, n, SIZE):
        copy(x, out, offset + run(), offset + run() < n)


def open_ended(x, out, n):
    offset = 0
    while offset < n:
        copy(x, out, offset + run())
        offset += SIZE


def carried(x, out, n):
    index = run()
    for _ in range(ct.cdiv(n, SIZE)):
        copy(x, out, index)
        index += SIZE


def with_a_break(x, out, n):
    for offset in range(0, 2**31 - 1, SIZE):
        if offset >= n:
            break
        copy(x, out, offset + run())


def through_slices(x, out, n):
    start = ct.bid(0) * 4096
    stop = min(start + 4096, x.shape[0])
    counted(x.slice(0, start, stop), out.slice(0, start, stop), n)


def by_bits(x, out, n):
    for k in range(ct.cdiv(n, SIZE)):
        copy(x, out, ((k << 10) | run()) & 0xFFFF)


def clamped(x, out, n):
    for k in range(-1, ct.cdiv(n, SIZE)):
        copy(x, out, ct.where(n > 0, max(k * SIZE, 0), 0) + run())


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize(
    "function", [counted, open_ended, carried, with_a_break, through_slices, by_bits, clamped]
)
def test_a_gather_moves_16_bytes_and_its_scatter_needs_no_barrier(function):
    kernel, x = ct.kernel(function), integers(LENGTH, dtype=torch.float16, high=100)
    out = blank(LENGTH, dtype=torch.float16)
    launch(kernel, x, out, LENGTH)
    assert_same(out, x)
    compiled = kernel.compile(x, out, LENGTH)
    assert {len(access.vector) for access in compiled._plan.accesses.values()} == {3}
    assert "barrier" not in compiled.scheduled_ir


@pytest.mark.usefixtures("compiler")
def test_scatters_that_overlap_by_part_of_a_tile_stay_in_order():
    @ct.kernel
    def overlapping(out):
        for k in range(3):
            ct.scatter(out, k * 512 + run(), k)

    out = blank(2048, dtype=torch.int32)
    launch(overlapping, out)
    assert_same(out, (torch.arange(2048) // 512).clamp(max=2))
    assert "barrier" in overlapping.compile(out).scheduled_ir


def test_a_loop_with_a_break_ends_where_its_index_would_wrap_around():
    @ct.kernel
    def count(out, start, stop):
        total = 0
        for _ in range(start, stop, 1000):
            total += 1
            if total > 9:
                break
        ct.store(out, (0,), total)

    out = blank(1, dtype=torch.int32)
    launch(count, out, 2**31 - 2500, 2**31 - 1)
    assert_same(out, [3])


def test_a_narrow_index_that_wraps_around_is_no_run():
    @ct.kernel
    def wrapping(x, out):
        index = run().astype(ct.uint8) * 2
        ct.store(out, (0,), ct.gather(x, run(), mask=index < 128))

    x, out = integers(SIZE, low=1, high=9), blank(SIZE)
    launch(wrapping, x, out)
    assert_same(out, x.cpu() * (torch.arange(SIZE) * 2 % 256 < 128))
