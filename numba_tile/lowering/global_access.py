"""Loads, stores and atomics on global memory, in vectors wherever the plan allows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

from llvmlite import ir

from ..ir.program import Call, Statement
from ..language.core.base import TileSpec
from ..language.core.memory import Access, Atomic, Gather, Load, Scatter, Store
from ..language.dtypes import DType
from ..language.modes import MemoryOrder, MemoryScope
from ..layout.linear import Columns
from ..passes.operations import AddTile, Prefetch
from ..primitives import memory
from ..primitives.assembly import ALWAYS, F32, I32, I64
from .addressing import Addressing, addressing_of
from .builder import TileBuilder
from .casts import ptx_name
from .elements import pack, replaced, unpack
from .moves import convert
from .registry import Operand, Values, lowers

_SCOPES = {
    MemoryScope.BLOCK: "cta",
    MemoryScope.CLUSTER: "cluster",
    MemoryScope.DEVICE: "gpu",
    MemoryScope.SYS: "sys",
}


@contextlib.contextmanager
def _ordered(builder: TileBuilder, access: Access, where: Addressing) -> Iterator[str]:
    """Yields the memory order's qualifiers. A fence is slow, so a thread's elements share one."""
    if access.order is MemoryOrder.WEAK:
        yield ""
        return
    no_clusters = access.scope is MemoryScope.CLUSTER and not builder.target.has_tma
    scope = "gpu" if no_clusters else _SCOPES[access.scope]
    if where.plan.layout.register_count == 1:
        yield f".{access.order.value}.{scope}"
        return
    if access.releases:
        memory.fence(builder, scope)
    yield f".relaxed.{scope}"
    if access.acquires:
        memory.fence(builder, scope)


def _by_vectors(
    builder: TileBuilder, where: Addressing, emit: Callable[[Columns, bool], Values]
) -> Values:
    """Calls `emit(vector, masked)`. A thread at the array's edge branches to single elements."""
    plan = where.plan
    if plan.whole_vectors or (inside := where.all_allowed()) is None:
        return emit(plan.vector, True)
    return builder.either(inside, lambda: emit(plan.vector, False), lambda: emit((), True))


def _share_with_copies(
    builder: TileBuilder, call: Statement, dtype: DType, values: Values
) -> Values:
    """Passes the values that only the owners read on to the threads that hold copies."""
    layout = builder.plan.accesses[call].layout
    for exchange in builder.plan.exchanges.get(call, ()):
        owned = Operand(values, TileSpec(dtype), layout)
        values = convert(builder, exchange, owned, layout, builder.scratch(call))
    return values


@lowers(Load, Gather)
def lower_load(builder: TileBuilder, call: Call[Load | Gather], *operands: Operand) -> Values:
    where = addressing_of(builder, call, call.operation, operands)
    dtype, layout, (padding,) = where.dtype, where.plan.layout, where.values
    owner = builder.owns(layout) if call in builder.plan.exchanges else None
    whole = where.vectors(where.plan.vector)

    def load(place: Addressing, first: int, registers: list[int], masked: bool) -> Values:
        otherwise = pack(builder, [padding[register] for register in registers], dtype)
        return memory.load(
            builder,
            "global",
            place.address(first),
            len(registers) * dtype.itemsize,
            otherwise,
            builder.all_of(place.allowed(first) if masked else None, owner),
            ordering,
            call.operation.poison,
            where.plan.read_only,
        )

    def load_all(vector: Columns, masked: bool) -> Values:
        place = where.at_edge() if masked else where
        if vector == where.plan.vector:
            return [word for group in whole for word in load(place, *group, masked)]
        singles = list(padding)
        for index, (register,) in where.vectors(()):
            (singles[register],) = unpack(builder, load(place, index, [register], masked), dtype, 1)
        return [
            word
            for _, registers in whole
            for word in pack(builder, [singles[register] for register in registers], dtype)
        ]

    # The phis after the branch are of packed words. Unpacking inside it would wait for the loads.
    loaded = [register for _, registers in whole for register in registers]
    with _ordered(builder, call.operation, where) as ordering:
        elements = unpack(builder, _by_vectors(builder, where, load_all), dtype, len(loaded))
    return _share_with_copies(builder, call, dtype, replaced(padding, loaded, elements))


@lowers(Prefetch)
def lower_prefetch(builder: TileBuilder, call: Call[Prefetch], *operands: Operand) -> None:
    where = addressing_of(builder, call, call.operation.access, operands)
    for first, _ in where.vectors(where.plan.vector):
        memory.prefetch(builder, where.address(first), where.allowed(first))


@lowers(Store, Scatter)
def lower_store(builder: TileBuilder, call: Call[Store | Scatter], *operands: Operand) -> None:
    where = addressing_of(builder, call, call.operation, operands)
    dtype, owner, (values,) = (
        where.dtype,
        builder.owns(where.plan.layout),
        where.values,
    )

    def store_all(vector: Columns, masked: bool) -> Values:
        for first, registers in where.vectors(vector):
            words = pack(builder, [values[register] for register in registers], dtype)
            memory.store(
                builder,
                "global",
                where.address(first),
                len(registers) * dtype.itemsize,
                words,
                builder.all_of(where.allowed(first) if masked else None, owner),
                ordering,
            )
        return []

    with _ordered(builder, call.operation, where) as ordering:
        _by_vectors(builder, where, store_all)


def _atomic_kind(function: str, dtype: DType, count: int) -> str:
    if function in ("and", "or", "xor", "exch", "cas"):
        return f"b{dtype.bitwidth}"
    if function == "add" and dtype.is_integer:
        return f"u{dtype.bitwidth}"
    return ptx_name(dtype) + "x2" * (dtype.itemsize == 2 and count > 1)


def _float_extremum(
    builder: TileBuilder,
    function: str,
    value: ir.Value,
    acts: ir.Value,
    atomic: Callable[..., Values],
) -> Values:
    """PTX has no atomic min or max of floats, so the update's sign chooses one of integers.

    Against a float whose sign is clear, any other compares as their bits do as signed integers.
    Against one whose sign is set, the order is the reverse of their bits' as unsigned integers.
    """
    word = I32 if value.type == F32 else I64
    given = builder.bitcast(value, word)
    # A NaN becomes the last bit pattern in that order, or the first, so it changes nothing.
    loser = word(-1 if function == "max" else 2 ** (word.width - 1) - 1)
    bits = builder.select(builder.fcmp_unordered("uno", value, value), loser, given)
    negative = builder.icmp_signed("<", bits, word(0))
    old = given
    for operation, kind, chosen in (
        (function, f"s{word.width}", builder.not_(negative)),
        ("min" if function == "max" else "max", f"u{word.width}", negative),
    ):
        predicate = builder.and_(acts, chosen)
        for found in atomic(operation, kind, operands=[bits], predicate=predicate):
            old = builder.select(predicate, found, old)
    return [old]


@lowers(Atomic, AddTile)
def lower_atomic(builder: TileBuilder, call: Call[Atomic | AddTile], *operands: Operand) -> Values:
    where = addressing_of(builder, call, call.operation, operands)
    function, reads = call.operation.function, where.plan.reads and bool(call.result.spec)
    dtype, owner = where.dtype, builder.owns(where.plan.layout)

    def update(first: int, registers: list[int], masked: bool) -> Values:
        acts = builder.all_of(where.allowed(first) if masked else None, owner) or ALWAYS
        atomic = functools.partial(
            memory.atomic, builder, address=where.address(first), ordering=ordering, reads=reads
        )
        tiles = [[values[register] for register in registers] for values in where.values]
        if dtype.is_float and function in ("min", "max"):
            return _float_extremum(builder, function, tiles[0][0], acts, atomic)
        words = [word for tile in tiles for word in pack(builder, tile, dtype)]
        kind = _atomic_kind(function, dtype, len(registers))
        return atomic(function, kind, operands=words, predicate=acts)

    def update_all(vector: Columns, masked: bool) -> Values:
        old = list(where.values[0])
        for first, registers in where.vectors(vector):
            found = unpack(builder, update(first, registers, masked), dtype, len(registers))
            old = replaced(old, registers, found)
        return old if reads else []

    with _ordered(builder, call.operation, where) as ordering:
        old = _by_vectors(builder, where, update_all)
    return _share_with_copies(builder, call, dtype, old or where.values[0])
