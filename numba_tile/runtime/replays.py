"""The steps of a derived launch, worked out once and then repeated with other addresses.

A backward pass is often several short kernels. Choosing a plan and finding each kernel's variant
takes the host longer than the GPU takes to run them, and gives the same answer as long as the
shapes stay.
"""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..arguments.binding import Arguments
from ..arguments.dual_binding import DualArguments
from ..arguments.foreign_arrays import ArrayView
from ..arguments.signature import ScalarArgument
from ..compiler.resources import warn_of_spills
from ..errors import TileValueError
from .gradient_memory import views_in
from .launch import Grid, executable_for, ordered_with_array_streams, run
from .scratch import Scratch
from .switches import is_emulating, is_simulating
from .variants import Variants


class Place(NamedTuple):
    """One of a launch's values or, if that is a list of arrays, its item number `item`."""

    name: str
    item: int = 0


class Erase(NamedTuple):
    """Clears `size` bytes, which start `offset` bytes from an array's first element."""

    array: Place
    offset: int
    size: int

    @property
    def written(self) -> list[Place]:
        return [self.array]

    def run(self, values: dict[str, Any], memory: Scratch, stream: int) -> None:
        array = views_in(values[self.array.name])[self.array.item]
        if not array.writable:
            raise TileValueError(f"The kernel writes to `{self.array.name}`, which is read-only")
        memory.clear(array.address + self.offset, self.size)
        array.note_write()


class PreparedLaunch:
    """One kernel of a derived launch, with its variant already found.

    `places` says where a later launch finds each of `args`. One with no place is always the same.
    """

    def __init__(
        self, kernel: Variants, grid: Grid, args: Sequence[Any], places: Sequence[Place | None]
    ) -> None:
        self._kernel, self.grid, self._args, self._places = kernel, grid, args, places
        self._arguments = Arguments(kernel._parameters, args)
        self.executable: Any = None
        if not is_simulating():
            self.executable = executable = executable_for(kernel, self._arguments)
            if not is_emulating() and not executable.launches_from_python:
                executable.launches_from_python = 1
                warn_of_spills(kernel._function, executable.ptxas_log)

    @property
    def run_time_arguments(self) -> list[tuple[Any, Place | None]]:
        """The arguments that are not constants, each with its place."""
        return [
            (arg, place)
            for arg, place, kind in zip(self._args, self._places, self._arguments.signature)
            if isinstance(arg, ArrayView | list) or isinstance(kind, ScalarArgument)
        ]

    @property
    def written(self) -> list[Place]:
        pairs = self.run_time_arguments
        arrays = [place for arg, place in pairs if place and isinstance(arg, ArrayView | list)]
        return [arrays[position] for position in self.executable.written]

    def run(self, values: dict[str, Any], memory: Scratch, stream: int) -> None:
        args = [_moved(arg, place, values) for arg, place in zip(self._args, self._places)]
        arguments = self._arguments.rebound(args, stream)
        if self.executable:
            self.executable.launch(self.grid, arguments)
        elif self._kernel._derived:
            from ..simulator import run_program

            run_program(self._kernel._derived, self.grid, arguments)
        else:
            run(self._kernel, self.grid, args, arguments)


def _moved(arg: Any, place: Place | None, values: dict[str, Any]) -> Any:
    if place is None or not isinstance(arg, ArrayView):
        return values[place.name] if place else arg
    array = views_in(values[place.name])[place.item]
    is_same = array.shape == arg.shape and array.strides == arg.strides
    return array if is_same else array._replace(shape=arg.shape, strides=arg.strides)


@dataclasses.dataclass
class Replay:
    """`buffers` are the temporary arrays, with addresses from the start of one allocation."""

    names: list[str]  # of the launch's own values, in the order of `DualArguments.every_value`
    integers: dict[int, int]  # by position, the integer arguments whose values chose the steps
    buffers: dict[str, Any]
    size: int
    steps: list[Erase | PreparedLaunch]
    runs_from_python: int = 0

    def suits(self, arguments: DualArguments) -> bool:
        """For arguments with the same outline. Other integers, such as a seed, may differ."""
        return all(arguments.leaves[position] == n for position, n in self.integers.items())

    def run(self, arguments: DualArguments, device: Any) -> None:
        values = dict(zip(self.names, arguments.every_value))
        with contextlib.ExitStack() as stack:
            if device:
                stack.enter_context(device.current())
                stack.enter_context(ordered_with_array_streams(arguments))
            memory = Scratch(arguments.stream, stack)
            start = memory.allocate(self.size, aligned_like=0) if self.buffers else 0
            values |= {name: placed(buffer, start) for name, buffer in self.buffers.items()}
            for step in self.steps:
                step.run(values, memory, arguments.stream)


def placed(buffer: Any, start: int) -> Any:
    """An array or a list of them, with `start` added to each address."""
    if isinstance(buffer, list):
        return [placed(array, start) for array in buffer]
    return ArrayView(buffer.address + start, *buffer[1:])
