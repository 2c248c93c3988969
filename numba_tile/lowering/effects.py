"""Printing, assertions, backing off from a lock, and the signals between dependent launches."""

import math

from llvmlite import ir

from .._numba import cgutils
from ..ir.program import Call
from ..language.core.base import Shape, padded
from ..language.core.effects import Assert, LetLaterGridStart, Print, WaitForEarlierGrid
from ..language.dtypes import DType, float64, int64
from ..passes.operations import BackOff
from ..primitives import console, memory, threads
from ..primitives.assembly import ALWAYS, I32
from .builder import TileBuilder
from .casts import cast
from .elements import blank_words, unpack
from .registry import Operand, TileOperand, lowers

# An attempt at a lock takes about 700 ns, so each sleep is short beside the time already spent.
_SLEEP_STEP_NANOSECONDS, _MOST_SLEEP_STEPS = 256, 16


class Writer:
    """Makes as few `printf` calls as it can, since other blocks' output may come between two."""

    def __init__(self, builder: TileBuilder) -> None:
        self.builder = builder
        self.template = ""
        self.values: list[ir.Value] = []

    def flush(self) -> None:
        if self.template:
            console.printf(self.builder, self.template, self.values)
        self.template, self.values = "", []

    def text(self, text: str) -> None:
        self.template += text.replace("%", "%%")

    def number(self, value: ir.Value, dtype: DType, conversion: str) -> None:
        if len(self.values) == console.MOST_VALUES:
            self.flush()
        if dtype.is_integer:
            unsigned = conversion[-1] in "di" and not dtype.is_signed_integer
            conversion = f"{conversion[:-1]}ll{'u' if unsigned else conversion[-1]}"
        self.template += conversion
        self.values += cast(self.builder, [value], dtype, float64 if dtype.is_float else int64)

    def choice(self, index: ir.Value, texts: tuple[str, ...]) -> None:
        if len(self.values) == console.MOST_VALUES:
            self.flush()
        self.template += "%s"
        self.values.append(console.address_of_text(self.builder, index, texts))

    def tile(self, address: ir.Value, shape: Shape, dtype: DType, conversion: str) -> None:
        """Writes a tile that is in shared memory. A large one is written by loops."""
        builder = self.builder
        if not shape:
            words = memory.load(builder, "shared", address, dtype.itemsize, blank_words(dtype, 1))
            return self.number(unpack(builder, words, dtype, 1)[0], dtype, conversion)
        item_size = math.prod(shape[1:])
        fitting = range(1, max(console.MOST_VALUES // item_size, 1) + 1)
        at_once = max(count for count in fitting if shape[0] % count == 0)
        item_bytes = math.prod(padded(shape[1:])) * dtype.itemsize

        def write_items(first: ir.Value) -> None:
            for number in range(at_once):
                self.text(", " if number else "")
                offset = builder.mul(builder.add(first, I32(number)), I32(item_bytes))
                self.tile(builder.add(address, offset), shape[1:], dtype, conversion)

        self.text("[")
        write_items(I32(0))
        if at_once < shape[0]:
            self.flush()
            with cgutils.for_range(builder, I32(shape[0] // at_once), start=I32(1)) as loop:
                self.text(", ")
                write_items(builder.mul(loop.index, I32(at_once)))
                self.flush()
        self.text("]")


@lowers(Print)
def lower_print(builder: TileBuilder, call: Call[Print], *operands: Operand) -> None:
    writer, (first, *texts) = Writer(builder), call.operation.texts
    with builder.if_then(builder.is_first_thread()):
        writer.text(first)
        for operand, conversion, text in zip(operands, call.operation.formats, texts):
            if isinstance(conversion, tuple):
                writer.choice(operand.scalar, conversion)
            elif operand.spec.shape:
                writer.tile(operand.scalar, operand.spec.shape, operand.spec.dtype, conversion)
            else:
                writer.number(operand.scalar, operand.spec.dtype, conversion)
            writer.text(text)
        writer.flush()


@lowers(Assert)
def lower_assert(builder: TileBuilder, call: Call[Assert], condition: TileOperand) -> None:
    message = call.operation.message
    if not call.operation.on_gpu:
        layout, shape = condition.layout, condition.spec.shape
        holds = builder.without_padding(condition.values, layout, shape, ALWAYS)
        return console.fail_in_emulator(builder, builder.not_(builder.all_of(*holds)), message)
    with builder.if_then(builder.not_(condition.scalar), likely=False):
        with builder.if_then(builder.is_first_thread()):
            # The message also goes where `print` does, after whatever led up to it.
            if message:
                console.printf(builder, f"{message}\n".replace("%", "%%"), [])
            console.fail(builder, message)
        # No thread may go on to what the assertion guards.
        builder.barrier()


@lowers(BackOff)
def lower_back_off(builder: TileBuilder, call: Call[BackOff], failures: TileOperand) -> None:
    growing = builder.icmp_unsigned("<", failures.scalar, I32(_MOST_SLEEP_STEPS))
    steps = builder.select(growing, failures.scalar, I32(_MOST_SLEEP_STEPS))
    threads.sleep(builder, builder.mul(steps, I32(_SLEEP_STEP_NANOSECONDS)))


@lowers(WaitForEarlierGrid)
def lower_wait_for_earlier_grid(builder: TileBuilder, call: Call[WaitForEarlierGrid]) -> None:
    threads.wait_for_earlier_grid(builder)


@lowers(LetLaterGridStart)
def lower_let_later_grid_start(builder: TileBuilder, call: Call[LetLaterGridStart]) -> None:
    threads.let_later_grid_start(builder)
