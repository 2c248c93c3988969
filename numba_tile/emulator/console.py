"""Twins of `vprintf` and `__assertfail`."""

import ctypes
import linecache
import re
import sys

from ..errors import Location, TileExecutionError
from .machine import Call

_CONVERSION = re.compile(rb"%[-+ #0]*\d*(?:\.\d*)?(?:hh|h|ll|l)?([diouxXcsaAeEfFgG%])")
_SLOT_BYTES = 8
_libc = ctypes.CDLL(None)


def _format(template: bytes, slots: int) -> bytes:
    """C's own `snprintf` does each conversion, since Python's `%` differs in the corners."""

    def convert(match: re.Match[bytes]) -> bytes:
        nonlocal slots
        if match[1] == b"%":
            return b"%"
        kind = ctypes.c_double if match[1] in b"aAeEfFgG" else ctypes.c_int64
        value = kind.from_address(slots)
        slots += _SLOT_BYTES
        text = ctypes.create_string_buffer(_libc.snprintf(None, 0, match[0], value) + 1)
        _libc.snprintf(text, len(text), match[0], value)
        return text.value

    return _CONVERSION.sub(convert, template)


def _text_at(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


def vprintf(call: Call) -> None:
    for _, (template, slots) in call.each_lane():
        sys.stdout.write(_format(ctypes.string_at(template), slots).decode(errors="replace"))


def assert_fail(call: Call) -> None:
    single, (message, filename, line, function, _) = call.each_lane()[0]
    source = linecache.getline(_text_at(filename), line).rstrip().encode()
    indent = len(source) - len(source.lstrip())
    location = Location(_text_at(filename), _text_at(function), line, indent, line, len(source))
    thread = call.warp.name_lanes(single.lanes)
    raise TileExecutionError(f"Assertion failed in {thread}: {_text_at(message)}", location)


def fail(call: Call) -> None:
    message = call.site.options["message"]
    raise TileExecutionError(
        f"Assertion failed in {call.warp.name_lanes(call.lanes)}: {message}", call.site.location
    )
