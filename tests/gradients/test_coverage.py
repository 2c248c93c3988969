"""An array is left uncleared just when the launch fills it."""

import itertools

import pytest
import torch
from support import DEVICE

import numba_tile as ct
from numba_tile.runtime.array_uses import array_uses


def by_tiles(out):
    ct.store(out, (ct.bid(0), ct.bid(1)), ct.ones((2, 4)))


def in_two_halves(out):
    for half in ct.static_iter(range(2)):
        ct.store(out, (ct.bid(0), 2 * ct.bid(1) + half), ct.ones((2, 2)))


def with_gaps(out):
    ct.store(out, offset=(ct.bid(0) * 2, ct.bid(1) * 4), tile=ct.ones((2, 3)))


def on_the_diagonal(out):
    ct.store(out, (ct.bid(0), ct.bid(0)), ct.ones((2, 4)))


def in_shared_out_rows(out):
    for row in range(ct.bid(0), out.shape[0], ct.num_blocks(0)):
        for column in range(0, out.shape[1], 4):
            ct.store(out, offset=(row, column), tile=ct.ones((1, 4)))


def by_a_flat_id(out):
    i, j = divmod(ct.bid(0), ct.cdiv(out.shape[1], 4))
    ct.store(out, (i, j), ct.ones((2, 4)))


def by_elements(out):
    rows, columns = ct.bid(0) * 2 + ct.arange(2)[:, None], ct.bid(1) * 4 + ct.arange(4)
    ct.scatter(out, (rows, columns), 1.0, mask=ct.broadcast_to(columns < 7, (2, 4)))


def backwards(out):
    for j in range(ct.cdiv(out.shape[1], 4) - 1, -1, -1):
        ct.store(out, (ct.num_blocks(0) - 1 - ct.bid(0), j), ct.ones((2, 4)))


def under_a_condition(out):
    if ct.bid(0) != 1:
        by_tiles(out)


def in_a_loop_that_may_not_run(out):
    for _ in range(out.shape[0] - 3):
        by_tiles(out)


KERNELS = [
    by_tiles,
    in_two_halves,
    with_gaps,
    on_the_diagonal,
    in_shared_out_rows,
    by_a_flat_id,
    by_elements,
    backwards,
    under_a_condition,
    in_a_loop_that_may_not_run,
]


@pytest.mark.filterwarnings("ignore:The grid has")
@pytest.mark.parametrize("function", KERNELS, ids=lambda function: function.__name__)
def test_against_the_launch_itself(function):
    kernel, seen = ct.kernel(function), set()
    for *grid, rows, columns in itertools.product((1, 2, 4), (1, 2), (2, 3, 5), (3, 7, 9)):
        out = torch.zeros(5, 11, device=DEVICE)[:rows, :columns]
        ct.launch(None, grid, kernel, (out,))
        (use,), is_filled = array_uses(kernel, grid, (out,)), bool(out.all())
        assert use.is_filled == is_filled
        seen.add(is_filled)
    assert True in seen
