"""Strings that hold run-time values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import TileTypeError
from .values import Array, Tile, loosen


@dataclass(frozen=True)
class Interpolation:
    """One `{value!conversion:spec}` of an f-string."""

    value: Any
    conversion: str
    spec: Any


def to_string(value: Any) -> str:
    if isinstance(loosen(value), Tile | Array):
        raise TileTypeError("Only a constant can become a string")
    return str(loosen(value))


def join_pieces(pieces: Sequence[Any]) -> Any:
    return "".join(piece if isinstance(piece, str) else to_string(piece.value) for piece in pieces)


def print(*args: Any) -> None:
    raise TileTypeError("print() is not supported in device code")
