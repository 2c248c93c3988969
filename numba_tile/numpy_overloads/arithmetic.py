"""NumPy's element-wise arithmetic."""

from typing import Any

import numpy as np

from ..language.dtypes import bool_
from ..language.values import Tile
from .operands import promoted
from .registry import implements


@implements(np.add)
def add(x1: Any, x2: Any, /) -> Tile:
    x1, x2 = promoted(x1, x2)
    return x1 | x2 if x1.dtype is bool_ else x1 + x2
