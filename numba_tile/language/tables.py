"""A NumPy array that a kernel captures, as a constant table."""

import numpy as np

from ..errors import TileTypeError
from .values import Tile


def table(values: np.ndarray) -> Tile:
    raise TileTypeError(
        "Cannot create constant from value of type numpy.ndarray.",
        note="Pass an array to the kernel as an argument.",
    )
