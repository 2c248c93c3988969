"""Checks a kernel's `jvp` against finite differences, and its `vjp` against its `jvp`."""

import contextlib
import os
import random
from unittest import mock

import torch
from support import DEVICE, ON_CPU

import numba_tile as ct
from numba_tile.runtime import switches
from numba_tile.torch import OutputPlaceholder, call


class Out:
    """Stands for an output that is differentiated. It starts as zeros."""

    def __init__(self, *shape, dtype=torch.float64):
        self.shape, self.dtype = shape, dtype


class Constant:
    """Keeps an array of floats from being differentiated."""

    def __init__(self, array):
        self.array = array


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype).to(DEVICE)


def uniform(*shape, low=0.5, high=1.5):
    return (low + (high - low) * torch.rand(shape, dtype=torch.float64)).to(DEVICE)


def whole_numbers(*shape, low, high):
    return torch.randint(low, high, shape, dtype=torch.int32).to(DEVICE)


def random_like(array):
    return normal(*array.shape, dtype=array.dtype)


def dot(firsts, seconds):
    return sum((x.conj() * y).real.sum().item() for x, y in zip(firsts, seconds, strict=True))


class Problem:
    """A launch. Its tensors of floats are the inputs, and each `Out` is an output."""

    def __init__(self, kernel, args, grid):
        self.kernel, self.args, self.grid = kernel, args, grid
        self.inputs = [arg for arg in args if is_input(arg)]

    def blank_outputs(self):
        outs = [arg for arg in self.args if isinstance(arg, Out)]
        return [torch.zeros(out.shape, dtype=out.dtype, device=DEVICE) for out in outs]

    def arguments(self, inputs, outputs):
        inputs, outputs = iter(inputs), iter(outputs)
        return [
            next(outputs)
            if isinstance(arg, Out)
            else next(inputs)
            if is_input(arg)
            else getattr(arg, "array", arg)
            for arg in self.args
        ]

    def launch(self, kernel, inputs, outputs):
        ct.launch(None, self.grid, kernel, self.arguments(inputs, outputs))

    def forward(self, inputs):
        self.launch(self.kernel, inputs, outputs := self.blank_outputs())
        return outputs

    def jvp(self, tangents, garbage=None):
        """The outputs' tangents start as zeros, or as `garbage` that must be replaced."""
        outputs, found = self.blank_outputs(), garbage or self.blank_outputs()
        duals = [ct.Dual(*pair, accumulate=not garbage) for pair in zip(outputs, found)]
        self.launch(ct.jvp(self.kernel), map(ct.Dual, self.inputs, tangents), duals)
        return outputs, found

    def vjp(self, outputs, cotangents, accumulate=True):
        """The gradients start with garbage, which must be kept or ignored as `accumulate` says."""
        old = list(map(random_like, self.inputs))
        found = [each.clone() for each in old]
        duals = [ct.Dual(*pair, accumulate=accumulate) for pair in zip(self.inputs, found)]
        read_only = [*self.inputs, *outputs, *cotangents]
        before = [each.clone() for each in read_only]
        self.launch(ct.vjp(self.kernel), duals, map(ct.Dual, outputs, cotangents))
        torch.testing.assert_close(read_only, before, rtol=0, atol=0, equal_nan=True)
        return [new - accumulate * each for new, each in zip(found, old)]

    def differences(self, tangents, step=1e-6):
        ahead, behind = (
            self.forward([x + sign * step * dx for x, dx in zip(self.inputs, tangents)])
            for sign in (1, -1)
        )
        return [(a - b) / (2 * step) for a, b in zip(ahead, behind)]


def is_input(arg):
    return isinstance(arg, torch.Tensor) and (arg.is_floating_point() or arg.is_complex())


def check_derivatives(kernel, *args, grid=(1,), accumulate=True):
    """For float64. A wrong derivative agrees along a random direction only by chance."""
    problem = Problem(kernel, args, grid)
    tangents, outputs = list(map(random_like, problem.inputs)), problem.forward(problem.inputs)
    # An array that the kernel never writes is no output to `jvp`, which leaves its tangent alone.
    garbage = None if accumulate else [random_like(each) * each.any() for each in outputs]
    again, pushed = problem.jvp(tangents, garbage)
    cotangents = list(map(random_like, outputs))
    pulled = problem.vjp(outputs, cotangents, accumulate)
    _compare("jvp's outputs", again, outputs, 1e-12, 1e-12)
    _compare("jvp's tangents", pushed, problem.differences(tangents), 1e-5, 1e-6)
    _compare("vjp's gradients", dot(tangents, pulled), dot(cotangents, pushed), 1e-9, 1e-9)


def check_against_float64(kernel, *args, dtype, grid):
    """For a kernel that takes any dtype. Its derivatives in `dtype` must be near those in float64.

    This finds a missing term or factor, and not a rounding too many: it allows 32 roundings of the
    largest derivative.
    """
    narrow = Problem(kernel, [_converted(arg, dtype) for arg in args], grid)
    wide = Problem(kernel, [_converted(arg, torch.float64) for arg in narrow.args], grid)
    directions = [list(map(random_like, each)) for each in (narrow.inputs, narrow.blank_outputs())]

    def derivatives(problem, dtype):
        tangents, cotangents = ([x.to(dtype) for x in each] for each in directions)
        outputs, pushed = problem.jvp(tangents)
        return [x.double() for x in (*pushed, *problem.vjp(outputs, cotangents, accumulate=False))]

    found, expected = derivatives(narrow, dtype), derivatives(wide, torch.float64)
    largest = max(1, *(each.abs().max().item() for each in expected))
    _compare("Narrow derivatives", found, expected, 0, 16 * torch.finfo(dtype).eps * largest)


def _converted(arg, dtype):
    if isinstance(arg, Out):
        return Out(*arg.shape, dtype=dtype)
    if isinstance(arg, Constant):
        return Constant(arg.array.to(dtype))
    return arg.to(dtype) if is_input(arg) else arg


class WrongDerivative(AssertionError):
    pass


def _compare(what, found, expected, rtol, atol):
    try:
        torch.testing.assert_close(found, expected, rtol=rtol, atol=atol)
    except AssertionError as error:
        raise WrongDerivative(f"{what} are wrong. {error}") from None


def gradients(kernel, *args, grid=(1,), accumulate=True):
    """Those of the sum of all the outputs."""
    problem = Problem(kernel, args, grid)
    outputs = problem.forward(problem.inputs)
    return problem.vjp(outputs, list(map(torch.ones_like, outputs)), accumulate)


def launches(kernel, *args, grid=None):
    """The programs of the backward kernel. Tensors and outputs are differentiated."""
    problem, outs = Problem(kernel, args, grid), [arg for arg in args if isinstance(arg, Out)]
    inputs, outputs = (
        [ct.Dual(x, torch.empty_like(x), accumulate=False) for x in each]
        for each in (problem.inputs, problem.blank_outputs())
    )
    duals = dict(zip(map(id, problem.inputs + outs), inputs + outputs))
    given = [duals.get(id(arg), getattr(arg, "array", arg)) for arg in args]
    compiled = ct.vjp(kernel).compile(*given, grid=grid)
    return [each._source for each in compiled]


def count(programs, kind):
    return [len(program.calls_of(kind)) for program in programs]


def _joined(arrays):
    parts = (torch.view_as_real(x) if x.is_complex() else x for x in arrays)
    return torch.cat([part.flatten() for part in parts if part.is_floating_point()])


def _split(vector, likes):
    """The pieces are copies, so that they are aligned as the originals were."""
    pieces = vector.split([like.numel() * (1 + like.is_complex()) for like in likes])
    return [
        (torch.complex(piece[::2], piece[1::2]) if like.is_complex() else piece.clone()).view_as(
            like
        )
        for piece, like in zip(pieces, likes)
    ]


def _array_if_integers(arg):
    if not isinstance(arg, Out) or arg.dtype.is_floating_point or arg.dtype.is_complex:
        return arg
    return torch.zeros(arg.shape, dtype=arg.dtype, device=DEVICE)


def gradcheck(kernel, *args, grid=(1,), in_full=True):
    """Our check, which compares each element, and then PyTorch's, in both directions.

    PyTorch makes launches for each input and each output, so it is given one vector of each. If
    the check is not to be made `in_full`, only ours is, and in the simulator.
    """
    problem = Problem(kernel, args, grid)

    def function(vector):
        outs = [OutputPlaceholder(out.shape, out.dtype) for out in problem.blank_outputs()]
        found = call(grid, kernel, problem.arguments(_split(vector, problem.inputs), outs))
        return _joined(found if isinstance(found, tuple) else [found])

    with contextlib.nullcontext() if in_full else simulated():
        plain = map(_array_if_integers, args)
        check_derivatives(kernel, *plain, grid=grid, accumulate=False)  # `call` has the same plan.
    if not in_full:
        return
    vector, options = _joined(problem.inputs).requires_grad_(), {"check_undefined_grad": False}
    options |= {"rtol": 1e-6, "atol": 1e-8, "nondet_tol": 1e-10}  # Atomics add in any order.
    torch.autograd.gradcheck(function, vector, check_forward_ad=True, fast_mode=True, **options)


def is_sampled(name, share):
    """In the emulator only a fixed `share` of the names is, unless NUMBA_TILE_TEST_ALL is set."""
    is_slow = ON_CPU and not switches.is_simulating() and not os.environ.get("NUMBA_TILE_TEST_ALL")
    return not is_slow or random.Random(name).random() < share


def compiled_if_sampled(name, share):
    """The simulator runs the same derived programs, so it tests all but their compilation."""
    return contextlib.nullcontext() if is_sampled(name, share) else simulated()


@contextlib.contextmanager
def simulated():
    """It uses a switch of its own. Numba would read the usual one, and could then not compile."""
    with (
        mock.patch.object(switches, "SIMULATE", "SIMULATE_FOR_A_TEST"),
        mock.patch.dict(os.environ, SIMULATE_FOR_A_TEST="1"),
    ):
        yield
