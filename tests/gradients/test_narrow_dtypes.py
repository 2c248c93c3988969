"""Derivatives in narrow dtypes, against PyTorch's in float64 of the same inputs.

A rounding to a dtype changes a number by at most its `unit` times the number. Each test counts the
roundings on the way to a term, and allows that many units of the sum of the terms' sizes.
"""

import pytest
import torch
from derivatives import Out, Problem, gradients, normal, random_like
from support import DEVICE

import numba_tile as ct

ZERO = ct.PaddingMode.ZERO
UNITS = {ct.float16: 2**-11, ct.tfloat32: 2**-11, ct.bfloat16: 2**-8, ct.float32: 2**-24}
FLOAT8 = [ct.float8_e4m3fn, ct.float8_e5m2]
TINY = 2**-24  # the spacing of float16's subnormal numbers


def both_directions(kernel, args, grid, tangents, cotangent):
    """The output's tangent, and then each input's gradient."""
    problem = Problem(kernel, args, grid)
    outputs, pushed = problem.jvp(tangents)
    return [*pushed, *problem.vjp(outputs, [cotangent], accumulate=False)]


def by_pytorch(function, inputs, tangents, cotangent):
    inputs, tangents = (tuple(x.double() for x in each) for each in (inputs, tangents))
    pulled = torch.func.vjp(function, *inputs)[1](cotangent.double())
    return [torch.func.jvp(function, inputs, tangents)[1], *pulled]


def assert_within(found, expected, sizes, error):
    for ours, theirs, size in zip(found, expected, sizes, strict=True):
        excess = (ours.double() - theirs).abs() - error * size.abs() - TINY
        assert excess.max() <= 0 < theirs.abs().max()


@pytest.fixture
def needs_capability(monkeypatch):
    def require(major, minor):
        if DEVICE == "cuda" and torch.cuda.get_device_capability() < (major, minor):
            pytest.skip(f"needs sm_{major}{minor}")
        if DEVICE == "cpu" and major > 9:
            monkeypatch.setenv("NUMBA_TILE_ARCH", f"sm_{major}{minor}")

    return require


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_arithmetic_in_16_bits(dtype):
    """A slope is `exp(x)` as it was rounded. The derivative is rounded once more, to be stored."""

    @ct.kernel
    def scaled(x, w, out):
        index = ct.bid(0), 0
        ct.store(out, index, ct.exp(ct.load(x, index, (3, 12))) * ct.load(w, (0,), (12,)))

    inputs = [normal(20, 10, dtype=dtype), normal(10, dtype=dtype)]
    directions = list(map(random_like, inputs)), random_like(inputs[0])
    found = both_directions(scaled, [*inputs, Out(20, 10, dtype=dtype)], (7,), *directions)
    function = lambda x, w: x.exp() * w
    sizes = [inputs[0], inputs[1].abs()], [x.abs() for x in directions[0]], directions[1].abs()
    error = 2 * torch.finfo(dtype).eps / 2 + 32 * UNITS[ct.float32]
    expected = by_pytorch(function, inputs, *directions)
    assert_within(found, expected, by_pytorch(function, *sizes), error)


@pytest.mark.parametrize("source", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("dtype", [*UNITS, *FLOAT8, ct.float4_e2m1fn, ct.float8_e8m0fnu], ids=str)
def test_a_cast_passes_a_derivative_on_in_float32(source, dtype, needs_capability):
    needs_capability(*(8, 0) if dtype in UNITS else (8, 9) if dtype in FLOAT8 else (10, 0))

    @ct.kernel
    def round_trip(x, out):
        ct.store(out, (0,), ct.load(x, (0,), (12,)).astype(dtype).astype(out.dtype))

    x, tangent, cotangent = (normal(10, dtype=source) for _ in range(3))
    args = [x.abs(), Out(10, dtype=source)]
    found = both_directions(round_trip, args, (1,), [tangent], cotangent)
    expected = [each.float().to(source) for each in (tangent, cotangent)]
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def eighths(*shape):
    """Every dtype from fp8 up holds these exactly, so the forward kernel rounds no operand."""
    return torch.randint(-7, 8, shape, device=DEVICE) / 8


def check_product(kernel, function, inputs, grid, unit, shape):
    """A term has one operand that was rounded to `unit`, and is then summed in float32."""
    directions = list(map(random_like, inputs)), normal(*shape, dtype=torch.float32)
    found = both_directions(kernel, [*inputs, Out(*shape, dtype=torch.float32)], grid, *directions)
    sizes = [x.abs() for x in inputs], [x.abs() for x in directions[0]], directions[1].abs()
    error = unit + 2 * max(*shape, *inputs[0].shape) * UNITS[ct.float32]
    expected = by_pytorch(function, inputs, *directions)
    assert_within(found, expected, by_pytorch(function, *sizes), error)


@pytest.mark.parametrize(
    ("left", "right"), [*((dtype, dtype) for dtype in [*UNITS, *FLOAT8]), FLOAT8], ids=str
)
def test_products(left, right, needs_capability):
    """Beside fp8, a derivative is rounded to bfloat16."""
    needs_capability(8, 9 * (left in FLOAT8))

    @ct.kernel
    def matmul(a, b, out):
        i, j, total = ct.bid(0), ct.bid(1), ct.zeros((64, 32), ct.float32)
        for k in range(ct.cdiv(a.shape[1], 32)):
            x = ct.load(a, (i, k), (64, 32), padding_mode=ZERO).astype(left)
            y = ct.load(b, (k, j), (32, 32), padding_mode=ZERO).astype(right)
            total = ct.mma(x, y, total)
        ct.store(out, (i, j), total)

    inputs, unit = [eighths(70, 50), eighths(50, 40)], UNITS.get(left, UNITS[ct.bfloat16])
    check_product(matmul, torch.matmul, inputs, (2, 2), unit, (70, 40))


def test_a_scaled_product(needs_capability):
    needs_capability(10, 0)

    @ct.kernel
    def scaled(a, a_scale, b, b_scale, out):
        x = ct.load(a, (0, 0), (16, 64)).astype(ct.float8_e4m3fn)
        y = ct.load(b, (0, 0), (64, 8)).astype(ct.float8_e4m3fn)
        x_scale = ct.load(a_scale, (0, 0), (16, 2)).astype(ct.float8_e8m0fnu)
        y_scale = ct.load(b_scale, (0, 0), (2, 8)).astype(ct.float8_e8m0fnu)
        total = ct.zeros((16, 8), ct.float32)
        ct.store(out, (0, 0), ct.mma_scaled(x, x_scale, y, y_scale, total))

    def function(a, a_scale, b, b_scale):
        return a * a_scale.repeat_interleave(32, 1) @ (b * b_scale.repeat_interleave(32, 0))

    a_scale, b_scale = (2 ** (4 * eighths(*shape)).round() for shape in ((16, 2), (2, 8)))
    inputs = [eighths(16, 64), a_scale, eighths(64, 8), b_scale]
    check_product(scaled, function, inputs, (1,), UNITS[ct.bfloat16], (16, 8))


def test_an_array_of_fp8_with_a_wider_gradient(needs_capability):
    needs_capability(8, 9)

    @ct.kernel
    def squares(x, out):
        ct.store(out, (0,), ct.load(x, (0,), (12,)).astype(ct.float32) ** 2)

    x, (gradient, out, cotangent) = eighths(10), (eighths(10) for _ in range(3))
    narrow = ct.Dual(x.to(torch.float8_e4m3fn), gradient, accumulate=False)
    ct.vjp(squares)[1](narrow, ct.Dual(out, cotangent))
    assert torch.equal(gradient, 2 * x * cotangent)


def test_the_gradient_of_an_fp8_result_reaches_its_rule_unrounded(needs_capability):
    needs_capability(8, 9)

    @ct.custom_vjp
    def quantise(x):
        return x.astype(ct.float8_e4m3fn)

    quantise.defvjp(lambda x: (quantise(x), None), lambda _, gradient: (gradient,))

    @ct.kernel
    def kernel(x, out):
        ct.store(out, (0,), quantise(ct.load(x, (0,), (4,))).astype(ct.float32) * 2.0**-20)

    x = normal(4, dtype=torch.float32)
    (found,) = gradients(kernel, x, Out(4, dtype=x.dtype), accumulate=False)
    assert found.tolist() == [2.0**-20] * 4
