"""Checks the derivatives of many expressions with one kernel, since compiling takes the time.

An expression is text that uses the tiles of `TILES`. Two blocks evaluate it, on ragged arrays.
"""

import re

import pytest
import torch
from derivatives import Out, gradcheck, is_sampled, normal, uniform
from support import DEVICE, load_module

import numba_tile as ct
from numba_tile.extending import traced

_BATCH = 8
_SHARE_IN_FULL = 0.12
_MOST_PARTS, _LARGEST_PART = 4, (3, 10, 16)


def _cycled(*numbers):
    dtype = torch.complex128 if any(isinstance(n, complex) for n in numbers) else torch.float64
    return lambda: torch.tensor((numbers * 20)[:20], dtype=dtype, device=DEVICE).reshape(5, 4)


# How to make each array. Its tiles are 3 x 5 in the last two axes, so both have a ragged edge.
TILES = {
    "x": lambda: normal(5, 4),
    "y": lambda: normal(5, 4),
    "p": lambda: uniform(5, 4),
    "u": lambda: uniform(5, 4, low=-0.9, high=0.9),
    "t": lambda: normal(2, 5, 4),
    "z": lambda: normal(5, 4, dtype=torch.complex128),
    "w": lambda: normal(5, 4, dtype=torch.complex128),
    # These are where a formula has a special case, though its function is smooth.
    "zeros": _cycled(0, 2, 0, -1.5, 3, 0.5, 0, 1.25, -2, 1, 0.75),
    "nothing": _cycled(0),
    "disc": _cycled(0j, 0.5, -0.5, 0.5j, -0.75j, 0.5 + 0.5j, -0.125 + 0.125j, 0.25, 0.875),
    "right": _cycled(1, 2.5, 0.25, 0.5j, -1j, 1 + 1j, 2 - 2j, -0.5 + 0.5j, 1 + 0.5j),
}

_IMPORTS = """
import cmath, math, operator
import numba
import numpy as np
import numba_tile as ct
from gradients.expressions import put
"""


def _parts(value):
    if isinstance(value, tuple | list):
        return [part for item in value for part in _parts(item)]
    return [value.real, value.imag] if value.dtype.is_complex else [value]


@traced
def put(out, value):
    """Stores each real tile of a result. With three axes, `out` clips them at the ragged edges."""
    assert len(parts := _parts(value)) <= _MOST_PARTS
    for slot, part in enumerate(parts):
        assert all(n <= most for n, most in zip(part.shape[::-1], _LARGEST_PART[::-1]))
        tile = ct.reshape(part, (1,) * (out.ndim - part.ndim) + part.shape)
        ct.store(out, (slot, ct.bid(0), *[0] * (out.ndim - 2)), ct.astype(tile, out.dtype))


def batches(expressions):
    """pytest's parameters for them. In a string, each line has some, with `;` between them."""
    listed = split(expressions) if isinstance(expressions, str) else expressions
    groups = [listed[start : start + _BATCH] for start in range(0, len(listed), _BATCH)]
    return [pytest.param(group, id=group[0]) for group in groups]


def split(text):
    return [each.strip() for each in re.split("[;\n]", text) if each.strip()]


def check_expressions(expressions, folder, *, lanewise=False, helpers=""):
    """If they are `lanewise` the padding is undetermined, and so NaN on a CPU. If not, it is 0."""
    setting = folder, lanewise, helpers, is_sampled(expressions[0], _SHARE_IN_FULL)
    if not (together := _failure(expressions, *setting)):
        return
    alone = {each: _failure([each], *setting) for each in expressions}
    failures = [f"{each}: {error}" for each, error in alone.items() if error]
    pytest.fail("\n\n".join(failures or [f"Only together: {together}"]), pytrace=False)


def _failure(expressions, folder, lanewise, helpers, in_full):
    words = set(re.findall(r"\w+", " ".join(expressions)))
    arrays = {name: make() for name, make in TILES.items() if name in words}
    source = _IMPORTS + helpers + _kernel(expressions, arrays, lanewise)
    folder = folder / str(len(list(folder.iterdir())))
    folder.mkdir()
    out = Out(_MOST_PARTS, 5, 4) if lanewise else Out(_MOST_PARTS, 2, *_LARGEST_PART)
    try:
        args = *arrays.values(), *[out] * len(expressions)
        gradcheck(load_module(folder, source).kernel, *args, grid=(2,), in_full=in_full)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _kernel(expressions, arrays, lanewise):
    outs = [f"out{number}" for number in range(len(expressions))]
    padding = f"padding_mode=ct.PaddingMode.{'UNDETERMINED' if lanewise else 'ZERO'}"
    lines = [f"def kernel({', '.join([*(f'{name}_array' for name in arrays), *outs])}):"]
    for name, array in arrays.items():
        place = "(ct.bid(0), 0), (3, 5)" if array.ndim == 2 else "(0, ct.bid(0), 0), (2, 3, 5)"
        lines.append(f"{name} = ct.load({name}_array, {place}, {padding})")
    lines += [f"put({out}, ({expression}))" for out, expression in zip(outs, expressions)]
    return "\n@ct.kernel\n" + "\n    ".join(lines) + "\n"
