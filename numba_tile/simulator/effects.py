"""Evaluates printing, assertions and the control of dependent launches."""

import math
import sys
from typing import Any

import numpy as np

from ..c_format import c_format
from ..errors import TileExecutionError
from ..language.core.effects import Assert, LetLaterGridStart, Print, WaitForEarlierGrid
from .meanings import Arrays, evaluate


def _format(values: np.ndarray, conversion: str | tuple[str, ...]) -> str:
    if isinstance(conversion, tuple):
        return conversion[int(values)]
    if values.ndim:
        return "[" + ", ".join(_format(part, conversion) for part in values) + "]"
    options, letter = conversion[:-1], conversion[-1]
    if values.dtype.kind in "iu":
        is_unsigned = letter in "di" and values.dtype.kind == "u"
        return c_format(f"{options}ll{'u' if is_unsigned else letter}", values.item())
    # An x86 sets the sign of the NaNs that it makes, and a GPU does not.
    number = float(values)
    return c_format(conversion, math.nan if math.isnan(number) else number)


@evaluate.register
def _print(operation: Print, specs: list[Any], values: Arrays) -> None:
    fields = [*map(_format, values, operation.formats), ""]
    sys.stdout.write("".join(text + field for text, field in zip(operation.texts, fields)))
    sys.stdout.flush()


@evaluate.register
def _assert(operation: Assert, specs: list[Any], values: Arrays) -> None:
    if not np.all(values[0]):
        message = operation.message
        raise TileExecutionError("Assertion failed" + (message and f": {message}"))


@evaluate.register(WaitForEarlierGrid)
@evaluate.register(LetLaterGridStart)
def _nothing(operation: Any, specs: list[Any], values: Arrays) -> None:
    """Launches never overlap in the simulator, so none has to wait for another."""
