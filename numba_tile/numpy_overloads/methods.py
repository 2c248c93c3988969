"""The methods and attributes that an array has, and a tile has not by itself."""

import math

from ..language.shapes import permute
from ..language.values import Tile
from .registry import attribute


@attribute("T")
def transposed(x: Tile) -> Tile:
    return permute(x, tuple(reversed(range(x.ndim))))


@attribute("size")
def size(x: Tile) -> int:
    return math.prod(x.shape)
