"""Complex arrays and scalars, from the launch's arguments to memory and back."""

import re

import numpy as np
import pytest
import torch
from support import DEVICE

import numba_tile as ct

DTYPES = [torch.complex64, torch.complex128]
VIEWS = {
    "rows": lambda x: x[:7, :13],
    "columns": lambda x: x.T[:7, :13],
    "scattered": lambda x: x[1:15:2, :26:2],
}


def numbers(*shape, dtype=torch.complex64):
    """Small whole parts, whose sums and products are exact."""
    real, imag = torch.randint(-9, 10, (2, *shape), device=DEVICE)
    return (real + 1j * imag).to(dtype)


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@ct.kernel
def multiply_add(x, y, out, scale):
    index = ct.bid(0), ct.bid(1)
    a, b = ct.load(x, index, (4, 8)), ct.load(y, index, (4, 8))
    ct.store(out, index, a * b - scale * a + 2j)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_arrays_of_any_strides(dtype, view):
    x, y, whole = view(numbers(27, 27, dtype=dtype)), numbers(7, 13), numbers(27, 27, dtype=dtype)
    expected = whole.clone()
    view(expected)[...] = x * y - (0.5 - 3j) * x + 2j
    multiply_add[2, 2](x, y, view(whole), 0.5 - 3j)
    assert_equal(whole, expected)


def test_numpy_arrays_and_scalars():
    x, out = numbers(13, 7).cpu().numpy().T[::-1], np.zeros((7, 13), np.complex64)
    multiply_add[2, 2](x, x.real, out, np.complex64(1 + 1j))
    np.testing.assert_array_equal(out, x * x.real - (1 + 1j) * x + 2j)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_every_kind_of_access(view):
    @ct.kernel
    def kernel(x, outs, sizes):
        transposed, padded, sliced, gathered, scattered, added, one = outs
        ct.store(transposed, (0, 0), ct.load(x, (0, 0), (13, 7), order="F"))
        tile = ct.load(x, (1, 1), (4, 8), padding_mode=ct.PaddingMode.ZERO)
        ct.store(padded, (0, 0), tile, order=(1, 0))
        ct.store(sliced, (0, 0), ct.load(x.slice(0, 2, 5).slice(-1, 3, 8), (0, 0), (3, 5)))
        at = ct.arange(8, dtype=ct.int32)
        row = ct.gather(x, (at, 2 * at - 2), padding_value=7j)
        ct.store(gathered, 0, row)
        ct.scatter(scattered, 7 - at, row, mask=at != 2)
        ct.atomic_add(added, at % 2, row)
        ct.store(one, 0, ct.load(x, (6, 12), ()))
        facts = (*x.shape, *x.strides, x.ndim, ct.num_tiles(x, 1, (4, 4)))
        ct.store(sizes, 0, ct.astile(facts, dtype=ct.int32))

    x, sizes = view(numbers(27, 27)), torch.zeros(6, dtype=torch.int32, device=DEVICE)
    shapes = (13, 7), (8, 4), (3, 5), (8,), (8,), (2,), (1,)
    outs = tuple(x.new_zeros(shape) for shape in shapes)
    kernel[1](x, outs, sizes)
    row = x.new_tensor([7j, *(x[i, 2 * i - 2] for i in range(1, 7)), 7j])
    padded = x.new_zeros(4, 8)
    padded[:3, :5] = x[4:, 8:]
    masked = row * (torch.arange(8, device=DEVICE) != 2)
    wanted = x.T, padded.T, x[2:5, 3:8], row, masked.flip(0), row.view(4, 2).sum(0), x[6, 12:]
    assert_equal(outs, wanted)
    assert sizes.tolist() == [7, 13, *x.stride(), 2, 4]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_padding_repeats_whole_numbers(view):
    @ct.kernel
    def kernel(x, out):
        out[0] = ct.load(x, offset=(-9, -2), shape=(20, 18), padding_mode=ct.PaddingMode.EDGE)
        out[1] = ct.load(x, offset=(-9, -2), shape=(20, 18), padding_mode=ct.PaddingMode.REFLECT)

    x, out = view(numbers(27, 27)), numbers(2, 20, 18)
    kernel[1](x, out)
    expected = [np.pad(x.cpu().numpy(), ((9, 4), (2, 3)), mode) for mode in ("edge", "reflect")]
    np.testing.assert_array_equal(out.cpu().numpy(), expected)


def test_loops_and_branches_carry_complex_values():
    @ct.kernel
    def kernel(x, y, out, n, step: ct.Constant[complex]):
        total, power = ct.zeros((2, 3), ct.complex128), 1 + 0j
        for i in range(n):
            source = x if i % 2 else y
            total += power * ct.load(source, (i, 0), (2, 3))
            power = power * step if i else 1 + 0.1j
            if i == 3:
                break
        ct.store(out, (0, 0), ct.transpose(total.reshape((3, 2))[::-1]))

    x, y, out = (numbers(rows, 3, dtype=torch.complex128) for rows in (10, 10, 2))
    kernel[1](x, y, out, 5, 0.3j)
    powers = 1, 1 + 0.1j, (1 + 0.1j) * 0.3j, (1 + 0.1j) * 0.3j * 0.3j
    total = sum(p * (x if i % 2 else y)[2 * i : 2 * i + 2] for i, p in enumerate(powers))
    torch.testing.assert_close(out, total.view(3, 2).flip(0).T, rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize("transposed", [False, True])
def test_contiguous_rows_move_sixteen_bytes_at_a_time(compiler, transposed):
    @ct.kernel
    def kernel(x, out):
        z = ct.load(x, (ct.bid(0), 0), (32, 32))
        ct.store(out, (ct.bid(0), 0), z * z)

    x, out = (numbers(64, 64).T if transposed else numbers(64, 64) for _ in range(2))
    compiled = kernel.compile(x, out, target="sm_90")
    accesses = re.findall(r"(?:ld|st)\.global\S+", compiled.ptx)
    assert accesses and all(".v4." in access for access in accesses)
    assert compiled.shared_bytes == 0 and "shfl" not in compiled.ptx


def test_a_lazily_conjugated_tensor_is_refused():
    x = numbers(7, 13)
    with pytest.raises(ct.TileTypeError, match="resolve_conj"):
        multiply_add[2, 2](x.conj(), x, x.clone(), 1j)
