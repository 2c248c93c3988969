"""Derivatives of accesses: who adds to a gradient, and which store gets one."""

import numpy as np
import pytest
import torch
from derivatives import Constant, Out, check_derivatives, gradients, normal
from support import DEVICE, arranged

import numba_tile as ct

Mode = ct.PaddingMode


def integers(*numbers):
    return torch.tensor(numbers, dtype=torch.int32, device=DEVICE)


@ct.kernel
def weighted(x, w, out):
    i, j = ct.bid(0), ct.bid(1)
    tile = ct.sin(ct.load(x, (i, j), (2, 8))) * ct.load(w, (j,), (8,))
    ct.store(out, (i, j), tile.astype(out.dtype))


@pytest.mark.parametrize("accumulate", [True, False])
@pytest.mark.parametrize("grid", [(5, 3), (2, 1), (0, 3)], ids=["whole", "part", "empty"])
def test_a_weight_that_blocks_share(grid, accumulate):
    """The padding is undetermined, and so is NaN on a CPU."""
    args = normal(9, 21), normal(21), Out(9, 21)
    check_derivatives(weighted, *args, grid=grid, accumulate=accumulate)


@pytest.mark.parametrize("mode", [Mode.ZERO, Mode.EDGE, Mode.WRAP, Mode.REFLECT])
def test_a_halo(mode):
    @ct.kernel
    def stencil(x, out):
        i, j = ct.bid(0), ct.bid(1)
        u = ct.load(x, offset=(i * 4 - 1, j * 8 - 1), shape=(6, 10), padding_mode=mode)
        ct.store(out, (i, j), u[1:-1, 1:-1] * (u[:-2, 1:-1] + u[2:, 2:]) - u[1:-1, :-2])

    check_derivatives(stencil, normal(7, 13), Out(7, 13), grid=(2, 2), accumulate=False)


def test_views_of_arrays():
    @ct.kernel
    def views(x, out):
        i = ct.bid(0)
        part = ct.load(x[i, 1:, ::2].T, (0, 0), (4, 4), padding_mode=Mode.ZERO)
        ct.store(out[i, ::-1], (0, 0), part * part + x[i, 0, 3])

    check_derivatives(views, normal(3, 4, 7), Out(3, 4, 3), grid=(3,))


def test_a_gather_with_repeats_a_mask_and_a_padding():
    @ct.kernel
    def gathers(x, rows, out):
        index = ct.load(rows, (0,), (8,))
        found = ct.gather(x, index, mask=index != 2, padding_value=x[0] * 2)
        ct.store(out, (0,), found * found)

    check_derivatives(gathers, normal(5), integers(4, 4, 2, -1, 7, 0, 1, 4), Out(8))


def test_atomic_adds():
    @ct.kernel
    def adds(x, rows, out):
        i = ct.bid(0)
        ct.atomic_add(out, ct.load(rows, (0,), (4,)), ct.exp(ct.load(x, (i,), (4,))))

    check_derivatives(adds, normal(12), integers(1, 1, 9, 0), Out(3), grid=(3,))


@ct.kernel
def scatters(x, rows, out):
    i = ct.bid(0)
    ct.scatter(out, ct.load(rows, (i,), (64,)), 2 * ct.load(x, (i,), (64,)))


def test_only_the_store_that_counted_gets_the_gradient():
    x, out, grad_out = normal(192), normal(7), normal(7)
    rows, grad_x = torch.randint(0, 6, (192,), device=DEVICE), torch.zeros_like(x)
    scatters[3](x, rows, out)
    ct.vjp(scatters)[3](ct.Dual(x, grad_x), rows, ct.Dual(out, grad_out))
    torch.testing.assert_close(grad_x, 2 * grad_out[rows] * (out[rows] == 2 * x))


def test_a_tangent_stays_with_its_value():
    x, out, tangent = normal(192), normal(6), normal(6)
    rows = torch.arange(192, device=DEVICE) % 6
    ct.jvp(scatters)[3](ct.Dual(x, 5 * x), rows, ct.Dual(out, tangent))
    torch.testing.assert_close(tangent, 5 * out)


def test_blocks_that_all_store_the_same_count_once():
    @ct.kernel
    def everyone(x, total, out):
        tile = ct.load(x, (0,), (4,))
        ct.store(total, (0,), ct.sum(tile * tile))
        ct.store(out, (ct.bid(0),), tile)

    check_derivatives(everyone, normal(4), Out(1), Out(12), grid=(3,))


def test_a_later_store_replaces_an_earlier_one():
    @ct.kernel
    def overwrites(x, out):
        i = ct.bid(0)
        for k in range(3):
            ct.store(out, offset=(i, 2 * k), tile=ct.exp(ct.load(x, (i, k), (1, 4))))
        ct.store(out, (i, 3), ct.zeros((1, 1), ct.float64))

    check_derivatives(overwrites, normal(2, 12), Out(2, 8), grid=(2,))


def test_raw_memory():
    @ct.kernel
    def raw(x, out):
        offsets = ct.bid(0) * 4 + ct.arange(4)
        tile = x.get_raw_memory().load_offset(offsets, mask=offsets < 10)
        out.get_raw_memory().store_offset(offsets, tile * tile, mask=offsets < 10)

    check_derivatives(raw, normal(2, 5), Out(2, 5), grid=(3,))
    x, out = normal(2, 5), normal(2, 5)
    with pytest.raises(ct.TileValueError, match="needs the same strides"):
        ct.vjp(raw)[3](ct.Dual(x, normal(5, 2).T), ct.Dual(out, normal(2, 5)))
    repeated = (normal(10).expand(3, 10) for _ in range(2))
    with pytest.raises(ct.TileValueError, match="may be the same element"):
        ct.vjp(raw)[3](ct.Dual(*repeated), ct.Dual(out, normal(2, 5)))


def test_an_array_without_dual_is_a_constant():
    x, w = normal(9, 21), normal(21)
    (grad_w,) = gradients(weighted, Constant(x), w, Out(9, 21), grid=(5, 3))
    torch.testing.assert_close(grad_w, x.sin().sum(0))


@pytest.mark.parametrize("how", ["transposed", "strided"])
def test_gradients_with_any_strides(how):
    x, w, out = normal(9, 21), normal(21), normal(9, 21)
    grad_x, grad_out = arranged(normal(9, 21), how), normal(21).expand(9, 21)
    duals = ct.Dual(x, grad_x, accumulate=False), w, ct.Dual(out, grad_out)
    ct.vjp(weighted)[2, 3](*duals)
    torch.testing.assert_close(grad_x[:4], (x.cos() * w * grad_out)[:4])
    assert not grad_x[4:].any()


def test_one_array_passed_twice():
    @ct.kernel
    def mirrored(x, y, out):
        i = ct.bid(0)
        ct.store(out, (i,), ct.load(x, (i,), (4,)) * ct.load(y, (3 - i,), (4,)))

    x, grad_x, out, grad_out = (normal(16) for _ in range(4))
    dual = ct.Dual(x, grad_x, accumulate=False)
    ct.vjp(mirrored)[4](dual, dual, ct.Dual(out, grad_out))
    other = x.view(4, 4).flip(0).flatten()
    torch.testing.assert_close(grad_x, other * (grad_out + grad_out.view(4, 4).flip(0).flatten()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_shared_gradient_of_16_bits_is_summed_in_float32(dtype):
    """Past 2,048, or 256 for bfloat16, adding 1 to a sum of 16 bits would change nothing."""

    @ct.kernel
    def looks_up(table, rows, out):
        i = ct.bid(0)
        ct.store(out, (i,), ct.gather(table, ct.load(rows, (i,), (1024,))))

    rows = torch.zeros(4096, dtype=torch.int32, device=DEVICE)
    table, out = torch.ones(2, dtype=dtype, device=DEVICE), torch.ones_like(rows, dtype=dtype)
    grad = torch.full_like(table, 64)
    ct.vjp(looks_up)[4](ct.Dual(table, grad), rows, ct.Dual(out, out.clone()))
    assert grad.tolist() == [4160, 64]


def test_complex_arrays_whose_gradients_lie_differently():
    @ct.kernel
    def squares(z, out):
        tile = ct.load(z, (0, 0), (4, 4))
        ct.store(out, (0, 0), tile * tile)

    z, out, grad_z, grad_out = (normal(3, 3, dtype=torch.complex128) for _ in range(4))
    ct.vjp(squares)[1](ct.Dual(z, grad_z.T, accumulate=False), ct.Dual(out, grad_out))
    torch.testing.assert_close(grad_z.T, 2 * z.conj() * grad_out)


@pytest.mark.filterwarnings("ignore:Host array used")
def test_numpy_arrays_are_copied_and_brought_back():
    x, w, out = np.ones((2, 8)), np.full(8, 3.0), np.zeros((2, 8))
    grad_x = np.ones((2, 8))
    ct.vjp(weighted)[1, 1](ct.Dual(x, grad_x), w, ct.Dual(out, np.ones((2, 8))))
    np.testing.assert_allclose(grad_x, 1 + 3 * np.cos(x))


TAPS = np.linspace(-1, 1, 8)


def test_a_constant_table_that_is_indexed_at_run_time():
    @ct.kernel
    def kernel(x, codes, out):
        total = ct.load(x, (0,), (4,)) * TAPS[ct.load(codes, (0,), (4,))]
        for k in range(3):
            total += ct.sin(ct.load(x, offset=(k,), shape=(4,))) * TAPS[k]
        ct.store(out, (0,), total * ct.load(TAPS, (ct.bid(0),), (4,)))

    check_derivatives(kernel, normal(6), integers(7, 0, 3, 3), Out(4))


def test_parameters_may_have_the_names_of_temporary_arrays():
    @ct.kernel
    def kernel(x, out, tape):
        tile = ct.load(x, (0,), (4,))
        for _ in range(tape[0]):
            tile = ct.sin(tile)
        ct.store(out, (0,), tile)

    check_derivatives(kernel, normal(4), Out(4), (3, 0))


@ct.kernel
def loss_of_a_row(logits, labels, losses):
    i = ct.bid(0)
    row = ct.load(logits, (i, 0), (1, 16), padding_mode=Mode.NEG_INF)
    total = ct.sum(ct.exp(row.astype(losses.dtype)))
    ct.store(losses, (i,), ct.log(total) - ct.gather(logits, (i, labels[i])))


@ct.kernel
def loss_in_a_loop(logits, labels, losses):
    i, total = ct.bid(0), ct.zeros((), losses.dtype)
    chosen = ct.load(logits, (i, labels[i]), (), padding_mode=Mode.ZERO)
    for k in range(4):
        piece = ct.load(logits, (i, k), (1, 4), padding_mode=Mode.NEG_INF)
        total += ct.sum(ct.exp(piece.astype(losses.dtype)))
    ct.store(losses, (i,), ct.log(total) - chosen)


@ct.kernel
def losses_of_two_rows(logits, labels, losses):
    i = ct.bid(0)
    rows = ct.load(logits, (i, 0), (2, 16), padding_mode=Mode.NEG_INF)
    totals = ct.sum(ct.exp(rows.astype(losses.dtype)), 1)
    chosen = ct.gather(logits, (2 * i + ct.arange(2), ct.load(labels, (i,), (2,))))
    ct.store(losses, (i,), ct.log(totals) - chosen)


@ct.kernel
def losses_by_gathers(logits, labels, losses):
    rows, columns = 2 * ct.bid(0) + ct.arange(2), ct.arange(16)
    tile = ct.gather(logits, (rows[:, None], columns), mask=columns != 12, padding_value=-np.inf)
    totals = ct.sum(ct.exp(tile.astype(losses.dtype)), 1)
    ct.scatter(losses, rows, ct.log(totals) - ct.gather(logits, (rows, ct.gather(labels, rows))))


LOSSES = pytest.mark.parametrize(
    "kernel", [loss_of_a_row, loss_in_a_loop, losses_of_two_rows, losses_by_gathers]
)


@LOSSES
@pytest.mark.parametrize("accumulate", [True, False])
@pytest.mark.parametrize("width", [13, 20])
def test_an_element_that_may_be_inside_a_loaded_tile(kernel, width, accumulate):
    args = normal(5, width), integers(0, 12, 18, -100, 5), Out(5)
    check_derivatives(kernel, *args, grid=(5,), accumulate=accumulate)


@LOSSES
def test_a_label_s_gradient_is_rounded_only_once(kernel):
    logits = torch.tensor([[0, 10, 0, 0]] * 2, dtype=torch.bfloat16, device=DEVICE)
    args = logits, integers(1, 1), Out(2, dtype=torch.float32)
    (found,) = gradients(kernel, *args, grid=(2,), accumulate=False)
    expected = logits.double().softmax(1) - (logits > 0).double()
    torch.testing.assert_close(found.double(), expected, rtol=2**-7, atol=0)
