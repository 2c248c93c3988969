"""Takes the arguments of `call` apart into what a PyTorch operator can take, and joins them again.

An operator takes tensors and numbers. All else goes into a pattern, which is made of tuples and
constants so that `torch.compile` can build it while it traces.

    (x, OutputPlaceholder((rows, 8), torch.float32), 0.5, None)

    pattern    (tuple, (("input",), ("output", torch.float32, 2), ("float",), ("constant", ...)))
    tensors    [x]
    numbers    Numbers(grids=[...], shapes=[rows, 8], integers=[], floats=[0.5])
"""

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType, NoneType
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import TileTypeError
from ..frontend.trees import make_record
from ..language.dtypes import DType, dtype_named

Pattern = tuple[Any, ...]

_PLAIN_CONSTANTS = (NoneType, int, str, enum.Enum, type, torch.dtype, np.dtype, FunctionType)


@dataclasses.dataclass(frozen=True)
class OutputPlaceholder:
    """Stands for a tensor that `call` allocates, the kernel fills, and `call` returns."""

    shape: Sequence[int]
    dtype: torch.dtype


class Numbers(NamedTuple):
    """These may differ between the runs of one compiled graph."""

    grids: list[int]  # three sizes, or three for each configuration of a tuned kernel
    shapes: list[int]  # those of the outputs, one after another
    integers: list[int]
    floats: list[float]


def take_apart(value: Any, tensors: list[torch.Tensor], numbers: Numbers) -> Pattern:
    """Appends to `tensors` and `numbers`, and returns the pattern of the rest."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return ("input",)
    if isinstance(value, OutputPlaceholder):
        _check_placeholder(value)
        numbers.shapes.extend(value.shape)
        return ("output", value.dtype, len(value.shape))
    if _is_int64(value):
        numbers.integers.append(value)
        return ("integer",)
    if type(value) in (float, torch.SymFloat):
        numbers.floats.append(value)
        return ("float",)
    if isinstance(value, complex):
        numbers.floats.extend((value.real, value.imag))
        return ("complex",)
    if isinstance(value, np.generic):
        return take_apart(value.item(), tensors, numbers)
    if isinstance(value, DType):
        return ("dtype", value.name)
    if isinstance(value, tuple | list):
        kind = type(value) if hasattr(value, "_fields") else _plain_kind(value)
        return (kind, tuple([take_apart(item, tensors, numbers) for item in value]))
    if isinstance(value, _PLAIN_CONSTANTS):
        return _constant(value)
    if hasattr(value, "__dataclass_fields__"):
        items = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return (type(value), tuple([take_apart(item, tensors, numbers) for item in items]))
    if hasattr(value, "shape") or isinstance(value, dict | set):
        raise TileTypeError(
            f"`call` can't pass this {type(value).__name__}."
            " Arrays must be PyTorch's, alone or in tuples and lists."
        )
    return _constant(value)


def _constant(value: Any) -> Pattern:
    """The last item tells apart values that would otherwise be taken for the same."""
    if isinstance(value, FunctionType) and torch.compiler.is_dynamo_compiling():
        from .torch_tracing import identity_of

        return ("constant", value, identity_of(value))
    return ("constant", value, type(value))


def _plain_kind(value: Sequence[Any]) -> type:
    return list if isinstance(value, list) else tuple


def _is_int64(value: Any) -> bool:
    if type(value) is not int:
        return isinstance(value, torch.SymInt)
    # To `torch.compile` a symbolic size is an `int` too, and it may be unable to compare that.
    return torch.compiler.is_dynamo_compiling() or -(2**63) <= value < 2**63


def _check_placeholder(placeholder: OutputPlaceholder) -> None:
    shape, dtype = placeholder.shape, placeholder.dtype
    if not (isinstance(shape, tuple | list) and isinstance(dtype, torch.dtype)):
        raise TileTypeError(
            f"An OutputPlaceholder takes a tuple of sizes and a torch.dtype, not {shape}, {dtype}"
        )


def leaves_of(pattern: Pattern, *kinds: str) -> list[Pattern]:
    if isinstance(pattern[0], str):
        return [pattern] if pattern[0] in kinds else []
    return [leaf for item in pattern[1] for leaf in leaves_of(item, *kinds)]


def join(pattern: Pattern, inputs: Iterable[Any], outputs: Iterable[Any], numbers: Numbers) -> Any:
    """The kernel's arguments, with `outputs` in the places of the placeholders."""
    supplies = {
        "input": iter(inputs),
        "output": iter(outputs),
        "integer": iter(numbers.integers),
        "float": iter(numbers.floats),
    }
    return _joined(pattern, supplies)


def _joined(pattern: Pattern, supplies: dict[str, Iterator[Any]]) -> Any:
    kind = pattern[0]
    if kind in supplies:
        return next(supplies[kind])
    if kind == "constant":
        return pattern[1]
    if kind == "dtype":
        return dtype_named(pattern[1])
    if kind == "complex":
        return complex(next(supplies["float"]), next(supplies["float"]))
    items = [_joined(item, supplies) for item in pattern[1]]
    if kind is list:
        return items
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    return make_record(kind, {f.name: item for f, item in zip(dataclasses.fields(kind), items)})
