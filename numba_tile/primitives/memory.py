"""Loads, stores and atomics. A global address is an i64, and a shared one an i32.

Data moves as one, two or four words of one integer type, `size` bytes in all. PTX has no 8-bit
registers, so a single byte travels in the low half of an i16, and is loaded with zeros above it.
"""

from collections.abc import Sequence

from llvmlite import ir

from .assembly import ALWAYS, I32, Builder, emit, emit_if, operand_list, vector

SHARED_MEMORY = "tile_shared"


def _word_suffix(count: int, size: int) -> str:
    return (f".v{count}" if count > 1 else "") + f".u{8 * size // count}"


def load(
    builder: Builder,
    space: str,
    address: ir.Value,
    size: int,
    otherwise: Sequence[ir.Value],
    predicate: ir.Value | None = None,
    ordering: str = "",
    poison: int = 0,
    read_only: bool = False,
) -> list[ir.Value]:
    """Loads words like those of `otherwise`, which is the result where `predicate` is false.

    `space` is "global" or "shared". `ordering` is empty, or such as ".acquire.gpu".
    Given a `poison` byte, the emulator uses that in place of `otherwise`.
    `read_only` promises that nothing writes there while the kernel runs.
    """
    count = len(otherwise)
    operands = [address] if predicate is None else [*otherwise, address]
    text = (
        f"ld{ordering}.{space}{'.nc' * read_only}{_word_suffix(count, size)} {vector(0, count)},"
        f" [${count + len(operands) - 1}];"
    )
    return emit_if(
        builder,
        predicate,
        "load",
        text,
        operands,
        [word.type for word in otherwise],
        tied=predicate is not None,
        poison=poison,
        space=space,
        size=size,
        ordering=ordering,
    )


def store(
    builder: Builder,
    space: str,
    address: ir.Value,
    size: int,
    words: Sequence[ir.Value],
    predicate: ir.Value | None = None,
    ordering: str = "",
) -> None:
    text = f"st{ordering}.{space}{_word_suffix(len(words), size)} [$0], {vector(1, len(words))};"
    emit_if(
        builder,
        predicate,
        "store",
        text,
        [address, *words],
        space=space,
        size=size,
        ordering=ordering,
    )


def store_in_cluster(
    builder: Builder,
    address: ir.Value,
    rank: ir.Value,
    size: int,
    words: Sequence[ir.Value],
    predicate: ir.Value | None,
    mbarrier: ir.Value | None = None,
) -> None:
    """Stores at the same shared address in the block of the cluster that has this `rank`.

    Given an `mbarrier`, it signals its bytes to the one in that block, and the words must be of 32
    or 64 bits.
    """
    count, suffix = len(words), _word_suffix(len(words), size)
    text = "{ .reg .b32 remote, signal; mapa.shared::cluster.u32 remote, $0, $1;"
    if mbarrier is None:
        text += f" @${2 + count} st.shared::cluster{suffix} [remote], {vector(2, count)}; }}"
    else:
        text += (
            f" mapa.shared::cluster.u32 signal, ${2 + count}, $1; @${3 + count}"
            f" st.async.shared::cluster.mbarrier::complete_tx::bytes{suffix} [remote],"
            f" {vector(2, count) if count > 1 else '$2'}, [signal]; }}"
        )
    operands = [address, rank, *words, *filter(None, [mbarrier]), predicate or ALWAYS]
    emit(builder, "store_in_cluster", text, operands, predicated=True, size=size, words=count)


def prefetch(builder: Builder, address: ir.Value, predicate: ir.Value | None) -> None:
    """Asks L2 to fetch from a global address. A wrong one is no fault."""
    emit_if(builder, predicate, "prefetch", "prefetch.global.L2 [$0];", [address])


def atomic(
    builder: Builder,
    operation: str,
    kind: str,
    address: ir.Value,
    operands: Sequence[ir.Value],
    predicate: ir.Value,
    ordering: str,
    reads: bool = True,
) -> list[ir.Value]:
    """Updates global memory. Returns the old words, or the first operands if `predicate` is false.

    `operation` is add, min, max, and, or, xor, exch or cas. `kind` is PTX's name of a word's type:
    b32, b64, s32, s64, u32, u64, f16, bf16, f16x2, bf16x2, f32 or f64. From sm_90, an add takes a
    vector of two or four words of f16x2, bf16x2 or f32, and each element's sum is atomic by itself.

    Unless it `reads`, it is a `red`, which returns nothing and can't acquire, exchange or compare.
    """
    count = 1 if operation == "cas" else len(operands)
    otherwise = operands[:count] if reads else []
    listed, at = vector if count > 1 else operand_list, 2 * len(otherwise)
    suffix = ".noftz" * ("f16" in kind) + f".v{count}" * (count > 1)
    opcode = f"{ordering}.global.{operation}{suffix}.{kind}"
    start = f"atom{opcode} {listed(0, count)}," if reads else f"red{opcode}"
    return emit_if(
        builder,
        predicate,
        "atomic",
        f"{start} [${at}], {listed(at + 1, len(operands))};",
        [*otherwise, address, *operands],
        [word.type for word in otherwise],
        tied=True,
        operation=operation,
        kind=kind,
        ordering=ordering,
    )


def add_in_shared(
    builder: Builder, address: ir.Value, amount: ir.Value, predicate: ir.Value | None
) -> None:
    """Adds an i32 or a double to a word of shared memory, atomically among the block's threads."""
    text = f"red.relaxed.cta.shared.add.{'u32' if amount.type == I32 else 'f64'} [$0], $1;"
    emit_if(builder, predicate, "add_in_shared", text, [address, amount])


def fence(builder: Builder, scope: str) -> None:
    """Makes the relaxed accesses before it acquire, and those after it release."""
    emit(builder, "fence", f"fence.acq_rel.{scope};")


def _matrix_suffix(count: int, transposed: bool) -> str:
    return f"sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"


def load_matrices(builder: Builder, row: ir.Value, count: int, transposed: bool) -> list[ir.Value]:
    """A warp loads `count` 8 x 8 matrices of 16-bit values. Lane i names the i-th row."""
    text = f"ldmatrix.{_matrix_suffix(count, transposed)} {vector(0, count)}, [${count}];"
    return emit(builder, "load_matrices", text, [row], [I32] * count, transposed=transposed)


def store_matrices(
    builder: Builder, row: ir.Value, words: Sequence[ir.Value], transposed: bool
) -> None:
    text = f"stmatrix.{_matrix_suffix(len(words), transposed)} [$0], {vector(1, len(words))};"
    emit(builder, "store_matrices", text, [row, *words], transposed=transposed)
