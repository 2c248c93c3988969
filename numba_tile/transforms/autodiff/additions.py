"""Finds the additions to gradients in a backward program, and takes their operands apart."""

from collections.abc import Iterable

from ...ir.program import Call, Program, Value
from ...language.core.memory import Access
from .operations import AddToElements, AddToTile


def additions_in(program: Program) -> list[Call[Access]]:
    accesses = program.calls_of(Access)
    return [call for call in accesses if isinstance(call.operation, AddToTile | AddToElements)]


def any_is_extended(additions: Iterable[Call[Access]]) -> bool:
    """With `EDGE`, `WRAP` or `REFLECT` padding, lanes outside the array add to elements inside."""
    return any(getattr(call.operation, "extension", None) for call in additions)


def tile_position(addition: Call[Access]) -> int:
    """Which of its operands is the cotangent. The others say where that goes."""
    has_mask = isinstance(addition.operation, AddToElements) and addition.operation.masked
    return len(addition.args) - (2 if has_mask else 1)


def cotangent_of(addition: Call[Access]) -> Value:
    return addition.args[tile_position(addition)]


def address_of(addition: Call[Access]) -> list[Value]:
    position = tile_position(addition)
    return addition.args[:position] + addition.args[position + 1 :]
