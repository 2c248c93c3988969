"""Finds what is known at compile time about indices and arrays: alignment, contiguity, aliasing.

These facts decide how wide an access can be, whether TMA can make it, and where barriers are
needed. For example, this gather reads runs of 8 neighbours that each start at a multiple of 8:

    %1 = mul(block_id(axis=0), 8)                   a multiple of 8
    %2 = add(broadcast(%1), iota(size=8))           rises by 1, from a multiple of 8
    %3 = gather(x, %2, ...)

It is a forward dataflow analysis. A phi starts from what its first incoming value has, and
forgets whatever the others disagree with, until nothing changes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...ir.program import Call, For, Loop, Phi, Program, Region, Value
from ...ir.rules import RuleTable
from ...language.core.base import ArraySpec, Composite, Operation, TileSpec
from ...language.core.collective import Combining, Field, Mma
from ...language.core.elementwise import AssumeDivisible, Elementwise, Select
from ...language.core.memory import (
    Atomic,
    BlockId,
    ChooseAxes,
    ConstantArray,
    Extent,
    FlatArray,
    Gather,
    Load,
    NumBlocks,
    SliceArray,
    StepArray,
    Stride,
)
from ...language.core.numbers import Bitcast, Cast, Literal, Undefined
from ...language.core.rows import MapRows, TakeAlong
from ...language.core.tally import Tally
from ...language.core.threads import AfterSimt, Map, Simt
from ...language.core.views import Broadcast, Flip, Iota, Permute, Pick, Reshape, Resize
from ...language.lists import ListItem, ListLength, ListSpec
from ...language.slicing import Slice
from ...layout import linear
from ...layout.linear import Shape
from ...layout.registers import VECTOR_BYTES
from ..operations import AcquireSlot, IsConsumer, ResidentBlock, RingDepth, UnitMma
from ..window_operations import AwaitCopies, ReadWindow, WriteWindow
from . import integer_facts
from .integer_facts import Pattern, power_of_two_in
from .traits import ArrayTraits, AxisTraits


@dataclass(frozen=True)
class ArrayFacts:
    traits: ArrayTraits
    origins: frozenset[Value]  # the parameters that it may be a view of, or may overlap
    whole: Value | None  # the parameter that it is, if that is certain


Fact = Pattern | ArrayFacts


@dataclass
class Facts:
    known: dict[Value, Fact] = field(default_factory=dict)

    def array(self, value: Value) -> ArrayFacts:
        fact = self.known[value]
        assert isinstance(fact, ArrayFacts)
        return fact

    def pattern(self, value: Value) -> Pattern:
        fact = self.known.get(value)
        if not isinstance(fact, Pattern):
            return integer_facts.unknown(value.shape)
        return fact.in_bits(value.dtype.bitwidth)


# A rule gives the fact about a call's result, or None if there is nothing to know.
FACT_RULES = RuleTable[Callable[[Call[Any], Facts], Fact | None]]("rule for facts", __name__)


def view_map(operation: Operation, source: Shape) -> linear.Columns:
    """From an index in the result of a view to one in its operand, less a slice's start."""
    if isinstance(operation, Slice):
        return linear.embedding(operation.shape, source, operation.steps)
    if isinstance(operation, Permute):
        return linear.unpermuting(source, operation.axes)
    if isinstance(operation, Broadcast):
        return linear.projecting(operation.shape, source)
    return linear.index_bits(source)


def find_facts(program: Program, traits: Mapping[str, ArrayTraits]) -> Facts:
    facts = Facts()
    for parameter in program.parameters:
        if isinstance(parameter.spec, ArraySpec | ListSpec):
            own = traits[parameter.name]
            overlapping = [other for other in program.parameters if other.name in own.overlaps]
            facts.known[parameter] = ArrayFacts(
                own, frozenset([parameter, *overlapping]), parameter
            )
    while _visit(program, facts):
        pass
    return facts


def _visit(region: Region, facts: Facts) -> bool:
    """Returns whether some loop's body was visited with facts that turned out too hopeful."""
    again = False
    for statement in region.statements:
        if isinstance(statement, Call):
            if statement.result.spec and (
                fact := FACT_RULES[statement.operation](statement, facts)
            ):
                facts.known[statement.result] = fact
            continue
        if isinstance(statement, For):
            start, _, step = map(facts.pattern, statement.args)
            facts.known[statement.index] = Pattern((), min(start.divisor, step.divisor))
        if isinstance(statement, Loop):
            for carried in statement.phis:
                _meet(carried, [carried.initial], facts)
        for inner in statement.regions:
            again |= _visit(inner, facts)
        for phi in statement.phis:
            again |= _meet(phi, phi.incoming, facts) and isinstance(statement, Loop)
    return again


def _meet(phi: Phi, incoming: list[Value], facts: Facts) -> bool:
    """Keeps, of what is known about `phi`, what holds for these too. Returns whether it changed."""
    before = fact = facts.known.get(phi.result)
    for value in incoming:
        if isinstance(value.operation, Undefined):
            continue
        if isinstance(value.spec, TileSpec):
            pattern = facts.pattern(value)
            fact = integer_facts.either(fact, pattern) if isinstance(fact, Pattern) else pattern
        else:
            array = facts.array(value)
            fact = _either_array(fact, array) if isinstance(fact, ArrayFacts) else array
    if fact:
        facts.known.update(dict.fromkeys(phi.values, fact))
    return fact != before


def _either_array(first: ArrayFacts, second: ArrayFacts) -> ArrayFacts:
    return ArrayFacts(
        first.traits.in_common_with(second.traits),
        first.origins | second.origins,
        first.whole if first.whole is second.whole else None,
    )


@FACT_RULES.register(Load, Gather, Atomic, Undefined, BlockId, NumBlocks, ResidentBlock, ListLength)
@FACT_RULES.register(Bitcast, Resize, Flip, Pick, Composite, Combining, Field, Map, AfterSimt)
@FACT_RULES.register(Simt, Mma, UnitMma, AcquireSlot, IsConsumer, RingDepth)
@FACT_RULES.register(WriteWindow, AwaitCopies, ReadWindow, Tally, MapRows, TakeAlong)
def _nothing(call: Call[Operation], facts: Facts) -> None:
    return None


@FACT_RULES.register(Literal)
def _literal(call: Call[Literal], facts: Facts) -> Pattern | None:
    literal = call.operation
    return integer_facts.constant(int(literal.value)) if literal.dtype.is_integer else None


@FACT_RULES.register(Iota)
def _iota(call: Call[Iota], facts: Facts) -> Pattern:
    return Pattern(linear.index_bits(call.result.shape), power_of_two_in(0))


@FACT_RULES.register(Reshape, Permute, Broadcast)
def _view(call: Call[Operation], facts: Facts) -> Pattern:
    return facts.pattern(call.args[0]).viewed(view_map(call.operation, call.args[0].shape))


@FACT_RULES.register(Slice)
def _slice(call: Call[Slice], facts: Facts) -> Pattern | None:
    if not call.operation.has_lowering(TileSpec(call.result.dtype, call.args[0].shape)):
        return None
    kept = view_map(call.operation, call.args[0].shape)
    return facts.pattern(call.args[0]).keeping(list(map(linear.log2, kept))).viewed(kept)


@FACT_RULES.register(AssumeDivisible)
def _assumption(call: Call[AssumeDivisible], facts: Facts) -> Pattern:
    promised = power_of_two_in(call.operation.divisor)
    return Pattern((), max(facts.pattern(call.args[0]).divisor, promised))


@FACT_RULES.register(Select)
def _select(call: Call[Select], facts: Facts) -> Pattern:
    return integer_facts.choice(*map(facts.pattern, call.args))


@FACT_RULES.register(Elementwise)
def _arithmetic(call: Call[Elementwise], facts: Facts) -> Pattern:
    if not call.args[0].dtype.is_integer:
        return integer_facts.opaque(*map(facts.pattern, call.args))
    return integer_facts.arithmetic(call.operation.function, list(map(facts.pattern, call.args)))


@FACT_RULES.register(Cast)
def _cast(call: Call[Cast], facts: Facts) -> Pattern:
    if not (call.args[0].dtype.is_integer and call.result.dtype.is_integer):
        return integer_facts.opaque(*map(facts.pattern, call.args))
    # Only steps within an aligned group are sure not to have wrapped around.
    pattern = facts.pattern(call.args[0]).in_bits(call.result.dtype.bitwidth)
    return pattern.keeping(pattern.within_groups(0))


@FACT_RULES.register(Extent)
def _extent(call: Call[Extent], facts: Facts) -> Pattern:
    return Pattern((), facts.array(call.args[0]).traits.axes[call.operation.axis].extent_divisor)


@FACT_RULES.register(Stride)
def _stride(call: Call[Stride], facts: Facts) -> Pattern:
    axis = facts.array(call.args[0]).traits.axes[call.operation.axis]
    return integer_facts.constant(1) if axis.unit_stride else Pattern((), axis.stride_divisor)


@FACT_RULES.register(ListItem)
def _list_item(call: Call[ListItem], facts: Facts) -> ArrayFacts:
    """A list's facts hold for all its items, any two of which may be one array."""
    return replace(facts.array(call.args[0]), whole=None)


@FACT_RULES.register(FlatArray)
def _flat_array(call: Call[FlatArray], facts: Facts) -> ArrayFacts:
    array = facts.array(call.args[0])
    flat = ArrayTraits(array.traits.alignment, (AxisTraits(unit_stride=True),))
    return ArrayFacts(flat, array.origins, None)


@FACT_RULES.register(ConstantArray)
def _constant_array(call: Call[ConstantArray], facts: Facts) -> ArrayFacts:
    axes = tuple(
        AxisTraits(stride == 1, power_of_two_in(stride), power_of_two_in(size), single=size == 1)
        for size, stride in zip(call.operation.shape, call.operation.strides)
    )
    return ArrayFacts(ArrayTraits(VECTOR_BYTES, axes), frozenset(), None)


@FACT_RULES.register(StepArray)
def _stepped_array(call: Call[StepArray], facts: Facts) -> ArrayFacts:
    array, axis, step = facts.array(call.args[0]), call.operation.axis, call.operation.step
    alignment, axes = array.traits.alignment, list(array.traits.axes)
    stride = axes[axis].stride_divisor
    if step < 0:  # It starts at the last element.
        alignment = min(alignment, stride * call.result.dtype.itemsize)
    axes[axis] = AxisTraits(stride_divisor=power_of_two_in(stride * step))
    return ArrayFacts(ArrayTraits(alignment, tuple(axes)), array.origins, None)


@FACT_RULES.register(ChooseAxes)
def _chosen_axes(call: Call[ChooseAxes], facts: Facts) -> ArrayFacts:
    array, itemsize = facts.array(call.args[0]), call.result.dtype.itemsize
    alignment, old = array.traits.alignment, array.traits.axes
    for axis, index in call.operation.fixed(call.args).items():
        moved = facts.pattern(index).divisor * old[axis].stride_divisor * itemsize
        alignment = min(alignment, moved)
    axes = (AxisTraits(single=True) if axis is None else old[axis] for axis in call.operation.axes)
    return ArrayFacts(ArrayTraits(alignment, tuple(axes)), array.origins, None)


@FACT_RULES.register(SliceArray)
def _array_view(call: Call[SliceArray], facts: Facts) -> ArrayFacts:
    array, itemsize = facts.array(call.args[0]), call.result.dtype.itemsize
    alignment, axes = array.traits.alignment, list(array.traits.axes)
    for axis, (start, length) in call.operation.bounds(call.args).items():
        moved = facts.pattern(start).divisor * axes[axis].stride_divisor * itemsize
        alignment = min(alignment, moved)
        axes[axis] = replace(axes[axis], extent_divisor=facts.pattern(length).divisor)
    return ArrayFacts(ArrayTraits(alignment, tuple(axes)), array.origins, None)
