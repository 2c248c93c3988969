"""gradcheck of every kernel in the gallery, from its own source with float64 for float32."""

import re
from pathlib import Path

import pytest
import torch
from derivatives import Out, gradcheck, is_sampled, normal
from support import DEVICE, integers, load_module

GALLERY = Path(__file__).parents[2] / "examples/gallery"
SOURCES = {
    name: path.read_text()
    for path in sorted(GALLERY.glob("*.py"))
    for name in re.findall(r"@ct\.kernel.*\ndef (\w+)", path.read_text())
}
COMPLEX = torch.complex128


def in_float64(source):
    """The options that only float32 has are dropped. They change nothing but the rounding."""
    source = re.sub(r", (flush_to_zero=True|rounding_mode=ct.RoundingMode.APPROX)", "", source)
    return re.sub(r"\b(ct|np)\.t?float32\b", r"\1.float64", source)


def whole(*numbers):
    return torch.tensor(numbers, dtype=torch.int32, device=DEVICE)


def attention(queries, keys, *constants):
    arrays = normal(2, queries, 3), normal(2, keys, 3), normal(2, keys, 3), Out(2, queries, 3)
    return (2, 2), *arrays, 0.6, 3, *constants


def attention_backward(grid, outputs):
    inputs = *(normal(2, 6, 3) for _ in range(4)), normal(2, 6), normal(2, 6)
    return grid, *inputs, *[Out(2, 6, 3)] * outputs, 0.6, 3, 3, 2, True


def matmul(*bias, parts=()):
    return (3, 2, *parts), normal(7, 13), normal(13, 9), *bias, Out(7, 9), 3, 5, 6


def fourier(*spectrum):
    return (2,), normal(5, 64, dtype=COMPLEX), *spectrum, Out(5, 64, dtype=COMPLEX), 3, 64


def images():
    return normal(1, 3, 4, 4), normal(2, 3, 3, 4)


# The grid and the arguments. Sizes are ragged wherever the kernel allows it.
LAUNCHES = {
    "add": lambda: ((3,), normal(13), normal(13), Out(13), 6),
    "attention": lambda: attention(6, 6, 3, 2, True),
    "attention_plain": lambda: attention(5, 9, 3, 3),
    "numpy_attention": lambda: attention(5, 9, 3, 3),
    "attention_delta": lambda: ((2, 2), normal(2, 5, 3), normal(2, 5, 3), Out(2, 5), 3, 3),
    "attention_dk_dv": lambda: attention_backward((3, 2), 2),
    "attention_dq": lambda: attention_backward((2, 2), 1),
    "attention_backward_atomic": lambda: attention_backward((3, 2), 3),
    "convolution": lambda: ((2, 1), *images(), Out(12, 2), 7, 3, 3),
    "convolution_by_patches": lambda: ((2, 1, 1), *images(), Out(1, 3, 4, 2), 2, 5, 3, 3),
    "cross_entropy": lambda: ((3,), normal(3, 10), whole(9, 0, 4), Out(3), Out(3, 10), 12),
    "cumsum": lambda: ((3,), normal(3, 10), Out(3, 10), 12),
    "dropout": lambda: ((3,), normal(31), Out(31), 1234, 0.25, 12),
    "fft": fourier,
    "fft_convolution": lambda: fourier(normal(64, dtype=COMPLEX)),
    "real_fft_convolution": lambda: ((2,), normal(5, 8), normal(8, dtype=COMPLEX), Out(5, 8), 2, 8),
    "filter_2d": lambda: ((2, 2), normal(7, 9), normal(3, 3), Out(5, 7), 3, 3, 5),
    "gather_rows": lambda: ((2,), normal(4, 6), whole(3, 0, 3, 1, 3), Out(5, 6), 3, 6),
    "layer_norm": lambda: ((3,), normal(3, 10), normal(10), normal(10), Out(3, 10), 1e-5, 12),
    "linear_recurrence": lambda: ((3,), normal(3, 10), normal(3, 10), Out(3, 10), 12),
    "swiglu": lambda: ((3,), normal(13), normal(13), Out(13), 6),
    "matmul": matmul,
    "matmul_float32": matmul,
    "matmul_bias_gelu": lambda: matmul(normal(9)),
    "matmul_split_k": lambda: matmul(parts=(2,)),
    "matmul_block_scaled": lambda: (
        *((2, 2), normal(5, 140) / 4, normal(5, 2), normal(7, 140), normal(1, 2)),
        *(Out(5, 7), 3, 4),
    ),
    "matmul_grouped": lambda: (
        *((6, 2), normal(9, 7), normal(3, 4, 7), whole(5, 0, 4)),
        *(Out(9, 4), 3, 3, 3, 5),
    ),
    "matmul_int4": lambda: (
        *((2, 2), normal(5, 140) / 64, integers(7, 70, dtype=torch.uint8, high=256), normal(7, 2)),
        *(Out(5, 7), 3, 4, 128),
    ),
    "numpy_rms_norm": lambda: ((3,), normal(3, 10), normal(10), Out(3, 10), 1e-5, 10),
    "rms_norm": lambda: ((3,), normal(3, 10), normal(10), Out(3, 10), 1e-5, 12),
    "rope": lambda: ((2, 2), normal(2, 5, 6), normal(2, 3), normal(2, 3), Out(2, 5, 6), 3, 6),
    "softmax": lambda: ((3,), normal(3, 10), Out(3, 10), 12),
    "numpy_softmax": lambda: ((3,), normal(3, 10), Out(3, 10), 12),
    "softmax_in_two_passes": lambda: ((3,), normal(3, 20), Out(3, 20), 6),
    "solve": lambda: ((2,), normal(5, 3, 3), normal(5, 3), Out(5, 3), 3, 3),
    "sort_rows": lambda: ((2,), normal(5, 10), Out(5, 10), 3, 10),
    "stencil_3d": lambda: ((2, 2, 2), normal(5, 6, 9), Out(3, 4, 7), 0.1, 2, 3, 5),
    "stencil_periodic": lambda: ((2, 2), normal(5, 7), Out(5, 7), 0.1, 3, 5),
    "top_of_rows": lambda: ((2,), normal(5, 10), Out(5, 3), Out(5, 3, dtype=torch.int32), 3, 3, 10),
    "transpose": lambda: ((2, 2), normal(5, 7), Out(7, 5), 3, 5),
}
NOT_DIFFERENTIABLE = {"histogram": "Its only output is counts, which are integers."}


def test_no_kernel_is_forgotten():
    assert sorted(SOURCES) == sorted([*LAUNCHES, *NOT_DIFFERENTIABLE])


@pytest.mark.parametrize("name", LAUNCHES)
def test_kernel(name, tmp_path):
    kernel = getattr(load_module(tmp_path, in_float64(SOURCES[name])), name)
    grid, *args = LAUNCHES[name]()
    gradcheck(kernel, *args, grid=grid, in_full=is_sampled(name, share=0.2))
