"""What is proved about indices. Each claim is also held against brute force, as in the fuzzer."""

import pytest
from fuzz.gradients.claims import check_claims
from fuzz.gradients.text import loaded

PROGRAM = """
import numba_tile as ct
from derivatives import normal

GRID = 6, 3, 1

def arguments():
    return normal(1024, 1024), normal(4), 1, 1

@ct.kernel
def kernel(out, probe, n, m):
    i, j, lane, one = ct.bid(0), ct.bid(1), ct.arange(4), ct.zeros((1, 1), ct.float64)
    {}
"""
CLAIMS = {
    "ct.scatter(out, (j, i * 4 + lane), 1.0)": "EXCLUSIVE",
    "ct.scatter(out, (j, i * 3 + lane), 1.0)": "SHARED",
    "ct.scatter(out, (j, i * n + lane), 1.0, mask=lane < n)": "EXCLUSIVE",
    "ct.store(out, (-j + 9, i), one)": "EXCLUSIVE",
    "ct.store(out[j], (i,), one[0])": "EXCLUSIVE",
    "ct.store(out[j // 2], (i,), one[0])": "SHARED",
    "ct.store(out[j], (i,), one[0]); ct.store(out.T[j], (i,), one[0])": "SHARED",
    "for k in range(n): ct.store(out, (j, i), one)": "BY_BLOCK",
    # A remainder takes as many values when its divisor is negative.
    "ct.store(out, (j, 9 + i // -3 * 3 + i % -3), one)": "EXCLUSIVE",
    "ct.store(out, (j, 9 + i // -3 * 2 + i % -3), one)": "SHARED",
    # A minimum does not bound a loop that counts down to it.
    "for k in range(3, ct.minimum(m, 1), -1): ct.store(out, (j, 9 + i * 2 + k), one)": "SHARED",
    "for k in range(ct.minimum(m, 2)): ct.store(out, (j, i * 2 + k), one)": "EXCLUSIVE",
}


@pytest.mark.parametrize(("statement", "claim"), CLAIMS.items())
def test_who_owns_an_element(statement, claim):
    assert claim in check_claims(loaded(PROGRAM.format(statement)))
