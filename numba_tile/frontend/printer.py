"""Shows a program as readable text."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Any

from .._numba import ir
from ..language.core.base import Operation
from ..language.core.collective import Combining, Step
from ..language.core.memory import IndexedAccess
from ..language.core.numbers import Literal
from .program import Call, Program

_SHOWN_ELSEWHERE = ("function", "combiner", "masked", "rank", "dtype")


def format_program(program: Program) -> str:
    parameters = ", ".join(f"{p.name}: {p.spec}" for p in program.parameters)
    lines = [f"kernel {program.name}({parameters})"]
    for label, block in program.blocks.items():
        lines.append(f"block {label}{' (producer)' * block.in_producer}:")
        lines += (f"  {line}" for call in block.calls for line in _format_call(call))
        lines.append(f"  {_format_end(block.terminator)}")
    return "\n".join(lines) + "\n"


def _format_end(end: Any) -> str:
    if isinstance(end, ir.Branch):
        return f"if {end.cond.name} goto {end.truebr} else {end.falsebr}"
    return f"goto {end.target}" if isinstance(end, ir.Jump) else "return"


def _format_call(call: Call) -> Iterator[str]:
    operation, target = call.operation, call.target
    args = [arg.name for arg in call.args]
    if isinstance(operation, IndexedAccess) and operation.masked:
        args[-1] = f"mask={args[-1]}"
    text = _format_operation(operation, args)
    if target.spec is not None:
        text = f"{target.name}: {target.spec} = {text}"
    yield text + (f"  # {target.layout}" if target.layout and target.shape else "")
    if isinstance(operation, Combining):
        yield from _format_combiner(operation, args[len(operation.identities) :])


def _format_operation(operation: Any, args: Sequence[str]) -> str:
    if isinstance(operation, Literal):
        return _format_option(operation)
    options = [
        f"{field.name}={_format_option(value)}"
        for field in dataclasses.fields(operation)
        if (value := getattr(operation, field.name)) != field.default
        and field.repr
        and field.name not in _SHOWN_ELSEWHERE
    ]
    name = operation.name + (f"_{operation.function}" if operation.name == "atomic" else "")
    return f"{name}({', '.join([*args, *options])})"


def _format_option(value: Any) -> str:
    if isinstance(value, Literal):
        return str(value.value)
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_option, value))})"
    if isinstance(value, Operation):
        return value.name
    if isinstance(value, str):
        return repr(value)
    return str(value.name if isinstance(value, enum.Enum) else value).lower()


def _format_combiner(operation: Combining, captures: Sequence[str]) -> list[str]:
    count = len(operation.identities)
    parameters = [f"{side}{index}" for side in ("left", "right") for index in range(count)]
    lines = [f"  combine({', '.join(parameters)}):"]

    def show(step: Step, dtypes: Any, operands: list[str]) -> str:
        name = f"%{len(lines) - 1}"
        lines.append(f"    {name}: {step.dtype} = {_format_operation(step.operation, operands)}")
        return name

    results = operation.combiner.run([*parameters, *captures], show)
    return [*lines, f"    yield {', '.join(results)}"]
