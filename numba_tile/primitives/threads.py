"""Special registers, barriers, shuffles and other instructions that control threads."""

from llvmlite import ir

from .assembly import I1, I32, Builder, emit


def special_register(builder: Builder, register: str) -> ir.Value:
    """Reads `tid.x`, `ctaid.y`, `nctaid.z`, `cluster_ctarank` or the like."""
    text = f"mov.u32 $0, %{register};"
    return emit(builder, "special_register", text, [], [I32], pure=True, register=register)[0]


def barrier(builder: Builder, number: ir.Value, threads: int) -> None:
    """Waits until `threads` threads have arrived at the barrier with that number."""
    emit(builder, "barrier", f"bar.sync $0, {threads};", [number], threads=threads)


def warp_barrier(builder: Builder) -> None:
    emit(builder, "warp_barrier", "bar.warp.sync -1;")


def elect(builder: Builder) -> ir.Value:
    """True in one lane of the warp, and always the same one. All lanes must execute it.

    ptxas then knows that only one lane is active. Otherwise it wraps TMA in a loop over the lanes.
    """
    return emit(builder, "elect", "elect.sync _|$0, -1;", [], [I1])[0]


def cluster_barrier(builder: Builder) -> None:
    """Waits for all threads of the cluster that have not exited."""
    emit(builder, "cluster_barrier", "barrier.cluster.arrive; barrier.cluster.wait;")


def wait_for_cluster_to_start(builder: Builder) -> None:
    """Until then, no block may write to another's shared memory. It orders no accesses."""
    emit(builder, "cluster_barrier", "barrier.cluster.arrive.relaxed; barrier.cluster.wait;")


def shuffle_xor(builder: Builder, word: ir.Value, lanes: int) -> ir.Value:
    """The `word` of the lane whose number differs from this one's in the bits `lanes`."""
    text = f"shfl.sync.bfly.b32 $0, $1, {lanes}, 31, -1;"
    return emit(builder, "shuffle_xor", text, [word], [I32], lanes=lanes)[0]


def shuffle(builder: Builder, word: ir.Value, lane: ir.Value) -> ir.Value:
    """The `word` of the given lane."""
    return emit(builder, "shuffle", "shfl.sync.idx.b32 $0, $1, $2, 31, -1;", [word, lane], [I32])[0]


def set_register_count(builder: Builder, count: int, *, grow: bool) -> None:
    """Changes this warpgroup's register limit, so that the producer's can go to the consumers."""
    text = f"setmaxnreg.{'inc' if grow else 'dec'}.sync.aligned.u32 {count};"
    emit(builder, "set_register_count", text)


def sleep(builder: Builder, nanoseconds: ir.Value) -> None:
    """Sleeps for between zero and twice `nanoseconds`."""
    emit(builder, "sleep", "nanosleep.u32 $0;", [nanoseconds])


def wait_for_earlier_grid(builder: Builder) -> None:
    emit(builder, "wait_for_earlier_grid", "griddepcontrol.wait;")


def let_later_grid_start(builder: Builder) -> None:
    emit(builder, "let_later_grid_start", "griddepcontrol.launch_dependents;")
