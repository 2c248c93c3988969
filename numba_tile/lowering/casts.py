"""Casts a thread's elements between dtypes. One instruction converts two narrow floats."""

from llvmlite import ir

from ..language.core.numbers import TFLOAT32_DROPPED_BITS
from ..language.dtypes import (
    FLOAT8,
    DType,
    bfloat16,
    bool_,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    tfloat32,
)
from ..language.modes import RoundingMode
from ..primitives.arithmetic import convert
from ..primitives.assembly import F32, F64, I16, I32, Builder
from .bit_fields import field_of, remember
from .elements import pack, register_type, resize
from .pairs import PAIRED, halves, in_pairs, on_pairs
from .registry import Values
from .small_integers import floats_from

PTX_NAMES = {
    float16: "f16",
    bfloat16: "bf16",
    float32: "f32",
    float64: "f64",
    tfloat32: "tf32",
    float8_e4m3fn: "e4m3",
    float8_e5m2: "e5m2",
}


def ptx_name(dtype: DType) -> str:
    return PTX_NAMES.get(dtype) or f"{'s' if dtype.is_signed_integer else 'u'}{dtype.bitwidth}"


def working_dtype(dtype: DType) -> DType:
    """The dtype that LLVM has arithmetic for, and that holds every value of `dtype`."""
    return float32 if dtype.is_float and dtype is not float64 else dtype


def cast(
    builder: Builder,
    values: Values,
    source: DType,
    result: DType,
    rounding: RoundingMode | None = None,
) -> Values:
    if source is result:
        return values
    mode = (rounding or RoundingMode.RN).name.lower()
    if floats := floats_from(builder, (field_of(value, source) for value in values), result):
        return floats
    if source in FLOAT8 and result is float16:
        return _float8_as_float16(builder, values, source)
    if source.is_integer and result.is_integer:
        return [_resized(builder, value, source, result) for value in values]
    if mode == "rn" and source is float32 and (narrow := _computed_narrow(builder, values, result)):
        return narrow
    values = _widen(builder, values, source)
    if working_dtype(source) is not working_dtype(result):
        values = [
            _convert(builder, value, working_dtype(source), working_dtype(result), mode)
            for value in values
        ]
    return _narrow(builder, values, result, mode)


def _resized(builder: Builder, value: ir.Value, source: DType, result: DType) -> ir.Value:
    resized = resize(builder, value, register_type(result), source.is_signed_integer)
    return value if resized is value else remember(resized, result, field_of(value, source))


def _computed_narrow(builder: Builder, values: Values, dtype: DType) -> Values | None:
    """One operation in float32 on 16-bit floats, rounded back, is that operation on them."""
    recipes = [getattr(value, "computed_by", None) for value in values]
    if dtype not in PAIRED or not all(recipes):
        return None
    functions, *operands = zip(*recipes)
    if len(set(functions)) > 1:
        return None
    xs, ys = (_exactly_as(builder, list(each), dtype) for each in operands)
    return on_pairs(builder, functions[0], dtype, xs, ys) if xs and ys else None


def _exactly_as(builder: Builder, singles: Values, dtype: DType) -> Values | None:
    origins = [getattr(value, "widened_from", (None, None)) for value in singles]
    if all(source is dtype for source, _ in origins):
        return [narrow for _, narrow in origins]
    return floats_from(builder, (field_of(value, float32) for value in singles), dtype)


def _widen(builder: Builder, values: Values, dtype: DType) -> Values:
    if dtype in FLOAT8:
        return _widen(builder, _float8_as_float16(builder, values, dtype), float16)
    return [_widen_half(builder, value, dtype) for value in values] if dtype in PAIRED else values


def _float8_as_float16(builder: Builder, values: Values, dtype: DType) -> Values:
    words = [
        convert(builder, f"{PTX_NAMES[dtype]}x2", "f16x2", "", pack(builder, pair, dtype))
        for pair in in_pairs(values)
    ]
    return halves(builder, words, float16, len(values))


def _widen_half(builder: Builder, value: ir.Value, dtype: DType) -> ir.Value:
    if dtype is float16:
        single = convert(builder, "f16", "f32", "", [value])
    else:
        single = builder.bitcast(builder.shl(builder.zext(value, I32), I32(16)), F32)
    single.widened_from = dtype, value
    return single


def _narrow(builder: Builder, values: Values, dtype: DType, mode: str) -> Values:
    if dtype is tfloat32:
        return [_round_to_tfloat32(builder, value, mode) for value in values]
    if working_dtype(dtype) is dtype:
        return values
    if mode in ("rm", "rp"):
        return [_round_outward(builder, value, dtype, mode) for value in values]
    words = [
        convert(builder, "f32", f"{PTX_NAMES[dtype]}x2", mode, pair[::-1])
        for pair in in_pairs(values)
    ]
    return halves(builder, words, dtype, len(values))


def _round_outward(builder: Builder, value: ir.Value, dtype: DType, mode: str) -> ir.Value:
    """Rounds down or up: toward zero, and then to the next float if that was the wrong way."""
    inward = convert(builder, "f32", PTX_NAMES[dtype], "rz", [value])
    (back,) = _widen(builder, [inward], dtype)
    wrong_way = builder.fcmp_ordered(">" if mode == "rm" else "<", back, value)
    return builder.add(inward, builder.zext(wrong_way, I16))


def _round_to_tfloat32(builder: Builder, value: ir.Value, mode: str) -> ir.Value:
    """Adds a bias that carries into the kept bits exactly when the magnitude should round up."""
    bits, unit = builder.bitcast(value, I32), 1 << TFLOAT32_DROPPED_BITS
    odd = builder.and_(builder.lshr(bits, I32(TFLOAT32_DROPPED_BITS)), I32(1))
    if mode == "rn":
        carry = builder.add(odd, I32(unit // 2 - 1))
    elif mode in ("rm", "rp"):
        outward = builder.icmp_signed("<" if mode == "rm" else ">=", bits, I32(0))
        carry = builder.select(outward, I32(unit - 1), I32(0))
    else:
        carry = I32(unit // 2 if mode == "ra" else 0)
    rounded = builder.and_(builder.add(bits, carry), I32(-unit))
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.select(is_nan, F32(float("nan")), builder.bitcast(rounded, F32))


def _convert(
    builder: Builder, value: ir.Value, source: DType, result: DType, mode: str
) -> ir.Value:
    kind = register_type(result)
    if result is bool_:
        compare = builder.fcmp_unordered if source.is_float else builder.icmp_unsigned
        return compare("!=", value, value.type(0))
    if not source.is_float:
        if result.is_float:
            return (builder.sitofp if source.is_signed_integer else builder.uitofp)(value, kind)
        return resize(builder, value, kind, source.is_signed_integer)
    if result.is_integer:
        return _saturate(builder, value, source, result)
    if result is float64:
        return builder.fpext(value, F64)
    return convert(builder, "f64", "f32", mode, [value])


def _saturate(builder: Builder, value: ir.Value, source: DType, result: DType) -> ir.Value:
    integer = convert(
        builder,
        PTX_NAMES[source],
        ptx_name(result) if result.bitwidth >= 32 else "s32",
        "rzi",
        [value],
    )
    if result.bitwidth < 32:
        for comparison, limit in zip("<>", result.limits):
            beyond = builder.icmp_signed(comparison, integer, I32(limit))
            integer = builder.select(beyond, I32(limit), integer)
    # Some of the hardware's conversions give the least integer for a NaN.
    integer = builder.select(builder.fcmp_unordered("uno", value, value), integer.type(0), integer)
    return resize(builder, integer, register_type(result))
