"""Matrix instructions. Types have PTX's names: f16, bf16, tf32, e4m3, e5m2, s8, u8, f32, s32.

One instruction covers 32 bytes of the inner dimension. Operands are i32 words, and an
accumulator is floats (f32) or i32s (s32). Only `mma_sync_f64` differs: it takes doubles throughout.
"""

from collections.abc import Sequence

from llvmlite import ir

from .assembly import F32, F64, I32, I64, Builder, emit, vector

_DEPTH = {"tf32": 8, "f16": 16, "bf16": 16, "e4m3": 32, "e5m2": 32, "s8": 32, "u8": 32}
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}


def _accumulator_kind(accumulator: Sequence[ir.Value]) -> str:
    return "f32" if accumulator[0].type == F32 else "s32"


def mma_sync(
    builder: Builder,
    kinds: tuple[str, str],
    accumulator: Sequence[ir.Value],
    left: Sequence[ir.Value],
    right: Sequence[ir.Value],
) -> list[ir.Value]:
    """A warp adds a 16 x 8 product: four accumulators, four left words and two right ones."""
    total = _accumulator_kind(accumulator)
    text = (
        f"mma.sync.aligned.m16n8k{_DEPTH[kinds[0]]}.row.col.{total}.{'.'.join(kinds)}.{total}"
        f" {vector(0, 4)}, {vector(8, 4)}, {vector(12, 2)}, {vector(4, 4)};"
    )
    return emit(
        builder,
        "mma_sync",
        text,
        [*accumulator, *left, *right],
        [value.type for value in accumulator],
        kinds=kinds,
    )


def mma_sync_f64(
    builder: Builder,
    accumulator: Sequence[ir.Value],
    left: Sequence[ir.Value],
    right: Sequence[ir.Value],
) -> list[ir.Value]:
    """A warp adds an M x 8 product of depth K. A thread has M / 4 sums, and K / 4 of `right`.

    Ampere has only M = 8 with K = 4. Hopper also has M = 16, with K = 4, 8 or 16.
    """
    count, rows, depth = len(accumulator), 4 * len(accumulator), 4 * len(right)
    text = (
        f"mma.sync.aligned.m{rows}n8k{depth}.row.col.f64.f64.f64.f64 {vector(0, count)},"
        f" {vector(2 * count, len(left))}, {vector(2 * count + len(left), len(right))},"
        f" {vector(count, count)};"
    )
    operands = [*accumulator, *left, *right]
    return emit(builder, "mma_sync_f64", text, operands, [F64] * count, rows=rows, depth=depth)


def matrix_descriptor(
    builder: Builder, start: ir.Value, offset: int, swizzle: int, leading: int, stride: int
) -> ir.Value:
    """How `wgmma` finds an operand, `offset` bytes past `16 * start`. Only the low word varies."""
    low = builder.add(start, I32(offset >> 4 | leading >> 4 << 16))
    high = _SWIZZLE_MODES[swizzle] << 30 | stride >> 4
    return builder.or_(builder.zext(low, I64), I64(high << 32))


def wgmma(
    builder: Builder,
    kinds: tuple[str, str],
    accumulator: Sequence[ir.Value],
    left: Sequence[ir.Value],
    right: ir.Value,
    transposed: tuple[bool, bool],
    accumulate: bool,
) -> list[ir.Value]:
    """A warpgroup starts a 64 x N product, where each thread has N / 2 accumulators.

    `right` is a descriptor, and `left` is either one descriptor or four words. An operand is
    `transposed` when its inner dimension is not the contiguous one, which 16-bit types allow.
    Without `accumulate`, only the accumulator's types matter: it is not an operand.
    """
    count, total = len(accumulator), _accumulator_kind(accumulator)
    in_registers = len(left) == 4
    first = count * (1 + accumulate)
    fields = [
        vector(0, count),
        vector(first, 4) if in_registers else f"${first}",
        f"${first + len(left)}",
        str(int(accumulate)),
    ]
    if total == "f32":
        fields += ["1", "1"]  # the operands' signs
    if kinds[0] in ("f16", "bf16"):
        fields += [str(int(flag)) for flag in transposed[in_registers:]]
    text = (
        f"wgmma.mma_async.sync.aligned.m64n{2 * count}k{_DEPTH[kinds[0]]}"
        f".{total}.{'.'.join(kinds)} {', '.join(fields)};"
    )
    operands = [*(accumulator if accumulate else ()), *left, right]
    return emit(
        builder,
        "wgmma",
        text,
        operands,
        [value.type for value in accumulator],
        tied=accumulate,
        kinds=kinds,
        in_registers=in_registers,
        transposed=transposed,
        accumulate=accumulate,
    )


def opaque_copies(builder: Builder, words: Sequence[ir.Value]) -> list[ir.Value]:
    """Copies that ptxas neither drops nor moves out of a loop. All the lanes must be active."""
    masked = "".join(f"and.b32 ${n}, ${n}, ones; " for n in range(len(words)))
    text = f"{{ .reg .b32 ones; activemask.b32 ones; {masked}}}"
    return emit(builder, "opaque_copies", text, words, [I32] * len(words), tied=True)


def pinned(builder: Builder, word: ir.Value) -> ir.Value:
    """The same word. It is no instruction, but LLVM moves nothing that uses it out of a loop."""
    return emit(builder, "pinned", "", [word], [I32], tied=True)[0]


def wgmma_fence(builder: Builder, registers: Sequence[ir.Value]) -> list[ir.Value]:
    """Precedes a run of `wgmma`s. It ties `registers`, so that no write to them moves below it."""
    types = [value.type for value in registers]
    return emit(builder, "wgmma_fence", "wgmma.fence.sync.aligned;", registers, types, tied=True)


def wgmma_commit(builder: Builder) -> None:
    emit(builder, "wgmma_commit", "wgmma.commit_group.sync.aligned;")


def wgmma_wait(builder: Builder, pending: int, accumulator: Sequence[ir.Value]) -> list[ir.Value]:
    """Waits for all but `pending` groups. It ties the accumulator, so that no read moves above."""
    text = f"wgmma.wait_group.sync.aligned {pending};"
    types = [value.type for value in accumulator]
    return emit(builder, "wgmma_wait", text, accumulator, types, tied=True, pending=pending)
