"""An index as a polynomial with integer coefficients, for `ownership` to reason about.

Its variables are *atoms*: a block id, a loop's count of iterations, a lane's position along an axis
of a tile, or anything that is no sum or product of those. Arithmetic of 32 bits or more is assumed
not to wrap around. If an index does, a proof may be wrong.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from ....ir.program import For, Value
from ....language.core.elementwise import AssumeDivisible, Elementwise
from ....language.core.memory import BlockId, NumBlocks
from ....language.core.numbers import Cast, Literal
from ....language.core.views import Broadcast, Iota, Permute, Reshape

Axes = tuple[int | None, ...]  # For each axis of a tile, which axis of the access it runs along.


class Atom(NamedTuple):
    """`kind` is "block", "grid", "iteration", "lane", "value", or an element-wise function."""

    kind: str
    operands: tuple[Any, ...]


Monomial = frozenset[tuple[Atom, int]]  # each atom with its power


class Polynomial(frozenset[tuple[Monomial, int]]):
    """Each monomial with its coefficient, which is not zero."""

    @classmethod
    def of(cls, terms: Iterable[tuple[Monomial, int]]) -> "Polynomial":
        sums = Counter[Monomial]()
        for monomial, coefficient in terms:
            sums[monomial] += coefficient
        return cls(term for term in sums.items() if term[1])

    def plus(self, other: "Polynomial", times: int = 1) -> "Polynomial":
        return Polynomial.of([*self, *((monomial, times * c) for monomial, c in other)])

    def times(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.of((_product(m, n), c * d) for m, c in self for n, d in other)

    def coefficient(self, variable: "Polynomial") -> int:
        """That of a polynomial which is one monomial."""
        ((monomial, _),) = variable
        return dict(self).get(monomial, 0)

    @property
    def atoms(self) -> set[Atom]:
        return {atom for monomial, _ in self for atom, _ in monomial}

    @property
    def number(self) -> int | None:
        """Its value, if it has no atoms."""
        return None if self.atoms else self.offset

    @property
    def is_never_negative(self) -> bool:
        counts = all(atom.kind in ("block", "grid", "iteration", "lane") for atom in self.atoms)
        return counts and all(coefficient > 0 for _, coefficient in self)

    @property
    def offset(self) -> int:
        return dict(self).get(frozenset(), 0)


def _product(first: Monomial, second: Monomial) -> Monomial:
    return frozenset((Counter(dict(first)) + Counter(dict(second))).items())


def constant(number: int) -> Polynomial:
    return Polynomial.of([(frozenset(), number)])


def variable(kind: str, *operands: Any) -> Polynomial:
    return Polynomial([(frozenset([(Atom(kind, operands), 1)]), 1)])


def lane(axis: int | None, size: int) -> Polynomial:
    return variable("lane", axis, size) if size > 1 else constant(0)


class Reader:
    """Reads the IR's integers as polynomials."""

    _MOST_TERMS = 32

    def __init__(self) -> None:
        self._known: dict[tuple[Value, Axes], Polynomial] = {}

    def read(self, value: Value, axes: Axes | None = None) -> Polynomial:
        along = range(len(value.shape)) if axes is None else axes
        key = value, tuple(axis if size > 1 else None for axis, size in zip(along, value.shape))
        if key not in self._known:
            found = self._expanded(*key)
            is_plain = found is not None and len(found) <= self._MOST_TERMS
            self._known[key] = found if found is not None and is_plain else variable("value", *key)
        return self._known[key]

    def _expanded(self, value: Value, axes: Axes) -> Polynomial | None:
        operation, sources = value.operation, value.sources
        if isinstance(loop := value.definition, For) and value is loop.index:
            start, _, step = map(self.read, loop.args)
            return start.plus(step.times(variable("iteration", loop)))
        if value.dtype.is_float:
            return None
        if isinstance(operation, Literal):
            return constant(int(operation.value))
        if isinstance(operation, BlockId | NumBlocks):
            return variable("block" if isinstance(operation, BlockId) else "grid", operation.axis)
        if isinstance(operation, Iota):
            return lane(axes[0], operation.size)
        if isinstance(operation, Reshape | Broadcast | Permute):
            inner = axes_of_operand(value, axes)
            return None if inner is None else self.read(sources[0], inner)
        if isinstance(operation, Cast | AssumeDivisible):
            is_exact = value.dtype.bitwidth >= 32 and not sources[0].dtype.is_float
            return self.read(sources[0], axes) if is_exact else None
        if not isinstance(operation, Elementwise) or sources[0].dtype.is_float:
            return None
        operands = [self.read(source, axes) for source in sources]
        if value.dtype.bitwidth >= 32 and operation.function in ("add", "sub"):
            return operands[0].plus(operands[1], 1 if operation.function == "add" else -1)
        if value.dtype.bitwidth >= 32 and operation.function == "negative":
            return constant(0).plus(operands[0], -1)
        if value.dtype.bitwidth >= 32 and operation.function == "mul":
            return operands[0].times(operands[1])
        is_clamp = operation.function == "maximum" and operands[1].number == 0
        if is_clamp and operands[0].is_never_negative:  # as the start of `x[4 * bid(0):]` is
            return operands[0]
        return variable(operation.function, *operands)


def axes_of_operand(view: Value, axes: Axes) -> Axes | None:
    """None for a reshape that does more than add and drop axes of one element."""
    operation, shape = view.operation, view.sources[0].shape
    if isinstance(operation, Permute):
        return tuple(axes[operation.axes.index(axis)] for axis in range(len(shape)))
    if isinstance(operation, Broadcast):
        return axes[len(axes) - len(shape) :]
    if [size for size in shape if size > 1] != [size for size in view.shape if size > 1]:
        return None
    long_axes = (axis for axis, size in zip(axes, view.shape) if size > 1)
    return tuple(next(long_axes) if size > 1 else None for size in shape)
