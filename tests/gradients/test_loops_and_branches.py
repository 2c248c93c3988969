"""Derivatives of loops and branches: those that need no tape, a whole one, or checkpoints."""

import pytest
import torch
from derivatives import Out, check_derivatives, normal, uniform

import numba_tile as ct
from numba_tile.transforms.autodiff.rules.tapes import Tapes

ZERO = ct.PaddingMode.ZERO


def row(array, i):
    return ct.load(array, (i, ct.bid(0)), (1, 8), padding_mode=ZERO)


def put(array, i, tile):
    ct.store(array, (i, ct.bid(0)), tile)


@ct.kernel
def accumulates(x, w, out):
    total, weights = ct.zeros((1, 8), ct.float64), row(w, 0)
    for k in range(x.shape[0]):
        if k % 3 != 1:
            total += ct.sin(row(x, k)) * weights
    put(out, 0, total * total)


@ct.kernel
def recurs(x, w, out):
    state, weights = row(x, 0), row(w, 0)
    for k in range(1, x.shape[0]):
        state = ct.tanh(state * weights + row(x, k))
        put(out, k, state)


@ct.kernel
def counts_down(x, w, out):
    a, b, step = row(w, 0), ct.zeros((1, 8), ct.float64), x.shape[0] - x.shape[0] - 2
    for k in range(x.shape[0] - 1, -1, step):
        a, b = b + ct.sin(a) * row(x, k), a
    put(out, 0, a * b)


@ct.kernel
def nests(x, w, out):
    state = row(w, 0)
    for i in range(x.shape[0]):
        for j in range(i):
            state = ct.sin(state + row(x, j)) if (i + j) % 2 == 0 else state * 0.9
        state += row(x, i)
    put(out, 0, state)


@ct.kernel
def leaves_early(x, w, out):
    if ct.bid(0) == 1:
        return
    state = row(w, 0)
    for k in range(x.shape[0]):
        state = ct.cos(state) * row(x, k)
        if k == 1:
            continue
        put(out, k, state)
        if k >= 3 + ct.bid(0):
            break
    put(out, 1, state)


@ct.kernel
def converges(x, w, out):
    target = ct.load(w, (0, ct.bid(0)), (1, 8), padding_mode=ct.PaddingMode.EDGE)
    root = target + 10
    while ct.max(abs(root * root - target)) > 1e-13:
        root = (root + target / root) / 2
    put(out, 0, root * row(x, 0))


@ct.kernel
def keeps_the_last(x, w, out):
    last, offset = row(w, 0), 0
    for _ in range(2):
        last = ct.exp(row(x, offset))
        offset += 2
    put(out, 0, last)


@ct.kernel
def steers_the_outer_loop(x, w, out):
    """The inner loop's gradient needs `i`, but not `turns`, which only decides when `i` stops."""
    state, i, turns = row(w, 0), 0, 0
    while turns < 7:
        j = 0
        while j < 3:
            state, turns, j = ct.sin(state) * row(x, i), turns + 1, j + 1
        i += 1
    put(out, 0, state)


KERNELS = [accumulates, recurs, counts_down, nests, leaves_early, converges, keeps_the_last]
KERNELS += [steers_the_outer_loop]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)
def test_loops_and_branches(kernel):
    """There are more blocks than workers on a CPU, and the last tile is ragged."""
    check_derivatives(kernel, normal(7, 37), uniform(1, 37), Out(7, 37), grid=(5,))


@pytest.mark.parametrize("kernel", [accumulates, recurs], ids=lambda kernel: kernel.__name__)
def test_a_loop_with_no_iterations(kernel):
    rows = int(kernel is recurs)
    check_derivatives(kernel, normal(rows, 37), uniform(1, 37), Out(7, 37), grid=(5,))


@pytest.mark.parametrize("by_a_rule", [True, False])
def test_a_carried_value_that_is_compared_with_its_operands(by_a_rule):
    """The backward kernel copies the body twice, and the product has other readers in each."""

    @ct.kernel
    def recurrent(x, w, out):
        state, weights = ct.load(x, (0, 0), (16, 16)), ct.load(w, (0, 0), (16, 16)) / 4
        for t in range(ct.num_tiles(out, 0, (16, 16))):
            product = state @ weights
            total = product + ct.load(x, (t + 1, 0), (16, 16))
            state = ct.maximum(total, 0)
            is_kept = True if by_a_rule else total == state
            ct.store(out, (t, 0), ct.where(is_kept, ct.tanh(product), 0))

    check_derivatives(recurrent, normal(80, 16), normal(16, 16), Out(64, 16))


def test_a_loop_whose_span_does_not_fit_its_index():
    @ct.kernel
    def strides(x, out, start, stop, step):
        state, at = row(x, 0), 3
        for _ in range(start, stop, step):
            state = ct.sin(state) * row(x, at)
            at -= 1
        put(out, 0, state)

    check_derivatives(strides, normal(4, 8), Out(1, 8), 2 - 2**31, 2**31 - 1, 2**30)


def test_a_long_loop_falls_back_on_checkpoints(monkeypatch):
    monkeypatch.setattr(Tapes, "_has_room", lambda *args: False)
    for kernel, rows in ((recurs, 200), (nests, 5)):
        fresh = kernel.replace_hints()  # It has no plan yet that has a tape.
        check_derivatives(fresh, normal(rows, 8), uniform(1, 8), Out(rows, 8))


def explained(kernel):
    x, w, out = (ct.Dual(normal(rows, 8), normal(rows, 8)) for rows in (7, 1, 7))
    return " ".join(str(ct.vjp(kernel).explain(x, w, out)).split())


def test_only_a_loop_that_must_run_backwards_has_a_tape(compiler):
    assert "Tape" not in explained(accumulates)
    assert "each iteration saves float64[1, 8]" in explained(recurs)
    assert "checkpoints of float64[1, 8]" in explained(converges)


def test_a_kernel_of_one_block_with_a_tape():
    @ct.kernel
    def alone(x, out):
        state = ct.load(x, (0,), (8,))
        for _ in range(out.shape[0]):
            state = ct.sin(state)
        ct.store(out, (0,), state)

    check_derivatives(alone, normal(8), Out(8), accumulate=False)


@pytest.mark.parametrize("accumulate", [True, False])
def test_a_gradient_that_one_block_owns_by_a_condition(accumulate):
    """Its index is the same in every block, but the other workers must not write it."""

    @ct.kernel
    def first_is_special(x, w, out):
        state = row(x, 0)
        if ct.bid(0) == 0:
            state *= ct.load(w, (0, 0), (1, 8))
        for _ in range(3):
            state = ct.sin(state)
        put(out, 0, state)

    args = normal(1, 37), normal(1, 8), Out(1, 37)
    check_derivatives(first_is_special, *args, grid=(5,), accumulate=accumulate)


def test_a_branch_may_choose_between_arrays():
    @ct.kernel
    def either(x, y, out):
        chosen = x if ct.bid(0) % 2 == 0 else y
        put(out, 0, ct.exp(row(chosen, 0)))

    check_derivatives(either, normal(1, 37), normal(1, 37), Out(1, 37), grid=(5,))


def test_a_list_of_arrays():
    @ct.kernel
    def product(arrays, out):
        total = ct.ones((1, 8), ct.float64)
        for k in range(len(arrays)):
            total *= row(arrays[k], 0)
        put(out, 0, total)

    arrays, out, grad_out = [normal(1, 8) for _ in range(3)], normal(1, 8), normal(1, 8)
    grads = [torch.zeros_like(array) for array in arrays]
    product[1](arrays, out)
    ct.vjp(product)[1](list(map(ct.Dual, arrays, grads)), ct.Dual(out, grad_out))
    torch.testing.assert_close(grads, [grad_out * out / array for array in arrays])


def test_two_loops_that_compute_the_same_sum_and_compare_it():
    @ct.kernel
    def routes(x, w, out):
        weights, top = ct.load(w, (0, 0), (16, 16)), ct.full((16, 1), -1e9, ct.float64)
        for j in range(3):
            scores = ct.load(x, (0, j), (16, 16)) @ weights + weights
            top = ct.maximum(top, ct.max(scores, 1, keepdims=True))
        for j in range(3):
            product = ct.load(x, (0, j), (16, 16)) @ weights
            ct.store(out, (0, j), ct.where(product + weights == top, ct.sin(product), 0))

    check_derivatives(routes, normal(16, 48), normal(16, 16), Out(16, 48))


def test_an_output_that_a_branch_may_choose_is_still_cleared():
    @ct.kernel
    def either(x, first, second):
        put(first, 0, row(x, 0) * 2)
        ct.store(first if ct.bid(0) > 0 else second, (0, 0), ct.sum(row(x, 0), keepdims=True))

    check_derivatives(either, normal(1, 8), Out(1, 8), Out(1, 8), accumulate=False)
