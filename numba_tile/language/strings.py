"""Strings that hold run-time values: what an f-string, `str` and `repr` give in a kernel."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import TileSyntaxError, TileTypeError
from ..limits import check_length
from .complex_values import ComplexTile
from .dtypes import DType
from .format_specs import Slot, convert_number, format_number
from .machine import current_machine
from .values import Scalar, describe


@dataclass(frozen=True)
class Interpolation:
    """One `{value!conversion:spec}` of an f-string."""

    value: Any
    conversion: str
    spec: Any


@dataclass(frozen=True, eq=False)
class Text:
    """A string with at least one slot. Any other string is a plain `str`."""

    pieces: tuple[str | Slot, ...]

    def __add__(self, other: Any) -> String:
        return concatenate([self, other])

    def __radd__(self, other: Any) -> String:
        return concatenate([other, self])


String = str | Text


def pieces_of(string: Any) -> tuple[str | Slot, ...]:
    if not isinstance(string, String | Slot):
        raise TileTypeError(f"Expected a string, got {describe(string)}")
    return string.pieces if isinstance(string, Text) else (string,)


def concatenate(strings: Iterable[Any], separator: str = "") -> String:
    pieces = [piece for string in strings for piece in (separator, *pieces_of(string))][1:]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    check_length(sum(map(len, texts)) + len(pieces) - len(texts), "str")
    return "".join(texts) if len(texts) == len(pieces) else Text(tuple(pieces))


def to_string(value: Any = "") -> String:
    """`str(value)`."""
    if isinstance(value, String) and not isinstance(value, enum.Enum):
        return value
    if isinstance(value, DType | enum.Enum):
        return str(value)
    if _is_record(value) and _is_users(type(value).__str__):
        return _call_method(type(value).__str__, value)
    return to_repr(value)


def to_repr(value: Any) -> String:
    """`repr(value)`."""
    if value is None or isinstance(value, str | DType | enum.Enum):
        return repr(value)
    if isinstance(value, ComplexTile | complex):
        return _complex_text(value, "f")
    if isinstance(value, Scalar):
        return concatenate([convert_number(value)])
    if isinstance(value, Text):
        return _quoted(value)
    if isinstance(value, tuple):
        items = concatenate(map(to_repr, value), ", ")
        return concatenate(["(", items, ",)" if len(value) == 1 else ")"])
    if isinstance(value, dict):
        entries = (concatenate(map(to_repr, entry), ": ") for entry in value.items())
        return concatenate(["{", concatenate(entries, ", "), "}"])
    if _is_record(value):
        return _record_repr(value)
    raise TileTypeError(f"Cannot make a string from a value of type {describe(value)}")


def _complex_text(z: Any, spec: str) -> String:
    """A scalar as Python writes it, and a tile as its two parts."""
    real = format_number(z.real, spec)
    if getattr(z, "shape", ()):
        return concatenate(["complex(", *real, ", ", *format_number(z.imag, spec), ")"])
    return concatenate([*real, *format_number(z.imag, "+" + spec.lstrip("+- ")), "j"])


def _quoted(text: Text) -> Text:
    """Python chooses the quotes from the whole string, so it is given one with stand-ins."""
    stand_in = "\N{OBJECT REPLACEMENT CHARACTER}"
    whole = "".join(piece if isinstance(piece, str) else stand_in for piece in text.pieces)
    first, *rest = repr(whole).split(stand_in)
    slots = [piece for piece in text.pieces if isinstance(piece, Slot)]
    return Text((first, *(piece for pair in zip(slots, rest) for piece in pair)))


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type | DType | Text)


def _is_users(method: Any) -> bool:
    """Whether it is neither `object`'s nor one that `dataclass` generated."""
    method = inspect.unwrap(method)
    return inspect.isfunction(method) and method.__code__.co_filename != "<string>"


def _call_method(method: Any, record: Any) -> String:
    return concatenate([current_machine().call(method, record)])


def _record_repr(record: Any) -> String:
    kind = type(record)
    if _is_users(kind.__repr__):
        return _call_method(kind.__repr__, record)
    if kind.__repr__ is object.__repr__:
        return f"<{kind.__qualname__} object>"
    fields = (
        concatenate([field.name, to_repr(getattr(record, field.name))], "=")
        for field in dataclasses.fields(record)
        if field.repr
    )
    return concatenate([f"{kind.__qualname__}(", concatenate(fields, ", "), ")"])


def _interpolate(field: Interpolation) -> String:
    value, spec = field.value, field.spec
    if field.conversion:
        raise TileSyntaxError("The conversions !r, !s, !a are not supported. Use repr() or str().")
    if not isinstance(spec, str):
        raise TileSyntaxError("A format spec must be known at compile time")
    if _is_record(value) and _is_users(type(value).__format__):
        raise TileTypeError("Formatting dataclass values with custom __format__() is not supported")
    if not spec:
        return to_string(value)
    if isinstance(value, ComplexTile | complex):
        return _complex_text(value, spec)
    if not isinstance(value, Scalar):
        raise TileTypeError(
            f"An f-string cannot apply format spec to a value of type {describe(value)}"
        )
    return concatenate(format_number(value, spec))


def join_pieces(pieces: Sequence[Any]) -> String:
    """The value of an f-string."""
    return concatenate(
        _interpolate(piece) if isinstance(piece, Interpolation) else piece for piece in pieces
    )
