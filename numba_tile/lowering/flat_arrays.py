"""An array as the memory that it starts at."""

from __future__ import annotations

from ..frontend.numba_types import Site
from ..language.core.memory import FlatArray
from .builder import TileBuilder
from .elements import register_type
from .registry import Operand, Values, lowers
from .scalars import ArrayFields


@lowers(FlatArray)
def lower_flat_array(builder: TileBuilder, site: Site, array: Operand) -> Values:
    index = array.spec.index_dtype
    kind = register_type(index)
    return [ArrayFields.of(array).address, kind(index.limits[1]), kind(1)]
