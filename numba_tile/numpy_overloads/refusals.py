"""What NumPy can do and a tile can't, each with the nearest thing that it can."""

from typing import Any

import numpy as np

from .registry import refuse

_SHAPE = "the shape of its result depends on the values"
_IN_PLACE = "a tile never changes"
_RANDOM = "a kernel has no hidden state to draw from"
_HOST = "a tile's values are not on the host"

_MASK = "Keep the shape: np.where(mask, x, 0) blanks elements, and np.count_nonzero() counts them."
_RANKS = (
    "np.cumsum(mask) - 1 gives each true element its place, for ct.scatter(..., mask=mask)."
    " np.argmax(mask) finds the first."
)
_DISTINCT = "After s = np.sort(x), s[1:] != s[:-1] marks each new value. np.bincount() counts."
_SETS = "np.isin(x, y) marks the elements that both have."
_JOIN = "Join constant slices with np.concatenate()."
_WHERE = "np.where(mask, new, x) gives a new tile with some elements replaced."
_DRAW = "Use ct.random.uniform(seed, index), ct.random.normal() or ct.random.bits()."
_STORE = "Write it to an array with ct.store(), or show it with print()."

_DRAWS = (
    *("rand", "randn", "randint", "random", "random_sample", "uniform", "normal"),
    *("standard_normal", "exponential", "binomial", "poisson", "choice", "permutation"),
    *("shuffle", "seed", "default_rng"),
)

# Functions, and the names of methods.
_REFUSALS: list[tuple[tuple[Any, ...], str, str]] = [
    ((np.unique, np.unique_all, np.unique_counts), _SHAPE, _DISTINCT),
    ((np.unique_inverse, np.unique_values, np.union1d), _SHAPE, _DISTINCT),
    ((np.intersect1d, np.setdiff1d, np.setxor1d), _SHAPE, _SETS),
    ((np.nonzero, np.flatnonzero, np.argwhere, "nonzero"), _SHAPE, _RANKS),
    ((np.extract, np.compress, np.trim_zeros, "compress"), _SHAPE, _MASK),
    ((np.delete, np.insert), _SHAPE, _JOIN),
    ((np.put, np.putmask, np.place, np.put_along_axis, np.copyto, "put"), _IN_PLACE, _WHERE),
    ((np.fill_diagonal,), _IN_PLACE, "Use np.where(np.eye(n, dtype=bool), value, x)."),
    ((np.add.at,), _IN_PLACE, "Use np.bincount() with weights, or ct.atomic_add() on an array."),
    (("sort", "partition"), _IN_PLACE, "Use x = np.sort(x), or ct.topk()."),
    (("fill",), _IN_PLACE, "Use x = np.full_like(x, value)."),
    (("resize",), _IN_PLACE, "Use x.reshape(), a slice, or np.pad()."),
    (("tolist", "tobytes"), _HOST, _STORE),
    (tuple(getattr(np.random, name) for name in _DRAWS), _RANDOM, _DRAW),
]

for _functions, _reason, _instead in _REFUSALS:
    for _function in _functions:
        refuse(_function, _reason, _instead)
