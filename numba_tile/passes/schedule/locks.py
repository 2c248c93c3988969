"""Shortens the time for which a lock is held, by backing off, and by prefetching before it.

L2 serves the atomics on one cache line one at a time. The holder's release therefore queues behind
the attempts of all the other blocks, and the faster those spin, the longer the lock is held. So a
block waits longer and longer between its attempts:

    while:                                      while carrying (%0 = 0):
        yield atomic_cas(lock, ...) == 1            yield atomic_cas(lock, ...) == 1
    do:                                  ->     do:
        pass                                        back_off(%0)
                                                    yield add(%0, 1)
"""

from itertools import takewhile

from ...ir.builder import Builder, building_before, insert_before
from ...ir.program import Call, Program, While
from ...ir.queries import backward_slice, is_defined_in, loops_around
from ...language.core.memory import Access, Atomic, Gather, Load
from ...language.core.numbers import Literal
from ...language.dtypes import uint32
from ..operations import BackOff, Prefetch
from ..plan import Plan


def back_off_from_locks(program: Program, plan: Plan) -> None:
    for loop in program.loops():
        if isinstance(loop, While) and _spins_on_a_lock(loop):
            with building_before(loop) as before:
                failures = loop.carry(before.emit(Literal(uint32, 0)))
            builder = Builder()
            builder.add(Call(BackOff(), [failures.current]))
            with builder.tile_code(failures.current) as (count,):
                failures.next = builder.value_of(count + 1)
            loop.body.insert(0, *builder.region.take_all())


def prefetch_before_locks(program: Program, plan: Plan) -> None:
    """Asks L2 for what a critical section loads first, before the block waits for its lock.

    The addresses are then ready too, so the loads leave together as soon as the lock is taken.
    """
    for call in program.calls_of(BackOff):
        loop = loops_around(call.parent)[0]
        rest = loop.parent.statements[loop.parent.statements.index(loop) + 1 :]
        for load in takewhile(lambda s: isinstance(s, Call) and not s.operation.has_effect, rest):
            is_known = not any(arg.definition in (loop, *rest) for arg in load.args)
            if is_known and isinstance(load, Call) and isinstance(load.operation, Load | Gather):
                request = Call(Prefetch(load.operation), load.args, load.location)
                plan.accesses[request] = plan.accesses[load]
                insert_before(loop, request)


def _spins_on_a_lock(loop: While) -> bool:
    """Whether every iteration repeats one exchange. A loop that probes or counts is doing work."""
    calls = [call for region in loop.regions for call in region.calls()]
    acts = [c for c in calls if c.operation.has_effect or isinstance(c.operation, Access)]
    if len(acts) != 1 or not isinstance(atomic := acts[0].operation, Atomic):
        return False
    roots = [*acts[0].args, *(carried.next for carried in loop.phis)]
    sources = backward_slice(roots, through=lambda value: is_defined_in(value, loop))
    return atomic.function in ("cas", "exch") and sources.isdisjoint(loop.values)
