"""The passes, in the order in which they run."""

from collections.abc import Callable, Mapping, Sequence

from ..errors import TileUnsupportedFeatureError
from ..ir.program import Program
from ..ir.rewriting import copy_of
from ..language.features import check_features
from ..target import Target
from ..transforms.expand import expand
from ..transforms.simplify import simplify
from .analysis.facts import find_facts
from .analysis.traits import ArrayTraits
from .layouts.assign import assign_layouts
from .layouts.conversions import insert_conversions
from .matrix_unit import MatrixUnit
from .memory.barriers import place_barriers
from .memory.shared_memory import ClusterMovesTiles, OutOfSharedMemory, allocate_shared_memory
from .plan import Hints, Plan
from .schedule.block_order import start_longest_first
from .schedule.choose_units import choose_units
from .schedule.depth_order import reorder_depth
from .schedule.double_steps import take_double_steps
from .schedule.early_loads import start_loads_early
from .schedule.exponentials import use_quick_exponentials
from .schedule.fetch_ahead import fetch_ahead
from .schedule.invariant_operands import copy_invariant_operands
from .schedule.locks import back_off_from_locks, prefetch_before_locks
from .schedule.multicast import form_clusters
from .schedule.operands import round_while_loading
from .schedule.overlap import overlap_iterations
from .schedule.own_copies import copy_without_producer
from .schedule.persistence import make_persistent
from .schedule.ping_pong import ping_pong
from .schedule.pipelining import add_producer, choose_pipelined_loads
from .schedule.prefetch_blocks import prefetch_for_later_blocks
from .schedule.product_order import order_products
from .schedule.read_only import mark_read_only_loads
from .schedule.scaled_maxima import scale_after_maximum
from .schedule.second_pass import keep_for_second_pass
from .schedule.share_depth import share_depth
from .schedule.split_depth import split_long_products
from .schedule.split_functions import split_into_functions
from .schedule.split_sums import split_wide_sums
from .schedule.split_tiles import split_over_cluster
from .schedule.swapping import swap_operands
from .schedule.tiled_accesses import use_tiled_accesses
from .schedule.tma_stores import use_tma_stores
from .schedule.waits import place_waits, release_slots
from .schedule.warps import choose_warps
from .windows.align_offsets import align_offsets
from .windows.arrange import arrange_windows
from .windows.cut_accesses import cut_accesses
from .windows.share import READERS, share_slices


def expand_composites(program: Program, plan: Plan) -> None:
    expand(program, but=READERS)


def analyse(program: Program, plan: Plan) -> None:
    plan.facts = find_facts(program, plan.traits)


PASSES: list[Callable[[Program, Plan], None]] = [
    align_offsets,
    cut_accesses,
    expand_composites,
    share_slices,
    use_quick_exponentials,
    scale_after_maximum,
    swap_operands,
    split_wide_sums,
    share_depth,
    choose_units,
    back_off_from_locks,
    choose_warps,
    split_over_cluster,
    analyse,
    start_loads_early,
    reorder_depth,
    split_long_products,
    # The software pipeline. These do nothing unless the first of them finds a load.
    choose_pipelined_loads,
    use_tiled_accesses,
    round_while_loading,
    start_longest_first,
    copy_without_producer,
    form_clusters,
    take_double_steps,
    make_persistent,
    add_producer,
    # Layouts.
    assign_layouts,
    use_tma_stores,
    insert_conversions,
    # The order of asynchronous products.
    copy_invariant_operands,
    order_products,
    overlap_iterations,
    place_waits,
    release_slots,
    # Memory, and what depends on where the barriers are.
    arrange_windows,
    allocate_shared_memory,
    mark_read_only_loads,
    keep_for_second_pass,
    fetch_ahead,
    prefetch_before_locks,
    prefetch_for_later_blocks,
    place_barriers,
    ping_pong,
    split_into_functions,
]

# Each is called with the program and a stage's name, after every stage. Tests add the verifier.
observers: list[Callable[[Program, str], None]] = []


def _notify(program: Program, stage: str) -> None:
    for observer in observers:
        observer(program, stage)


def prepare(program: Program) -> None:
    """Takes what the front end made to `tile_ir`, which means the same on every GPU."""
    _notify(program, "specialise")
    simplify(program)
    _notify(program, "simplify")


def schedule(
    source: Program,
    traits: Mapping[str, ArrayTraits],
    target: Target,
    hints: Hints,
    units: Sequence[MatrixUnit],
) -> tuple[Program, Plan]:
    """A copy of `source` with every decision made. If the fast way does not fit, a slow one may."""
    for call in source.calls():
        specs = [value.spec for value in (call.result, *call.args)]
        check_features(call.operation, specs, target, call.location)
    units = [unit for unit in units if unit.exists_on(target)]
    plan = Plan(target, hints, traits, units)
    while True:
        program = copy_of(source)
        try:
            for run_pass in PASSES:
                run_pass(program, plan)
                _notify(program, run_pass.__name__)
            return program, plan
        except ClusterMovesTiles:
            plan = Plan(target, hints, traits, units, may_split=False)
            continue
        except OutOfSharedMemory:
            if plan.saves_shared_memory:
                break
        # The next attempt gives up the largest rings or, if there were none, moves tiles late.
        largest = max((load.result.padded_bytes for load in plan.pipelined), default=0)
        plan = Plan(target, hints, traits, units, largest - 1, not largest, plan.may_split)
    raise TileUnsupportedFeatureError(
        f"{source.name}() needs {plan.shared_bytes:,} bytes of shared memory, and {target} has"
        f" {plan.shared_limit:,} for it. Use smaller tiles."
    )
