"""The example that fits a simulation by gradient descent."""

import runpy
from pathlib import Path

import pytest
import torch
from support import DEVICE

EXAMPLE = Path(__file__).parents[2] / "examples/fit_wave_speed.py"
STEPS = 24


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


def records_by_pytorch(speeds, height):
    velocity, records = torch.zeros_like(height), []
    for _ in range(STEPS):
        velocity = velocity + speeds**2 * (height.roll(1, 1) - 2 * height + height.roll(-1, 1))
        height = height + velocity
        records.append(height[:, ::16])
    return torch.stack(records, 1)


def test_the_records_and_their_gradient_are_pytorchs(example):
    speeds, pulses = (tensor.to(DEVICE, torch.float64) for tensor in example["make_problem"]())
    found = example["record"](speeds.requires_grad_(), pulses, STEPS)
    expected = records_by_pytorch(speeds, pulses)
    torch.testing.assert_close(found, expected)
    weights = torch.randn_like(found)
    gradients = (torch.autograd.grad(each, speeds, weights) for each in (found, expected))
    torch.testing.assert_close(*gradients)


def test_the_error_falls(example):
    speeds, pulses = (tensor.to(DEVICE, torch.float64) for tensor in example["make_problem"]())
    _, errors = example["fit"](records_by_pytorch(speeds, pulses), pulses, rounds=8)
    assert errors[-1] < errors[0] / 3
