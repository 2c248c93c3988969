"""Chooses how many warps compute, and estimates how many blocks fit in the register file.

Too few warps spill registers, and too many spend their time at barriers. A kernel with products
gets enough warps to hold its accumulators: a float32[128, 256] on `wgmma` gets 8, at 128 registers
a thread. Any other kernel gets them by the size of its largest tile. The IR does not change.
"""

import math
from collections import Counter

from ...ir.program import Call, Carried, Program, Value
from ...ir.queries import backward_slice, forward_slice, is_zero
from ...language.core.base import TileSpec, WindowSpec
from ...language.core.collective import Combining, Reduce
from ...language.core.effects import Assert
from ...language.core.elementwise import Elementwise, Select
from ...language.core.memory import Access
from ...language.core.numbers import Bitcast, Cast
from ...language.core.rows import MapRows
from ...language.core.views import Broadcast, Reshape
from ...layout.linear import log2
from ...layout.shared import round_up
from ...target import REGISTER_FILE, RESERVED_SHARED_BYTES, WARP_SIZE, WARPGROUP
from ..analysis.pressure import register_pressure, registers_of
from ..layouts.rules import recomputable_tiles
from ..matrix_unit import MatrixUnit
from ..operations import BackOff, FromShared, UnitMma, is_async_mma
from ..plan import Plan
from ..window_operations import WriteWindow

_MOST_WARPS, _MOST_PRODUCT_WARPS = 16, 8
_LEAST_REGISTERS, _MOST_REGISTERS = 24, 255
_SPARE_REGISTERS = 40  # for addresses, indices and temporaries
_MOST_HELD_REGISTERS = 192  # through a loop of products, whose operands need the rest
_EPILOGUE_REGISTERS = 24  # for element-wise work on the finished sums
_MOST_LOADED_BYTES = 64  # for each thread of an element-wise kernel
# Each thread's elements of a row, and of one tile of it, in a loop with sums and reductions.
_BESIDE_SUMS, _LEAST_BESIDE_SUMS = 16, 4
MOST_TILE_REGISTERS = _MOST_REGISTERS - _SPARE_REGISTERS
MOST_ACCUMULATOR_BYTES = 4 * MOST_TILE_REGISTERS * WARP_SIZE * _MOST_PRODUCT_WARPS


def choose_warps(program: Program, plan: Plan) -> None:
    largest, accumulators = _largest_tile(program), _accumulator_words(program)
    if accumulators:
        threads = sum(words / unit.accumulator_registers for unit, words in accumulators)
        threads = max(threads, _words_kept_past_a_store(program) / MOST_TILE_REGISTERS)
        wanted = WARPGROUP if threads <= WARPGROUP * WARP_SIZE else _MOST_PRODUCT_WARPS
        if largest <= 256:
            wanted = 1
    else:
        # Each thread gets 8 elements of a small tile, and more of a large one.
        most = _elements_for_a_thread(program, largest)
        wanted = max(min(largest // (8 * WARP_SIZE), 4), largest // (most * WARP_SIZE), 1)
        if rows := [math.prod(call.result.shape[:-1]) for call in program.calls_of(MapRows)]:
            # A thread takes a whole row, so any more threads would only repeat the others' work.
            wanted = min(wanted, 1 << log2(max(max(rows) // WARP_SIZE, 1)))
    needed = [unit.warps for unit, _ in accumulators]
    plan.warps = max([plan.hints.warps or min(wanted, _MOST_WARPS), plan.least_warps, *needed])


def fits_beside_a_producer(program: Program, plan: Plan) -> bool:
    """Whether the consumers have enough registers, if the producer's threads keep as many."""
    words = sum(words for _, words in _accumulator_words(program))
    warps = max(plan.warps, WARPGROUP)
    needed = words // (warps * WARP_SIZE) + _widest_instruction(program) + _spare(program)
    return needed <= REGISTER_FILE // ((warps + WARPGROUP) * WARP_SIZE)


def choose_warps_without_producer(program: Program, plan: Plan, shared_bytes: int) -> None:
    """Eight warps fill the registers. As two blocks they have twice the rows each, if those fit."""
    words = sum(words for _, words in _accumulator_words(program))
    has_room = 2 * shared_bytes + RESERVED_SHARED_BYTES <= plan.shared_limit
    if has_room and words <= _MOST_HELD_REGISTERS * WARPGROUP * WARP_SIZE:
        plan.warps = plan.hints.warps or WARPGROUP
    plan.warps = max(plan.warps, WARPGROUP)
    if not plan.hints.occupancy:
        plan.free_registers = _MOST_HELD_REGISTERS - words // (plan.warps * WARP_SIZE)


def _spare(program: Program) -> int:
    units = (call.operation.unit for call in program.calls_of(UnitMma))
    return _SPARE_REGISTERS + max((unit.operand_registers for unit in units), default=0)


def _operand_registers(program: Program) -> int:
    """For left operands that threads read from shared memory, and as many again to compute one."""
    registers = 0
    for left in {c.args[0] for c in program.calls_of(UnitMma) if is_async_mma(c.operation)}:
        if not any(isinstance(each.operation, UnitMma) for each in backward_slice([left])):
            registers += registers_of(left) * (1 if isinstance(left.operation, FromShared) else 2)
    return registers


def _widest_instruction(program: Program) -> int:
    products = [call.operation for call in program.calls_of(UnitMma)]
    return max((each.unit.instruction_registers(each.spec) for each in products), default=0)


def _elements_for_a_thread(program: Program, largest: int) -> int:
    """How many elements of a large tile a thread should have.

    With many, fewer warps meet at each barrier. But ptxas spreads many loads out to save registers,
    and a thread then waits for memory several times. That counts most while a lock is held.
    """
    if program.calls_of(BackOff):
        return 4
    if tiles := _tiles_beside_sums(program, largest):
        return max(_BESIDE_SUMS // tiles, _LEAST_BESIDE_SUMS)
    stays_in_thread = Access | Elementwise | Select | Cast | Bitcast | Broadcast | Reshape | Assert
    calls = [call for call in program.calls() if any(arg.is_tile for arg in call.args)]
    if program.loops() or not all(isinstance(call.operation, stays_in_thread) for call in calls):
        return 32
    loads = [call for call in program.calls_of(Access) if call.result.padded_size == largest]
    itemsizes = sum(array.dtype.itemsize for array in {load.args[0] for load in loads})
    return next((count for count in (32, 16) if count * itemsizes <= _MOST_LOADED_BYTES), 8)


def _tiles_beside_sums(program: Program, largest: int) -> int:
    """How many tiles make a row, in a loop that carries sums past reductions. With none, it is 0.

    Such a loop, as in a norm's gradient, needs more registers for each element than most. They
    hold its running sums, this iteration's tiles, and the tiles that are fetched ahead.
    """
    most = 0
    for loop in program.loops():
        loads = [call for call in loop.body.calls_of(Access) if call.result.padded_size == largest]
        sums = sum(phi.result.padded_size == largest for phi in loop.phis)
        if sums and len(loads) > 1 and loop.body.calls_of(Reduce):
            of_one_array = max(Counter(load.args[0] for load in loads).values())
            most = max(most, 1 << log2(min(of_one_array, sums)))
    return most


def _largest_tile(program: Program) -> int:
    """A window has no padding, so its size is rounded down."""
    windows = (call.result.spec for call in program.calls_of(WriteWindow))
    copied = [1 << log2(math.prod(it.shape)) for it in windows if isinstance(it, WindowSpec)]
    return max([1, *copied, *(call.result.padded_size for call in program.calls())])


def _accumulator_words(program: Program) -> list[tuple[MatrixUnit, int]]:
    """The 32-bit words of each accumulator. Products that add to each other's result share one."""
    products = program.calls_of(UnitMma)
    continued = {call.args[2] for call in products if call.operation.accumulates}
    # A loop may go on with the sum of the loop before it.
    phis = [phi for loop in program.loops() for phi in loop.phis if phi.current in continued]
    continued |= {phi.initial.sources[1] for phi in phis if _is_result_of_a_loop(phi.initial)}
    # A product that is added to a loop's total afterwards needs room beside that total.
    summands = backward_slice(
        [carried.next for loop in program.loops() for carried in loop.phis if products],
        through=lambda value: not isinstance(value.operation, UnitMma | Combining),
    )

    def words(product: Call[UnitMma]) -> int:
        from_zero = not product.operation.accumulates or is_zero(product.args[2])
        tiles = 2 if from_zero and product.result in summands else 1
        return tiles * product.result.padded_bytes // 4

    return [(call.operation.unit, words(call)) for call in products if call.result not in continued]


def _is_result_of_a_loop(value: Value) -> bool:
    return isinstance(value.phi, Carried) and value is value.phi.result


def _words_kept_past_a_store(program: Program) -> int:
    """Element-wise work needs few registers, unless a later store wants its partial results."""
    results = [call.result for call in program.calls_of(UnitMma)]
    derived = {
        v for v in forward_slice(program, results) if isinstance(v.spec, TileSpec) and v.shape
    }
    most = 0
    for run in program.all_straight_runs():
        live: set[Value] = set()
        for call in reversed(run):
            live.discard(call.result)
            if call.operation.has_effect:
                most = max(most, sum(tile.padded_bytes for tile in live) // 4)
            live |= derived.intersection(call.args)
    return most


def _registers_at_entry(plan: Plan, blocks: int) -> int:
    return min(REGISTER_FILE // (blocks * plan.threads), _MOST_REGISTERS) // 8 * 8


def reallocated_registers(plan: Plan, blocks: int, producer: int = 0) -> tuple[int, int] | None:
    """The producer needs few registers, and `setmaxnreg` can give the rest to the consumers."""
    entry = _registers_at_entry(plan, blocks)
    producer = producer or (40 if plan.producer_warps == 1 else 56)
    consumer = (entry + (entry - producer) * WARPGROUP // plan.warps) // 8 * 8
    possible = plan.rings and plan.target.has_setmaxnreg and plan.warps % WARPGROUP == 0
    if any(ring.through_registers for ring in plan.rings):
        return None
    return (producer, consumer) if possible and entry < consumer <= _MOST_REGISTERS else None


def share_registers(program: Program, plan: Plan, blocks: int) -> tuple[int, int] | None:
    """Gives the consumers what their loops need, and the producer the rest, for its addresses."""
    if not (usual := reallocated_registers(plan, blocks)):
        return None
    regions = {call.parent for call in program.calls_of(UnitMma)}
    recomputable, entry = recomputable_tiles(program), _registers_at_entry(plan, blocks)
    tiles = max(max(register_pressure(each, recomputable).values()) for each in regions)
    wanted = round_up(tiles + _SPARE_REGISTERS + _EPILOGUE_REGISTERS, 8)
    if plan.producer_warps == 1:
        most = reallocated_registers(plan, blocks, _LEAST_REGISTERS)
        return most if most and wanted > usual[1] else usual
    consumer = min(wanted, usual[1])
    producer = (entry - (consumer - entry) * plan.warps // WARPGROUP) // 8 * 8
    return (producer, consumer) if consumer > entry else None


def registers_allow(program: Program, plan: Plan, blocks: int) -> bool:
    """An estimate of whether this many blocks can share a multiprocessor without spilling."""
    words = sum(words for _, words in _accumulator_words(program)) or _largest_tile(program)
    at_entry, reallocated = _registers_at_entry(plan, blocks), reallocated_registers(plan, blocks)
    available = reallocated[1] if reallocated else at_entry
    needed = words // (plan.warps * WARP_SIZE) + _spare(program) + _operand_registers(program)
    # ptxas wants room for any one instruction in the registers that the kernel starts with.
    starts = _widest_instruction(program) + _SPARE_REGISTERS <= at_entry
    capacity = plan.target.capacity
    resident = blocks <= capacity.blocks and blocks * plan.threads <= capacity.threads
    return starts and needed <= available and resident


def wants_a_neighbour(program: Program, plan: Plan) -> bool:
    """Whether ptxas should leave room for a second block, which computes while the first waits."""
    largest = _largest_tile(program)
    row = largest * _tiles_beside_sums(program, largest)
    is_filled = plan.warps == 2 * WARPGROUP == row // (_BESIDE_SUMS * WARP_SIZE)
    return is_filled and not _accumulator_words(program)


def fills_the_registers(program: Program) -> bool:
    """Unless it is told that such a block runs alone, ptxas may spill to make room for a second."""
    return _largest_tile(program) >= REGISTER_FILE // 2
