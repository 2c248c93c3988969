"""Finds how fast waves travel at each point of a ring, from what eight sensors on it record.

python examples/fit_wave_speed.py picture.png [--rounds 150] [--steps 240]

One kernel runs the whole simulation. Its gradient is derived, and PyTorch's optimiser follows that.
Drawing needs matplotlib.
"""

import argparse

import numpy as np
import torch

import numba_tile as ct
from numba_tile.torch import OutputPlaceholder, call

CELLS, SENSORS, SHOTS = 128, 8, 4
PULSE_WIDTH = 4  # in cells
FIRST_GUESS = 0.6  # Speeds are in cells for each step, and the scheme is stable below 1.


@ct.kernel
def propagate(speeds, pulses, records):
    """Each block releases one pulse, and takes as many steps as `records` has room for."""
    shot = ct.bid(0)
    stiffness = ct.load(speeds, (0,), (CELLS,)) ** 2
    height = ct.load(pulses[shot], (0,), (CELLS,))
    velocity = ct.zeros((CELLS,), height.dtype)
    for step in range(records.shape[1]):
        velocity += stiffness * (np.roll(height, 1) - 2 * height + np.roll(height, -1))
        height += velocity
        ct.store(records[shot, step], (0,), height[:: CELLS // SENSORS])


def record(speeds, pulses, steps):
    records = OutputPlaceholder((len(pulses), steps, SENSORS), speeds.dtype)
    return call((len(pulses),), propagate, (speeds, pulses, records))


def bump(centre, width):
    distance = (torch.arange(CELLS) - centre + CELLS / 2) % CELLS - CELLS / 2
    return torch.exp(-0.5 * (distance / width) ** 2)


def make_problem():
    """The speeds that are to be found, and the pulses that probe them."""
    speeds = FIRST_GUESS + 0.18 * bump(30, 7) - 0.15 * bump(70, 5) + 0.1 * bump(100, 4)
    centres = (torch.arange(SHOTS) + 0.3) * CELLS / SHOTS
    pulses = torch.stack([bump(centre, PULSE_WIDTH) for centre in centres])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return speeds.to(device), pulses.to(device)


def fit(observed, pulses, rounds):
    """Returns the speeds, and the mean squared error of the records before each round."""
    speeds = torch.full_like(pulses[0], FIRST_GUESS, requires_grad=True)
    optimizer, errors = torch.optim.Adam([speeds], lr=0.01, betas=(0.8, 0.99)), []
    for _ in range(rounds):
        optimizer.zero_grad()
        error = (record(speeds, pulses, observed.shape[1]) - observed).square().mean()
        # The pulses are too wide to feel a ripple from cell to cell, so this term forbids one.
        roughness = (speeds - speeds.roll(1)).square().mean()
        (error + 0.01 * roughness).backward()
        optimizer.step()
        errors.append(error.item())
    return speeds.detach(), errors


def draw(picture, speeds, records, errors):
    """`speeds` and `records` each hold the truth, the first guess and the fit."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    styles = (
        dict(label="truth", color="0.75", linewidth=5),
        dict(label="first guess", color="tab:orange", linestyle="--"),
        dict(label="fit", color="tab:blue"),
    )
    for profile, recorded, style in zip(speeds, records, styles):
        left.plot(profile.cpu(), **style)
        middle.plot(recorded[0, :, 3].cpu(), **style)
    right.semilogy(errors)
    left.set(title="Wave speed", xlabel="cell", ylabel="cells per step")
    middle.set(title="One sensor's record of one pulse", xlabel="step", ylabel="height")
    right.set(title="Mean squared error of the records", xlabel="round of gradient descent")
    left.legend(frameon=False, loc="lower left")
    figure.savefig(picture, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture")
    parser.add_argument("--rounds", type=int, default=150)
    parser.add_argument("--steps", type=int, default=240)
    options = parser.parse_args()
    truth, pulses = make_problem()
    fitted, errors = fit(record(truth, pulses, options.steps), pulses, options.rounds)
    print(f"The error fell from {errors[0]:.1e} to {errors[-1]:.1e}")
    print(f"No speed is wrong by more than {(fitted / truth - 1).abs().max():.1%}")
    speeds = truth, torch.full_like(truth, FIRST_GUESS), fitted
    draw(options.picture, speeds, [record(each, pulses, options.steps) for each in speeds], errors)


if __name__ == "__main__":
    main()
