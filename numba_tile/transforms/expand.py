"""Replaces each composite operation that has no lowering of its own by its expansion.

A slice, a concatenation, a sort and a scaled product are one statement each, for as long as a pass
may know a better way to do them. The expansion is the way that always works. It is written in the
tile language, beside the operation. An aligned concatenation has a layout rule, so it stays:

    %2 = concatenate(%0, %0, axis=0)      ->     %2 = concatenate(%0, %0, axis=0)
    %3 = concatenate(%1, %0, axis=0)             %3 = select(..., slice(%1, ...), slice(%0, ...))
"""

from collections.abc import Sequence
from types import UnionType

from ..ir.builder import Builder
from ..ir.program import Program, Statement, Value, is_call
from ..ir.rewriting import rewrite
from ..language.core.base import Composite
from ..language.core.collective import Field
from .simplify import simplify


def expand(
    program: Program, but: tuple[type[Composite], ...] = (), only: type | UnionType = Composite
) -> None:
    """Expands the operations in `only`, but leaves those in `but` for a later pass."""
    bundles: dict[Value, list[Value]] = {}  # the tiles of each expanded bundle

    def rule(statement: Statement, builder: Builder) -> Sequence[Value] | None:
        if is_call(statement, Field) and statement.args[0] in bundles:
            return [bundles[statement.args[0]][statement.operation.index]]
        if not is_call(statement, Composite) or isinstance(statement.operation, but):
            return None
        specs = [arg.spec for arg in statement.args]
        if not isinstance(statement.operation, only) or statement.operation.has_lowering(*specs):
            return None
        with builder.tile_code(*statement.args) as operands:
            result = statement.operation.expand(*operands)
        if not isinstance(result, tuple):
            return [builder.value_of(result)]
        bundles[statement.result] = [builder.value_of(tile) for tile in result]
        return None  # It is dead once its fields have been replaced.

    if rewrite(program, rule):
        simplify(program)
