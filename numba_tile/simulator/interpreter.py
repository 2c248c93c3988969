"""Runs the IR itself, for a kernel that was derived and so has no Python to run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import TileError
from ..ir.program import Call, For, If, Loop, Program, Region, Value, While
from ..language.core.base import ArraySpec, BundleSpec, TileSpec
from ..language.core.numbers import Undefined
from ..language.machine import running_on
from ..language.python_floats import to_double
from ..language.values import Array, Bundle, Tile
from .elements import Elements, contents, scalar
from .machine import Block


def interpret(program: Program, args: Sequence[Any], block: Block) -> None:
    given = [to_double(arg) if getattr(arg, "unrounded", None) else arg for arg in args]
    with running_on(block):
        _Interpreter(dict(zip(program.parameters, given)), block).run(program)


class _Interpreter:
    def __init__(self, values: dict[Value, Any], block: Block) -> None:
        self.values, self.block = values, block

    def run(self, region: Region) -> None:
        for statement in region.statements:
            if isinstance(statement, Call):
                self.values[statement.result] = self.call(statement)
            elif isinstance(statement, If):
                side = 0 if contents(self.values[statement.args[0]]) else 1
                self.run(statement.regions[side])
                self.take(statement, side)
            elif isinstance(statement, Loop):
                self.take(statement, 0)
                for _ in self.iterations(statement):
                    self.run(statement.body)
                    self.take(statement, 1)

    def take(self, statement: If | Loop, side: int) -> None:
        """Gives each phi one of its incoming values, all at once."""
        chosen = [(phi, self.values[phi.incoming[side]]) for phi in statement.phis]
        self.values.update((value, taken) for phi, taken in chosen for value in phi.values)

    def iterations(self, loop: Loop) -> Any:
        if isinstance(loop, For):
            start, stop, step = (int(contents(self.values[arg])) for arg in loop.args)
            for index in range(start, stop, step) if step else ():
                self.values[loop.index] = scalar(index, loop.index.dtype)
                yield
        while isinstance(loop, While):
            self.run(loop.test)
            if not contents(self.values[loop.args[0]]):
                return
            yield
            self.block.let_others_run()

    def call(self, call: Call) -> Any:
        spec = call.result.spec
        if isinstance(call.operation, Undefined):
            is_tile = isinstance(spec, TileSpec)
            blank = is_tile and Elements(np.zeros(call.result.shape), call.result.dtype)
            return Tile(spec, blank) if isinstance(spec, TileSpec) else None
        try:
            handle = self.block.perform(
                call.operation, [self.values[arg] for arg in call.args], spec
            )
        except TileError as error:
            error.location = error.location or call.location
            raise
        if isinstance(spec, TileSpec):
            return Tile(spec, handle)
        if isinstance(spec, ArraySpec):
            return Array(spec, handle)
        return Bundle(spec, handle) if isinstance(spec, BundleSpec) else None
