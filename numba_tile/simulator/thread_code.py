"""Runs the device functions of `map` and `simt`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import TileTypeError
from ..language.core.base import ArraySpec
from ..language.core.threads import AfterSimt, Map, Simt, ThreadCode
from ..language.dtypes import find_dtype
from ..language.values import Value
from .elements import Elements, contents
from .meanings import Arrays, evaluate
from .thread_maths import typed
from .threads import Threads


@dataclasses.dataclass(frozen=True, eq=False)
class MapCode(ThreadCode):
    results: Arrays | None = None


def prepare_map(function: Callable, operands: Sequence[Any]) -> MapCode:
    """Only calling the function shows what it returns, so the results are kept for later.

    Inside a reduction the operands have no elements yet, and it is tried on ones.
    """
    known = all(x.constant is not None or isinstance(x.handle, Elements) for x in operands)
    values = [contents(x) if known else np.ones((), x.dtype.numpy) for x in operands]
    results, is_tuple = call_on_elements(function, values)
    dtypes: Any = tuple(find_dtype(result.dtype) for result in results)
    return MapCode(function, dtypes if is_tuple else dtypes[0], results=results if known else None)


def call_on_elements(function: Callable, values: Arrays) -> tuple[Arrays, bool]:
    """The results for all elements, and whether the function gives a tuple."""
    values = list(np.broadcast_arrays(*values))
    with np.errstate(all="ignore"):
        rows = [function(*elements) for elements in zip(*(value.flat for value in values))]
    is_tuple = isinstance(rows[0], tuple)
    columns = zip(*rows) if is_tuple else [rows]
    return [_unified(column).reshape(values[0].shape) for column in columns], is_tuple


def _unified(numbers: Sequence[Any]) -> np.ndarray:
    numbers = list(map(typed, numbers))
    for number in numbers:
        dtype = find_dtype(number.dtype) if isinstance(number, np.generic) else None
        if dtype is None or dtype.is_complex:
            raise TileTypeError(
                "The function of map() must return a number, or a tuple of numbers,"
                f" and {number!r} is not a real number"
            )
    return np.array(numbers, functools.reduce(np.promote_types, {x.dtype for x in numbers}))


@evaluate.register
def _map(operation: Map, specs: list[Any], values: Arrays) -> Arrays:
    code: Any = operation.code
    results = getattr(code, "results", None) or call_on_elements(code.function, values)[0]
    dtypes = operation.result(*specs).dtypes
    return [result.astype(dtype.numpy) for result, dtype in zip(results, dtypes)]


def run_simt(threads: Threads, operation: Simt, operands: Sequence[Value]) -> list[Any]:
    """Returns the arguments, as the threads left them."""
    args = [
        x.handle if isinstance(x.spec, ArraySpec) else np.array(contents(x)).reshape(shape)[()]
        for x, shape in zip(operands, operation.shapes)
    ]

    def call() -> None:
        with np.errstate(all="ignore"):
            if operation.code.function(*args) is not None:
                raise TileTypeError(
                    "The function of simt() cannot return a value. Write it to a tile."
                )

    threads.run(call)
    return args


@evaluate.register
def _after_simt(operation: AfterSimt, specs: list[Any], values: list[Any]) -> np.ndarray:
    return values[0][operation.position].ravel()
