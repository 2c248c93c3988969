"""What a counted loop means: when it goes on, and which index comes next."""

from ..language.arithmetic import where
from ..language.core.numbers import Literal
from ..language.dtypes import bool_
from .builder import Builder, building_before, insert_before
from .program import For, Value, While
from .queries import uniform_literal


def is_in_range(builder: Builder, loop: For, index: Value) -> Value:
    with builder.tile_code(index, *loop.args[1:]) as (position, stop, step):
        if loop.counts_up:
            return builder.value_of(position < stop)
        if step.constant is not None and step.constant != 0:
            return builder.value_of(position < stop if step.constant > 0 else position > stop)
        return builder.value_of(where(step > 0, position < stop, (step < 0) & (position > stop)))


def next_index(builder: Builder, loop: For, index: Value) -> Value:
    """The index plus the step or, if that would wrap around, the loop's stop."""
    with builder.tile_code(index, *loop.args[1:]) as (position, stop, step):
        following = position + step
        if not (loop.counts_up or step.constant in (1, -1)):
            following = where((following > position) == (step > 0), following, stop)
        return builder.value_of(following)


def as_while(loop: For) -> While:
    """Replaces a counted loop by one that carries its index, and so can be given other exits."""
    result = While(loop.location)
    result.phis, result.body, loop.body.owner = loop.phis, loop.body, result
    result.regions = (result.test, result.body)
    counter = result.carry(loop.args[0])
    for value in loop.values:
        value.definition = result
    # The front end still holds the body and the index, so both stay. The index becomes the phi's.
    counter.current = counter.values[1] = loop.index
    loop.index.phi = counter
    result.args = [is_in_range(Builder(result.test, loop.location), loop, loop.index)]
    insert_before(loop, result)
    builder = Builder(location=loop.location)
    with builder.tile_code(loop.index, loop.args[2]) as (position, step):
        following = position + step
        counter.next = builder.value_of(following)
        if step.constant not in (1, -1):
            _stop_unless(result, builder.value_of((following > position) == (step > 0)))
    result.body.insert(0, *builder.region.take_all())
    loop.remove()
    return result


def _stop_unless(loop: While, goes_on: Value) -> None:
    """A flag ends the loop if its index wraps around, which leaves the index's divisors plain."""
    with building_before(loop) as before:
        flag = loop.add_phi(before.emit(Literal(bool_, 1)), goes_on)
    test = Builder(loop.test, loop.location)
    with test.tile_code(loop.args[0], flag.current) as (in_range, has_not_wrapped):
        loop.args = [test.value_of(in_range & has_not_wrapped)]


def trip_count(loop: For) -> int | None:
    """None unless its bounds are constants."""
    bounds = [int(literal.value) for arg in loop.args if (literal := uniform_literal(arg))]
    return len(range(*bounds)) if len(bounds) == 3 and bounds[2] else None


def ends_within(loop: For, iterations: int) -> bool:
    """Whether that is known at compile time."""
    return (count := trip_count(loop)) is not None and count <= iterations
