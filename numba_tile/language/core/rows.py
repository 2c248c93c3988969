"""Operations on whole rows, for small transforms and factorisations."""

from dataclasses import dataclass

import numpy as np

from ..dtypes import DType
from .base import Pure, TileSpec
from .collective import Combiner, Step


@dataclass(frozen=True)
class MapRows(Pure):
    """Computes each row of the result from the same row of each operand.

    A row runs along the last axis, and the operands agree in all their other axes. The combiner's
    inputs are the elements of those rows, one operand after another.
    """

    combiner: Combiner

    def result(self, first: TileSpec, *others: TileSpec) -> TileSpec:
        assert all(other.shape[:-1] == first.shape[:-1] for other in others)
        return TileSpec(first.dtype, (*first.shape[:-1], len(self.combiner.results)))

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        def do(step: Step, dtypes: list[DType], operands: list[np.ndarray]) -> np.ndarray:
            return step.operation.evaluate(list(map(TileSpec, dtypes)), operands)

        columns = [column for tile in values for column in np.moveaxis(tile, -1, 0)]
        results = self.combiner.run(columns, do)
        return np.stack([np.broadcast_to(each, columns[0].shape) for each in results], -1)


@dataclass(frozen=True)
class TakeAlong(Pure):
    """One element of each line along `axis`, which is left with a size of 1.

    The second operand has the result's shape, and holds int32 positions that are in range.
    """

    axis: int

    def result(self, tile: TileSpec, index: TileSpec) -> TileSpec:
        return TileSpec(tile.dtype, index.shape)

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        return np.take_along_axis(values[0], values[1], self.axis)
