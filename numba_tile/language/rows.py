"""Work on whole rows, from which the FFT and the factorisations of small matrices are built."""

import functools
import itertools
from collections.abc import Callable, Sequence

from .combiners import CombinerRecorder, Node
from .core.base import TileSpec
from .core.collective import Combiner, Step
from .core.rows import MapRows, TakeAlong
from .dtypes import DType
from .machine import apply, current_machine, running_on
from .shapes import broadcast
from .values import Tile

RowFunction = Callable[..., Sequence[Tile]]


def map_rows(function: RowFunction, first: Tile, *others: Tile) -> Tile:
    """The tile whose rows are `function` of the operands' rows, along the last axis.

    `function` is plain Python that captures no tile. It takes a list of scalars for each operand,
    and returns a list of scalars of `first`'s dtype. The other axes broadcast to those of `first`.

    A slice for each column would do the same. But this is one statement however long the function
    is, and each row is sure to lie in one thread's registers. Neighbouring threads take
    neighbouring rows, so the caller decides who has what by permuting.
    """
    tiles = [first, *(broadcast(tile, (*first.shape[:-1], tile.shape[-1])) for tile in others)]
    rows = tuple((tile.dtype, tile.shape[-1]) for tile in tiles)
    return apply(MapRows(_recorded(function, rows)), *tiles)


def rows_read(function: RowFunction, *tiles: Tile) -> list[bool]:
    """For each operand that `map_rows` would be given, whether the function's result uses it."""
    combiner = _recorded(function, tuple((tile.dtype, tile.shape[-1]) for tile in tiles))
    used = {*combiner.results, *(number for step in combiner.steps for number in step.operands)}
    starts = itertools.accumulate((tile.shape[-1] for tile in tiles), initial=0)
    return [not used.isdisjoint(range(*bounds)) for bounds in itertools.pairwise(starts)]


def take_along(tile: Tile, index: Tile, axis: int) -> Tile:
    """The element at `index` of each line along `axis`, which stays with a size of 1.

    `index` is int32, must be in range, and broadcasts to the result. Between lanes this is one
    shuffle, where a masked sum would take five.
    """
    axis %= tile.ndim
    shape = (*tile.shape[:axis], 1, *tile.shape[axis + 1 :])
    return tile if shape == tile.shape else apply(TakeAlong(axis), tile, broadcast(index, shape))


@functools.lru_cache(maxsize=256)
def _recorded(function: RowFunction, rows: tuple[tuple[DType, int], ...]) -> Combiner:
    recorder = CombinerRecorder("map_rows", current_machine())
    scalars = [[Tile(TileSpec(dtype), Node(dtype)) for _ in range(size)] for dtype, size in rows]
    with running_on(recorder):
        results = [recorder.source(scalar) for scalar in function(*scalars)]
    recorder.remove_dead_nodes(results)
    parameters = [scalar.handle for row in scalars for scalar in row]
    number = {node: index for index, node in enumerate([*parameters, *recorder.steps])}
    steps = tuple(
        Step(node.operation, tuple(number[x] for x in node.operands), node.dtype)
        for node in recorder.steps
        if node.operation
    )
    return Combiner(tuple(x.dtype for x in parameters), steps, tuple(number[x] for x in results))
