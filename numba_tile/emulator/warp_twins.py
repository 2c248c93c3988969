"""The twins that run in Python, for all the lanes of a warp that have stopped at one site."""

from collections.abc import Callable

from . import barriers, console, matrices, tensor_cores, tma, warp_intrinsics
from .machine import Call


def refuse_copy(call: Call) -> None:
    """The twin of `copy_async` is native, and stops for Python only to report this fault."""
    raise call.fault(f"A copy_async of {call.site.options['size']} bytes was told to read more")


# A twin returns False when its lanes must wait. It is then called again later.
WARP_TWINS: dict[str, Callable[[Call], bool | None]] = {
    "barrier": barriers.barrier,
    "barrier_count": barriers.barrier_count,
    "activemask": warp_intrinsics.active_mask,
    "warp_barrier": barriers.warp_barrier,
    "cluster_barrier": barriers.cluster_barrier,
    "async_proxy_fence": barriers.async_proxy_fence,
    "mbarrier_init": barriers.mbarrier_init,
    "mbarrier_arrive": barriers.mbarrier_arrive,
    "mbarrier_arrive_in_cluster": barriers.mbarrier_arrive_in_cluster,
    "store_in_cluster": barriers.store_in_cluster,
    "mbarrier_expect": barriers.mbarrier_expect,
    "mbarrier_wait": barriers.mbarrier_wait,
    "arrive_after_copies": barriers.arrive_after_copies,
    "wait_for_copies": barriers.wait_for_copies,
    "copy_async_commit": barriers.copy_async_commit,
    "copy_async_wait": barriers.copy_async_wait,
    "copy_async": refuse_copy,
    "tensor_load": tma.tensor_load,
    "tensor_store": tma.tensor_store,
    "tensor_store_commit": tma.tensor_store_commit,
    "tensor_store_wait": tma.tensor_store_wait,
    "load_matrices": matrices.load_matrices,
    "store_matrices": matrices.store_matrices,
    "mma_sync": tensor_cores.mma_sync,
    "mma_sync_f64": tensor_cores.mma_sync_f64,
    "wgmma": tensor_cores.wgmma,
    "wgmma_commit": tensor_cores.wgmma_commit,
    "wgmma_wait": tensor_cores.wgmma_wait,
    "vprintf": console.vprintf,
    "__assertfail": console.assert_fail,
    "fail_in_emulator": console.fail,
}

# These wait until all 32 lanes are at the same site. `fibers.advance` then does a shuffle.
WHOLE_WARP = frozenset(
    [
        "barrier",
        "barrier_count",
        "warp_barrier",
        "cluster_barrier",
        "shuffle",
        "shuffle_xor",
        "load_matrices",
        "store_matrices",
        "mma_sync",
        "mma_sync_f64",
        "wgmma",
        "wgmma_commit",
        "wgmma_wait",
    ]
)
