"""The rules that make a backward kernel fast: each is right, and applies where it should."""

import math

import pytest
import torch
from derivatives import Constant, Out, Problem, check_derivatives, count, launches, normal
from numba import cuda
from support import DEVICE, assert_same, integers

import numba_tile as ct
from numba_tile.ir.queries import loops_around
from numba_tile.language.core.collective import Mma
from numba_tile.language.core.memory import Atomic

Size, ZERO = ct.Constant[int], ct.PaddingMode.ZERO
TILE = 16, 32, 8


def load(array, index, shape):
    return ct.load(array, index, shape, padding_mode=ZERO)


def product(a, b, i, j, TM, TN, TK):
    total = ct.zeros((TM, TN), ct.float64 if a.dtype == ct.float64 else ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        total = ct.mma(load(a, (i, k), (TM, TK)), load(b, (k, j), (TK, TN)), total)
    return total


@ct.kernel
def plain(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j = ct.bid(0), ct.bid(1)
    ct.store(out, (i, j), product(a, b, i, j, TM, TN, TK).astype(out.dtype))


@ct.kernel
def swizzled(a, b, out, TM: Size, TN: Size, TK: Size):
    rows, in_group = ct.cdiv(a.shape[0], TM), 2 * ct.cdiv(b.shape[1], TN)
    first = ct.bid(0) // in_group * 2
    height = min(rows - first, 2)
    i, j = first + ct.bid(0) % height, ct.bid(0) % in_group // height
    ct.store(out, (i, j), ct.sin(product(a, b, i, j, TM, TN, TK)).astype(out.dtype))


@ct.kernel
def persistent(a, b, out, TM: Size, TN: Size, TK: Size):
    columns = ct.cdiv(b.shape[1], TN)
    for number in range(ct.bid(0), ct.cdiv(a.shape[0], TM) * columns, ct.num_blocks(0)):
        i, j = divmod(number, columns)
        ct.store(out, (i, j), product(a, b, i, j, TM, TN, TK).astype(out.dtype))


@ct.kernel
def returns_early(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j = ct.bid(0), ct.bid(1)
    if i * TM >= a.shape[0]:
        return
    ct.store(out, (i, j), product(a, b, i, j, TM, TN, TK).astype(out.dtype))


@ct.kernel
def with_a_prologue(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j, total = ct.bid(0), ct.bid(1), ct.zeros((TM, TN), a.dtype)
    for k in range(ct.cdiv(a.shape[1], TK) - 1):
        right = load(b.T, (j, k), (TN, TK)).T
        total = ct.mma(ct.tanh(load(a, (i, k), (TM, TK))), right, total)
    ct.store(out, (i, j), total * total)


PRODUCTS = {
    plain: (3, 2),
    swizzled: (6,),
    persistent: (4,),
    returns_early: (4, 2),
    with_a_prologue: (3, 2),
}


def operands():
    return normal(37, 43), normal(43, 50), Out(37, 50), *TILE


@pytest.mark.parametrize("kernel", PRODUCTS, ids=lambda kernel: kernel.__name__)
def test_the_gradients_of_a_product_are_products(kernel, tile_mode):
    check_derivatives(kernel, *operands(), grid=PRODUCTS[kernel], accumulate=False)
    if tile_mode != "simulator":
        programs = launches(kernel, *operands())
        assert len(programs) >= 2 and not any(count(programs, Atomic))


@pytest.mark.parametrize(("kernel", "grid"), [(plain, (2, 1)), (swizzled, (3,))])
def test_a_grid_that_covers_part_of_the_product(kernel, grid):
    check_derivatives(kernel, *operands(), grid=grid, accumulate=False)


def test_the_products_have_the_forward_one_s_shape(compiler):
    for program in launches(plain, *operands()):
        (call,) = program.calls_of(Mma)
        assert [arg.shape for arg in call.args] == [(16, 8), (8, 32), (16, 32)]


def test_a_long_sum_for_few_tiles_is_shared_out(tile_mode):
    args = Constant(normal(150, 16)), normal(16, 32), Out(150, 32), *TILE
    check_derivatives(plain, *args, grid=(10, 1))
    if tile_mode != "simulator":
        assert count(launches(plain, *args, grid=(10, 1)), Atomic) == [1]


def test_batches_that_share_two_weights():
    @ct.kernel
    def gated(x, w, v, out):
        b, i, j = ct.bid(2), ct.bid(0), ct.bid(1)
        gate = up = ct.zeros((16, 16), ct.float64)
        for k in range(ct.cdiv(x.shape[2], 8)):
            rows = load(x[b], (i, k), (16, 8))
            gate = ct.mma(rows, load(w, (j, k), (16, 8)).T, gate)
            up = ct.mma(rows, load(v, (k, j), (8, 16)), up)
        ct.store(out[b], (i, j), ct.sin(gate) * up)

    args = normal(2, 20, 21), normal(19, 21), normal(21, 19), Out(2, 20, 19)
    check_derivatives(gated, *args, grid=(2, 2, 2))


@ct.kernel
def keeps_its_sum(a, b, kept, out, TM: Size, TN: Size, TK: Size):
    i, j = ct.bid(0), ct.bid(1)
    x = product(a, b, i, j, TM, TN, TK) + 1
    ct.store(kept, (i, j), x.astype(kept.dtype))
    ct.store(out, (i, j), ct.sin(x).astype(out.dtype))


@pytest.mark.parametrize(
    ("kept", "is_read"),
    [
        ((37, 50, torch.float64), True),
        ((37, 50, torch.float32), False),
        ((9, 50, torch.float64), False),
    ],
    ids=["whole", "rounded", "too small"],
)
def test_a_stored_sum_is_read_if_it_will_do(kept, is_read, tile_mode):
    a, b, out, *_ = operands()
    args = a, b, Constant(normal(*kept[:2], dtype=kept[2])), out, *TILE
    problem = Problem(keeps_its_sum, args, (3, 2))
    outputs, cotangent = problem.forward(problem.inputs), normal(37, 50)
    inner = cotangent * (a @ b + 1).cos()
    torch.testing.assert_close(problem.vjp(outputs, [cotangent]), [inner @ b.T, a.T @ inner])
    if tile_mode != "simulator":
        assert count(launches(keeps_its_sum, *args, grid=(3, 2)), Mma) == [not is_read, 1, 1]


def test_a_stored_sum_is_not_read_from_an_array_of_one_repeated_element(compiler):
    a, b, out, *_ = operands()
    args = a, b, Constant(normal(1).expand(37, 50)), out, *TILE
    assert count(launches(keeps_its_sum, *args, grid=(3, 2)), Mma) == [1, 1, 1]


def test_a_stored_sum_is_not_read_if_an_output_is_finer():
    a, b = (8 * integers(*shape) + 1 for shape in ((16, 32), (32, 32)))
    kept, out = Constant(normal(16, 32, dtype=torch.float16)), Out(16, 32, dtype=torch.float32)
    problem = Problem(keeps_its_sum, (a.half(), Constant(b.half()), kept, out, 16, 32, 16), (1, 1))
    (found,) = problem.vjp(problem.forward(problem.inputs), [torch.ones_like(a @ b)], False)
    exact = (a @ b + 1).cos() @ b.T
    assert (found - exact).norm() < 2 * torch.finfo(torch.float16).eps * exact.norm()


def test_a_sum_over_strips_that_another_gradient_needs_whole():
    @ct.kernel
    def shifted(a, b, z, bias, out):
        i, j = ct.bid(0), ct.bid(1)
        shift = ct.sum(load(z, (i, j), (128, 128)), 0, keepdims=True) + load(bias, (0, j), (1, 128))
        ct.store(out, (i, j), product(a, b, i, j, 128, 128, 8) + shift)

    args = normal(128, 16), normal(16, 128), normal(128, 128), normal(1, 128), Out(128, 128)
    check_derivatives(shifted, *args, grid=(1, 1))


def test_a_large_epilogue_is_made_in_strips(tile_mode):
    @ct.kernel
    def fused(a, b, bias, kept, out):
        i, j = ct.bid(0), ct.bid(1)
        x = product(a, b, i, j, 128, 128, 32) + load(bias, (j,), (128,))
        ct.store(kept, (i, j), x.astype(kept.dtype))
        ct.store(out, (i, j), (x * x).astype(out.dtype))

    a, b, bias, given = (integers(*shape) for shape in ((200, 32), (32, 136), (136,), (200, 136)))
    args = a.half(), b.half(), bias, Constant(given.clone()), Out(200, 136, dtype=torch.float32)
    problem, inner = Problem(fused, args, (2, 2)), 2 * (a @ b + bias) * given
    found = problem.vjp(problem.forward(problem.inputs), [given], accumulate=False)
    for ours, exact in zip(found, (inner @ b.T, a.T @ inner, inner.sum(0))):
        assert_same(ours, exact)
    if tile_mode != "simulator":
        assert max(call.result.size for call in launches(fused, *args)[0].calls()) == 4096


@ct.kernel
def attention(q, k, v, out, TM: Size, TN: Size, D: Size):
    i, wide = ct.bid(0), ct.float64 if q.dtype == ct.float64 else ct.float32
    queries, rows = load(q, (i, 0), (TM, D)), i * TM + ct.arange(TM)[:, None]
    top, total = ct.full((TM, 1), -math.inf, wide), ct.zeros((TM, 1), wide)
    acc = ct.zeros((TM, D), wide)
    for j in range(ct.cdiv((i + 1) * TM, TN)):
        scores = ct.mma(queries, load(k, (j, 0), (TN, D)).T, ct.zeros((TM, TN), wide)) * D**-0.5
        scores = ct.where(j * TN + ct.arange(TN) <= rows, scores, -math.inf)
        new_top = max(top, ct.max(scores, 1, keepdims=True))
        weights, shrink = ct.exp(scores - new_top), ct.exp(top - new_top)
        top, total = new_top, total * shrink + ct.sum(weights, 1, keepdims=True)
        acc = ct.mma(weights.astype(v.dtype), load(v, (j, 0), (TN, D)), acc * shrink)
    ct.store(out, (i, 0), (acc * (1 / total)).astype(out.dtype))


def test_an_online_softmax():
    args = *(normal(75, 7) for _ in range(3)), Out(75, 7), 16, 8, 8
    check_derivatives(attention, *args, grid=(5,))


def test_attention_on_tensor_cores(tile_mode):
    inputs = [normal(256, 64, dtype=torch.float16) for _ in range(4)]
    args = *inputs[:3], Out(256, 64, dtype=torch.float16), 64, 64, 64
    problem = Problem(attention, args, (4,))
    found = problem.vjp(problem.forward(problem.inputs), inputs[3:], accumulate=False)
    leaves = [each.double().requires_grad_() for each in inputs[:3]]
    exact = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True)
    for ours, theirs in zip(found, torch.autograd.grad(exact, leaves, inputs[3].double())):
        assert (ours - theirs).norm() < 2 * torch.finfo(torch.float16).eps * theirs.norm()
    if tile_mode != "simulator":
        (program,) = launches(attention, *args)
        *_, first, second = program.loops()
        assert count([first.body, second.body], Mma) == [1, 5]
        assert sum(phi.result.size == 64 * 64 for phi in second.phis) == 1  # the queries' gradient


def stencil(mode, offset):
    @ct.kernel
    def kernel(x, c, out):
        b, i, j = ct.bid(2), ct.bid(1), ct.bid(0)
        u = ct.load(x[b], offset=(i * 4 + offset, j * 8 + offset), shape=(6, 11), padding_mode=mode)
        rows = ct.sin(u[:-2] * u[2:]) + u[1:-1]
        found = rows[:, 3:] * ct.load(c, (i, j), (4, 8), padding_mode=ZERO) - rows[:, :-3] * c[0, 0]
        ct.store(out[b], (i, j), found)

    return kernel


@pytest.mark.parametrize(
    ("mode", "offset", "grid", "rows", "gathers"),
    [
        (ZERO, -1, (2, 3, 2), 10, True),
        (ZERO, 0, (1, 2, 2), 8, True),
        (ct.PaddingMode.WRAP, -1, (2, 3, 2), 10, True),
        (ct.PaddingMode.WRAP, -1, (2, 3, 2), 12, False),
    ],
)
def test_a_stencil_gathers_its_gradient(mode, offset, grid, rows, gathers, tile_mode):
    kernel, args = (
        stencil(mode, offset),
        (normal(2, 10, 13), Constant(normal(10, 13)), Out(2, rows, 13)),
    )
    check_derivatives(kernel, *args, grid=grid, accumulate=False)
    if tile_mode != "simulator":
        assert count(launches(kernel, *args, grid=grid), Atomic) == [not gathers]


def test_shifted_loads_with_a_weight_for_each_channel(tile_mode):
    @ct.kernel
    def causal_convolution(x, w, out):
        i, total = ct.bid(0), ct.zeros((8, 5), ct.float64)
        for lag in ct.static_iter(range(3)):
            earlier = ct.load(x, offset=(i * 8 - lag, 0), shape=(8, 5), padding_mode=ZERO)
            total += earlier * load(w, (lag, 0), (1, 5))
        ct.store(out, (i, 0), ct.sin(total))

    x, w, out = normal(21, 5), normal(3, 5), Out(21, 5)
    check_derivatives(causal_convolution, x, w, out, grid=(3,), accumulate=False)
    if tile_mode != "simulator":
        assert count(launches(causal_convolution, x, Constant(w), out), Atomic) == [0]


def test_a_weight_s_gradient_is_summed_before_its_atomics(compiler):
    @ct.kernel
    def scales(x, w, out):
        i = ct.bid(0)
        ct.store(out, (i, 0), load(x, (i, 0), (1, 64)) * load(w, (0,), (64,)))

    (program,) = launches(scales, normal(9, 64), normal(64), Out(9, 64))
    (atomic,) = program.calls_of(Atomic)
    assert not loops_around(atomic.parent) and program.loops()


@ct.kernel
def norm_in_two_passes(x, w, out, STEP: Size):
    for i in range(ct.bid(0), x.shape[0], STEP):
        squares = ct.zeros((1, 16), x.dtype)
        for j in range(ct.cdiv(x.shape[1], 16)):
            squares += load(x, (i, j), (1, 16)) ** 2
        for j in range(ct.cdiv(x.shape[1], 16)):
            scale = ct.rsqrt(ct.sum(squares)) * load(w, (j,), (16,))
            ct.store(out, (i, j), load(x, (i, j), (1, 16)) * scale)


@pytest.mark.parametrize(
    ("width", "blocks", "atomics_in_loops"),
    [(40, 3, 0), (140, 3, 1), (40, 4, None)],
    ids=["unrolled", "too long to unroll", "blocks that repeat rows"],
)
def test_loops_are_fitted_to_the_launch(width, blocks, atomics_in_loops, tile_mode):
    args = normal(7, width), normal(width), Out(7, width), 3
    check_derivatives(norm_in_two_passes, *args, grid=(blocks,), accumulate=False)
    if tile_mode != "simulator" and atomics_in_loops is not None:
        (program,) = launches(norm_in_two_passes, *args, grid=(blocks,))
        inner = [call for call in program.calls_of(Atomic) if loops_around(call.parent)]
        assert len(inner) == atomics_in_loops


def test_an_output_s_gradient_is_staged_only_if_blocks_repeat_tiles(compiler):
    @ct.kernel
    def twice(a, b, out, TM: Size, TN: Size, TK: Size):
        i, j = ct.bid(0) // 2, ct.bid(1)
        out.tiled_view((TM, TN)).atomic_store_add((i, j), product(a, b, i, j, TM, TN, TK))

    assert len(launches(persistent, *operands(), grid=(4,))) == 2
    assert len(launches(twice, *operands(), grid=(6, 2))) == 3
    check_derivatives(twice, *operands(), grid=(6, 2), accumulate=False)


def test_a_product_that_skips_a_row_of_tiles():
    @ct.kernel
    def skips(a, b, out, TM: Size, TN: Size, TK: Size):
        i, j = ct.bid(0), ct.bid(1)
        if i == 1:
            return
        ct.store(out, (i, j), product(a, b, i, j, TM, TN, TK))

    check_derivatives(skips, *operands(), grid=(3, 2), accumulate=False)


def test_tiles_that_no_block_reads_may_hold_anything():
    a, b = normal(32, 8), normal(8, 64)
    a[16:] = math.nan
    problem = Problem(returns_early, (a, b, Out(32, 64), *TILE), (1, 2))
    _, found = problem.vjp(problem.forward(problem.inputs), [given := normal(32, 64)])
    torch.testing.assert_close(found, a[:16].T @ given[:16])


def test_a_wider_tile_stays_within_what_the_loop_reached():
    @ct.kernel
    def of_a_chunk(a, b, out, start, steps):
        i, j, total = ct.bid(0), ct.bid(1), ct.zeros((4, 16), ct.float64)
        for k in range(steps):
            left = load(a.slice(1, start, start + 16), (i, k), (4, 4))
            total = ct.mma(left, load(b, (k, j), (4, 16)), total)
        ct.store(out, (i, j), total)

    b, out, room = normal(16, 32), ct.Dual(normal(8, 32), normal(8, 32)), normal(9, 40).fill_(7)
    a = ct.Dual(normal(8, 20), room[:8, :20], accumulate=False)
    ct.vjp(of_a_chunk)[2, 2](a, b, out, 16, 1)
    torch.testing.assert_close(a.gradient[:, 16:], out.gradient @ b[:4].T)
    assert (room[:, 20:] == 7).all()


@pytest.mark.parametrize("slope", [0, 0.125])
def test_a_stored_sum_and_its_stored_activation(slope):
    @ct.kernel
    def rectified(a, b, kept, out):
        i, j = ct.bid(0), ct.bid(1)
        total = product(a, b, i, j, 16, 16, 16)
        ct.store(kept, (i, j), total.astype(kept.dtype))
        ct.store(out, (i, j), ct.maximum(total, slope * total).astype(out.dtype))

    a, b, given = (normal(32, 32, dtype=torch.float16) for _ in range(3))
    args = a, Constant(b), Constant(normal(32, 32).float()), Out(32, 32, dtype=torch.float16)
    problem = Problem(rectified, args, (2, 2))
    (found,) = problem.vjp(problem.forward(problem.inputs), [given], accumulate=False)
    exact = (given * torch.where(a.double() @ b.double() > 0, 1, slope)).double() @ b.double().T
    assert (found - exact).norm() < 2 * torch.finfo(torch.float16).eps * exact.norm()


@pytest.mark.parametrize("weights", [torch.float32, torch.int8, torch.bool])
def test_a_rescaled_float16_product_whose_output_s_gradient_is_large(weights):
    @ct.kernel
    def gated(p, gates, v, out):
        total, gate = ct.zeros((16, 16), ct.float32), load(gates, (0, 0), (16, 1))
        for k in range(ct.cdiv(p.shape[1], 16)):
            left = load(p, (0, k), (16, 16)).astype(ct.float16)
            total = ct.mma(left, load(v, (k, 0), (16, 16)), total * gate)
        ct.store(out, (0, 0), (total * (gate / 512)).astype(out.dtype))

    p, v = (normal(16, 32) > 0).to(weights), normal(32, 16).half()
    for dtype, size in ((torch.float32, 1e5), (torch.float16, 1e3)):
        args = Constant(p), Constant(normal(16, 1).float().fill_(0.5)), v, Out(16, 16, dtype=dtype)
        problem, given = Problem(gated, args, (1,)), (size * normal(16, 16)).to(dtype)
        (found,) = problem.vjp(problem.forward(problem.inputs), [given], accumulate=False)
        exact = p.double().T @ given.double() / 1024
        exact[:16] /= 2
        assert (found - exact).norm() < 2 * torch.finfo(torch.float16).eps * exact.norm()


def test_indices_that_are_spelled_out_need_no_atomics(compiler):
    @ct.kernel
    def by_offsets(x, out, N: Size):
        for start in range(0, N, 16):
            index = ct.bid(0) * N + start + ct.arange(16)
            ct.scatter(out, index, ct.exp(ct.gather(x, index)))

    assert count(launches(by_offsets, normal(128), Out(128), 64), Atomic) == [0]


def test_a_carried_index_needs_no_tape_and_no_atomics(tile_mode):
    @ct.kernel
    def advances(x, out):
        index = ct.bid(0) * 64 + ct.arange(16)
        for _ in range(0, 64, 16):
            ct.scatter(out, index, ct.exp(ct.gather(x, index)))
            index += 16

    check_derivatives(advances, normal(128), Out(128), grid=(2,))
    if tile_mode != "simulator":
        (program,) = launches(advances, normal(128), Out(128))
        assert not program.calls_of(Atomic) and len(program.loops()) == 1


def test_a_loop_that_counts_down_from_the_block_s_id():
    @ct.kernel
    def looks_back(x, out):
        total = ct.zeros((4,), ct.float64)
        for j in range(ct.bid(0), -1, -1):
            total += load(x, (j,), (4,))
        ct.store(out, (ct.bid(0),), total)

    check_derivatives(looks_back, normal(12), Out(12), grid=(3,))


def test_an_address_that_a_loop_never_uses_is_not_written():
    @ct.kernel
    def repeats(x, counts, out):
        i, total = ct.bid(0), ct.zeros((4,), ct.float64)
        for k in range(counts[i]):
            total += load(x.slice(0, 4 * i, 4 * i + 4), (0,), (4,)) * k
        ct.store(out, (i,), total)

    counts, room = torch.tensor([3, 2, 0], dtype=torch.int32, device=DEVICE), normal(12).fill_(7)
    x, out = (
        ct.Dual(normal(8), room[:8], accumulate=False),
        ct.Dual(normal(12), normal(12).fill_(1)),
    )
    ct.vjp(repeats)[3](x, counts, out)
    assert room.tolist() == [3] * 4 + [1] * 4 + [7] * 4


def test_a_matmul_that_counts_in_elements_needs_no_atomics(compiler):
    @ct.kernel
    def by_offsets(a, b, out):
        row, column, total = 16 * ct.bid(0), 32 * ct.bid(1), ct.zeros((16, 32), a.dtype)
        for k in range(0, a.shape[1], 8):
            left = ct.load(a, offset=(row, k), shape=(16, 8), padding_mode=ZERO)
            total = ct.mma(left, load(b, (k // 8, ct.bid(1)), (8, 32)), total)
        ct.store(out, offset=(row, column), tile=total)

    args = normal(30, 21), normal(21, 40), Out(30, 40)
    check_derivatives(by_offsets, *args, grid=(2, 2))
    assert count(launches(by_offsets, *args, grid=(2, 2)), Atomic) == [0, 0]


def test_loops_over_a_filter_s_taps_need_no_atomics(compiler):
    @ct.kernel
    def blur(x, out):
        i, j, total = ct.bid(0), ct.bid(1), ct.zeros((4, 8), x.dtype)
        for down in range(-1, 2):
            for across in range(-1, 2):
                corner = 4 * i + down, 8 * j + across
                total += ct.load(x, offset=corner, shape=(4, 8), padding_mode=ZERO) * (down + 2)
        ct.store(out, (i, j), total)

    args = normal(7, 13), Out(7, 13)
    check_derivatives(blur, *args, grid=(2, 2))
    assert count(launches(blur, *args, grid=(2, 2)), Atomic) == [0]


def test_a_large_filter_that_is_not_linear_is_not_repeated_for_each_tap(compiler):
    @ct.kernel
    def dilates(x, out, TAPS: Size):
        top = ct.zeros((32,), x.dtype)
        for tap in ct.static_iter(range(TAPS)):
            corner = (32 * ct.bid(0) + tap,)
            top = ct.maximum(top, ct.load(x, offset=corner, shape=(32,), padding_mode=ZERO))
        ct.store(out, (ct.bid(0),), top)

    small, large = (launches(dilates, normal(64), Out(64), taps, grid=(2,)) for taps in (5, 40))
    assert (count(small, Atomic), count(large, Atomic)) == ([0], [40])


def test_a_long_tape_gives_up_spare_workers_before_it_falls_back_on_checkpoints(compiler):
    @ct.kernel
    def powers(x, out, steps):
        state = load(x, (ct.bid(0), 0), (64, 64))
        for _ in range(steps):
            state = ct.sin(state @ state)
        ct.store(out, (ct.bid(0), 0), state)

    def tape_for(steps):
        duals = [ct.Dual(normal(64, 64).float(), normal(64, 64)) for _ in range(2)]
        launch = ct.vjp(powers)._for_display((5000,), (*duals, steps))
        return launch._add_buffers(launch.plan())[0].popitem()[1].shape[:2]

    assert [tape_for(steps) for steps in (8, 128)] == [(8 * 132, 8), (512, 128)]


@pytest.mark.parametrize("steps", [1, 3], ids=["a shared weight", "a tape"])
def test_thread_code_sees_the_forward_grid(steps, compiler):
    @cuda.jit(device=True)
    def fill(tile):
        for i in range(cuda.threadIdx.x, tile.size, cuda.blockDim.x):
            tile[i] = 1 + cuda.blockIdx.x / 8 + cuda.blockIdx.y

    @ct.kernel
    def scales(x, w, out, STEPS: Size):
        (factor,) = ct.simt(fill, ct.zeros((64,), ct.float64))
        i = ct.bid(0) * 2 + ct.bid(1)
        tile = load(x, (i,), (64,)) * load(w, (0,), (64,)) * factor
        if STEPS > 1:
            for _ in range(STEPS):
                tile = ct.sin(tile)
        ct.store(out, (i,), tile)

    check_derivatives(scales, normal(640), normal(64), Out(640), steps, grid=(5, 2))


def test_a_periodic_stencil_whose_wrapped_elements_count_twice():
    @ct.kernel
    def with_a_loss(x, out, loss):
        wide = ct.load(
            x, offset=(8 * ct.bid(0) - 1,), shape=(10,), padding_mode=ct.PaddingMode.WRAP
        )
        tile = wide[:8] + wide[2:]
        ct.store(out, (ct.bid(0),), tile)
        ct.atomic_add(loss, 0, ct.sum(tile * tile))

    check_derivatives(with_a_loss, normal(12), Out(12), Out(1), grid=(2,))


def test_a_sum_too_long_to_become_a_grid_stays_a_loop(compiler):
    a, b = (normal(1).expand(shape) for shape in ((2, 8 * 66000), (8 * 66000, 2)))
    assert count(launches(plain, a, Constant(b), Out(2, 2), *TILE, grid=(1, 1)), Atomic) == [1]


def test_an_election_makes_no_gradient_s_product(tile_mode):
    @ct.kernel
    def permuted(a, b, rows, out):
        i, j = ct.bid(0), ct.bid(1)
        ct.store(out, (rows[i], j), product(a, b, i, j, 16, 16, 8))

    rows = torch.tensor([1, 0], dtype=torch.int32, device=DEVICE)
    args = normal(32, 24), normal(24, 32), rows, Out(32, 32)
    check_derivatives(permuted, *args, grid=(2, 2))
    if tile_mode != "simulator":
        assert count(launches(permuted, *args, grid=(2, 2)), Mma) == [1, 1, 1, 1]


def test_a_stored_activation_is_not_read_for_another_output():
    @ct.kernel
    def squashed(a, b, action, out):
        i, j = ct.bid(0), ct.bid(1)
        tile = ct.tanh(product(a, b, i, j, 16, 16, 16) / 2)
        ct.store(action, (i, j), tile.astype(action.dtype))
        ct.store(out, (i, j), ct.log(1.001 - tile * tile).astype(out.dtype))

    a, b, given, action = (normal(32, 32, dtype=torch.float16) for _ in range(4))
    args = a, Constant(b), Constant(action), Out(32, 32, dtype=torch.float16)
    problem, leaf = Problem(squashed, args, (2, 2)), a.double().requires_grad_()
    (found,) = problem.vjp(problem.forward(problem.inputs), [given], accumulate=False)
    (1.001 - (leaf @ b.double() / 2).tanh() ** 2).log().backward(given.double())
    assert (found - leaf.grad).norm() < 2 * torch.finfo(torch.float16).eps * leaf.grad.norm()


def test_a_stored_sum_is_not_read_if_thread_code_changes_it(compiler):
    @cuda.jit(device=True)
    def erase(array):
        array[0, 0] = 0

    @ct.kernel
    def erases_its_sum(a, b, kept, out):
        x = product(a, b, 0, 0, 4, 4, 4)
        ct.store(kept, (0, 0), x)
        ct.store(out, (0, 0), ct.sin(x))
        ct.simt(erase, kept)

    check_derivatives(erases_its_sum, normal(4, 8), normal(8, 4), Constant(normal(4, 4)), Out(4, 4))
