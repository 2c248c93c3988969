"""Lists of arrays as arguments."""

from typing import Annotated

import numpy as np
import pytest
import torch
from support import DEVICE, ON_CPU, launch

import numba_tile as ct
from numba_tile.runtime.switches import is_simulating

compiles = pytest.mark.skipif(is_simulating(), reason="the simulator compiles nothing")


@ct.kernel
def total(arrays, out):
    result = ct.zeros((64,), out.dtype)
    for i in range(len(arrays)):
        result += ct.load(arrays[i], (0,), (64,), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (0,), result)


def numbers(*shape):
    return torch.randint(100, shape, dtype=torch.int32, device=DEVICE)


@compiles
def test_the_length_is_not_compiled_in():
    kernel, out = total.replace_hints(), numbers(64)
    for length in (1, 2, 5):
        arrays = [numbers(64) for _ in range(length)]
        launch(kernel, arrays, out)
        assert torch.equal(out, sum(arrays))
    assert len(kernel._executables) == 1


@pytest.mark.parametrize("odd", [slice(1, 65), slice(0, 128, 2), slice(0, 61)])
@pytest.mark.parametrize("position", [0, 2])
def test_only_what_holds_for_every_item_is_assumed(odd, position):
    arrays, out = [numbers(64), numbers(64)], numbers(64)
    arrays.insert(position, numbers(128)[odd])
    launch(total, arrays, out)
    assert torch.equal(out, sum(torch.nn.functional.pad(a, (0, 64 - len(a))) for a in arrays))


@compiles
def test_aligned_items_are_read_in_vectors():
    @ct.kernel
    def copy(arrays, out):
        ct.store(out, (0,), ct.load(arrays[ct.bid(0)], (0,), (1024,)))

    aligned, shifted = numbers(1024), numbers(1025)[1:]
    assert "ld.global.nc.v4" in copy.compile([aligned, aligned], aligned).ptx
    assert "ld.global.nc.v4" not in copy.compile([aligned, shifted], aligned).ptx


def test_two_items_may_be_one_array():
    @ct.kernel
    def through(arrays, out):
        ct.store(arrays[0], (0,), ct.arange(1024, dtype=ct.int32))
        ct.store(out, (0,), ct.gather(arrays[-1], 1023 - ct.arange(1024, dtype=ct.int32)))

    shared, out = numbers(1024), numbers(1024)
    launch(through, [shared, shared], out)
    assert out.tolist() == list(range(1023, -1, -1))


@pytest.mark.parametrize("first", [True, False])
def test_a_list_can_be_chosen_at_run_time(first):
    @ct.kernel
    def choose(pair, first, out):
        arrays = pair[0] if first else pair[1]
        ct.scatter(out, 0, 100 * len(arrays) + arrays[ct.bid(0)].shape[0])

    out = numbers(1)
    launch(choose, ([numbers(3)], [numbers(5), numbers(7)]), first, out)
    assert out.item() == (103 if first else 205)


def test_grouped_products():
    @ct.kernel
    def grouped(lefts, rights, outs):
        a, b, out = lefts[ct.bid(0)], rights[ct.bid(0)], outs[ct.bid(0)]
        acc = ct.zeros((64, 64), ct.float32)
        for k in range(ct.cdiv(a.shape[1], 32)):
            acc = ct.mma(ct.load(a, (0, k), (64, 32)), ct.load(b, (k, 0), (32, 64)), acc)
        ct.store(out, (0, 0), acc)

    depths = (32, 160, 64)
    lefts = [(numbers(64, k) % 4).half() for k in depths]
    rights = [(numbers(k, 64) % 4).half() for k in depths]
    outs = [numbers(64, 64).float() for _ in depths]
    launch(grouped, lefts, rights, outs, grid=(3,))
    for a, b, out in zip(lefts, rights, outs):
        assert torch.equal(out, a.float() @ b.float())


def test_the_annotation_holds_for_each_item():
    element = ct.ArrayAnnotation(index_dtype=ct.int64, static_shape_dims=(0,))

    @ct.kernel
    def rows(arrays: Annotated[list, ct.ListAnnotation(element=element)], out):
        item = arrays[1]
        ct.static_assert(item.shape[1].dtype == ct.int64)
        ct.scatter(out, 0, ct.int32(ct.ensure_constant(item.shape[0]) * item.shape[1]))

    out = numbers(1)
    launch(rows, [numbers(4, 2), numbers(4, 3)], out)
    assert out.item() == 12
    with pytest.raises(ct.TileValueError, match="vary in static shape at axis 0"):
        launch(rows, [numbers(4, 2), numbers(5, 2)], out)
    with pytest.raises(ct.TileTypeError, match="one ArrayAnnotation"):
        ct.ListAnnotation(element=int)


def test_bad_lists():
    for arrays, message in [
        ([], "empty list"),
        ([1, 2], "only hold arrays"),
        ([numbers(4), numbers(4).float()], "has both"),
        ([numbers(4), numbers(4, 4)], "has both"),
    ]:
        with pytest.raises(ct.TileTypeError, match=message):
            launch(total, arrays, numbers(64))


@pytest.mark.skipif(not ON_CPU, reason="passes NumPy arrays")
def test_a_read_only_item_is_not_written():
    @ct.kernel
    def clear(arrays):
        ct.scatter(arrays[ct.bid(0)], 0, 0.0)

    frozen = np.ones(4)
    frozen.flags.writeable = False
    with pytest.raises(ct.TileValueError, match="read-only"):
        launch(clear, [np.ones(4), frozen], grid=(2,))
