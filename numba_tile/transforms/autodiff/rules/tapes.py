"""Runs a loop's iterations backwards, each with the carried values that it started with.

Those values are kept on a *tape*: an array in global memory, with a row for each worker. If the
host can bound the number of iterations, the loop writes one slot in each, and they are read back in
reverse. Otherwise, or if that takes too much memory, the tape is a stack of checkpoints. To reach
an iteration that has none, the loop is run again from the last checkpoint before it, and leaves new
ones half way, three quarters of the way, and so on. That takes a fixed number of slots for any
loop, and runs each of its `n` iterations about `log2(n / slots) / 2` more times.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ....ir.builder import Builder, building_before, tile_of
from ....ir.program import Carried, For, Loop, Program, Value
from ....ir.queries import dependencies, forward_slice, free_values
from ....language.arithmetic import cdiv, maximum, where
from ....language.casts import as_tile, cast, from_bits, to_bits
from ....language.core.base import ArraySpec, TileSpec
from ....language.core.elementwise import Elementwise
from ....language.dtypes import UNSIGNED, bool_, int32, int64
from ....language.machine import apply
from ....language.shapes import reshape
from ....language.tiled_access import load, store
from ....language.values import Array, Tile
from ..analysis.host_values import Size, Sizes, most_iterations
from ..arrays import is_array
from ..building import Copier, inside, only_if, repeat, squeezed
from ..operations import Worker
from ..plan import Buffer, Note, Plan, tape_name
from .refusals import refusal

CHECKPOINTS = 48  # Halving a count of iterations takes one for each of its bits.
ALLOWED_BYTES = 1 << 30  # for a loop's tapes, unless the kernel's arguments take more than that
_LARGE_BYTES = 16384
_SMALLER_TAPE = (
    "If the results hardly depend on some carried value, as a softmax with an epsilon does on its"
    " running maximum, pass that through ct.stop_gradient."
)

Iteration = Callable[[list[Tile]], list[Tile]]


class Tapes:
    """The tapes of one backward `program`, with a row for each worker.

    It needs `fewest_rows` workers to fill the GPU. With up to `most_rows`, the GPU can also even
    out blocks whose loops differ in length, as those of causal attention do.
    """

    def __init__(self, program: Program, plan: Plan, fewest_rows: Size, most_rows: Size) -> None:
        self.program, self.plan = program, plan
        self._fewest_rows, self._most_rows = fewest_rows, most_rows
        self._slots: list[tuple[Size, int]] = []  # each tape's count, and the bytes in one
        self.notes: list[Note] = []

    def rows(self, sizes: Sizes) -> int:
        row_bytes = sum(count(sizes) * size for count, size in self._slots)
        affordable = _allowed_bytes(sizes) // max(row_bytes, 1)
        return max(self._fewest_rows(sizes), min(self._most_rows(sizes), affordable))

    def reverse(
        self,
        copier: Copier,
        loop: Loop,
        needed: list[Carried],
        initial: list[Tile],
        iteration: Iteration,
    ) -> list[Tile]:
        """Records `state = iteration(state)` for each of the loop's iterations, last first.

        Meanwhile, `copier` has that iteration's index, and its values of the `needed` phis.
        """
        rerun = _Rerun(copier, loop)
        slots = most_iterations(loop) if isinstance(loop, For) else None
        if needed and not (slots and self._has_room(needed, slots)):
            return self._from_checkpoints(rerun, _with_sources(loop, needed), initial, iteration)
        tapes = self._tapes(loop, needed, slots) if needed and slots else []
        if tapes:
            rerun.record(needed, tapes)
            text = f"Each iteration saves {_describe(needed)}, to be read back in reverse"
            is_large = any(phi.current.padded_bytes >= _LARGE_BYTES for phi in needed)
            self.notes.append(Note("Tape", text, loop.location, _SMALLER_TAPE * is_large))

        # What an iteration ends with is what the next began with, so it need not be computed again.
        known = [phi for phi in needed if _may_be_read_back(phi.next, loop)]

        def step(done: Tile, state: list[Tile]) -> list[Tile]:
            number, ends = rerun.count - 1 - done, dict(zip((phi.next for phi in known), state))
            rerun.enter(number, needed, [tape.read(number) for tape in tapes])
            starts = [tile_of(copier[phi.current]) for phi in known]
            copier.pinned |= {value: copier.builder.value_of(end) for value, end in ends.items()}
            cotangents = iteration(state[len(known) :])
            copier.pinned = {old: new for old, new in copier.pinned.items() if old not in ends}
            return [*starts, *cotangents]

        last = [tile_of(copier[phi.result]) for phi in known]
        return repeat(copier.builder, rerun.count, [*last, *initial], step)[len(known) :]

    def _has_room(self, phis: list[Carried], slots: Size) -> bool:
        size = sum(phi.current.padded_bytes for phi in phis if not is_array(phi.current))

        def fits(sizes: Sizes) -> bool:
            return self._fewest_rows(sizes) * slots(sizes) * size <= _allowed_bytes(sizes)

        return self.plan.ask(fits)

    def _from_checkpoints(
        self, rerun: "_Rerun", phis: list[Carried], initial: list[Tile], iteration: Iteration
    ) -> list[Tile]:
        copier, loop, builder = rerun.copier, rerun.loop, rerun.copier.builder
        tapes = self._tapes(loop, phis, None)
        numbers = self._tape(rerun.count.spec, None)
        self.notes.append(_checkpoint_note(loop, phis))

        def push(top: Tile, number: Tile, values: Sequence[Tile]) -> None:
            for tape, tile in zip([numbers, *tapes], [number, *values]):
                tape.write(top, tile)

        def advance(top: Tile, wanted: Tile) -> list[Tile]:
            """Runs from the top checkpoint to iteration `wanted`, which is then the top one."""
            first = numbers.read(top)

            def step(done: Tile, state: list[Tile]) -> list[Tile]:
                (top, goal, *values), following = state, first + done + 1
                rerun.enter(first + done, phis, values)
                copier.copy_all(loop.body.statements)
                values, is_goal = [tile_of(copier[phi.next]) for phi in phis], following == goal
                with only_if(builder, is_goal):
                    push(top + 1, following, values)
                goal = where(is_goal, _next_checkpoint(top + 1, following, wanted), goal)
                return [top + cast(is_goal, int32), goal, *values]

            state = [top, _next_checkpoint(top, first, wanted), *(t.read(top) for t in tapes)]
            return repeat(builder, wanted - first, state, step)

        def back(done: Tile, state: list[Tile]) -> list[Tile]:
            number = rerun.count - 1 - done
            top, _, *values = advance(state[0], number)
            rerun.enter(number, phis, values)
            return [top - 1, *iteration(state[1:])]

        push(as_tile(0), cast(0, rerun.count.dtype), [tile_of(copier[phi.initial]) for phi in phis])
        return repeat(builder, rerun.count, [as_tile(0), *initial], back)[1:]

    def _tapes(self, loop: Loop, phis: list[Carried], slots: Size | None) -> list["_Tape"]:
        if any(is_array(phi.current) for phi in phis):
            raise refusal(
                "a loop that must run backwards, and that carries an array from one iteration to"
                " the next",
                loop.location,
                "Carry an index, and make the view from it inside the loop.",
            )
        return [self._tape(TileSpec(phi.current.dtype, phi.current.shape), slots) for phi in phis]

    def _tape(self, spec: TileSpec, slots: Size | None) -> "_Tape":
        name, shape = tape_name(len(self.plan.buffers)), squeezed(spec.shape)
        dtype = UNSIGNED[8 * spec.dtype.itemsize] if spec.dtype.is_restricted else spec.dtype
        count = slots or (lambda sizes: CHECKPOINTS)
        self._slots.append((count, math.prod(shape) * dtype.itemsize))

        def extents(sizes: Sizes) -> tuple[int, ...]:
            return self.rows(sizes), count(sizes), *shape

        self.plan.buffers.append(Buffer(name, dtype, extents))
        array_spec = ArraySpec(dtype, 2 + len(shape), int32)
        return _Tape(Array(array_spec, self.program.add_parameter(name, array_spec)), spec, shape)


def _allowed_bytes(sizes: Sizes) -> int:
    return max(ALLOWED_BYTES, sizes.argument_bytes)


class _Tape:
    def __init__(self, array: Array, spec: TileSpec, shape: tuple[int, ...]) -> None:
        self.array, self.spec, self.shape = array, spec, (1, 1, *shape)

    def _index(self, slot: Tile) -> tuple[Any, ...]:
        return apply(Worker()), slot, *[0] * (len(self.shape) - 2)

    def write(self, slot: Tile, tile: Tile) -> None:
        kept = tile if tile.dtype is self.array.dtype else to_bits(tile)
        store(self.array, self._index(slot), reshape(kept, self.shape), check_bounds=False)

    def read(self, slot: Tile) -> Tile:
        kept = load(self.array, self._index(slot), self.shape, check_bounds=False)
        return reshape(from_bits(kept, self.spec.dtype), self.spec.shape)


class _Rerun:
    """A loop that the first sweep has copied. `count` is how many iterations it makes."""

    def __init__(self, copier: Copier, loop: Loop) -> None:
        self.copier, self.loop, self.builder = copier, loop, copier.builder
        forward = copier.statements[loop]
        assert isinstance(forward, Loop)
        self.forward, self.counter = forward, _count_iterations(forward, self.builder)
        self.count = tile_of(self.counter.result)
        if isinstance(forward, For):
            # Its bounds give the count, so the loop can go if nothing else needs it.
            dtype = int32 if forward.index.dtype is int32 else int64
            self.start, stop, self.step = (cast(tile_of(arg), dtype) for arg in forward.args)
            span = cast(stop, int64) - cast(self.start, int64)  # It may not fit in 32 bits.
            count = span if self.step.constant == 1 else cdiv(span, cast(self.step, int64))
            self.count = cast(maximum(count, 0), dtype)

    def record(self, phis: list[Carried], tapes: list[_Tape]) -> None:
        with inside(self.builder, self.forward.body):
            for phi, tape in zip(phis, tapes):
                tape.write(tile_of(self.counter.current), tile_of(self.copier[phi.current]))

    def enter(self, number: Tile, phis: list[Carried], tiles: Sequence[Tile]) -> None:
        """Has the next copy of the body be iteration `number`, with these values of `phis`."""
        values: dict[Value, Tile] = {phi.current: tile for phi, tile in zip(phis, tiles)}
        if isinstance(self.loop, For):
            values[self.loop.index] = cast(self.start + number * self.step, self.loop.index.dtype)
        self.copier.values.update({old: self.builder.value_of(new) for old, new in values.items()})


def _may_be_read_back(value: Value, loop: Loop) -> bool:
    """The copy of the body that saved it may have rounded differently from the copy that reads it.

    So it must not be compared with what that copy computes, as in `scores == max(scores)`.
    """
    if not (value.call and value.call.parent is loop.body):
        return False
    return not any(map(_is_comparison, forward_slice(loop.body, [value])))


def _is_comparison(value: Value) -> bool:
    is_test = isinstance(value.operation, Elementwise) and value.dtype is bool_
    return is_test and len(value.sources) == 2 and value.sources[0].dtype.is_float


def _count_iterations(loop: Loop, builder: Builder) -> Carried:
    with building_before(loop) as before:
        counter = loop.carry(before.value_of(0))
    with inside(builder, loop.body):
        counter.next = builder.value_of(tile_of(counter.current) + 1)
    return counter


def _with_sources(loop: Loop, phis: list[Carried]) -> list[Carried]:
    """These phis, and the others without which the loop can't compute them."""
    needed = dependencies([phi.current for phi in phis], until={loop, *free_values(loop)})
    return [phi for phi in loop.phis if phi.current in needed]


def _next_checkpoint(top: Tile, number: Tile, wanted: Tile) -> Tile:
    """The next iteration if there is room for all that are left, and otherwise half way."""
    left = wanted - number
    goal: Tile = number + where(left < CHECKPOINTS - top, 1, (left + 1) // 2)
    return goal


def _describe(phis: list[Carried]) -> str:
    return ", ".join(str(phi.current.spec) for phi in phis)


def _checkpoint_note(loop: Loop, phis: list[Carried]) -> Note:
    is_bounded = isinstance(loop, For) and most_iterations(loop)
    why = (
        "a whole tape would take too much memory"
        if is_bounded
        else "the host can't bound its length"
    )
    return Note(
        "Tape",
        f"The loop keeps {CHECKPOINTS} checkpoints of {_describe(phis)} and runs again from them,"
        f" because {why}",
        loop.location,
        "A `for` loop with no `break`, whose bounds come from shapes, scalars and block ids, saves"
        " every iteration if there is room.",
    )
