"""Turns a signature into the arguments with which the front end reads a kernel."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..frontend.specialise import Parameter
from ..frontend.trees import node_of
from ..language.complex_values import ComplexArray
from ..language.core.base import TileSpec
from ..language.dtypes import float64
from ..language.lists import ListSpec
from ..passes.analysis.traits import ArrayTraits
from .signature import (
    ArrayArgument,
    ComplexArrayArgument,
    CompoundArgument,
    ListArgument,
    ScalarArgument,
    Signature,
)


def stand_ins(
    names: Sequence[str], signature: Signature
) -> tuple[list[Any], dict[str, ArrayTraits]]:
    """Also gives the traits of each array, by the name of its parameter."""
    traits: dict[str, ArrayTraits] = {}
    return [_stand_in(name, argument, traits) for name, argument in zip(names, signature)], traits


def _stand_in(name: str, argument: Any, traits: dict[str, ArrayTraits]) -> Any:
    if isinstance(argument, ScalarArgument):
        spec = TileSpec(float64 if argument.is_python_float else argument.dtype)
        return Parameter(name, spec, is_python_float=argument.is_python_float)
    if isinstance(argument, ArrayArgument):
        traits[name] = argument.traits
        return Parameter(
            name, argument.spec, dict(argument.static_shape), dict(argument.static_strides)
        )
    if isinstance(argument, ComplexArrayArgument):
        return ComplexArray(_stand_in(name, argument.floats, traits), argument.pairing)
    if isinstance(argument, ListArgument):
        element = _stand_in(name, argument.element, traits)
        return dataclasses.replace(element, spec=ListSpec(element.spec))
    if not isinstance(argument, CompoundArgument):
        return argument.value
    items = [_stand_in(f"{name}.{i}", item, traits) for i, item in enumerate(argument.items)]
    return argument.rebuild(items)


def python_floats(args: Sequence[Any]) -> list[str]:
    found = []
    for arg in args:
        if isinstance(arg, Parameter):
            found += [arg.name] * arg.is_python_float
        elif node := node_of(arg):
            found += python_floats(node.children)
    return found
