"""What tells one tuning problem from another: shapes, dtypes and constants."""

import dataclasses
import enum
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arguments.binding import is_record
from ..arguments.foreign_arrays import view_of
from ..arguments.parameters import Expectation
from ..errors import TileTypeError
from ..frontend.trees import within_limits
from ..language.dtypes import find_dtype
from ..limits import check_nesting


class _Parts(NamedTuple):
    items: tuple[Any, ...]


_SCALARS = (int, float, complex, np.generic)


def outline(
    args: Iterable[Any], expectations: Iterable[Expectation], shapes: bool, depth: int = 0
) -> Any:
    """The key of a problem. Every launch makes one, so it only guards against endless nesting."""
    return tuple([_outline(value, each, shapes, depth) for value, each in zip(args, expectations)])


def _outline(value: Any, expected: Expectation, shapes: bool, depth: int) -> Any:
    if is_record(value):
        value = tuple([getattr(value, field.name) for field in dataclasses.fields(value)])
    if isinstance(value, (tuple, list)):
        if depth > 1:
            check_nesting(depth)
            within_limits(value)
        return _Parts(outline(value, expected.items or [expected] * len(value), shapes, depth + 1))
    if expected.constant or value is None:
        return value
    if isinstance(value, _SCALARS):
        return ...
    array = value if hasattr(value, "dtype") and hasattr(value, "shape") else view_of(value, 0)
    return array is not None and (array.dtype, array.shape if shapes else None)


def describe_problem(names: Sequence[str], sizes: Any, outlines: Sequence[Any]) -> str:
    """Saved files hold this text, so it must be the same in every process and release."""
    parts = [f"{name}={_describe(each)}" for name, each in zip(names, outlines) if each is not ...]
    return ", ".join(
        parts if sizes is None else [*parts, f"key={_describe_key(within_limits(sizes))}"]
    )


def _describe(value: Any) -> str:
    if isinstance(value, _Parts):
        return f"({', '.join(map(_describe, value.items))})"
    if isinstance(value, tuple):
        dtype, shape = value
        return f"{find_dtype(dtype) or dtype}{'' if shape is None else list(shape)}"
    return "_" if value is ... else describe_constant(value)


def _describe_key(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe_key, value))})"
    if value is not None and not isinstance(value, int | float | str | np.generic):
        raise TileTypeError(
            f"`key` must return a number, a string or a tuple of them, not {type(value).__name__}"
        )
    return describe_constant(value)


def describe_constant(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if dtype := find_dtype(value):
        return dtype.name
    plain = value.item() if isinstance(value, np.generic) else value
    return getattr(plain, "__qualname__", None) or repr(plain)
