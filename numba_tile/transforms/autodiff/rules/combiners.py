"""Differentiates the scalar functions inside scans, reductions and `MapRows`.

A scan computes `y[i] = f(y[i - 1], x[i])`. Its tangent is `dy[i] = A[i] dy[i - 1] + B[i] dx[i]`,
where `A` and `B` are the derivatives of `f`. Those are known for every `i` at once, since `y` is.
What is left is a linear `Recurrence`: a scan again, whose transpose is the same thing backwards. A
reduction is the last element of a scan.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ....language.arithmetic import where
from ....language.casts import cast
from ....language.core.base import BundleSpec, Composite, Shape, TileSpec
from ....language.core.collective import Combiner, Field, Scan, Step
from ....language.core.numbers import Literal
from ....language.core.threads import Map
from ....language.creation import ones, positions
from ....language.machine import apply
from ....language.reductions import scan
from ....language.rows import map_rows, rows_read
from ....language.shapes import broadcast
from ....language.slicing import Slice
from ....language.values import Tile
from ..building import total, wide, zeros_for
from .activity import followed_operands, reached
from .partials import Lanewise, mul_or_zero, slopes, times
from .refusals import without_derivative

Tangents = list[Tile | None]


class Evaluation:
    """A combiner, run on tiles of one shape or on scalars, with the slopes of its steps."""

    def __init__(self, combiner: Combiner, inputs: Sequence[Tile], shape: Shape = ()) -> None:
        self.combiner, self.values = combiner, [broadcast(tile, shape) for tile in inputs]
        self.steps = dict(enumerate(combiner.steps, len(inputs)))
        for step in combiner.steps:
            if isinstance(step.operation, Literal):
                scalar = Tile(TileSpec(step.dtype), constant=step.operation.value)
                self.values.append(broadcast(scalar, shape))
            else:
                self.values.append(apply(step.operation, *(self.values[i] for i in step.operands)))
        dtypes = [*combiner.inputs, *(step.dtype for step in combiner.steps)]
        self.sources = {number: _followed(step, dtypes) for number, step in self.steps.items()}
        self.useful = reached((i for i in combiner.results if dtypes[i].is_float), self.sources)

    def _edges(self, varied: Sequence[int]) -> list[tuple[int, int, Any]]:
        """The source, the target and the slope of each step on a way from `varied` to a result."""
        known, edges = set(varied), []
        for number, step in self.steps.items():
            if number in self.useful and known.intersection(self.sources[number]):
                if not isinstance(step.operation, Lanewise):
                    raise without_derivative(step.operation)
                known.add(number)
                operands = [self.values[i] for i in step.operands]
                pairs = zip(step.operands, slopes(step.operation, self.values[number], operands))
                edges += [(i, number, slope) for i, slope in pairs if i in known]
        return edges

    def push_forward(self, tangents: Tangents) -> Tangents:
        found = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
        self._propagate(self._edges(list(found)), found)
        return [found.get(i) for i in self.combiner.results]

    def pull_back(self, cotangents: Sequence[Tile], inputs: range) -> Tangents:
        found: dict[int, Any] = {}
        for number, cotangent in zip(self.combiner.results, cotangents):
            found[number] = total([found.get(number), cotangent])
        backwards = [(target, source, slope) for source, target, slope in self._edges(inputs)]
        self._propagate(backwards[::-1], found)
        return [found.get(i) for i in inputs]

    def _propagate(self, edges: list[tuple[int, int, Any]], found: dict[int, Any]) -> None:
        for source, target, slope in edges:
            if (term := times(slope, found.get(source))) is not None:
                found[target] = total(
                    [found.get(target), cast(term, wide(self.values[target].dtype))]
                )


def _followed(step: Step, dtypes: Sequence[Any]) -> Sequence[int]:
    if isinstance(step.operation, Map | Field):  # A map's own dtype is only its first result's.
        return step.operands * (step.dtype.is_float or isinstance(step.operation, Map))
    followed = followed_operands(step.operation, [dtypes[i] for i in step.operands], step.dtype)
    return [step.operands[i] for i in followed]


def previous(tile: Tile, axis: int, reverse: bool) -> Tile:
    """For each element, the one that a scan meets just before it, and for the first, zero."""
    starts = tuple((1 if reverse else -1) * (own == axis) for own in range(tile.ndim))
    if tile.shape[axis] > 1:
        tile = apply(Slice(starts, (1,) * tile.ndim, tile.shape), tile)
    return where(_is_first(tile.shape, axis, reverse), cast(0, tile.dtype), tile)


def _is_first(shape: Shape, axis: int, reverse: bool) -> Any:
    return positions(shape, axis) == (shape[axis] - 1) * reverse


@dataclass(frozen=True)
class Recurrence(Composite):
    """Solves `y[i] = A[i] y[i - 1] + b[i]` along an axis, for vectors of `size` tiles.

    The operands are the tiles of `A`, row by row, and then those of `b`.
    """

    axis: int
    reverse: bool
    size: int

    def result(self, *tiles: TileSpec) -> BundleSpec:
        return BundleSpec((tiles[0].dtype,) * self.size, tiles[0].shape)

    def expand(self, *tiles: Tile) -> tuple[Tile, ...]:
        n, count = self.size, len(tiles)
        identity = (*(float(i == j) for i in range(n) for j in range(n)), *[0.0] * n)

        def compose(*scalars: Tile) -> tuple[Tile | None, ...]:
            first, then = scalars[:count], scalars[count:]

            def row_times(row: int, column: Sequence[Tile]) -> Tile | None:
                return total(map(mul_or_zero, then[row * n : row * n + n], column))

            matrix = [row_times(i, first[j : n * n : n]) for i in range(n) for j in range(n)]
            return (*matrix, *(total([row_times(i, first[-n:]), then[i - n]]) for i in range(n)))

        return tuple(scan(tiles, self.axis, compose, identity, reverse=self.reverse)[-n:])


def scan_tangents(operation: Scan, operands: Sequence[Tile], tangents: Tangents) -> Tangents:
    count, shape = len(operation.identities), operands[0].shape
    direction = operation.axis, operation.reverse
    scanned = apply(operation, *operands)
    # The first element is the operand's own, even if the function's identity would change it.
    is_first = _is_first(shape, *direction)
    results = (where(is_first, operands[i], apply(Field(i), scanned)) for i in range(count))
    before = [previous(tile, *direction) for tile in results]
    function = Evaluation(operation.combiner, [*before, *operands], shape)
    tangents = [None if each is None else broadcast(each, shape) for each in tangents]
    later = function.push_forward([*[None] * count, *tangents])
    terms = [total([times(is_first, a), times(~is_first, b)]) for a, b in zip(tangents, later)]
    matrix: dict[tuple[int, int], Tile] = {}
    for j in (j for j in range(count) if before[j].dtype.is_float):
        column = function.push_forward([*[None] * j, ones(shape, wide(before[j].dtype))])
        matrix |= {(i, j): slope for i, slope in enumerate(column) if slope is not None}
    return _solve(matrix, terms, *direction)


def _solve(
    matrix: dict[tuple[int, int], Tile], terms: Tangents, axis: int, reverse: bool
) -> Tangents:
    """Only components that depend on each other share a recurrence, whose cost is cubic in them."""
    numbers, solved = range(len(terms)), dict[int, Tile | None]()
    edges = {i: [j for j in numbers if (i, j) in matrix] for i in numbers}
    needs = {i: reached([i], edges) for i in numbers}
    for first in sorted(numbers, key=lambda i: len(needs[i])):
        if first in solved:
            continue
        group = [i for i in numbers if needs[i] == needs[first]]
        known = {j: previous(y, axis, reverse) for j, y in solved.items() if y is not None}
        sums = [
            total([terms[i], *(_product(matrix[i, j], known[j]) for j in edges[i] if j in known)])
            for i in group
        ]
        solved.update(zip(group, sums))
        if given := [each for each in sums if each is not None]:
            dtype = max((each.dtype for each in given), key=lambda each: each.bitwidth)
            tiles = [*(matrix.get((i, j)) for i in group for j in group), *sums]
            operands = [cast(zeros_for(given[0]) if t is None else t, dtype) for t in tiles]
            bundle = apply(Recurrence(axis, reverse, len(group)), *operands)
            solved.update((i, apply(Field(place), bundle)) for place, i in enumerate(group))
    return [solved[i] for i in numbers]


def _product(slope: Tile, tangent: Tile) -> Tile:
    return mul_or_zero(slope, cast(tangent, slope.dtype))


@dataclass(frozen=True)
class RowsTangent(Composite):
    """The tangent of a `MapRows`.

    Its operands are those of the `MapRows`, and then the tangent of operand number `varied`.
    """

    combiner: Combiner
    varied: int

    def result(self, first: TileSpec, *others: TileSpec) -> TileSpec:
        return TileSpec(first.dtype, (*first.shape[:-1], len(self.combiner.results)))

    def expand(self, *tiles: Tile) -> Tile:
        skipped = self._inputs(tiles).start
        return self._mapped(lambda f, row: f.push_forward([*[None] * skipped, *row]), *tiles)

    def transposed(self, operands: Sequence[Tile], cotangent: Tile) -> Tile:
        inputs = self._inputs(operands)
        return self._mapped(lambda f, row: f.pull_back(row, inputs), *operands, cotangent)

    def _inputs(self, operands: Sequence[Tile]) -> range:
        start = sum(tile.shape[-1] for tile in operands[: self.varied])
        return range(start, start + operands[self.varied].shape[-1])

    def _mapped(self, function: Callable[[Evaluation, list[Tile]], Tangents], *tiles: Tile) -> Tile:
        """A linear function, such as an FFT's, needs none of its primal operands."""
        *operands, linear = tiles

        def of_rows(row: list[Tile], *rows: list[Tile]) -> list[Tile]:
            found = function(Evaluation(self.combiner, [x for each in rows for x in each]), row)
            return [cast(0 if each is None else each, linear.dtype) for each in found]

        read = rows_read(of_rows, linear, *operands)

        def of_rows_read(row: list[Tile], *rows: list[Tile]) -> list[Tile]:
            given = iter(rows)
            blank = [[cast(1, tile.dtype)] * tile.shape[-1] for tile in operands]
            return of_rows(
                row, *(next(given) if kept else own for own, kept in zip(blank, read[1:]))
            )

        return map_rows(of_rows_read, linear, *(x for x, kept in zip(operands, read[1:]) if kept))
