"""Chooses the order in which a pipelined kernel's blocks run, when that is free."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..frontend.program import Call, Copy, Program, Variable
from ..language.core.effects import Assert
from ..language.core.elementwise import Elementwise
from ..language.core.memory import Access, BlockId, NumBlocks
from ..language.core.numbers import Literal
from ..language.modes import MemoryOrder
from .dead_code import backward_slice
from .scalar_code import ScalarCode

_BAND = 16  # With about 128 blocks at once, this makes them a near square.
_GROWS_WITH = {"add", "mul", "minimum", "maximum"}


def blocks_are_independent(program: Program) -> bool:
    """Whether no block can wait for another, or tell in which order they ran."""
    operations = [call.operation for call in program.calls() if call.operation.has_effect]
    return all(
        isinstance(op, Assert) or (isinstance(op, Access) and op.order is MemoryOrder.WEAK)
        for op in operations
    )


def grid_axes_behind(program: Program, values: Sequence[Variable]) -> set[int]:
    sources = backward_slice(program.definitions(), values)
    return {call.operation.axis for call in sources if isinstance(call.operation, BlockId)}


def sharing_axes(program: Program, loads: Sequence[Call]) -> list[int]:
    """The axes of the grid along which neighbours load the same tiles, those with most first."""
    used = {call.operation.axis for call in program.calls_of(BlockId)}
    shared_bytes: Counter[int] = Counter()
    for load in loads:
        for axis in used - grid_axes_behind(program, load.args):
            shared_bytes[axis] += load.target.spec.size * load.target.spec.dtype.itemsize
    return sorted(shared_bytes, key=lambda axis: (-shared_bytes[axis], axis))


def block_ids(
    code: ScalarCode,
    number: Variable,
    grid: Sequence[Variable],
    sharing: Sequence[int],
    abreast: int,
) -> list[Variable]:
    """The ids of the block that comes `number`-th. Those that share tiles come close together.

    The order runs through bands of rows, and down each band's columns, `abreast` at a time.
    """
    order, ids = [*sharing, *(axis for axis in range(3) if axis not in sharing)], {}
    if len(sharing) >= 2:
        (rows, columns), order = (grid[axis] for axis in order[:2]), order[2:]
        plane, band = code("mul", rows, columns), code("mul", columns, code("minimum", rows, _BAND))
        place, number = code("mod", number, plane), code("floordiv", number, plane)
        top, within = code("mul", code("floordiv", place, band), _BAND), code("mod", place, band)
        height = code("minimum", code("sub", rows, top), _BAND)
        strip = code("mul", height, abreast)
        left = code("mul", code("floordiv", within, strip), abreast)
        within = code("mod", within, strip)
        width = 1 if abreast == 1 else code("minimum", code("sub", columns, left), abreast)
        ids[sharing[0]] = code("add", top, code("floordiv", within, width))
        ids[sharing[1]] = code("add", left, code("mod", within, width))
    for axis in order:
        ids[axis], number = code("mod", number, grid[axis]), code("floordiv", number, grid[axis])
    return [ids[axis] for axis in range(3)]


def start_longest_first(program: Program, conditions: Sequence[Variable]) -> None:
    """Reverses each axis along which loops get longer, so that short blocks fill the last gaps."""
    definitions = program.definitions()
    tests = [call for condition in conditions for call in definitions.get(condition, ())]
    bounds = [
        test.args[1]
        for test in tests
        if test.operation == Elementwise("less") and _is_merged(test.args[0], definitions)
    ]
    growing = {axis for bound in bounds for axis in _grows_along(bound, definitions)}
    for block in program.blocks.values():
        code = ScalarCode(program, [])
        for call in block.calls:
            if isinstance(call.operation, BlockId) and call.operation.axis in growing:
                last = code("sub", code(NumBlocks(call.operation.axis)), 1)
                call.operation, call.args = Elementwise("sub"), [last, code(call.operation)]
            code.calls.append(call)
        block.calls = code.calls


def _is_merged(value: Variable, definitions: dict[Variable, list[Call]]) -> bool:
    return any(isinstance(call.operation, Copy) for call in definitions.get(value, ()))


def _grows_along(value: Variable, definitions: dict[Variable, list[Call]]) -> set[int]:
    """A guess, which takes what is not a constant to be positive. A wrong one only costs time."""
    axes, waiting, seen = set(), [value], {value}
    while waiting:
        for call in definitions.get(waiting.pop(), ()):
            operation, function = call.operation, getattr(call.operation, "function", None)
            if isinstance(operation, BlockId):
                axes.add(operation.axis)
            negated = function == "mul" and any(_is_negative(a, definitions) for a in call.args)
            sources = call.args[:1] if function in ("sub", "floordiv") else []
            sources += call.args if function in _GROWS_WITH and not negated else []
            waiting += [source for source in sources if source not in seen]
            seen.update(sources)
    return axes


def _is_negative(value: Variable, definitions: dict[Variable, list[Call]]) -> bool:
    operations = [call.operation for call in definitions.get(value, ())]
    return any(isinstance(op, Literal) and op.value < 0 for op in operations)
