"""A short way for a pass to write arithmetic of its own."""

from __future__ import annotations

from ..frontend.program import Call, Program, Variable
from ..language.core.base import Operation
from ..language.core.elementwise import Elementwise
from ..language.core.numbers import Literal


class ScalarCode:
    """`code("add", x, 1)` appends to `calls` and returns the sum. Numbers get the dtype of `x`."""

    def __init__(self, program: Program, calls: list[Call]) -> None:
        self.program = program
        self.calls = calls

    def __call__(self, operation: Operation | str, *args: Variable | int) -> Variable:
        dtypes = [arg.spec.dtype for arg in args if isinstance(arg, Variable)]
        operands = [self(Literal(dtypes[-1], arg)) if isinstance(arg, int) else arg for arg in args]
        operation = Elementwise(operation) if isinstance(operation, str) else operation
        self.calls.append(self.program.call(operation, operands))
        return self.calls[-1].target
