"""What is known about the elements of a tile of integers, and how arithmetic changes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ...layout.linear import Columns, Shape, index_bits, log2

LARGEST_DIVISOR = 1 << 20  # No tile is larger, so larger ones tell us nothing.


def power_of_two_in(number: int) -> int:
    return min(number & -number or LARGEST_DIVISOR, LARGEST_DIVISOR)


@dataclass(frozen=True)
class Pattern:
    """For each bit of the index, how much setting it adds to the element, or None if that varies.

    `arange(8) + 8 * i` has the steps (1, 2, 4). Where the bits with known steps are all clear,
    the element is a multiple of `divisor`, which here is 8.
    """

    steps: tuple[int | None, ...]
    divisor: int = 1
    constant: int | None = None

    @property
    def common_divisor(self) -> int:
        """What divides every element."""
        return self.forgetting(range(len(self.steps))).divisor

    def step(self, bit: int) -> int | None:
        return self.steps[log2(bit)] if bit else 0

    def viewed(self, columns: Columns) -> Pattern:
        return replace(self, steps=tuple(map(self.step, columns)))

    def in_bits(self, width: int) -> Pattern:
        """Narrow integers wrap around, but never between two multiples of half their range."""
        return replace(self, divisor=min(self.divisor, 1 << (width - 1)))

    def is_bit_of_element(self, bit: int) -> bool:
        """Whether a bit of every element equals this bit of its index, as in `8 * i + iota(8)`."""
        steps = [step for step in self.steps if step]
        never_carry = len(set(steps)) == len(steps) and all(s == power_of_two_in(s) for s in steps)
        return never_carry and 0 < (self.step(bit) or 0) < self.divisor

    def forgetting(self, positions: Iterable[int]) -> Pattern:
        steps, divisor = list(self.steps), self.divisor
        for position in positions:
            divisor = min(divisor, power_of_two_in(steps[position] or 0))
            steps[position] = None
        return Pattern(tuple(steps), divisor)

    def within_groups(self, limit: int) -> list[int]:
        """The bits that never move an element across a multiple of some divisor of `limit`."""
        size = min(self.divisor, power_of_two_in(limit))
        while size > 1:
            small = [
                i for i, step in enumerate(self.steps) if step is not None and 0 <= step < size
            ]
            others = self.forgetting(set(range(len(self.steps))) - set(small))
            if others.divisor >= size and sum(self.steps[i] or 0 for i in small) < size:
                return small
            size //= 2
        return [i for i, step in enumerate(self.steps) if step == 0]

    def keeping(self, positions: Sequence[int]) -> Pattern:
        return self.forgetting(set(range(len(self.steps))) - set(positions))


def unknown(shape: Shape) -> Pattern:
    return Pattern((None,) * len(index_bits(shape)))


def constant(value: int) -> Pattern:
    return Pattern((), power_of_two_in(value), value)


def opaque(*operands: Pattern) -> Pattern:
    """Any function of equal operands gives equal results."""
    rows = zip(*(operand.steps for operand in operands))
    return Pattern(tuple(0 if set(row) == {0} else None for row in rows))


def either(first: Pattern, second: Pattern) -> Pattern:
    differing = [i for i, pair in enumerate(zip(first.steps, second.steps)) if len(set(pair)) > 1]
    a, b = first.forgetting(differing), second.forgetting(differing)
    same = first.constant if first.constant == second.constant else None
    return Pattern(a.steps, min(a.divisor, b.divisor), same)


def choice(condition: Pattern, first: Pattern, second: Pattern) -> Pattern:
    """Each element is from one of the two, and from the same one wherever `condition` is equal."""
    varying = [i for i, step in enumerate(condition.steps) if step != 0]
    return either(first.forgetting(varying), second.forgetting(varying))


def _scaled(pattern: Pattern, factor: int) -> Pattern:
    steps = tuple(None if step is None else step * factor for step in pattern.steps)
    return Pattern(steps, power_of_two_in(pattern.divisor * factor))


def _add(first: Pattern, second: Pattern) -> Pattern:
    varying = [i for i, pair in enumerate(zip(first.steps, second.steps)) if None in pair]
    a, b = first.forgetting(varying), second.forgetting(varying)
    steps = tuple(None if x is None or y is None else x + y for x, y in zip(a.steps, b.steps))
    return Pattern(steps, min(a.divisor, b.divisor))


def _mul(first: Pattern, second: Pattern) -> Pattern:
    for pattern, factor in ((first, second.constant), (second, first.constant)):
        if factor is not None:
            return _scaled(pattern, factor)
    divisor = power_of_two_in(first.common_divisor * second.common_divisor)
    return Pattern(opaque(first, second).steps, divisor)


def _grouped(value: Pattern, bound: Pattern) -> list[int]:
    """The bits along which `value` stays between two neighbouring multiples of `bound`."""
    return [i for i in value.within_groups(bound.common_divisor) if bound.steps[i] == 0]


def _constant_in_groups(value: Pattern, bound: Pattern) -> Pattern:
    grouped = _grouped(value, bound)
    return Pattern(tuple(0 if i in grouped else None for i in range(len(value.steps))))


def _mod(value: Pattern, modulus: Pattern) -> Pattern:
    if (modulus.constant or 0) <= 0:
        return opaque(value, modulus)
    kept = value.keeping(_grouped(value, modulus))
    return Pattern(kept.steps, min(kept.divisor, modulus.common_divisor))


def _and(first: Pattern, second: Pattern) -> Pattern:
    for value, mask in ((first, second), (second, first)):
        if mask.constant and mask.constant > 0 and not mask.constant & (mask.constant + 1):
            return _mod(value, _like(mask, mask.constant + 1))
    return Pattern(opaque(first, second).steps, max(first.common_divisor, second.common_divisor))


def _or(first: Pattern, second: Pattern) -> Pattern:
    """It is a sum if one operand has only high bits, and the other is an offset below them."""
    high, low = sorted((first, second), key=lambda each: each.common_divisor, reverse=True)
    is_offset = low.within_groups(high.common_divisor) == list(range(len(low.steps)))
    if is_offset and set(high.steps) <= {0}:
        return Pattern(low.steps, min(low.divisor, high.divisor))
    return Pattern(opaque(first, second).steps, low.common_divisor)


def _like(pattern: Pattern, value: int) -> Pattern:
    return replace(constant(value), steps=pattern.steps)


def arithmetic(function: str, operands: Sequence[Pattern]) -> Pattern:
    """The pattern of a row of the element-wise table, on integers."""
    first, second = operands[0], operands[-1]
    if function in _BY_POWERS_OF_TWO and second.constant in range(32):
        power = _like(second, 1 << (second.constant or 0))
        return arithmetic(_BY_POWERS_OF_TWO[function], [first, power])
    if function in ("add", "sub"):
        return _add(first, _scaled(second, 1 if function == "add" else -1))
    if function == "negative":
        return _scaled(first, -1)
    if function == "less" or (function == "floordiv" and (second.constant or 0) > 0):
        return _constant_in_groups(first, second)
    if function == "less_equal":
        return _constant_in_groups(second, first)
    if function in ("minimum", "maximum"):
        return choice(_constant_in_groups(first, second), first, second)
    return _RULES.get(function, opaque)(*operands)


_BY_POWERS_OF_TWO = {"lshift": "mul", "rshift": "floordiv"}
_RULES: dict[str, Callable[..., Pattern]] = {"mul": _mul, "mod": _mod, "and": _and, "or": _or}
