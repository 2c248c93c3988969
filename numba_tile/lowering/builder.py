"""The LLVM builder that every lowering gets: it knows the plan, and which thread this is.

In a warp-specialised kernel the producer and the consumers are two *roles*, each with its own
thread numbers and barrier. A condition of None means "always true", and costs no code.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from .._numba import cgutils
from ..ir.program import Statement
from ..layout.linear import Shape, log2, position_in, union
from ..layout.padding import is_padding, ragged_axes
from ..layout.registers import Layout
from ..layout.shared import SWIZZLE_ALIGNMENT, alignment_for
from ..passes.plan import Plan
from ..primitives import memory, thread_code, threads
from ..primitives.assembly import I32, Builder
from ..target import WARP_SIZE, WARPGROUP

_WHOLE_BLOCK, _CONSUMERS, _PRODUCERS = range(3)  # the numbers of their barriers


class TileBuilder(Builder):
    def __init__(self, entry: ir.Block, plan: Plan, *, converged: bool = True) -> None:
        """Unless `converged`, some lanes of a warp may call the function without the rest."""
        super().__init__(entry, plan.target)
        self.plan = plan
        self.in_producer = False
        self.thread_in_block = self._thread_in_block()
        # A shuffle tells ptxas that the value is the same in all lanes, so it keeps whatever is
        # computed from it in uniform registers.
        self.first_of_warp = self.thread_in_block
        if plan.rings and converged:
            self.first_of_warp = threads.shuffle(self, self.thread_in_block, I32(0))
        self.shared_base = self._shared_base() if plan.shared_bytes else None
        self.counters: dict[Any, ir.Value] = {}
        self.window_reads: dict[Any, list[ir.Value]] = {}  # the vectors that were read already
        self.has_tma_stores = False
        self.result: ir.Value | None = None  # of a cooperative function

    def _thread_in_block(self) -> ir.Value:
        """A kernel that calls a cooperative function may have blocks of two or three axes.

        Blocks that share their tiles act as one, and number their threads through the cluster.
        """
        if self.plan.split > 1:
            rank = threads.special_register(self, "cluster_ctarank")
            first = self.mul(rank, I32(self.plan.threads))
            return self.add(first, threads.special_register(self, "tid.x"))
        if not self.plan.cooperative:
            return threads.special_register(self, "tid.x")
        x, y, z, width, height = (
            threads.special_register(self, name)
            for name in ("tid.x", "tid.y", "tid.z", "ntid.x", "ntid.y")
        )
        return self.add(x, self.mul(width, self.add(y, self.mul(height, z))))

    def _shared_base(self) -> ir.Value:
        if not self.plan.cooperative:
            return thread_code.shared_base(self, memory.SHARED_MEMORY, 0, SWIZZLE_ALIGNMENT)
        size, name = self.plan.shared_bytes, f"{self.module.name}_shared"
        return thread_code.shared_base(self, name, size, alignment_for(size))

    @property
    def thread_count(self) -> int:
        return WARP_SIZE * (self.plan.producer_warps if self.in_producer else self.plan.warps)

    @property
    def thread(self) -> ir.Value:
        """This thread's number within its role. The producer's warps come last."""
        if self.in_producer:
            return self.sub(self.thread_in_block, I32(WARP_SIZE * self.plan.warps))
        return self.thread_in_block

    @contextlib.contextmanager
    def addresses_computed_here(self, wanted: bool) -> Iterator[None]:
        """Hides the thread's number from the compilers, so nothing made from it leaves a loop."""
        usual = self.thread_in_block
        if wanted:
            self.thread_in_block = threads.shuffle(
                self, usual, self.and_(usual, I32(WARP_SIZE - 1))
            )
        yield
        self.thread_in_block = usual

    def mapped_thread(self, columns: Sequence[int]) -> ir.Value:
        return self.mapped(self.thread, columns)

    def mapped(self, vector: ir.Value, columns: Sequence[int]) -> ir.Value:
        """Applies a linear map at run time, with one shift for each distance that bits move."""
        masks: dict[int, int] = defaultdict(int)
        for source, column in enumerate(columns):
            for result in range(column.bit_length()):
                if column >> result & 1:
                    masks[result - source] |= 1 << source
        image = I32(0)
        for distance, mask in masks.items():
            shift = self.shl if distance > 0 else self.lshr
            image = self.xor(image, shift(self.and_(vector, I32(mask)), I32(abs(distance))))
        return image

    def warpgroup(self) -> ir.Value:
        return self.lshr(self.first_of_warp, I32(log2(WARP_SIZE * WARPGROUP)))

    def thread_has(self, mask: int, value: int) -> ir.Value:
        return self.icmp_unsigned("==", self.and_(self.thread, I32(mask)), I32(value))

    def holds(self, layout: Layout, bits: int, value: int) -> ir.Value | None:
        """Whether the index bits `bits` that this thread's number selects are as in `value`."""

        def numbers(index: int) -> int:
            return sum(1 << bit for bit, column in enumerate(layout.threads) if column & index)

        return self.thread_has(numbers(bits), numbers(bits & value)) if numbers(bits) else None

    def owns(self, layout: Layout) -> ir.Value | None:
        """Whether this thread is the owner, which acts for all that hold the same elements."""
        copies = (self.thread_count - 1) & ~layout.owner_bits
        return self.thread_has(copies, 0) if copies else None

    def is_element(self, layout: Layout, shape: Shape, index: int) -> ir.Value | None:
        """Whether this thread's register for `index` holds an element, and not padding."""
        tests = []
        for bits, size in ragged_axes(shape):
            columns = [position_in(bits, bit) for bit in layout.threads]
            if union(columns) >= (room := size - position_in(bits, index)):
                tests.append(self.icmp_signed("<", self.mapped_thread(columns), I32(room)))
        return self.all_of(*tests)

    def without_padding(
        self, values: list[Any], layout: Layout, shape: Shape, fill: ir.Value
    ) -> list[ir.Value]:
        """The same registers, with `fill` wherever they are padding."""

        def masked(register: int, index: int) -> ir.Value:
            if is_padding(shape, index):
                return fill
            real = self.is_element(layout, shape, index)
            return self.select(real, values[register], fill) if real else values[register]

        return [masked(register, index) for register, index in enumerate(layout.indices())]

    def is_first_thread(self) -> ir.Value:
        return self.icmp_unsigned("==", self.thread, I32(0))

    def is_first_lane(self) -> ir.Value:
        return self.thread_has(WARP_SIZE - 1, 0)

    def all_of(self, *conditions: ir.Value | None) -> ir.Value | None:
        """The conjunction of the conditions."""
        result = None
        for condition in conditions:
            if condition is not None:
                result = condition if result is None else self.and_(result, condition)
        return result

    def either(
        self,
        condition: ir.Value,
        usual: Callable[[], list[ir.Value]],
        rare: Callable[[], list[ir.Value]],
    ) -> list[ir.Value]:
        """Emits an if-else, and returns a phi for each of the values that its arms give."""
        ends = []
        with self.if_else(condition, likely=True) as arms:
            for arm, emit in zip(arms, (usual, rare)):
                with arm:
                    ends.append((emit(), self.block))
        phis = [self.phi(value.type) for value in ends[0][0]]
        for values, block in ends:
            for phi, value in zip(phis, values):
                phi.add_incoming(value, block)
        return phis

    def shared(self, offset: int) -> ir.Value:
        return self.add(self.shared_base, I32(offset))

    def scratch(self, call: Statement) -> int:
        """The offset in shared memory of the call's buffer, if it has one."""
        return self.plan.offsets.get(call, 0)

    def next_buffer(self, call: Statement, size: int) -> ir.Value:
        """The address that the call writes at. One that has two buffers takes them in turn."""
        address = self.shared(self.scratch(call))
        if call not in self.plan.alternating:
            return address
        offset = self.load(self.counter(call))
        self.store(self.xor(offset, I32(size)), self.counter(call))
        return self.add(address, offset)

    @property
    def barrier_number(self) -> ir.Value:
        """The number of the barrier that this role's threads use."""
        role = _PRODUCERS if self.in_producer else _CONSUMERS
        return I32(role if self.plan.producer else _WHOLE_BLOCK)

    def barrier(self, *, whole_block: bool = False) -> None:
        if self.plan.split > 1:
            threads.cluster_barrier(self)
        elif whole_block:
            threads.barrier(self, I32(_WHOLE_BLOCK), self.plan.threads)
        else:
            threads.barrier(self, self.barrier_number, self.thread_count)

    def counter(self, key: Any) -> ir.Value:
        """The address of this thread's i32 variable called `key`, which starts at zero."""
        if key not in self.counters:
            self.counters[key] = cgutils.alloca_once(self, I32)
        return self.counters[key]
