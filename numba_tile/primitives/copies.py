"""Asynchronous copies between global and shared memory, and the mbarriers that they signal."""

from collections.abc import Sequence

from llvmlite import ir

from .assembly import Builder, emit, emit_if, vector

MBARRIER_BYTES = 8
TENSOR_MAP_BYTES = 128


def mbarrier_init(builder: Builder, mbarrier: ir.Value, arrivals: int, predicate: ir.Value) -> None:
    text = f"mbarrier.init.shared.b64 [$0], {arrivals};"
    emit_if(builder, predicate, "mbarrier_init", text, [mbarrier], arrivals=arrivals)


def mbarrier_init_fence(builder: Builder) -> None:
    """With a barrier after it, makes this thread's new mbarriers visible to TMA and the cluster."""
    emit(builder, "mbarrier_init_fence", "fence.mbarrier_init.release.cluster;")


def mbarrier_arrive(builder: Builder, mbarrier: ir.Value, predicate: ir.Value) -> None:
    text = "mbarrier.arrive.shared.b64 _, [$0];"
    emit_if(builder, predicate, "mbarrier_arrive", text, [mbarrier])


def mbarrier_arrive_in_cluster(
    builder: Builder, mbarrier: ir.Value, rank: ir.Value, predicate: ir.Value
) -> None:
    """Arrives at the same address in the block of the cluster that has this `rank`."""
    text = (
        "{ .reg .b32 remote; @$2 mapa.shared::cluster.u32 remote, $0, $1;"
        " @$2 mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
    )
    emit(builder, "mbarrier_arrive_in_cluster", text, [mbarrier, rank, predicate], predicated=True)


def mbarrier_expect(builder: Builder, mbarrier: ir.Value, size: int, predicate: ir.Value) -> None:
    """Arrives, and holds the phase open until TMA has delivered `size` bytes."""
    text = f"mbarrier.arrive.expect_tx.shared.b64 _, [$0], {size};"
    emit_if(builder, predicate, "mbarrier_expect", text, [mbarrier], size=size)


def mbarrier_wait(builder: Builder, mbarrier: ir.Value, parity: ir.Value) -> None:
    """Waits for the phase with this parity to end. A new mbarrier has just ended an odd one."""
    poll = "try_wait" if builder.target.has_tma else "test_wait"
    text = (
        f"{{ .reg .pred done; AGAIN: mbarrier.{poll}.parity.shared.b64 done, [$0], $1;"
        " @!done bra AGAIN; }"
    )
    emit(builder, "mbarrier_wait", text, [mbarrier, parity])


def copy_async(
    builder: Builder,
    shared: ir.Value,
    source: ir.Value,
    size: int,
    valid: ir.Value,
    poison: int = 0,
    predicate: ir.Value | None = None,
    whole_line: bool = False,
) -> None:
    """Starts to fill `size` bytes (4, 8 or 16): the first `valid` from `source`, then zeros.

    With `whole_line`, a miss in L2 fetches all of the line. The emulator writes the byte `poison`
    in place of the zeros.
    """
    level, hint = "cg" if size == 16 else "ca", ".L2::128B" * whole_line
    text = f"cp.async.{level}.shared.global{hint} [$0], [$1], {size}, $2;"
    operands = [shared, source, valid]
    emit_if(builder, predicate, "copy_async", text, operands, size=size, poison=poison)


def wait_for_copies(builder: Builder) -> None:
    """Waits until all of this thread's earlier `copy_async`s have landed."""
    emit(builder, "wait_for_copies", "cp.async.wait_all;")


def arrive_after_copies(builder: Builder, mbarrier: ir.Value) -> None:
    """Arrives once all of this thread's earlier `copy_async`s have landed."""
    text = "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];"
    emit(builder, "arrive_after_copies", text, [mbarrier])


def copy_async_commit(builder: Builder) -> None:
    """Makes a group of this thread's `copy_async`s since the last one. It may be empty."""
    emit(builder, "copy_async_commit", "cp.async.commit_group;")


def copy_async_wait(builder: Builder, pending: int) -> None:
    """Waits until all but the latest `pending` of this thread's groups have landed."""
    emit(builder, "copy_async_wait", f"cp.async.wait_group {pending};", pending=pending)


def tensor_load(
    builder: Builder,
    shared: ir.Value,
    mbarrier: ir.Value,
    tensor_map: ir.Value,
    corner: Sequence[ir.Value],
    predicate: ir.Value | None,
    multicast: ir.Value | None = None,
    poison: int = 0,
) -> None:
    """TMA loads one box. `corner` lists its first element's coordinates, innermost first.

    `multicast` is a 16-bit mask of the cluster's blocks: each gets the box, and the signal.
    Outside the array it gives zeros, and the emulator gives the byte `poison`.
    """
    rank = len(corner)
    # On sm_120, ptxas turns a load into the cluster's memory into a slow call. Naming the block's
    # own needs PTX 8.6, which every compiler for Blackwell has.
    space = "cta" if builder.target.capability >= 100 and not multicast else "cluster"
    text = (
        f"cp.async.bulk.tensor.{rank}d.shared::{space}.global.mbarrier::complete_tx::bytes"
        + ".multicast::cluster" * bool(multicast)
        + f" [$0], [$2, {vector(3, rank)}], [$1]"
        + (f", ${3 + rank};" if multicast else ";")
    )
    operands = [shared, mbarrier, tensor_map, *corner] + ([multicast] if multicast else [])
    emit_if(
        builder,
        predicate,
        "tensor_load",
        text,
        operands,
        rank=rank,
        multicast=bool(multicast),
        poison=poison,
    )


def tensor_store(
    builder: Builder,
    shared: ir.Value,
    tensor_map: ir.Value,
    corner: Sequence[ir.Value],
    predicate: ir.Value,
    adds: bool = False,
) -> None:
    """TMA stores one box or, if it `adds`, makes a relaxed atomic add of each of its elements."""
    rank = len(corner)
    copy, function = ("cp.reduce", ".add") if adds else ("cp", "")
    text = (
        f"{copy}.async.bulk.tensor.{rank}d.global.shared::cta{function}.bulk_group"
        f" [$1, {vector(2, rank)}], [$0];"
    )
    operands = [shared, tensor_map, *corner]
    emit_if(builder, predicate, "tensor_store", text, operands, rank=rank, adds=adds)


def tensor_store_commit(builder: Builder) -> None:
    emit(builder, "tensor_store_commit", "cp.async.bulk.commit_group;")


def tensor_store_wait(builder: Builder, pending: int, *, written: bool) -> None:
    """Waits until all but `pending` of this thread's groups have read their source, or written."""
    text = f"cp.async.bulk.wait_group{'' if written else '.read'} {pending};"
    emit(builder, "tensor_store_wait", text, pending=pending, written=written)


def async_proxy_fence(builder: Builder) -> None:
    """Orders later TMA and `wgmma` after the shared accesses that this thread made or observed."""
    emit(builder, "async_proxy_fence", "fence.proxy.async.shared::cta;")
