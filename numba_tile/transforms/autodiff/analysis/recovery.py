"""Works out which atoms of some polynomials can be recovered from the polynomials' values.

A divisor that is known only at run time is taken not to be zero, and one that is a minimum to be
positive, as the number of rows in the last of a matmul's groups is.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence

from ....ir.program import For, If, Loop, Value
from ....ir.queries import backward_slice
from ....language.core.memory import BlockId
from .polynomials import Atom, Polynomial, Reader, constant, variable


def is_uniform(value: Value) -> bool:
    """Whether it is the same in every block and iteration."""
    return not any(map(_varies, backward_slice([value])))


def _varies(value: Value) -> bool:
    if operation := value.operation:
        return isinstance(operation, BlockId) or operation.has_effect
    return isinstance(value.definition, Loop | If)


class Recovery:
    """A growing set of atoms whose values follow from what was given."""

    def __init__(self, reader: Reader, blocks: Sequence[Atom], given: Sequence[Atom] = ()) -> None:
        self.reader, self.known = reader, set(given)
        self.known |= {Atom("block", (axis,)) for axis in range(3)}.difference(blocks)
        self.facts: list[Polynomial] = []  # Each of these has a known value.
        self.conditions: Collection[Atom] = ()  # Each of these is true.

    def determines(
        self, facts: Sequence[Polynomial], conditions: Collection[Atom], goals: Sequence[Atom]
    ) -> bool:
        """Whether the values of the `facts` fix the `goals`, where the `conditions` are true."""
        self.conditions = conditions
        self.facts = [
            *facts,
            *(c.operands[0].plus(c.operands[1], -1) for c in conditions if c.kind == "equal"),
        ]
        while True:
            before = len(self.known), len(self.facts)
            for fact in [*self.facts, *self._dividends()]:
                self._learn(fact)
            if (len(self.known), len(self.facts)) == before:
                break
        return all(map(self._is_known, goals))

    def _is_known(self, atom: Atom) -> bool:
        if atom in self.known or atom.kind == "grid":
            return True
        if atom.kind == "value":
            value, axes = atom.operands
            return not any(axis is not None for axis in axes) and is_uniform(value)
        is_function = atom.kind not in ("block", "iteration", "lane")
        return is_function and all(
            map(self._is_known, set().union(*(x.atoms for x in atom.operands)))
        )

    def _learn(self, fact: Polynomial) -> None:
        """Splits a known sum into its digits.

        If the terms that some factor does not divide span less than that factor, then their sum and
        the sum of the others are each known. A sum with only one unknown gives that unknown.
        """
        if fact not in self.facts:
            self.facts.append(fact)
        terms = self._unknown_terms(fact)
        if terms is None:
            return
        if len(terms) == 1 and self._is_never_zero(*terms.values()):
            self.known.update(terms)
        for unit in terms.values() if len(terms) > 1 else ():
            low = {atom: factor for atom, factor in terms.items() if not _divides(unit, factor)}
            if low and self._spans_less(low, unit):
                digits = _sum(low)
                self.facts += [
                    part for part in (digits, fact.plus(digits, -1)) if part not in self.facts
                ]
                self.known.update(set(terms) - set(low) if len(terms) == len(low) + 1 else ())

    def _unknown_terms(self, fact: Polynomial) -> dict[Atom, Polynomial] | None:
        """The factor of each unknown atom. None unless the fact is linear in those."""
        terms: dict[Atom, Polynomial] = {}
        for monomial, coefficient in fact:
            unknown = [(atom, power) for atom, power in monomial if not self._is_known(atom)]
            if len(unknown) > 1 or any(power > 1 for _, power in unknown):
                return None
            for atom, _ in unknown:
                factor = Polynomial([(monomial.difference(unknown), coefficient)])
                terms[atom] = factor.plus(terms.get(atom, constant(0)))
        return terms

    def _is_never_zero(self, factor: Polynomial) -> bool:
        return len(factor) == 1 and all(atom.kind == "grid" for atom in factor.atoms)

    def _spans_less(self, terms: dict[Atom, Polynomial], unit: Polynomial) -> bool:
        """Whether the terms' sum keeps to a range that is shorter than `unit`."""
        if any(len(factor) != 1 for factor in (unit, *terms.values())):
            return False
        for counts in itertools.product(*map(self._counts, terms)):
            slack = _magnitude(unit).plus(constant(1), -1)
            for factor, count in zip(terms.values(), counts):
                slack = slack.plus(_magnitude(factor).times(count.plus(constant(1), -1)), -1)
            if slack.number is not None and slack.number >= 0:
                return True
        return False

    def _counts(self, atom: Atom) -> list[Polynomial]:
        """Upper bounds on how many consecutive integers the atom ranges over."""
        if atom.kind in ("lane", "block"):
            itself = variable(atom.kind, *atom.operands)
            own = (
                constant(atom.operands[1])
                if atom.kind == "lane"
                else variable("grid", *atom.operands)
            )
            tests = [test.operands for test in self.conditions if test.kind == "less"]
            return [own, *(limit for smaller, limit in tests if smaller == itself)]
        if atom.kind == "mod":
            divisor = atom.operands[1]
            if divisor.number is not None:
                return [constant(max(abs(divisor.number), 1))]
            return _at_most(divisor)
        if atom.kind == "iteration" and isinstance(loop := atom.operands[0], For):
            start, stop, step = map(self.reader.read, loop.args)
            limits = _at_most(stop) if (step.number or 0) > 0 else [stop]
            spans = [limit.plus(start, -1) for limit in limits]
            if step.number != 1:
                return [
                    constant(-(-n.number // step.number)) for n in spans if n.number and step.number
                ]
            return spans
        return []

    def _dividends(self) -> Iterator[Polynomial]:
        """A number is known if its quotient and its remainder are.

        A matmul that puts its blocks in groups of rows needs one more case. It has

            group, x = divmod(bid, m);  column = x // n;  row = bid % n

        The group and the row give `x % n`, and with the column that gives `x`.
        """
        known = [atom for atom in self.known if atom.kind == "floordiv"]
        for x, n in (quotient.operands for quotient in known):
            remainders = [Atom("mod", (x, n))]
            if (
                (inner := _as_atom(x))
                and inner.kind == "mod"
                and Atom("floordiv", inner.operands) in known
                and all(map(self._is_known, inner.operands[1].atoms))
            ):
                remainders.append(Atom("mod", (inner.operands[0], n)))
            if all(map(self._is_known, n.atoms)) and not self.known.isdisjoint(remainders):
                yield x


def _as_atom(polynomial: Polynomial) -> Atom | None:
    return next((a for a in polynomial.atoms if polynomial == variable(a.kind, *a.operands)), None)


def _at_most(limit: Polynomial) -> list[Polynomial]:
    """It, and the operands of a minimum that it is."""
    atom = _as_atom(limit)
    operands = atom.operands if atom and atom.kind == "minimum" else ()
    return [limit, *(bound for operand in operands for bound in _at_most(operand))]


def _sum(terms: dict[Atom, Polynomial]) -> Polynomial:
    products = (factor.times(variable(atom.kind, *atom.operands)) for atom, factor in terms.items())
    return Polynomial.of(term for product in products for term in product)


def _magnitude(factor: Polynomial) -> Polynomial:
    return Polynomial((monomial, abs(coefficient)) for monomial, coefficient in factor)


def _divides(unit: Polynomial, factor: Polynomial) -> bool:
    return len(unit) == 1 and all(m <= n and d % c == 0 for m, c in unit for n, d in factor)
