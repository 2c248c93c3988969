"""Races of a 3 x 3 convolution with the channels last, written in two ways."""

from collections.abc import Callable
from functools import partial

import kernels
import torch
from race import OURS, Case
from torch.nn.functional import conv2d

from cases import BF16, launch, random, settings, tiled

BATCH, SIDE, CHANNELS = 32, 64, 256


def convolve(images: torch.Tensor, filters: torch.Tensor, search: bool) -> torch.Tensor:
    """With `search`, cuDNN times its algorithms at the first call, and keeps the best."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=search, allow_tf32=False):
        arrays = images.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)
        return conv2d(*arrays, padding=1).permute(0, 2, 3, 1)


def convolution(by_patches: bool) -> Case:
    images, out = (random(BATCH, SIDE, SIDE, CHANNELS, dtype=BF16) for _ in range(2))
    filters = random(CHANNELS, 3, 3, CHANNELS, dtype=BF16)

    def patches(tile: tuple[int, int, int, int]) -> None:
        grid = SIDE * SIDE // (tile[0] * tile[1]), CHANNELS // tile[2], BATCH
        launch(kernels.convolution_by_patches, grid, images, filters, out, *tile)

    if by_patches:
        ours = settings(patches, [(8, 16, 256, 64), (16, 16, 128, 64), (8, 16, 128, 64)])
    else:
        ours = tiled(kernels.convolution, images, filters, out.view(-1, CHANNELS))
    return Case(
        f"3 x 3 convolution by {'patches' if by_patches else 'gathers'}, 32 x 64 x 64 x 256",
        2 * out.numel() * 9 * CHANNELS,
        "TFLOP/s",
        out,
        convolve(images.float(), filters.float(), search=False),
        4e-3,
        {OURS: ours, "cuDNN": {"": partial(convolve, images, filters, search=True)}},
    )


CASES: dict[str, Callable[[], Case]] = {
    "convolution": partial(convolution, by_patches=False),
    "convolution_by_patches": partial(convolution, by_patches=True),
}
