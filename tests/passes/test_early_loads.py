"""A load passes only the stores that can't change what it reads."""

import pytest
import torch
from support import assert_same, integers, launch

import numba_tile as ct
from numba_tile.language.core.memory import Access


def update(q, k, SIZE):
    ct.store(q, (0,), ct.load(q, (0,), (SIZE,)) + 1)
    ct.store(k, (ct.bid(0) * 2,), ct.load(k, (ct.bid(0) * 2,), (SIZE,)) * 2)


@ct.kernel
def both(q, k, SIZE: ct.Constant[int]):
    update(q, k, SIZE)


@ct.kernel
def twice(q, k, SIZE: ct.Constant[int]):
    update(q, q, SIZE)


def accesses(kernel, size):
    program = kernel.compile(torch.empty(8192), torch.empty(8192), size, target="sm_90")._program
    return " ".join(call.operation.name for call in program.calls_of(Access))


@pytest.mark.usefixtures("compiler")
def test_only_a_small_load_of_another_array_moves():
    assert accesses(both, 1024) == "load load store store"
    assert accesses(twice, 1024) == accesses(both, 16384) == "load store load store"


@pytest.mark.parametrize("same", [False, True])
def test_results(same):
    q = integers(256)
    k = q if same else integers(256)
    expected = (q + 1) * 2 if same else k * 2
    launch(both, q, k, 256)
    assert_same(k, expected)
