"""What a kernel's calls may do beyond giving their results: write arrays, and run thread code."""

from ...ir.program import Call, For, Loop, Program, Value
from ...ir.queries import is_defined_in
from ...language.core.base import ArraySpec, Operation
from ...language.core.collective import Combining
from ...language.core.memory import Access, Load, Store, TiledAccess
from ...language.core.threads import Map, Simt, ThreadCode
from .facts import Facts


def written_by(call: Call[Operation], facts: Facts) -> set[Value]:
    """The parameters that it may write. Thread code may write any array that it is given."""
    operation = call.operation
    if not (isinstance(operation, Simt) or (isinstance(operation, Access) and operation.writes)):
        return set()
    arrays = [arg for arg in call.args if isinstance(arg.spec, ArraySpec)]
    return {origin for array in arrays for origin in facts.array(array).origins}


def written_arrays(program: Program, facts: Facts) -> set[Value]:
    return {origin for call in program.calls() for origin in written_by(call, facts)}


def may_write(call: Call[Operation], read: Call[Operation], facts: Facts) -> bool:
    return not written_by(call, facts).isdisjoint(facts.array(read.args[0]).origins)


def may_change(read: Call[Operation], loop: Loop, facts: Facts) -> bool:
    """Whether the loop may write what `read` reads, before it does so.

    An update in place does not: each iteration stores only the tile that it has just loaded.
    """
    calls = [call for region in loop.regions for call in region.calls()]
    return any(
        may_write(call, read, facts)
        and not (calls.index(read) < position and _has_own_tile(loop, read, call, facts))
        for position, call in enumerate(calls)
    )


def stays_in_its_tile(access: TiledAccess) -> bool:
    """A load that wraps, reflects or repeats an edge also reads elements from elsewhere."""
    return not (isinstance(access, Load) and access.extension)


def _has_own_tile(loop: Loop, read: Call[Operation], write: Call[Operation], facts: Facts) -> bool:
    load, store, (array, *index) = read.operation, write.operation, read.args
    if not (isinstance(loop, For) and isinstance(load, Load) and isinstance(store, Store)):
        return False
    if not stays_in_its_tile(load):
        return False
    tiles_are_apart = load.shape == load.steps == store.steps == write.args[-1].shape
    moves_on = loop.index in index and not is_defined_in(array, loop)
    is_same = write.args[:-1] == read.args
    return tiles_are_apart and moves_on and is_same and facts.array(array).traits.regular


def thread_code_in(program: Program) -> list[ThreadCode]:
    """That of every `map` and `simt`, also in the function of a reduction or scan."""
    operations = [call.operation for call in program.calls()]
    combiners = [each.combiner for each in operations if isinstance(each, Combining)]
    operations += [step.operation for combiner in combiners for step in combiner.steps]
    return list(dict.fromkeys(each.code for each in operations if isinstance(each, Map | Simt)))
