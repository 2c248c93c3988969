"""Races a stencil whose halo wraps around against a plain copy, which moves as many bytes."""

from collections.abc import Callable

import kernels
from race import OURS, Case

from cases import launch, random, settings

RATE = 0.1


def stencil_periodic() -> Case:
    n = 16384
    grid, out = random(n, n), random(n, n)
    around = sum(grid.roll(step, axis) for axis in range(2) for step in (-1, 1))

    def run(tile: tuple[int, int]) -> None:
        launch(kernels.stencil_periodic, (n // tile[1], n // tile[0]), grid, out, RATE, *tile)

    return Case(
        "Periodic 5-point stencil, 16,384^2 float32",
        grid.nbytes + out.nbytes,
        "GB/s",
        out,
        grid + RATE * (around - 4 * grid),
        1e-5,
        {
            OURS: settings(run, [(8, 128), (16, 128), (32, 128), (8, 256), (16, 256), (8, 512)]),
            "a copy": {"": lambda: out.copy_(grid)},
        },
        expected_of={"a copy": grid},
    )


CASES: dict[str, Callable[[], Case]] = {"stencil_periodic": stencil_periodic}
