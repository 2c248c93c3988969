"""Arithmetic and conversions that LLVM has no instruction for, and calls to libdevice.

Types have PTX's names. f16 and bf16 values are i16s, and a tf32 is a float.
"""

from collections.abc import Sequence

from llvmlite import ir

from .assembly import F32, F64, I16, I32, I64, Builder, declare, emit, operand_list

_REGISTER_TYPES = {
    "f16": I16,
    "bf16": I16,
    "f32": F32,
    "f64": F64,
    "s32": I32,
    "u32": I32,
    "s64": I64,
    "u64": I64,
    "f16x2": I32,
    "bf16x2": I32,
    "e4m3x2": I16,
    "e5m2x2": I16,
}


def float_instruction(
    builder: Builder, opcode: str, modifiers: Sequence[str], operands: Sequence[ir.Value]
) -> ir.Value:
    """One instruction on floats or doubles, with PTX's modifiers in PTX's order.

    add, sub, mul, fma    rn, rz, rm or rp; ftz
    div, sqrt             the same, or approx, or for div full; ftz
    min, max              ftz; NaN
    ex2, rsqrt, tanh      approx; ftz, except for tanh
    """
    kind = "f32" if operands[0].type == F32 else "f64"
    text = f"{'.'.join([opcode, *modifiers, kind])} {operand_list(0, len(operands) + 1)};"
    return emit(
        builder,
        "float_instruction",
        text,
        operands,
        [operands[0].type],
        pure=True,
        opcode=opcode,
        modifiers=tuple(modifiers),
    )[0]


def fma_pairs(builder: Builder, kind: str, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    """`x * y + z` in each half of a word, rounded once, to nearest. `kind` is f16 or bf16."""
    text = f"fma.rn.{kind}x2 {operand_list(0, 4)};"
    return emit(builder, "fma_pairs", text, [x, y, z], [I32], pure=True, kind=kind)[0]


def permute_bytes(
    builder: Builder, low: ir.Value, high: ir.Value, chosen: Sequence[int]
) -> ir.Value:
    """A word of four `chosen` bytes, least significant first, out of the eight of two words."""
    selector = sum(byte << 4 * place for place, byte in enumerate(chosen))
    text = f"prmt.b32 {operand_list(0, 3)}, {selector};"
    chosen = tuple(chosen)
    return emit(builder, "permute_bytes", text, [low, high], [I32], pure=True, chosen=chosen)[0]


def mask_and_flip(builder: Builder, word: ir.Value, mask: int, flipped: int) -> ir.Value:
    """`word & mask ^ flipped`. Left to itself, ptxas spends an instruction on each constant."""
    text = f"lop3.b32 {operand_list(0, 4)}, 0x6a;"
    operands = [word, I32(mask), I32(flipped)]
    return emit(builder, "mask_and_flip", text, operands, [I32], pure=True)[0]


def convert(
    builder: Builder, source: str, result: str, rounding: str, operands: Sequence[ir.Value]
) -> ir.Value:
    """One `cvt`. A packed result takes two operands, the one for its high half first.

    f16 -> f32, e4m3x2 and e5m2x2 -> f16x2    exact, so `rounding` is empty
    f32 -> f16, bf16, f16x2, bf16x2           rn or rz
    f32 -> e4m3x2, e5m2x2                     rn, saturating at the largest finite value
    f64 -> f32                                rn, rz, rm or rp
    f32, f64 -> s32, u32, s64, u64            rzi, saturating
    """
    saturation = "satfinite" if result in ("e4m3x2", "e5m2x2") else ""
    # PTX wants a rounding from fp8, though there is nothing to round.
    mode = "rn" if source in ("e4m3x2", "e5m2x2") else rounding
    opcode = ".".join(filter(None, ["cvt", mode, saturation, result, source]))
    return emit(
        builder,
        "convert",
        f"{opcode} {operand_list(0, len(operands) + 1)};",
        operands,
        [_REGISTER_TYPES[result]],
        pure=True,
        source=source,
        result=result,
        rounding=rounding,
    )[0]


def libdevice(builder: Builder, function: str, operands: Sequence[ir.Value]) -> ir.Value:
    """Calls NVIDIA's maths library. `function` has C's name for doubles, such as "exp"."""
    kind = operands[0].type
    name = f"__nv_{function}{'f' if kind == F32 else ''}"
    callee = declare(builder.module, name, kind, *(operand.type for operand in operands))
    return builder.call(callee, operands)
