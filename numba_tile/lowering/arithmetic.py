"""The functions of the element-wise `TABLE`, each on one integer, float or double."""

import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from ..language.core.elementwise import Elementwise
from ..language.modes import RoundingMode
from ..primitives.arithmetic import float_instruction, libdevice
from ..primitives.assembly import F32, I32, Builder

_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_INTEGER_INSTRUCTIONS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
    "invert": "not_",
    "negative": "neg",
    "count_bits": "ctpop",
}
_FLOAT_OPCODES = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}


def on_integers(builder: Builder, function: str, signed: bool, *operands: ir.Value) -> ir.Value:
    x, y = operands[0], operands[-1]
    compare = builder.icmp_signed if signed else builder.icmp_unsigned
    if function in _INTEGER_INSTRUCTIONS:
        return getattr(builder, _INTEGER_INSTRUCTIONS[function])(*operands)
    if function in _COMPARISONS:
        return compare(_COMPARISONS[function], x, y)
    if function in ("lshift", "rshift"):
        return _shift(builder, function, signed, x, y)
    if function in ("floordiv", "mod"):
        return _divide(builder, signed, x, y)[function == "mod"]
    if function in ("gcd", "integer_power"):
        return (_gcd if function == "gcd" else _integer_power)(builder, x, y)
    if function == "abs":
        return builder.select(compare("<", x, x.type(0)), builder.neg(x), x)
    return builder.select(compare("<" if function.startswith("minimum") else ">", x, y), x, y)


def _shift(builder: Builder, function: str, signed: bool, x: ir.Value, y: ir.Value) -> ir.Value:
    """LLVM leaves a shift by the width or more undefined."""
    kind = x.type
    fits = builder.icmp_unsigned("<", y, kind(kind.width))
    if function == "rshift" and signed:
        return builder.ashr(x, builder.select(fits, y, kind(kind.width - 1)))
    shift = builder.shl if function == "lshift" else builder.lshr
    return builder.select(fits, shift(x, builder.and_(y, kind(kind.width - 1))), kind(0))


def _divide(builder: Builder, signed: bool, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Python's quotient and remainder. LLVM's round toward zero, and trap on 0 and on overflow."""
    kind = x.type
    known = y.constant if isinstance(y, ir.Constant) else 0
    if 0 < known < 1 << (kind.width - 1) and not known & (known - 1):
        shift = builder.ashr if signed else builder.lshr
        return shift(x, kind(known.bit_length() - 1)), builder.and_(x, kind(known - 1))
    zero, one = kind(0), kind(1)
    by_zero = builder.icmp_unsigned("==", y, zero)
    if not signed:
        safe = builder.select(by_zero, one, y)
        return builder.select(by_zero, zero, builder.udiv(x, safe)), builder.urem(x, safe)
    trivial = builder.or_(by_zero, builder.icmp_signed("==", y, kind(-1)))
    safe = builder.select(trivial, one, y)
    quotient = builder.sdiv(x, safe)
    remainder = builder.sub(x, builder.mul(quotient, safe))
    too_high = builder.and_(
        builder.icmp_signed("!=", remainder, zero),
        builder.icmp_signed("<", builder.xor(remainder, safe), zero),
    )
    quotient = builder.sub(quotient, builder.zext(too_high, kind))
    return (
        builder.select(trivial, builder.mul(x, y), quotient),
        builder.add(remainder, builder.select(too_high, safe, zero)),
    )


def _until_zero(
    builder: Builder, start: Sequence[ir.Value], step: Callable[..., Sequence[ir.Value]]
) -> ir.Value:
    """Replaces the values by their `step` until the last of them is zero, and gives the first."""
    before = builder.block
    head, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    state = [builder.phi(value.type) for value in start]
    builder.cbranch(builder.icmp_unsigned("==", state[-1], state[-1].type(0)), after, body)
    builder.position_at_end(body)
    for phi, first, later in zip(state, start, step(*state)):
        phi.add_incoming(first, before)
        phi.add_incoming(later, body)
    builder.branch(head)
    builder.position_at_end(after)
    return state[0]


def _gcd(builder: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    return _until_zero(builder, [x, y], lambda a, b: [b, builder.urem(a, b)])


def _integer_power(builder: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """Squares the base once for each bit of the exponent."""
    one = x.type(1)

    def step(power: ir.Value, base: ir.Value, bits: ir.Value) -> list[ir.Value]:
        factor = builder.select(
            builder.icmp_unsigned("==", builder.and_(bits, one), one), base, one
        )
        return [builder.mul(power, factor), builder.mul(base, base), builder.lshr(bits, one)]

    return _until_zero(builder, [one, x, y], step)


def _double_hypot(builder: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """If one side is too small to count, the result is the other.

    libdevice's may be a unit too high, which for the largest float64 is an infinity.
    """
    result = libdevice(builder, "hypot", [x, y])
    sides = [libdevice(builder, "fabs", [side]) for side in (x, y)]
    for long, short in (sides, sides[::-1]):
        is_alone = builder.fcmp_ordered("<", short, builder.fmul(long, x.type(2.0**-27)))
        result = builder.select(is_alone, long, result)
    return result


def on_floats(builder: Builder, operation: Elementwise, *operands: ir.Value) -> ir.Value:
    function, rounding = operation.function, operation.rounding
    x, y = operands[0], operands[-1]
    flush = ["ftz"] * operation.flush_to_zero
    mode = [(rounding or RoundingMode.RN).name.lower(), *flush]
    if function in _COMPARISONS:
        compare = builder.fcmp_unordered if function == "not_equal" else builder.fcmp_ordered
        return compare(_COMPARISONS[function], x, y)
    if function in _FLOAT_OPCODES:
        if rounding or flush:
            return float_instruction(builder, _FLOAT_OPCODES[function], mode, operands)
        return getattr(builder, f"f{_FLOAT_OPCODES[function]}")(x, y)
    if function == "mul_or_zero":
        is_zero = builder.or_(*(builder.fcmp_ordered("==", v, x.type(0.0)) for v in (x, y)))
        return builder.select(is_zero, x.type(0.0), builder.fmul(x, y))
    if function.startswith(("minimum", "maximum")):
        return _extremum(builder, function, flush, x, y)
    if function == "sqrt":
        return float_instruction(builder, "sqrt", mode, [x])
    if function in ("exp2", "rsqrt") and x.type == F32:
        return float_instruction(builder, function.replace("exp", "ex"), ["approx", *flush], [x])
    if rounding is RoundingMode.APPROX:
        if function == "exp":
            function, x = "ex2", builder.fmul(x, F32(math.log2(math.e)))
        return float_instruction(builder, function, ["approx"], [x])
    if function == "negative":
        return builder.fsub(x.type(-0.0), x)
    if function in ("floordiv", "mod"):
        return (_float_mod if function == "mod" else _float_floordiv)(builder, x, y)
    if function == "hypot" and x.type != F32:
        return _double_hypot(builder, x, y)
    if function == "ldexp":
        return libdevice(builder, function, [x, builder.fptosi(y, I32)])
    return libdevice(builder, "fabs" if function == "abs" else function, operands)


def _extremum(
    builder: Builder, function: str, flush: list[str], x: ir.Value, y: ir.Value
) -> ir.Value:
    propagates = function.endswith("_or_nan")
    in_hardware = propagates and x.type == F32
    result = float_instruction(builder, function[:3], flush + ["NaN"] * in_hardware, [x, y])
    if propagates and not in_hardware:
        return builder.select(builder.fcmp_unordered("uno", x, y), x.type(math.nan), result)
    return result


def _c_remainder(builder: Builder, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
    """C's remainder, which has the sign of `x`, and whether `y` has the other sign."""
    remainder, zero = libdevice(builder, "fmod", [x, y]), x.type(0.0)
    return remainder, builder.xor(*(builder.fcmp_ordered("<", v, zero) for v in (remainder, y)))


def _float_floordiv(builder: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """Python's quotient. `floor(x / y)` is one too high where the division rounds up to it."""
    (remainder, signs_differ), zero, one = _c_remainder(builder, x, y), x.type(0.0), x.type(1.0)
    too_high = builder.and_(signs_differ, builder.fcmp_ordered("!=", remainder, zero))
    close = builder.fdiv(builder.fsub(x, remainder), y)  # nearly a whole number
    close = builder.select(too_high, builder.fsub(close, one), close)
    below = libdevice(builder, "floor", [close])
    rounds_up = builder.fcmp_ordered(">", builder.fsub(close, below), x.type(0.5))
    whole, plain = builder.select(rounds_up, builder.fadd(below, one), below), builder.fdiv(x, y)
    signed = libdevice(builder, "copysign", [whole, plain])
    return builder.select(builder.fcmp_ordered("==", y, zero), plain, signed)


def _float_mod(builder: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """Python's remainder, which has the sign of `y`."""
    (remainder, signs_differ), zero = _c_remainder(builder, x, y), x.type(0.0)
    moved = builder.select(signs_differ, builder.fadd(remainder, y), remainder)
    return builder.select(
        builder.fcmp_ordered("==", remainder, zero),
        libdevice(builder, "copysign", [zero, y]),
        moved,
    )
