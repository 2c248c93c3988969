"""Plans the cheapest conversion of a tile from any register layout to any other.

If every warp already holds the elements that it needs, threads rename their registers or shuffle
between lanes. Otherwise the tile is written to shared memory and read back.

The result may lack some of the source's bits. It is then an aligned slice of the tile, in which
those bits have fixed values.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from .linear import Columns, log2
from .registers import Layout
from .shared import SharedLayout, best_between

ROUND_BYTES = 32 * 1024  # the most shared memory that one conversion uses
_MOST_SHUFFLES = 32  # for each thread. Beyond this, shared memory is cheaper.
_MOST_PARTIAL_BITS = 4  # A thread combines up to 16 warps' partial results by itself.


@dataclass(frozen=True)
class WithinWarps:
    """Each thread takes what it needs from its own registers, or shuffles it from another lane."""

    shuffles: bool
    # Index bits that select a register in the source, but a thread in the result. A thread gets the
    # candidate for every value of these bits, and selects its own.
    choices: Columns
    scratch_bytes = 0


@dataclass(frozen=True)
class ThroughShared:
    """One holder of each element writes it, the block waits at a barrier, and all threads read.

    A large tile reuses one buffer for several rounds, one for each value of the bits `rounds`.
    """

    shared: SharedLayout
    rounds: Columns
    fixed: Columns = ()  # the bits that only the source has

    @property
    def scratch_bytes(self) -> int:
        return self.shared.size


Conversion = WithinWarps | ThroughShared


def _already_there(source: Columns, result: Columns) -> bool:
    return all(have in (0, None, want) for have, want in itertools.zip_longest(source, result))


@functools.lru_cache(maxsize=1024)
def plan_conversion(source: Layout, result: Layout, itemsize: int, stmatrix: bool) -> Conversion:
    if _already_there(source.warps, result.warps):
        choices = tuple(bit for bit in result.threads if bit in source.registers)
        shuffles = not _already_there(source.lanes, result.lanes)
        if not (shuffles and choices) or result.register_count << len(choices) <= _MOST_SHUFFLES:
            return WithinWarps(shuffles, choices)
    return through_shared(source, result, itemsize, stmatrix)


def through_shared(source: Layout, result: Layout, itemsize: int, stmatrix: bool) -> ThroughShared:
    fixed = tuple(bit for bit in source.bits if bit not in result.bits)
    source = source.without(fixed)
    # Rounds are best split along bits that select a register in both layouts, since then no thread
    # is idle in any round.
    candidates = sorted(
        (bit for bit in source.bits if bit not in source.lanes + result.lanes),
        key=lambda bit: (bit not in source.warps + result.warps, bit),
        reverse=True,
    )
    rounds = tuple(candidates[: max(len(source.bits) - log2(ROUND_BYTES // itemsize), 0)])
    # The whole warp must execute `stmatrix`, so it can't be used if some threads must not write.
    matrices = (stmatrix and not source.has_copies and not set(rounds) & set(source.warps), True)
    shared = best_between(source.without(rounds), result.without(rounds), itemsize, matrices)
    return ThroughShared(shared, rounds, fixed)


def in_order(layout: Layout, itemsize: int) -> ThroughShared:
    """A row-major arrangement, for readers whose indices are known only at run time."""
    bits, kept = sorted(layout.bits), log2(ROUND_BYTES // itemsize)
    shared = SharedLayout.of({bit: bit * itemsize for bit in bits[:kept]}, itemsize)
    return ThroughShared(shared, tuple(bits[kept:]))


def with_all_partials(partial: Layout, across: Sequence[int], in_lanes: bool) -> Layout:
    """The layout in which each warp has the partial results of all the warps along `across`.

    Each thread has them all or, if they are many and `in_lanes`, lanes that held copies share them.
    """
    idle = partial.lanes.count(0) if in_lanes and len(across) > _MOST_PARTIAL_BITS else 0
    own, rest = max(len(across) - idle, 0), partial.without(across)
    spread = iter(across[own:])
    lanes = tuple(bit or next(spread, 0) for bit in rest.lanes)
    return Layout((*rest.registers, *across[:own]), lanes, rest.warps)


def exchange_between_warps(
    layout: Layout, bits: Sequence[int], in_lanes: bool
) -> tuple[Layout, Layout] | None:
    """The layouts before and after the one conversion that a reduction over `bits` needs.

    The bits are combined in order. At the first that selects a warp, each thread gets the partial
    results of the other warps. None if no bit selects a warp.
    """
    across = [bit for bit in bits if bit in layout.warps]
    if not across:
        return None
    partial = layout.without(bits[: bits.index(across[0])])
    return partial, with_all_partials(partial, across, in_lanes)
