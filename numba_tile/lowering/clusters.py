"""Exchanges between the blocks of a cluster that share their tiles.

Every block has its own copy of the buffer. A thread writes to all of them, and reads from its
own block's. A barrier of the whole cluster comes with a slow fence, so if the plan has an mbarrier
for the buffer, the writes signal that, and a block waits only until its bytes have come.
"""

from llvmlite import ir

from ..layout.linear import log2, span
from ..layout.registers import Layout
from ..layout.shared import plan_transfer
from ..primitives import copies, memory, threads
from ..primitives.assembly import I32
from .builder import TileBuilder
from .elements import pack
from .registry import Values
from .shared_access import SharedTile


def start_cluster(builder: TileBuilder) -> None:
    for mbarrier in builder.plan.arrivals.values():
        copies.mbarrier_init(builder, builder.shared(mbarrier), 1, _is_first_of_block(builder))
    if builder.plan.arrivals:
        copies.mbarrier_init_fence(builder)
    threads.wait_for_cluster_to_start(builder)


def _is_first_of_block(builder: TileBuilder) -> ir.Value:
    return builder.thread_has(builder.plan.threads - 1, 0)


def exchange_in_cluster(
    builder: TileBuilder,
    tile: SharedTile,
    scratch: int,
    layouts: tuple[Layout, Layout],
    values: Values,
    predicate: ir.Value | None,
) -> None:
    """Writes part of a tile, and waits for it. `layouts` are the whole's and the part's."""
    (whole, part), offset = layouts, builder.plan.arrivals.get(scratch)
    mbarrier = None if offset is None else builder.shared(offset)
    # Lanes that hold copies serve a block each. Any bits of the rank that are left take a loop.
    rank_bits = [1 << bit for bit in range(log2(builder.plan.split))]
    columns = [0 if bit or not rank_bits else rank_bits.pop() for bit in whole.lanes]
    serving = sum(1 << lane for lane, column in enumerate(columns) if column)
    idle = (builder.thread_count - 1) & ~(whole.owner_bits | serving)
    writes = builder.all_of(builder.thread_has(idle, 0), predicate)
    transfer = plan_transfer(part, tile.layout, matrices=False)
    groups, size = list(tile.groups(builder, part, transfer)), transfer.run_bytes
    for address, registers in groups:
        words = pack(builder, [values[register] for register in registers], tile.spec.dtype)
        for others in span(rank_bits):
            rank = builder.xor(builder.mapped_thread(columns), I32(others))
            memory.store_in_cluster(builder, address, rank, size, words, writes, mbarrier)
    if mbarrier is None:
        return builder.barrier()
    total = len(groups) * size << whole.owner_bits.bit_count()
    copies.mbarrier_expect(builder, mbarrier, total, _is_first_of_block(builder))
    parity = builder.counter(("arrivals", offset))
    copies.mbarrier_wait(builder, mbarrier, builder.load(parity))
    builder.store(builder.xor(builder.load(parity), I32(1)), parity)
