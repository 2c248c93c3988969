"""Reads a value that the forward kernel stored, where that saves making a product again.

    x = for k ... yield mma(...)                x = load(before_gelu, i, j)
    store(before_gelu, i, j, x)         ->      ... the slope of GELU at x ...
    store(out, i, j, gelu(x))

The store must round no more than the product's operands and the outputs that the value goes on to.
It also drops the lanes that are out of bounds, so those must not matter: the value may go only lane
by lane to stores at the same index, in arrays that are no larger.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ....ir.builder import Builder, insert_after, insert_before, tile_of
from ....ir.program import Call, Loop, Program, Statement, Value, is_call
from ....ir.queries import (
    backward_slice,
    behind,
    dependencies,
    forward_slice,
    uniform_literal,
    users,
)
from ....ir.rewriting import replace_uses
from ....language.casts import cast
from ....language.core.collective import Mma
from ....language.core.elementwise import Elementwise, Select
from ....language.core.memory import Access, Load, Store
from ....language.core.numbers import Cast, Literal
from ....language.core.threads import Simt
from ....language.core.views import Broadcast, Reshape
from ....language.dtypes import DType
from ....language.markers import Surrogate
from ....language.shapes import reshape
from ..analysis.host_values import Sizes
from ..analysis.ownership import Ownership, ownership
from ..arrays import by_family, written_by
from ..building import Copier
from ..plan import Note, Plan
from ..rules.partials import mul_or_zero

_LANEWISE = Elementwise | Select | Cast | Reshape | Surrogate


class Stored(NamedTuple):
    value: Value
    store: Call[Store]
    products: set[Value]  # the results of loops of products that it is computed from
    others: list[str]  # the arrays that it goes on to
    scaling: tuple[Statement, Value] | None = None  # if `value * (1 / y)` is stored, that and `y`


def find_stored(
    program: Program, axes: Collection[int], overlapping: Collection[str]
) -> list[Stored]:
    """For a program that has no tangents yet. An `overlapping` array does not keep its elements."""
    found = []
    changed = (array.name for call in program.calls_of(Simt) for array in written_by(call))
    spoiled = {*overlapping, *changed}
    for accesses in by_family(program.calls_of(Access)).values():
        store = accesses[0]
        if len(accesses) > 1 or not is_call(store, Store) or store.args[0].name in spoiled:
            continue
        value = behind(store.args[-1], Cast | Reshape)
        products, others = _products_behind(value, store), _lane_by_lane(program, value, store)
        if not products or others is None or ownership(accesses, axes) is not Ownership.EXCLUSIVE:
            continue
        if len(others) > 1 and not _is_only_scaled(program, value, products):
            continue
        if all(_keeps(store, value, other.dtype) for other in others):
            found.append(Stored(value, store, products, [other.name for other in others]))
            found += _before_division(program, found[-1])
    return found


def _is_only_scaled(program: Program, value: Value, products: set[Value]) -> bool:
    """A rounded `tanh(x)`, say, may be exactly 1, and so tell other outputs nothing about `x`."""
    steps = forward_slice(program, products) & backward_slice([value])
    functions = (each.operation for each in steps if isinstance(each.operation, Elementwise))
    return all(each.function in ("add", "sub", "mul", "truediv", "negative") for each in functions)


def _keeps(store: Call[Store], value: Value, dtype: DType) -> bool:
    """Whether `value` is stored with at least the range and the precision of `dtype`."""
    casts = backward_slice([store.args[-1]], through=lambda each: each is not value)
    return all(
        own.is_float and not own.is_restricted and _holds(own, dtype)
        for own in (each.dtype for each in casts)
    )


def _holds(ours: DType, other: DType) -> bool:
    """Neither float16 nor bfloat16 holds the other, but float32 holds tfloat32."""
    return ours is other or ours.bitwidth > other.bitwidth or ours.bitwidth == other.bitwidth > 16


def _before_division(program: Program, stored: Stored) -> list[Stored]:
    """The slope of `x / y` needs only the quotient, but that of `x * (1 / y)` needs `x`.

    So `x` is a candidate too. It is found by multiplying what was stored by `y`.
    """
    scaling, readers = stored.value.definition, users(program)
    if not (is_call(scaling, Elementwise) and scaling.operation.function == "mul"):
        return []
    return [
        stored._replace(value=value, scaling=(scaling, divisor))
        for value, factor in (scaling.args, scaling.args[::-1])
        if (divisor := _divisor(factor))
        and value in stored.products
        and readers[value] == [scaling]
    ]


def _divisor(factor: Value) -> Value | None:
    """`y`, if the factor is `1 / y`."""
    quotient = behind(factor, Broadcast)
    is_division = isinstance(op := quotient.operation, Elementwise) and op.function == "truediv"
    one = uniform_literal(quotient.sources[0]) if is_division else None
    return quotient.sources[1] if one and one.value == 1 else None


def _products_behind(value: Value, store: Call[Store]) -> set[Value]:
    """Empty if the store rounds it too coarsely."""
    sources = backward_slice([value], through=lambda each: isinstance(each.operation, _LANEWISE))
    operands = {
        each: [
            product.sources[0].dtype
            for product in backward_slice(each.phi.incoming, through=_is_lanewise_or_branch)
            if isinstance(product.operation, Mma)
        ]
        for each in sources
        if each.phi and isinstance(each.definition, Loop) and each.definition.parent is store.parent
    }
    return {
        total
        for total, dtypes in operands.items()
        if dtypes and all(_keeps(store, value, dtype) for dtype in dtypes)
    }


def _is_lanewise_or_branch(value: Value) -> bool:
    return isinstance(value.operation, _LANEWISE) or bool(value.phi)


def _lane_by_lane(program: Program, value: Value, store: Call[Store]) -> list[Value] | None:
    """The arrays that the value reaches. None if it reaches anything in another way."""
    readers, arrays = users(program), []
    for user in (user for each in forward_slice(program, [value]) for user in readers[each]):
        if is_call(user, Store) and not user.args[0].definition:
            is_alike = user.operation.steps == store.operation.steps
            if not (
                is_alike
                and user.args[1:-1] == store.args[1:-1]
                and user.args[-1].shape == store.args[-1].shape
            ):
                return None
            arrays.append(user.args[0])
        elif not (isinstance(user, Call) and isinstance(user.operation, _LANEWISE)):
            return None
    index = backward_slice(store.args[:-1], through=lambda each: bool(each.call))
    is_plain = all(each.operation.can_speculate for each in index if each.operation)
    has_no_phi = not any(each.phi for each in index)
    return arrays if is_plain and has_no_phi else None


def read_stored(
    program: Program, candidates: Sequence[Stored], roots: Collection[Statement], plan: Plan
) -> tuple[list[Statement], list[Note]]:
    """Returns the new loads. `roots` are the stores of the linearized program's tangents."""
    needed = dependencies(roots, until={each.value for each in candidates})
    values = {each.value for each in candidates}
    chosen = {
        each.value: each
        for each in candidates
        if each.value in needed and needed.isdisjoint(each.products - values)
    }
    # What follows from another is computed from that, so that the two agree despite their rounding.
    for value in list(chosen):
        if not backward_slice(value.sources).isdisjoint(chosen.keys() - {value}):
            del chosen[value]
    if not chosen:
        return [], []
    pairs = [(each.store.args[0].name, other) for each in chosen.values() for other in each.others]

    def holds(sizes: Sizes) -> bool:
        shapes = (zip(sizes.arguments[read], sizes.arguments[other]) for read, other in pairs)
        return all(ours >= theirs for axes in shapes for ours, theirs in axes)

    if not plan.ask(holds):
        return [], []
    text = "What the forward kernel stored here is read, and its product is not made again"
    notes = [Note(each.store.args[0].name, text, each.store.location) for each in chosen.values()]
    return [_read(program, each) for each in chosen.values()], notes


def _read(program: Program, stored: Stored) -> Statement:
    value, store, builder = stored.value, stored.store, Builder(location=stored.store.location)
    copier, shape = Copier(builder), store.args[-1].shape
    args = [copier.recompute(arg, lambda each: not each.call) for arg in store.args[:-1]]
    load = Load(steps=store.operation.steps, shape=shape, padding=Literal(args[0].dtype, 0))
    with builder.tile_code():
        tile = builder.emit(load, *args)
        found = cast(reshape(tile_of(tile), value.shape), value.dtype)
        if stored.scaling:
            found = mul_or_zero(tile_of(stored.scaling[1]), found)
        new = builder.value_of(found)
    replace_uses(program.walk(), {value: new})
    assert value.definition and tile.definition
    if stored.scaling:
        insert_before(stored.scaling[0], *builder.region.take_all())
    else:
        insert_after(value.definition, *builder.region.take_all())
    return tile.definition
