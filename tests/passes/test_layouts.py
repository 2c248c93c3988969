"""Properties of the layout algebra, checked element by element."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numba_tile.language.core.base import TileSpec
from numba_tile.language.dtypes import float64
from numba_tile.layout import fragments, linear
from numba_tile.layout.conversion import ROUND_BYTES, WithinWarps, plan_conversion, through_shared
from numba_tile.layout.linear import apply, axis_bits, index_bits, span
from numba_tile.layout.registers import Layout, blocked
from numba_tile.layout.shared import boxed, plan_transfer
from numba_tile.passes.matrix_unit import Surroundings
from numba_tile.units.mma_sync import MmaSync
from numba_tile.units.mma_sync_f64 import MmaSyncF64

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
shapes = st.lists(st.sampled_from([1, 2, 4, 8]), min_size=1, max_size=4).map(tuple)
itemsizes = st.sampled_from([1, 2, 4, 8])
maps = st.lists(st.integers(0, 63), min_size=6, max_size=6)


@st.composite
def layouts(draw, width, warp_bits):
    copies = draw(st.integers(0, 2)) + max(5 + warp_bits - width, 0)
    bits = draw(st.permutations([1 << bit for bit in range(width)]))
    count = max(5 + warp_bits - copies, 0)
    threads = draw(st.permutations(bits[:count] + [0] * (5 + warp_bits - count)))
    return Layout(tuple(bits[count:]), tuple(threads[:5]), tuple(threads[5:]))


@st.composite
def layout_pairs(draw):
    width, warp_bits = draw(st.integers(1, 14)), draw(st.integers(0, 3))
    return draw(layouts(width, warp_bits)), draw(layouts(width, warp_bits))


def elements(layout):
    """The index of the element at [warp, lane, register]."""
    table = np.array(span(layout.registers + layout.threads))
    return table.reshape(-1, 32, layout.register_count)


def positions(shape):
    return np.arange(np.prod(shape)).reshape(shape)


@quick
@given(maps, maps, st.integers(0, 63), st.integers(0, 63))
def test_maps_are_linear_and_compose(f, g, u, v):
    assert apply(f, u ^ v) == apply(f, u) ^ apply(f, v) == span(f)[u ^ v]
    assert apply([apply(f, column) for column in g], u) == apply(f, apply(g, u))
    assert len(set(span(f))) == 2 ** linear.rank(f)


@quick
@given(shapes, st.data())
def test_permuting_follows_numpy_and_inverts(shape, data):
    axes = data.draw(st.permutations(range(len(shape))))
    columns = linear.unpermuting(shape, axes)
    assert span(columns) == positions(shape).transpose(axes).ravel().tolist()
    assert span(linear.inverse(columns)) == np.argsort(span(columns)).tolist()


@quick
@given(shapes, st.data())
def test_broadcasting_follows_numpy(large, data):
    kept = large[data.draw(st.integers(0, len(large))) :]
    small = tuple(data.draw(st.sampled_from([1, size])) for size in kept)
    expected = np.broadcast_to(positions(small), large)
    assert span(linear.projecting(large, small)) == expected.ravel().tolist()


@quick
@given(shapes, st.integers(0, 4), st.integers(0, 4))
def test_each_element_of_a_blocked_layout_has_one_owner(shape, vector_bits, warp_bits):
    layout = blocked(index_bits(shape), vector_bits, warp_bits)
    by_thread = elements(layout).reshape(-1, layout.register_count)
    owners = [thread for thread in range(len(by_thread)) if not thread & ~layout.owner_bits]
    assert sorted(by_thread[owners].ravel()) == list(range(np.prod(shape)))


@quick
@given(layouts(9, 2), st.sets(st.sampled_from(index_bits((512,)))))
def test_dropping_bits_keeps_the_rest_in_their_threads(layout, bits):
    before, after = elements(layout) & ~sum(bits), elements(layout.without(bits))
    for thread in [(0, 0), (1, 13), (3, 31)]:
        assert sorted(set(before[thread])) == sorted(after[thread])


@quick
@given(layout_pairs(), itemsizes, st.data())
def test_a_conversion_within_warps_finds_every_element_in_reach(pair, itemsize, data):
    source = pair[0]
    count = len(source.registers)
    moved = data.draw(st.permutations(source.registers + source.lanes))
    registers, lanes = tuple(filter(None, moved[:count])), tuple(moved[count:])
    assert set(source.bits) == {*registers, *lanes, *source.warps} - {0}
    for result in (pair[1], Layout(registers, lanes, source.warps)):
        plan = plan_conversion(source, result, itemsize, True)
        if isinstance(plan, WithinWarps):
            groups = len(elements(source)) * (1 if plan.shuffles else 32)
            have, want = (elements(layout).reshape(groups, -1) for layout in (source, result))
            assert all(set(wanted) <= set(held) for held, wanted in zip(have, want))


@quick
@given(layout_pairs(), itemsizes, st.booleans())
def test_a_conversion_through_shared_memory_delivers_every_element(pair, itemsize, stmatrix):
    plan = through_shared(*pair, itemsize, stmatrix)
    assert plan.scratch_bytes <= ROUND_BYTES
    offsets = np.array(span([plan.shared.offset(bit) for bit in sorted(pair[0].bits)]))
    assert not (offsets % itemsize).any()
    for turn in span(plan.rounds):
        written, read = (e[e & sum(plan.rounds) == turn] for e in map(elements, pair))
        memory = np.full(plan.scratch_bytes, -1)
        memory[offsets[written]] = written
        assert (memory[offsets[read]] == read).all()


@quick
@given(st.lists(st.sampled_from([1, 4, 16, 32]), min_size=1, max_size=3), itemsizes)
def test_a_swizzled_box_is_a_bijection(shape, itemsize):
    shared = boxed(axis_bits(tuple(shape))[::-1], itemsize)
    assert sorted(span(shared.offsets)) == list(range(0, np.prod(shape) * itemsize, itemsize))


def worst_conflict(layout, shared, matrices):
    """The most words that one bank is asked for at once."""
    transfer = plan_transfer(layout, shared, matrices)
    starts = [shared.offset(index) for index in span(transfer.phase)]
    words = {(start + byte) // 4 for start in starts for byte in range(transfer.run_bytes)}
    return np.bincount([word % 32 for word in words]).max()


@pytest.mark.parametrize("itemsize", [1, 2, 4, 8])
@pytest.mark.parametrize("shape", [(32, 32), (64, 64), (128, 64), (32, 256)])
def test_transposes_and_epilogues_have_no_bank_conflicts(shape, itemsize):
    vector_bits = linear.log2(16 // itemsize)
    rows = blocked(index_bits(shape), vector_bits, 2)
    columns = blocked(linear.unpermuting(shape, (1, 0)), vector_bits, 2)
    for source in (columns, MmaSync().accumulator_layout(shape, 2, Surroundings())):
        plan = through_shared(source, rows, itemsize, True)
        for layout in (source, rows):
            assert worst_conflict(layout.without(plan.rounds), plan.shared, True) == 1


@pytest.mark.parametrize("depth", [16, 32, 64, 128])
def test_tensor_cores_read_their_operands_with_no_bank_conflicts(depth):
    left, right = (128, depth), (depth, 64)
    total = MmaSync().accumulator_layout((128, 64), 2, Surroundings())
    for shape, operand in [(left, fragments.left_operand), (right, fragments.right_operand)]:
        shared = boxed(axis_bits(shape)[::-1], 2)
        assert worst_conflict(operand(total, left, right, 2), shared, True) == 1


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("side", [0, 1])
def test_float64_operands_are_read_without_bank_conflicts(side, transposed):
    unit, specs = MmaSyncF64(), (TileSpec(float64, (128, 16)), TileSpec(float64, (16, 64)))
    layout = unit.operand_layout(
        unit.accumulator_layout((128, 64), 2, Surroundings()), *specs, side
    )
    shared = boxed(axis_bits(specs[side].shape)[:: 1 if transposed else -1], 8)
    banks = {shared.offset(index) % 128 for index in span(layout.lanes[:4])}
    assert len(banks) == 16
