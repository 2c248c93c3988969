"""What printing and asserting do. Launches never overlap here, so none waits for another."""

from __future__ import annotations

import re
import sys
from typing import Any

import numpy as np

from ..errors import TileExecutionError
from ..language.core.effects import Assert, LetLaterGridStart, Print, WaitForEarlierGrid
from .meanings import Arrays, evaluate


def _format(values: np.ndarray, conversion: str) -> str:
    if values.ndim:
        return "[" + ", ".join(_format(part, conversion) for part in values) + "]"
    number = values.item() if values.dtype.kind in "biu" else float(values)
    if conversion[-1] not in "aA":
        return (conversion % number).replace("0o", "0")
    text = re.sub(r"\.?0*p", "p", float(number).hex())
    return text.upper() if conversion[-1] == "A" else text


@evaluate.register
def _print(operation: Print, specs: list[Any], values: Arrays) -> None:
    fields = [*map(_format, values, operation.formats), ""]
    sys.stdout.write("".join(text + field for text, field in zip(operation.texts, fields)))
    sys.stdout.flush()


@evaluate.register
def _assert(operation: Assert, specs: list[Any], values: Arrays) -> None:
    if not values[0]:
        message = operation.message
        raise TileExecutionError("Assertion failed" + (message and f": {message}"))


@evaluate.register(WaitForEarlierGrid)
@evaluate.register(LetLaterGridStart)
def _nothing(operation: Any, specs: list[Any], values: Arrays) -> None:
    pass
