"""Counts a tile's values with atomic additions in shared memory."""

from llvmlite import ir

from ..ir.program import Call
from ..language.core.base import TileSpec
from ..language.core.tally import Tally
from ..layout.conversion import ThroughShared
from ..layout.padding import is_padding
from ..primitives import memory
from ..primitives.assembly import I32
from .builder import TileBuilder
from .elements import blank_words
from .registry import TileOperand, Values, lowers
from .shared_access import SharedTile


@lowers(Tally)
def lower_tally(
    builder: TileBuilder, call: Call[Tally], indices: TileOperand, *weights: TileOperand
) -> Values:
    """The threads clear the bins, add their own elements, and then read the totals."""
    (exchange,) = builder.plan.exchanges[call]
    assert isinstance(exchange, ThroughShared)
    spec = TileSpec(call.result.dtype, call.result.shape)
    bins = SharedTile(builder.shared(builder.scratch(call)), exchange.shared, spec)
    _clear(builder, bins)
    builder.barrier()
    layout, shape, is_owner = indices.layout, indices.spec.shape, builder.owns(indices.layout)
    for register, place in enumerate(layout.indices()):
        if not is_padding(shape, place):
            acts = builder.all_of(is_owner, builder.is_element(layout, shape, place))
            weight = weights[0].values[register] if weights else None
            _add(builder, bins, indices.values[register], weight, acts)
    builder.barrier()
    return bins.read(builder, call.result.register_layout)


def _address(builder: TileBuilder, bins: SharedTile, index: ir.Value) -> ir.Value:
    return builder.add(bins.address, builder.mul(index, I32(bins.spec.dtype.itemsize)))


def _is_a_bin(builder: TileBuilder, bins: SharedTile, index: ir.Value) -> ir.Value:
    return builder.icmp_unsigned("<", index, I32(bins.spec.size))


def _clear(builder: TileBuilder, bins: SharedTile) -> None:
    size, zero = bins.spec.dtype.itemsize, blank_words(bins.spec.dtype, 1)
    for first in range(0, bins.spec.size, builder.thread_count):
        index = builder.add(builder.thread, I32(first))
        address, inside = _address(builder, bins, index), _is_a_bin(builder, bins, index)
        memory.store(builder, "shared", address, size, zero, inside)


def _add(
    builder: TileBuilder,
    bins: SharedTile,
    index: ir.Value,
    weight: ir.Value | None,
    acts: ir.Value | None,
) -> None:
    """ptxas branches around an atomic with a predicate, so stray counts go to a spare bin instead.

    Stray weights don't, since lanes that add floats to one address have to take turns.
    """
    inside = _is_a_bin(builder, bins, index)
    if weight is None:
        index, weight = builder.select(inside, index, I32(bins.spec.size)), I32(1)
    else:
        acts = builder.all_of(acts, inside)
    memory.add_in_shared(builder, _address(builder, bins, index), weight, acts)
