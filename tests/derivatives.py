"""Checks a kernel's `jvp` against finite differences, and its `vjp` against its `jvp`."""

import torch
from support import DEVICE

import numba_tile as ct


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

    def launch(self, kernel, inputs, outputs):
        inputs, outputs = iter(inputs), iter(outputs)
        args = [
            next(outputs)
            if isinstance(arg, Out)
            else next(inputs)
            if is_input(arg)
            else getattr(arg, "array", arg)
            for arg in self.args
        ]
        ct.launch(None, self.grid, kernel, args)

    def forward(self, inputs):
        self.launch(self.kernel, inputs, outputs := self.blank_outputs())
        return outputs

    def jvp(self, tangents):
        outputs, found = self.blank_outputs(), self.blank_outputs()
        duals = map(ct.Dual, self.inputs, tangents), map(ct.Dual, outputs, found)
        self.launch(ct.jvp(self.kernel), *duals)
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
    again, pushed = problem.jvp(tangents)
    torch.testing.assert_close(again, outputs, rtol=1e-12, atol=1e-12)
    torch.testing.assert_close(pushed, problem.differences(tangents), rtol=1e-5, atol=1e-6)
    cotangents = list(map(random_like, outputs))
    pulled = problem.vjp(outputs, cotangents, accumulate)
    torch.testing.assert_close(dot(tangents, pulled), dot(cotangents, pushed), rtol=1e-9, atol=1e-9)


def gradients(kernel, *args, grid=(1,), accumulate=True):
    """Those of the sum of all the outputs."""
    problem = Problem(kernel, args, grid)
    outputs = problem.forward(problem.inputs)
    return problem.vjp(outputs, list(map(torch.ones_like, outputs)), accumulate)
