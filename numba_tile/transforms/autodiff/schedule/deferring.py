"""Joins the additions that two loops make to the same tiles of a gradient.

A softmax in two passes loads each tile of its row in both loops, so its backward kernel would add
to each tile twice. That costs a store and a load. Worse, the first term is rounded to the
gradient's dtype before the second cancels most of it. So the later loop computes both terms:

    for j in range(n):                          for j in range(n):
        total += g(j)                               total += g(j)
        add_to_tile(x.gradient, j, f(j))   ->   for j in range(n):
    for j in range(n):                              add_to_tile(x.gradient, j, f(j) + h(j, total))
        add_to_tile(x.gradient, j, h(j, total))

The loops may run in different orders, but `f` must depend on nothing that its own loop carries.
"""

import functools
from collections.abc import Mapping

from ....ir.builder import building_before, tile_of
from ....ir.program import Call, Program, Region, Value
from ....ir.queries import backward_slice, home
from ....language.core.collective import Mma
from ....language.core.memory import Access
from ..additions import additions_in, address_of, cotangent_of, tile_position
from ..arrays import origins, written_in
from ..building import Copier
from ..rules.transpose import Sweep


def defer_additions(program: Program, sweeps: Mapping[Region, Sweep]) -> None:
    """`sweeps` describes the body of each loop that is the transpose of a `for`."""
    additions = [call for call in additions_in(program) if call.parent in sweeps]
    written = written_in(program)
    for position, early in enumerate(additions):
        # It goes to the last match, so that it is computed again only once.
        others = reversed(additions[position + 1 :])
        late = next((call for call in others if _reach_same_tiles(early, call, sweeps)), None)
        if late and _can_be_recomputed(early, sweeps[early.parent], written):
            _move(early, late, sweeps)


def _is_made_in(value: Value, body: Region, sweep: Sweep) -> bool:
    return value is not sweep.counter and home(value) is body


def _reach_same_tiles(
    early: Call[Access], late: Call[Access], sweeps: Mapping[Region, Sweep]
) -> bool:
    """Whether they are in two loops with one range, and have one address for each index of it."""
    first, second = sweeps[early.parent], sweeps[late.parent]

    @functools.cache
    def are_equal(ours: Value, theirs: Value) -> bool:
        if not _is_made_in(ours, early.parent, first):
            return theirs is (second.counter if ours is first.counter else ours)
        return bool(
            ours.call
            and not ours.call.operation.has_effect
            and (ours.operation, ours.spec) == (theirs.operation, theirs.spec)
            and len(ours.sources) == len(theirs.sources)
            and all(map(are_equal, ours.sources, theirs.sources))
        )

    return (
        early.parent is not late.parent
        and first.counter in backward_slice(address_of(early))
        and (first.around, first.bounds) == (second.around, second.bounds)
        and early.operation == late.operation
        and cotangent_of(early).spec == cotangent_of(late).spec
        and all(map(are_equal, address_of(early), address_of(late)))
    )


def _can_be_recomputed(addition: Call[Access], sweep: Sweep, written: set[Value]) -> bool:
    """From its loop's index, with no product, and with loads that would give the same later."""
    is_own = functools.partial(_is_made_in, body=addition.parent, sweep=sweep)

    def can_be_copied(value: Value) -> bool:
        if not value.call or value.call.operation.has_effect or isinstance(value.operation, Mma):
            return False
        is_load = isinstance(value.operation, Access)
        return not is_load or written.isdisjoint(origins(value.sources[0]))

    return all(map(can_be_copied, filter(is_own, backward_slice(addition.args, through=is_own))))


def _move(early: Call[Access], late: Call[Access], sweeps: Mapping[Region, Sweep]) -> None:
    body, sweep = early.parent, sweeps[early.parent]
    with building_before(late) as builder, builder.tile_code():
        copier = Copier(builder)
        copier.values[sweep.counter] = sweeps[late.parent].counter
        term = copier.recompute(cotangent_of(early), lambda v: not _is_made_in(v, body, sweep))
        total = tile_of(term) + tile_of(cotangent_of(late))
        late.args[tile_position(late)] = builder.value_of(total)
    early.remove()
