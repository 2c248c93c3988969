"""A kernel whose tiles are too large for the registers is slow but right, and says so once."""

import warnings

import pytest
import torch
from support import assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile.compiler.resources import warn_of_spills


def centre(x, out, SIZE: ct.Constant[int]):
    """The scan keeps the row from being spread over a cluster."""
    row = ct.load(x, (0,), (SIZE,))
    ct.store(out, (0,), row - ct.max(ct.cumsum(row)))


def log_for(size):
    x = torch.empty(size)
    return ct.kernel(centre).compile(x, x, size).ptxas_log


def test_the_warning_points_at_the_kernel():
    with pytest.warns(ct.TilePerformanceWarning, match=r"centre\(\).*spills [\d,]+ bytes") as seen:
        warn_of_spills(centre, log_for(131072))
    assert (seen[0].filename, seen[0].lineno) == (__file__, centre.__code__.co_firstlineno)


def test_tiles_that_fit_give_no_warning():
    with warnings.catch_warnings(record=True, action="always") as seen:
        warn_of_spills(centre, log_for(4096))
    assert not seen


@pytest.mark.gpu
def test_launches_warn_once_and_are_right():
    kernel, x, out = ct.kernel(centre), integers(131072), blank(131072)
    with pytest.warns(ct.TilePerformanceWarning) as seen:
        for _ in range(3):
            launch(kernel, x, out, 131072)
    assert len(seen) == 1
    assert_same(out, x - x.cumsum(0).max())
