"""Which of a kernel's array parameters its calls may write."""

from __future__ import annotations

from ..frontend.program import Call, Program, Variable
from ..language.core.base import ArraySpec
from ..language.core.memory import Access
from ..language.core.threads import Simt
from .facts import Facts


def written_by(call: Call, facts: Facts) -> set[Variable]:
    """Thread code may write any array that it is given."""
    operation = call.operation
    if not (isinstance(operation, Simt) or (isinstance(operation, Access) and operation.writes)):
        return set()
    arrays = [arg for arg in call.args if isinstance(arg.spec, ArraySpec)]
    return {origin for array in arrays for origin in facts[array].origins}


def written_arrays(program: Program, facts: Facts) -> set[Variable]:
    return {origin for call in program.calls() for origin in written_by(call, facts)}
