"""What the compiler believes about integers must hold for the integers themselves."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from numba_tile.layout.linear import index_bits, projecting, span, unpermuting
from numba_tile.passes.analysis import integer_facts
from numba_tile.passes.analysis.integer_facts import Pattern, power_of_two_in

SHAPE = (4, 16)
INDEX = np.arange(64, dtype=np.int32)
BITS = index_bits(SHAPE)
FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "less": np.less,
    "less_equal": np.less_equal,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "xor": np.bitwise_xor,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
VIEWS = [unpermuting(SHAPE, (1, 0)), projecting(SHAPE, (1, 16)), projecting(SHAPE, (4, 1))]


def scalar(value, is_constant):
    unknown = Pattern((), power_of_two_in(value))
    pattern = integer_facts.constant(value) if is_constant else unknown
    return pattern.viewed(projecting(SHAPE, ())), np.full_like(INDEX, value)


def viewed(tile, columns):
    return tile[0].viewed(columns), tile[1][span(columns)]


def applied(function, first, second):
    with np.errstate(all="ignore"):
        values = FUNCTIONS[function](first[1], second[1]).astype(np.int32)
    return integer_facts.arithmetic(function, [first[0], second[0]]), values


def merged(first, second, take_first):
    return integer_facts.either(first[0], second[0]), (first if take_first else second)[1]


def chosen(condition, first, second):
    values = np.where(condition[1] != 0, first[1], second[1])
    return integer_facts.choice(condition[0], first[0], second[0]), values


def check(pattern, values):
    known = [bit for bit in BITS if pattern.step(bit) is not None]
    for bit in known:
        clear = INDEX[INDEX & bit == 0]
        assert (values[clear | bit] - values[clear] == np.int64(pattern.step(bit))).all()
    assert not (values[INDEX & sum(known) == 0] % pattern.divisor).any()
    assert not (values % pattern.common_divisor).any()
    assert pattern.constant is None or (values == pattern.constant).all()
    for bit in filter(pattern.is_bit_of_element, BITS):
        assert ((values & pattern.step(bit) != 0) == (INDEX & bit != 0)).all()


iota = (Pattern(BITS, power_of_two_in(0)), INDEX)
scalars = st.builds(
    scalar,
    st.sampled_from([-8, -3, -1, 0, 1, 2, 3, 4, 6, 7, 8, 12, 16, 24, 64, 1024]),
    st.booleans(),
)
functions = st.sampled_from(list(FUNCTIONS))
tiles = st.recursive(
    st.just(iota) | st.builds(viewed, st.just(iota), st.sampled_from(VIEWS)),
    lambda tiles: (
        st.builds(applied, functions, tiles, scalars)
        | st.builds(applied, functions, tiles | scalars, tiles)
        | st.builds(viewed, tiles, st.sampled_from(VIEWS))
        | st.builds(merged, tiles, tiles, st.booleans())
        | st.builds(chosen, tiles | scalars, tiles, tiles | scalars)
    ),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(tiles)
def test_a_pattern_is_true_of_its_values_and_of_any_next_step(tile):
    check(*tile)
    for function in ("mod", "floordiv", "less", "less_equal", "and", "or", "minimum", "rshift"):
        check(*applied(function, tile, scalar(12, True)))
        check(*applied(function, tile, scalar(3, True)))
        check(*applied(function, scalar(8, False), tile))
    narrowed = tile[0].keeping(tile[0].in_bits(8).within_groups(0)).in_bits(8)
    check(narrowed, tile[1].astype(np.int8).astype(np.int32))


def test_the_usual_indices_are_known_to_be_contiguous_and_aligned():
    pattern, _ = indices = applied("add", iota, scalar(64, False))
    assert (pattern.steps, pattern.divisor) == (BITS, 64)
    assert applied("less", indices, scalar(24, False))[0].steps == (0, 0, 0, None, None, None)
    assert applied("mod", indices, scalar(12, True))[0].steps[:3] == (1, 2, None)
