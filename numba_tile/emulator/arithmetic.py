"""Native twins of PTX's float instructions and conversions, and of libdevice."""

import ctypes
from collections.abc import Callable, Sequence

from llvmlite import ir

from ..errors import TileUnsupportedFeatureError
from ..primitives.assembly import F32, F64, I32, I64, declare
from .narrow_floats import FORMATS, narrow, widen
from .twin import FiberBuilder, Twin

LIBDEVICE_PREFIX = "__nv_"

_ROUNDING_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}  # as `llvm.set.rounding` numbers them
_SMALLEST_NORMAL = 2.0**-126
_CANONICAL_NAN = 0x7FFF_FFFF
_C_NAMES = {
    "isnand": "isnan",
    "isinfd": "isinf",
    "isfinited": "finite",
    "signbitf": "__signbitf",
    "signbitd": "__signbit",
}
_libm = ctypes.CDLL("libm.so.6")


def flush_subnormal(builder: FiberBuilder, value: ir.Value) -> ir.Value:
    is_tiny = builder.fcmp_ordered("<", builder.intrinsic("fabs", value), F32(_SMALLEST_NORMAL))
    return builder.select(is_tiny, builder.intrinsic("copysign", F32(0), value), value)


def _canonical(twin: Twin, value: ir.Value) -> ir.Value:
    """A GPU's float32 instructions always give the same bits for a NaN."""
    return twin.select(twin.is_nan(value), twin.bitcast(I32(_CANONICAL_NAN), F32), value)


def _pinned(twin: Twin, value: ir.Value) -> ir.Value:
    """The same value, but LLVM can move neither its definition nor its uses across this point."""
    signature = ir.FunctionType(I64, [I64])
    bits = twin.to_bits(value)
    same = twin.asm(signature, "", "=r,0,~{memory}", [twin.zext(bits, I64)], side_effect=True)
    return twin.bitcast(twin.trunc(same, bits.type), value.type)


def _rounded(
    twin: Twin, rounding: str, compute: Callable[..., ir.Value], operands: Sequence[ir.Value]
) -> ir.Value:
    """The CPU has the same four IEEE modes, so it is switched over for the one instruction."""
    if rounding == "rn":
        return compute(*operands)
    set_rounding = declare(twin.module, "llvm.set.rounding", ir.VoidType(), I32)
    twin.call(set_rounding, [I32(_ROUNDING_MODES[rounding])])
    result = _pinned(twin, compute(*[_pinned(twin, operand) for operand in operands]))
    twin.call(set_rounding, [I32(_ROUNDING_MODES["rn"])])
    return result


def _call_libm(twin: Twin, name: str, operands: Sequence[ir.Value]) -> ir.Value:
    function = getattr(_libm, name, None)
    if function is None or not twin.result_types:
        raise TileUnsupportedFeatureError(f"The emulator has no twin of {twin.name}")
    signature = ir.FunctionType(twin.result_types[0], [operand.type for operand in operands])
    address = I64(ctypes.cast(function, ctypes.c_void_p).value)
    return twin.call(twin.inttoptr(address, signature.as_pointer()), operands)


def _reciprocal_root(twin: Twin, value: ir.Value) -> ir.Value:
    root = twin.intrinsic("sqrt", twin.fpext(value, F64))
    return twin.fptrunc(twin.fdiv(F64(1), root), value.type)


def _extreme(twin: Twin, left: ir.Value, right: ir.Value) -> ir.Value:
    """`min` or `max`. -0 is less than +0, and a NaN is ignored without the `NaN` modifier."""
    is_min = twin.options["opcode"] == "min"
    result = twin.select(twin.fcmp_ordered("<" if is_min else ">", left, right), left, right)
    either_zero = (twin.or_ if is_min else twin.and_)(twin.to_bits(left), twin.to_bits(right))
    are_equal = twin.fcmp_ordered("==", left, right)
    result = twin.select(are_equal, twin.bitcast(either_zero, left.type), result)
    if "NaN" in twin.options["modifiers"]:
        return twin.select(twin.is_nan(left), left, result)
    return twin.select(twin.is_nan(right), left, result)


def _approximate_quotient(twin: Twin, dividend: ir.Value, divisor: ir.Value) -> ir.Value:
    """`div.approx` multiplies by a reciprocal, which is zero for divisors beyond 2 ** 126."""
    reciprocal = flush_subnormal(twin, twin.fdiv(F32(1), divisor))
    is_zero = twin.fcmp_ordered("==", reciprocal, F32(0))
    return twin.select(is_zero, twin.fmul(dividend, reciprocal), twin.fdiv(dividend, divisor))


def float_instruction(twin: Twin) -> None:
    opcode, modifiers = twin.options["opcode"], twin.options["modifiers"]
    is_single = twin.result_types[0] == F32
    operations: dict[str, Callable[..., ir.Value]] = {
        "add": twin.fadd,
        "sub": twin.fsub,
        "mul": twin.fmul,
        "div": twin.fdiv,
        "fma": lambda *terms: twin.intrinsic("fma", *terms),
        "sqrt": lambda value: twin.intrinsic("sqrt", value),
        "rsqrt": lambda value: _reciprocal_root(twin, value),
        "min": lambda *pair: _extreme(twin, *pair),
        "max": lambda *pair: _extreme(twin, *pair),
        "ex2": lambda value: _call_libm(twin, "exp2f", [value]),
        "tanh": lambda value: _call_libm(twin, "tanhf", [value]),
    }
    if opcode not in operations:
        raise TileUnsupportedFeatureError(f"The emulator has no twin of the instruction {opcode}")
    if "approx" in modifiers:
        operations["div"] = lambda *pair: _approximate_quotient(twin, *pair)
    flushes = is_single and "ftz" in modifiers
    operands = [flush_subnormal(twin, value) if flushes else value for value in twin.operands]
    rounding = next((modifier for modifier in modifiers if modifier in _ROUNDING_MODES), "rn")
    result = _rounded(twin, rounding, operations[opcode], operands)
    if flushes:
        result = flush_subnormal(twin, result)
    twin.finish([_canonical(twin, result) if is_single else result])


def _to_integer(twin: Twin, value: ir.Value, result: str) -> ir.Value:
    kind = twin.result_types[0]
    name = f"llvm.fpto{result[0]}i.sat.{kind}.{value.type.intrinsic_name}"
    saturated = twin.call(declare(twin.module, name, kind, value.type), [value])
    # PTX turns a NaN into 0 only where both types have 32 bits. Elsewhere the top bit is set.
    for_nan = 0 if (value.type, kind) == (F32, I32) else 1 << kind.width - 1
    return twin.select(twin.is_nan(value), kind(for_nan), saturated)


def _as_doubles(twin: Twin, source: str) -> list[ir.Value]:
    """The operands' values, with the high half of a pair first."""
    if source in ("f32", "f64"):
        return [twin.fpext(operand, F64) for operand in twin.operands]
    form, bits = FORMATS[source.removesuffix("x2")], twin.operands[0]
    halves = [twin.lshr(bits, bits.type(form.bits)), bits] if source.endswith("x2") else [bits]
    return [widen(twin, form, half) for half in halves]


def convert(twin: Twin) -> None:
    source, result, rounding = (twin.options[key] for key in ("source", "result", "rounding"))
    kind = twin.result_types[0]
    if result in ("s32", "u32", "s64", "u64"):
        converted = _to_integer(twin, twin.operands[0], result)
    elif result == "f32":
        converted = _rounded(
            twin,
            rounding or "rn",
            lambda value: twin.fptrunc(value, F32),
            _as_doubles(twin, source),
        )
    else:
        form, converted = FORMATS[result.removesuffix("x2")], None
        for value in _as_doubles(twin, source):
            bits = twin.zext(narrow(twin, form, value, rounding or "rn", form.bits == 8), kind)
            converted = twin.or_(twin.shl(converted, kind(form.bits)), bits) if converted else bits
    twin.finish([converted])


def fma_pairs(twin: Twin) -> None:
    """A double holds the product exactly. The sum is rounded to odd, so that it can round again."""
    form, result = FORMATS[twin.options["kind"]], I32(0)
    for shift in map(I32, (0, form.bits)):
        x, y, z = (widen(twin, form, twin.lshr(word, shift)) for word in twin.operands)
        total = _sum_rounded_to_odd(twin, twin.fmul(x, y), z)
        result = twin.or_(result, twin.shl(twin.zext(narrow(twin, form, total), I32), shift))
    twin.finish([result])


def _sum_rounded_to_odd(twin: Twin, x: ir.Value, y: ir.Value) -> ir.Value:
    """Knuth's two-sum gives the error. An inexact even sum moves one step toward the truth."""
    total = twin.fadd(x, y)
    from_y = twin.fsub(total, x)
    error = twin.fadd(twin.fsub(x, twin.fsub(total, from_y)), twin.fsub(y, from_y))
    bits = twin.to_bits(total)
    is_too_large = twin.icmp_signed("<", twin.xor(bits, twin.to_bits(error)), I64(0))
    odd = twin.or_(twin.sub(bits, twin.zext(is_too_large, I64)), I64(1))
    return twin.select(twin.fcmp_ordered("!=", error, F64(0)), twin.bitcast(odd, F64), total)


def permute_bytes(twin: Twin) -> None:
    result = I32(0)
    for place, byte in enumerate(twin.options["chosen"]):
        value = twin.and_(twin.lshr(twin.operands[byte // 4], I32(byte % 4 * 8)), I32(0xFF))
        result = twin.or_(result, twin.shl(value, I32(8 * place)))
    twin.finish([result])


def mask_and_flip(twin: Twin) -> None:
    word, mask, flipped = twin.operands
    twin.finish([twin.xor(twin.and_(word, mask), flipped)])


def libdevice(twin: Twin) -> None:
    name = twin.name.removeprefix(LIBDEVICE_PREFIX).removeprefix("fast_")
    if name in ("rsqrt", "rsqrtf"):
        twin.finish([_reciprocal_root(twin, twin.operands[0])])
    elif name == "fdividef":
        twin.finish([twin.fdiv(*twin.operands)])
    elif name in ("powi", "powif"):
        base, exponent = twin.operands
        operands = [base, twin.sitofp(exponent, base.type)]
        twin.finish([_call_libm(twin, name.replace("i", ""), operands)])
    elif name in ("brev", "brevll"):
        twin.finish([twin.bitreverse(twin.operands[0])])
    else:
        twin.finish([_call_libm(twin, _C_NAMES.get(name, name), twin.operands)])
