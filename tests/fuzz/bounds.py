"""How far the floats of two correct runs can differ, worked out one operation at a time.

Whole numbers that are small enough are exact in any order, fused or not. So most floats have a
bound of zero, and a single wrong element shows.
"""

import math
from typing import NamedTuple

SIGNIFICAND_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53, "tfloat32": 11}
_UNDERFLOW = {"float16": 2.0**-24}


class Bound(NamedTuple):
    size: float = 0  # no element is larger in magnitude
    error: float = 0  # no element differs by more between two runs
    whole: bool = True  # all are whole numbers, and the same in every run

    def either(self, other):
        return Bound(
            max(self.size, other.size), max(self.error, other.error), self.whole and other.whole
        )

    def plus(self, other):
        return Bound(self.size + other.size, self.error + other.error, self.whole and other.whole)

    def times(self, other):
        error = self.size * other.error + other.size * self.error
        return Bound(self.size * other.size, error, self.whole and other.whole)

    def summed(self, count):
        return Bound(self.size * count, self.error * count, self.whole)

    def rounded(self, dtype, times=1):
        """After that many roundings to nearest, in each run."""
        if dtype not in SIGNIFICAND_BITS:
            return Bound()
        if self.whole and self.size <= 2 ** SIGNIFICAND_BITS[dtype]:
            return self
        growth = math.expm1(times * math.log1p(2.0 ** -SIGNIFICAND_BITS[dtype]))
        drift = self.size * growth + times * _UNDERFLOW.get(dtype, 2.0**-126)
        return Bound(self.size + drift, self.error + 2 * drift, False)

    def cast(self, dtype):
        """Equal numbers round alike."""
        result = self.rounded(dtype)
        return result if self.error else Bound(result.size, 0, self.whole)
