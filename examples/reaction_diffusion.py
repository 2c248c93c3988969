"""The Gray-Scott model, in which two chemicals spread and react. The tutorial explains it.

python examples/reaction_diffusion.py picture.png [--side 256] [--steps 6000]

Drawing needs matplotlib. The fields are PyTorch's, so that they stay on the GPU between steps.
"""

import argparse

import numba
import numpy as np
import torch

import numba_tile as ct

FEED, KILL, TILE = 0.035, 0.06, 32
WRAP = ct.PaddingMode.WRAP


@numba.njit
def laplacian(a):
    return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]


@numba.njit
def react(u, v, feed, kill):
    """One step, for fields with a border of one cell. CPU code can call it too."""
    a, b = u[1:-1, 1:-1], v[1:-1, 1:-1]
    rate = a * np.square(b)
    return (
        np.clip(a + 0.16 * laplacian(u) - rate + feed * (1 - a), 0, 1),
        np.clip(b + 0.08 * laplacian(v) + rate - (feed + kill) * b, 0, 1),
    )


@ct.kernel
def step(old, new, feed, kill, SIDE: ct.Constant[int]):
    i, j = ct.bid(0), ct.bid(1)
    corner, shape = (i * SIDE - 1, j * SIDE - 1), (SIDE + 2, SIDE + 2)
    u = ct.load(old[0], offset=corner, shape=shape, padding_mode=WRAP)
    v = ct.load(old[1], offset=corner, shape=shape, padding_mode=WRAP)
    u, v = react(u, v, feed, kill)
    ct.store(new[0], (i, j), u)
    ct.store(new[1], (i, j), v)


def first_fields(side):
    """The first chemical everywhere, but for a few drops of the second."""
    random, fields = np.random.default_rng(0), np.zeros((2, side, side), np.float32)
    fields[0] = 1
    for row, column in random.integers(side, size=(12, 2)):
        drop = fields[:, row : row + 8, column : column + 8]
        drop[0], drop[1] = 0.5, random.uniform(0.2, 0.3, drop[1].shape)
    return fields


def simulate(fields, steps):
    old = torch.tensor(fields, device="cuda" if torch.cuda.is_available() else "cpu")
    new, grid = torch.empty_like(old), tuple(ct.cdiv(size, TILE) for size in fields.shape[1:])
    for _ in range(steps):
        step[grid](old, new, FEED, KILL, TILE)
        old, new = new, old
    return old.cpu().numpy()


def main():
    from matplotlib.pyplot import imsave

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture")
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--steps", type=int, default=6000)
    options = parser.parse_args()
    imsave(options.picture, simulate(first_fields(options.side), options.steps)[1], cmap="magma")


if __name__ == "__main__":
    main()
