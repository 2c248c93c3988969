"""The operation behind histograms."""

from dataclasses import dataclass

import numpy as np

from ..dtypes import float64, int32
from .base import Pure, TileSpec

MOST_BINS = 4096  # They are all in shared memory at once.


@dataclass(frozen=True)
class Tally(Pure):
    """Counts how often each of `0 .. bins - 1` is in an int32 tile, and ignores other values.

    Given a float64 tile of the same shape too, it adds up those weights instead, in any order.
    """

    bins: int

    def result(self, indices: TileSpec, *weights: TileSpec) -> TileSpec:
        assert self.bins <= MOST_BINS
        return TileSpec(float64 if weights else int32, (self.bins,))

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        indices, *weights = map(np.ravel, values)
        counted = (indices >= 0) & (indices < self.bins)
        totals = np.bincount(indices[counted], weights[0][counted] if weights else None, self.bins)
        return totals.astype(self.result(*specs).dtype.numpy)
