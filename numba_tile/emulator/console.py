"""Twins of `vprintf` and `__assertfail`."""

import ctypes
import re
import sys

from ..c_format import c_format
from ..errors import Location, TileExecutionError, source_line
from .machine import Call

_CONVERSION = re.compile(r"%[-+ #0]*\d*(?:\.\d*)?(?:hh|h|ll|l)?([diouxXcsaAeEfFgG%])")
_SLOT_BYTES = 8


def _format(template: str, slots: int) -> str:
    """The values lie side by side, from the address `slots`."""

    def convert(match: re.Match[str]) -> str:
        nonlocal slots
        if match[1] == "%":
            return "%"
        kind = ctypes.c_double if match[1] in "aAeEfFgG" else ctypes.c_int64
        number = kind.from_address(slots).value
        slots += _SLOT_BYTES
        return c_format(match[0], number)

    return _CONVERSION.sub(convert, template)


def _text_at(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace")


def vprintf(call: Call) -> None:
    for _, (template, slots) in call.each_lane():
        sys.stdout.write(_format(_text_at(template), slots))


def assert_fail(call: Call) -> None:
    single, (message, filename, line, function, _) = call.each_lane()[0]
    source = source_line(_text_at(filename), line).rstrip().encode()
    indent = len(source) - len(source.lstrip())
    location = Location(_text_at(filename), _text_at(function), line, indent, line, len(source))
    thread = call.warp.name_lanes(single.lanes)
    raise TileExecutionError(f"Assertion failed in {thread}: {_text_at(message)}", location)


def fail(call: Call) -> None:
    message = call.site.options["message"]
    raise TileExecutionError(
        f"Assertion failed in {call.warp.name_lanes(call.lanes)}: {message}", call.site.location
    )
