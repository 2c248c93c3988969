"""Operations that number or rearrange elements, and compute nothing."""

from dataclasses import dataclass

import numpy as np

from ..dtypes import int32
from .base import Operation, Shape, TileSpec


@dataclass(frozen=True)
class Iota(Operation):
    size: int

    def result(self) -> TileSpec:
        return TileSpec(int32, (self.size,))

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        return np.arange(self.size, dtype=np.int32)


@dataclass(frozen=True)
class Reshape(Operation):
    shape: Shape

    def result(self, tile: TileSpec) -> TileSpec:
        return TileSpec(tile.dtype, self.shape)

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        return values[0].reshape(self.shape)


@dataclass(frozen=True)
class Permute(Operation):
    axes: tuple[int, ...]

    def result(self, tile: TileSpec) -> TileSpec:
        return TileSpec(tile.dtype, tuple(tile.shape[axis] for axis in self.axes))

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        return values[0].transpose(self.axes)


@dataclass(frozen=True)
class Broadcast(Operation):
    shape: Shape

    def result(self, tile: TileSpec) -> TileSpec:
        return TileSpec(tile.dtype, self.shape)

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        return np.broadcast_to(values[0], self.shape)
