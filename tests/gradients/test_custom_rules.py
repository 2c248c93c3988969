"""`stop_gradient` and `custom_vjp`, and the rules for masked lanes and ties."""

import dataclasses
import math

import pytest
import torch
from derivatives import Constant, Out, Problem, check_derivatives, gradients, normal
from numba import cuda
from support import DEVICE

import numba_tile as ct


def applying(function, **options):
    @ct.kernel
    def kernel(x, w, out):
        tiles = ct.load(x, (0, 0), (4, 8), **options), ct.load(w, (0, 0), (4, 8), **options)
        ct.store(out, (0, 0), function(tiles[0], tiles[1]))

    return kernel


def check(function, reference, x=None, w=None, **options):
    x, w = (normal(4, 8) if each is None else each for each in (x, w))
    found = gradients(applying(function, **options), x, w, Out(*x.shape))
    leaves = [each.clone().requires_grad_() for each in (x, w)]
    expected = torch.autograd.grad(reference(*leaves).sum(), leaves, materialize_grads=True)
    torch.testing.assert_close(found, list(expected))


def test_stop_gradient():
    check(lambda x, w: x * ct.stop_gradient((x * w, 2))[0], lambda x, w: x * (x * w).detach())


def test_stop_gradient_in_the_function_of_a_scan():
    def scanned(x, w):
        return ct.scan(x, 1, lambda a, b: ct.stop_gradient(a) + b, 0.0) * w

    check(scanned, lambda x, w: (x + (x.cumsum(1) - x).detach()) * w)


@cuda.jit(device=True)
def cube(x):
    return x * x * x


@ct.custom_vjp
def scaled_cube(x, w, scale=2):
    return ct.map(cube, x) * w * scale, x


def scaled_cube_backward(saved, cotangents):
    (x, w, scale), (of_cube, of_x) = saved, cotangents
    slope = ct.zeros(x.shape, x.dtype)
    for _ in range(ct.num_blocks(0) + 2):
        slope += x * x
    return of_cube * slope * w * scale + of_x, of_cube * ct.map(cube, x) * scale, None


scaled_cube.defvjp(
    lambda x, w, scale: ((ct.map(cube, x) * w * scale, x), (x, w, scale)), scaled_cube_backward
)


def test_a_custom_rule_in_a_loop_that_runs_backwards():
    def repeated(x, w, cubed, sin):
        for _ in range(3):
            first, second = cubed(x, w)
            x = sin(first + second)
        return x

    def reference(x, w):
        return repeated(x, w, lambda x, w: (x**3 * w * 2, x), torch.sin)

    check(lambda x, w: repeated(x, w, scaled_cube, ct.sin), reference)


def with_rule(forward, backward):
    helper = ct.custom_vjp(lambda x: x)
    helper.defvjp(forward, backward)
    return helper


def test_a_rule_may_call_its_helper():
    rounded = ct.custom_vjp(lambda x: ct.floor(x))
    rounded.defvjp(lambda x: (rounded(x), ()), lambda _, g: (g,))
    check(lambda x, w: rounded(x) * w, lambda x, w: (x + (x.floor() - x).detach()) * w)


def test_a_rule_need_not_be_linear():
    clipped = with_rule(lambda x: (x, None), lambda _, g: (ct.minimum(g, 0.5),))
    x, w = normal(4, 8), normal(4, 8)
    grad_x, _ = gradients(applying(lambda x, w: clipped(x) * w), x, w, Out(4, 8))
    torch.testing.assert_close(grad_x, w.clamp(max=0.5))


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x: x, lambda _, g: (g,), r"must return \(result, saved\)"),
        (lambda x: (x, None), lambda _, g: g, "a tuple of 1 gradient"),
        (lambda x: (x, None), lambda _, g: (g[0],), "as the gradient of"),
        (lambda x: (x, None), lambda _, g: (None,), None),
    ],
)
def test_the_form_of_a_rule(forward, backward, message):
    helper = with_rule(forward, backward)
    if message is None:
        return check(lambda x, w: helper(x) * w, lambda x, w: x.detach() * w)
    with pytest.raises(ct.TileTypeError, match=message):
        check(lambda x, w: helper(x), None)


def test_a_rule_can_t_forget_what_its_function_captures():
    @ct.custom_vjp
    def calls(function, x):
        return function(x)

    calls.defvjp(lambda function, x: (function(x), None), lambda _, g: (None, g))
    with pytest.raises(ct.TileUnsupportedFeatureError, match="gives no gradient for"):
        check(lambda x, w: calls(lambda y: y + w, x), None)


@dataclasses.dataclass(frozen=True)
class Box:
    tile: object


def test_a_rule_does_not_look_inside_a_dataclass():
    returns_one, takes_one = ct.custom_vjp(lambda x: Box(x)), ct.custom_vjp(lambda x: x.tile)
    returns_one.defvjp(lambda x: (Box(x), None), lambda _, g: (g.tile,))
    takes_one.defvjp(lambda x: (ct.floor(x.tile), None), lambda _, g: (Box(g),))
    with pytest.raises(ct.TileTypeError, match="must return tiles"):
        check(lambda x, w: returns_one(x).tile, None)
    with pytest.raises(ct.TileTypeError, match="can't give a gradient for"):
        check(lambda x, w: takes_one(Box(x)), None)


def test_a_helper_with_a_rule_may_write_only_constant_arrays():
    @ct.custom_vjp
    def logs(x, log):
        ct.store(log, (0,), x)
        return x

    logs.defvjp(lambda x, log: (logs(x, log), None), lambda _, g: (g, None))

    @ct.kernel
    def kernel(x, log, out):
        ct.store(out, (0,), logs(ct.load(x, (0,), (8,)), log))

    assert gradients(kernel, normal(8), Constant(normal(8)), Out(8), accumulate=False)[0].sum() == 8
    with pytest.raises(ct.TileUnsupportedFeatureError, match="has a rule, but writes to a ct.Dual"):
        gradients(kernel, normal(8), Out(8), Out(8))


def test_forward_mode_refuses_a_rule_for_gradients():
    problem = Problem(
        applying(lambda x, w: scaled_cube(x, w)[0]), (normal(4, 8),) * 2 + (Out(4, 8),), (1,)
    )
    with pytest.raises(ct.TileUnsupportedFeatureError, match="in forward mode"):
        problem.jvp([normal(4, 8), normal(4, 8)])


def test_a_tie_shares_the_gradient():
    x = torch.randint(0, 3, (4, 8), device=DEVICE).double()
    check(lambda x, w: ct.max(x, 1, keepdims=True) * w, lambda x, w: x.amax(1, True) * w, x)
    check(ct.minimum, torch.minimum, x, x.flip(0))


def test_a_masked_lane_gives_no_nan():
    x = normal(4, 8)
    x[0, :3] = torch.tensor([0, math.nan, -math.inf])

    def safely(x, w):
        positive = torch.where(x > 0, x, 1)
        return torch.where(x > 0, positive.log() * positive.sqrt() * w, 0)

    check(lambda x, w: ct.where(x > 0, ct.log(x) * ct.sqrt(x) * w, 0), safely, x)


def test_padding_gives_no_nan_in_a_sum_or_a_product():
    """The rows past the array's end are 0 / 0, which the store drops."""

    def normalised(x, w):
        return (x / ct.sqrt(ct.sum(x * x, 1, keepdims=True)))[:, :4] @ w

    def reference(x, w):
        return (x / x.norm(dim=1, keepdim=True))[:, :3] @ w

    check(normalised, reference, normal(3, 3), normal(3, 3), padding_mode=ct.PaddingMode.ZERO)


def test_infinite_padding_gives_no_nan_in_either_direction():
    def softmax(x, w):
        weights = ct.exp(x * ct.abs(w[0, 0]))
        return weights / ct.sum(weights, 1, keepdims=True)

    kernel = applying(softmax, padding_mode=ct.PaddingMode.NEG_INF)
    check_derivatives(kernel, normal(3, 5), normal(3, 5), Out(3, 5))


def test_a_rule_in_the_function_of_a_scan():
    helper = with_rule(lambda x: (x, None), lambda _, g: (g,))
    with pytest.raises(ct.TileUnsupportedFeatureError, match="which has a rule, inside a scan"):
        check(lambda x, w: ct.scan(x, 1, lambda a, b: helper(a) + b, 0.0), None)


def test_a_reduction_whose_identity_is_one_only_for_its_own_results():
    def norm(x, w):
        return ct.reduce(x, 1, lambda a, b: ct.sqrt(a * a + b * b), 0.0, keepdims=True) * w

    check(norm, lambda x, w: x.norm(dim=1, keepdim=True) * w, x=-normal(4, 8).abs())


def test_an_infinity_that_a_loop_computes():
    def saturates(x, w):
        for _ in range(ct.num_blocks(0)):
            w = ct.exp(ct.stop_gradient(w * w) + 1000)
        return ct.tanh(x * w)

    check(saturates, lambda x, w: 0 * x)


def test_ties_along_several_axes_share_equally():
    x = torch.tensor([[1.0] * 8, [1.0, 0] * 4, [1.0] * 8, [0.0] * 8], device=DEVICE).double()
    check(
        lambda x, w: ct.broadcast_to(ct.max(x.reshape((4, 4, 2)), (0, 2))[:, None], (4, 8)),
        lambda x, w: x.view(4, 4, 2).amax((0, 2)) * 8,
        x,
    )


def test_a_nan_on_a_tape_stays_out_of_a_product():
    @ct.kernel
    def normalises(x, w, out):
        state, weights = ct.load(x, (0, 0), (4, 4)), ct.load(w, (0, 0), (4, 4))
        for _ in range(x.shape[0]):
            state = state @ weights
            state *= ct.rsqrt(ct.sum(state * state, 1, keepdims=True))  # The last row is padding.
        ct.store(out, (0, 0), state)

    check_derivatives(normalises, normal(3, 4), normal(4, 4), Out(3, 4))


def test_a_zero_slope_wins_over_an_overflow_of_float16():
    @ct.kernel
    def kernel(x, out):
        tile = ct.load(x, (0,), (2,))
        ct.store(out, (0,), tile * ct.tanh(tile * tile * tile))

    x = torch.tensor([300, -300], dtype=torch.float16, device=DEVICE)
    assert gradients(kernel, x, Out(2, dtype=x.dtype), accumulate=False)[0].tolist() == [1, -1]
