"""What a kernel's parameters expect of their arguments, as their annotations say."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import typing
from collections.abc import Callable, Collection, Sequence
from types import FunctionType, NoneType, UnionType
from typing import Any

from ..errors import TileError, TileRecursionError, TileTypeError
from ..language.annotations import (
    ArrayAnnotation,
    ConstantAnnotation,
    ListAnnotation,
    ScalarAnnotation,
)
from ..language.dtypes import int32
from .declarations import PostponedNames, parameters_of


@dataclasses.dataclass(frozen=True)
class Expectation:
    """What a parameter's annotation says. It also holds for the items of a tuple."""

    constant: bool = False
    array: ArrayAnnotation = ArrayAnnotation()
    element: ArrayAnnotation = ArrayAnnotation()  # for the arrays of a list
    integer: Any = int32
    items: tuple[Expectation, ...] | None = None

    def refined(self, annotation: Any) -> Expectation:
        result = dataclasses.replace(self, items=None)
        if type(annotation).__name__ == "TypeAliasType":  # from Python 3.12's `type` statement
            annotation = annotation.__value__
        if typing.get_origin(annotation) is typing.Annotated:
            annotation, *notes = typing.get_args(annotation)
            for note in notes:
                result = result._with(note)
        if typing.get_origin(annotation) in (typing.Union, UnionType):
            # None is always a constant. Of the other members, only what all say is sure to hold.
            members = {result.refined(m) for m in typing.get_args(annotation) if m is not NoneType}
            return members.pop() if len(members) == 1 else result
        parts = typing.get_args(annotation) if typing.get_origin(annotation) is tuple else ()
        if parts[1:] == (...,):
            return result.refined(parts[0])
        return dataclasses.replace(result, items=tuple(map(result.refined, parts)) or None)

    def map_parts(self, parts: dict[str, Any], take: Callable[..., Any]) -> tuple[Any, ...]:
        """Calls `take(part, expectation)` on a tuple's items or a dataclass's fields, by name."""
        expectations = self.items or [self] * len(parts)
        if len(expectations) != len(parts):
            raise TileTypeError(
                f"Received a tuple of length {len(parts)} for a parameter"
                f" annotated as a tuple of length {len(expectations)}"
            )
        items = []
        for (name, part), expectation in zip(parts.items(), expectations):
            try:
                items.append(take(part, expectation))
            except TileError as error:
                error.note += "" if isinstance(error, TileRecursionError) else f"{name} of "
                raise
        return tuple(items)

    def _with(self, note: Any) -> Expectation:
        changes: dict[str, Any] = {}
        if isinstance(note, ConstantAnnotation):
            changes["constant"] = True
        elif isinstance(note, ArrayAnnotation):
            changes["array"] = note
        elif isinstance(note, ListAnnotation):
            changes["element"] = note.element
        elif isinstance(note, ScalarAnnotation):
            changes["integer"] = note.dtype
        result = dataclasses.replace(self, **changes)
        if result.constant and result.integer is not int32:
            raise TileTypeError(
                "Constant annotation cannot be combined with ScalarAnnotation/ScalarInt64"
            )
        return result


class Parameters:
    """A kernel's parameters, and what each expects."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self._declared = declared = parameters_of(function)
        for parameter in declared:
            if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                raise TileTypeError(
                    f"A kernel's parameters must be positional, unlike `{parameter}`"
                )
        self.names = [parameter.name for parameter in declared]
        optional = itertools.takewhile(lambda p: p.default is not p.empty, reversed(declared))
        self.defaults = tuple(parameter.default for parameter in optional)[::-1]
        self._postponed = PostponedNames(function, declared)

    @functools.cached_property
    def expectations(self) -> list[Expectation]:
        return [Expectation().refined(self._postponed.resolve(each)) for each in self._declared]

    def without(self, names: Collection[str]) -> Parameters:
        kept = [place for place, name in enumerate(self.names) if name not in names]
        required = len(self.names) - len(self.defaults)
        rest = copy.copy(self)
        rest.names = [self.names[place] for place in kept]
        rest.defaults = tuple(
            self.defaults[place - required] for place in kept if place >= required
        )
        rest.expectations = [self.expectations[place] for place in kept]
        return rest

    def replaced_by(self, expectations: dict[str, Expectation]) -> Parameters:
        """Those of a program that was derived from the function."""
        derived = copy.copy(self)
        derived.names, derived.defaults = list(expectations), ()
        derived.expectations = list(expectations.values())
        return derived

    def complete(self, args: Sequence[Any]) -> Sequence[Any]:
        if not isinstance(args, tuple | list):
            raise TileTypeError(f"A kernel's arguments must be a tuple, not {type(args).__name__}")
        expected, missing = len(self.names), len(self.names) - len(args)
        if not 0 <= missing <= len(self.defaults):
            raise TileTypeError(
                f"Kernel expects {expected} argument{'s' * (expected != 1)} but {len(args)}"
                f" {'was' if len(args) == 1 else 'were'} given:"
                f" {self.function.__name__}({', '.join(self.names)})"
            )
        return (*args, *self.defaults[-missing:]) if missing else args
