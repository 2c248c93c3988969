"""Terms that reach one element of a 16-bit gradient are summed before they are rounded.

In each kernel here, one element of a row has a chance of nearly 1, so its two terms nearly cancel.
"""

import math

import pytest
import torch
from derivatives import Out, Problem, count, launches, normal
from support import DEVICE

import numba_tile as ct
from numba_tile.language.core.memory import Store

TILE, WIDTH, IGNORED = 16, 60, -100
LABELS = [3, 20, 59]


def load(x, j):
    return ct.load(x[ct.bid(0)], j, TILE, padding_mode=ct.PaddingMode.NEG_INF).astype(ct.float32)


def log_total(x):
    top, total = -math.inf, 0.0
    for j in range(ct.cdiv(x.shape[1], TILE)):
        tile = load(x, j)
        new_top = ct.maximum(top, ct.max(tile))
        top, total = new_top, total * ct.exp(top - new_top) + ct.sum(ct.exp(tile - new_top))
    return top + ct.log(total)


@ct.kernel
def softmax_in_two_passes(x, out):
    shift = log_total(x)
    for j in range(ct.cdiv(x.shape[1], TILE)):
        ct.store(out[ct.bid(0)], j, ct.exp(load(x, j) - shift))


@ct.kernel
def ignores_a_label(x, labels, out):
    i, shift = ct.bid(0), log_total(x)
    if labels[i] != IGNORED:
        out[i] = shift - x[i, labels[i]].astype(ct.float32)


@ct.kernel
def unrolled(x, labels, out):
    i, total = ct.bid(0), 0.0
    for j in ct.static_iter(range(4)):
        total += ct.sum(ct.exp(load(x, j)))
    out[i] = ct.log(total) - x[i, labels[i]].astype(ct.float32)


def assert_rounded_once(kernel, function, *others):
    logits = normal(3, WIDTH, dtype=torch.float32)
    logits[range(3), LABELS] = 10
    wide = logits.bfloat16().double().requires_grad_()
    given = torch.randn_like(out := function(wide)).float()
    (expected,) = torch.autograd.grad(out, wide, given.double())
    problem = Problem(
        kernel, (logits.bfloat16(), *others, Out(*out.shape, dtype=given.dtype)), (3,)
    )
    (found,) = problem.vjp(problem.forward(problem.inputs), [given], accumulate=False)
    torch.testing.assert_close(found.double(), expected, rtol=2**-7, atol=1e-6)


def test_two_passes_over_a_row():
    assert_rounded_once(softmax_in_two_passes, lambda x: x.softmax(1))


@pytest.mark.parametrize("kernel, last", [(ignores_a_label, IGNORED), (unrolled, LABELS[-1])])
def test_a_label(kernel, last):
    labels = torch.tensor([*LABELS[:-1], last], device=DEVICE)
    loss = torch.nn.CrossEntropyLoss(ignore_index=IGNORED, reduction="none")
    assert_rounded_once(kernel, lambda x: loss(x, labels), labels)


@pytest.mark.parametrize("tiles, stores", [(3, 3), (20, 1)], ids=["unrolled", "in loops"])
def test_each_tile_of_a_norm_s_gradient_is_stored_once(compiler, tiles, stores):
    @ct.kernel
    def norm(x, weight, out):
        i, squares = ct.bid(0), ct.zeros((TILE,), x.dtype)
        for j in range(x.shape[1] // TILE):
            squares += ct.load(x[i], j, TILE) ** 2
        for j in range(x.shape[1] // TILE):
            tile = ct.load(x[i], j, TILE) * ct.load(weight, j, TILE)
            ct.store(out[i], j, tile * ct.rsqrt(ct.sum(squares)))

    args = normal(5, tiles * TILE), normal(tiles * TILE), Out(5, tiles * TILE)
    assert count(launches(norm, *args, grid=(5,)), Store) == [stores]


def test_explain_names_terms_that_are_rounded_apart(compiler):
    @ct.kernel
    def reflects(x, out):
        i, columns = ct.bid(0), ct.arange(TILE)
        ct.store(out[i], 0, ct.load(x[i], 0, TILE) - 2 * ct.gather(x, (i, TILE - 1 - columns)))

    def warns(kernel, dtype):
        duals = (ct.Dual(*normal(2, 3, TILE, dtype=each)) for each in (dtype, torch.float32))
        return "rounded" in str(ct.vjp(kernel).explain(*duals, grid=(3,)))

    assert warns(reflects, torch.bfloat16) and not warns(reflects, torch.float32)
    assert not warns(softmax_in_two_passes, torch.bfloat16)


def test_a_row_in_several_tiles_gets_as_many_warps_as_a_row_in_one(compiler):
    @ct.kernel
    def norm(x, weight, out, SIZE: ct.Constant[int]):
        i, squares = ct.bid(0), 0.0
        for j in range(x.shape[1] // SIZE):
            squares += ct.sum(ct.load(x[i], j, SIZE) ** 2)
        for j in range(x.shape[1] // SIZE):
            ct.store(out[i], j, ct.load(x[i], j, SIZE) * ct.load(weight, j, SIZE) / squares)

    shapes = (4, 4096), (4096,), (4, 4096)
    duals = [ct.Dual(*normal(2, *shape, dtype=torch.float32)) for shape in shapes]
    compiled = (ct.vjp(norm).compile(*duals, size, grid=(4,)) for size in (1024, 2048, 4096))
    assert [each.threads for (each,) in compiled] == [256] * 3
