"""Subscripts and offsets get the schedule of the accesses that they stand for."""

import re

import numpy as np
import pytest

import numba_tile as ct
from numba_tile.ir.printer import format_program
from numba_tile.ir.rewriting import copy_of
from numba_tile.language.core.effects import Assert
from numba_tile.transforms.simplify import remove_dead_code

pytestmark = pytest.mark.usefixtures("compiler")

HALVES, FLOATS = np.zeros((2, 2, 256, 256), np.float16), np.zeros((2, 2, 256, 256), np.float32)


def product_with(load, store):
    @ct.kernel
    def kernel(a, b, out):
        i, batch, head = ct.bid(0), ct.bid(1) // a.shape[1], ct.bid(1) % a.shape[1]
        total = ct.zeros((64, 64))
        for k in range(a.shape[3] // 64):
            total = ct.mma(load(a, batch, head, i, k), load(b, batch, head, k, 0), total)
        store(out, batch, head, i, total)

    return kernel.compile(HALVES, HALVES.copy(), FLOATS, target="sm_90")


def without_checks(compiled):
    """The schedule, less the checks that are no instruction on a GPU, and its values' numbers."""
    program = copy_of(compiled._program)
    for check in program.calls_of(Assert):
        assert not check.operation.on_gpu
        check.remove()
    remove_dead_code(program)
    return re.sub(r"%\d+", "%", format_program(program))


def test_views_and_offsets_are_scheduled_as_tile_indices_are():
    plain = product_with(
        lambda x, b, h, i, j: ct.load(x, (b, h, i, j), (1, 1, 64, 64)).reshape(64, 64),
        lambda x, b, h, i, tile: ct.store(x, (b, h, i, 0), tile[None, None]),
    )
    short = product_with(
        lambda x, b, h, i, j: ct.load(x[b, h], offset=(i * 64, j * 64), shape=(64, 64)),
        lambda x, b, h, i, tile: ct.store(x[b][h], (i, 0), tile),
    )
    assert without_checks(short) == without_checks(plain)


def test_clamped_slices_keep_tma():
    def store(x, b, h, i, tile):
        x[b, h, i * 64 : (i + 1) * 64, 64:128] = tile

    compiled = product_with(
        lambda x, b, h, i, j: ct.load(x[b, h, 8:, 64:192], (i, j), (64, 64)), store
    )
    assert compiled.scheduled_ir.count("fill_by_tma") == 2
    assert "store_by_tma" in compiled.scheduled_ir


def test_a_halo_that_wraps_is_copied_in_vectors_away_from_the_edges():
    @ct.kernel
    def kernel(x, out):
        corner = ct.bid(1) * 8 - 1, ct.bid(0) * 128 - 1
        u = ct.load(x, offset=corner, shape=(10, 130), padding_mode=ct.PaddingMode.WRAP)
        ct.store(out, (ct.bid(1), ct.bid(0)), u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    explanation = kernel.explain(FLOATS[0, 0], FLOATS[1, 1], target="sm_90")
    words = " ".join(str(explanation).replace("|", " ").split())
    assert "by cp.async, 16 bytes at a time, and element by element at an edge" in words
