"""The native twin of the atomic addition with which a tally counts in shared memory."""

from ..primitives.assembly import I32
from .history import ORDERED, SHARED, WRITES
from .memory import checked
from .twin import Twin


def add_in_shared(twin: Twin) -> None:
    """Only one fiber runs at a time, so a load and then a store are atomic enough."""
    address, amount = twin.operands
    size, add = (4, twin.add) if amount.type == I32 else (8, twin.fadd)
    with twin.if_then(twin.not_(twin.predicate)):
        twin.finish()
    target = twin.element(checked(twin, SHARED, WRITES | ORDERED, address, size, size), amount.type)
    twin.store(add(twin.load(target), amount), target)
    twin.finish()
