"""The three tasks behind `call`: the kernel, its `vjp` and its `jvp`, each with its allocations."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..arguments.dual import Dual
from ..arguments.foreign_arrays import repeats_elements
from ..errors import TileValueError
from ..language.machine import setting
from ..layout.registers import VECTOR_BYTES
from ..runtime import scratch
from ..runtime.derivatives import jvp, vjp
from ..runtime.launch import launch
from ..runtime.switches import is_emulating, is_simulating
from ..tune.automatic import TunedKernel
from .torch_arguments import Numbers, Pattern, join, leaves_of
from .torch_tasks import Task

Positions = tuple[int, ...]

_MOST_REMEMBERED = 1024


class _Use(NamedTuple):
    """What a launch does with one tensor. See `ArrayUse`."""

    is_written: bool
    is_filled: bool
    is_raw: bool
    family: frozenset[str]


class _Uses(NamedTuple):
    inputs: list[_Use]
    outputs: list[_Use]


def _with_families(positions: Iterable[int], uses: Sequence[_Use]) -> list[int]:
    """Adds the tensors that must be Duals if these are, such as the other items of a list."""
    families = {uses[position].family for position in positions}
    return [position for position, use in enumerate(uses) if use.family in families]


class Forward(Task):
    """Takes the inputs, and gives the outputs."""

    def __init__(self, kernel: Any, pattern: Pattern) -> None:
        self.kernel, self.pattern = kernel, pattern
        self.input_count = len(leaves_of(pattern, "input"))
        self.output_types = [leaf[1:] for leaf in leaves_of(pattern, "output")]
        if not self.output_types:
            raise TileValueError("`call` needs an OutputPlaceholder to return")
        self.float_outputs = tuple(
            position
            for position, (dtype, _) in enumerate(self.output_types)
            if dtype.is_floating_point or dtype.is_complex
        )
        self._known_uses: dict[Any, _Uses] = {}
        description = f"{kernel.__qualname__} -> {self.output_types}"
        super().__init__(description, self.input_count, len(self.output_types))

    def allocate(self, numbers: Numbers, tensors: Sequence[Tensor]) -> list[Tensor]:
        sizes, device = iter(numbers.shapes), _device_of(tensors)
        return [
            torch.empty(list(itertools.islice(sizes, rank)), dtype=dtype, device=device)
            for dtype, rank in self.output_types
        ]

    def run(self, numbers: Numbers, tensors: Sequence[Tensor]) -> list[Tensor]:
        outputs, _ = self.prepare_outputs(numbers, tensors)
        args = join(self.pattern, tensors, outputs, numbers)
        launch(_stream_of(outputs[0]), self.grid(numbers), self.kernel, args)
        return outputs

    def grid(self, numbers: Numbers) -> Any:
        sizes = tuple(numbers.grids)
        if len(sizes) == 3:
            return sizes

        def grid_for(config: Any) -> tuple[int, ...]:
            start = 3 * [each.config for each in self.kernel._candidates].index(config)
            return sizes[start : start + 3]

        return grid_for

    def prepare_outputs(
        self, numbers: Numbers, inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], _Uses]:
        """New outputs, which are zeros unless the launch is sure to fill them."""
        outputs = self.allocate(numbers, inputs)
        uses = self.uses(numbers, inputs, outputs, are_new=True)
        for output, use in zip(outputs, uses.outputs):
            if output.numel() and not use.is_filled:
                output.zero_()
        return outputs, uses

    def uses(
        self,
        numbers: Numbers,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        are_new: bool = False,
    ) -> _Uses:
        layouts = [(x.shape, x.stride(), x.dtype) for x in inputs]
        key = (*numbers.grids, *numbers.shapes, *numbers.integers, *numbers.floats, *layouts)
        if found := self._known_uses.get(key):
            return found
        if are_new and isinstance(self.kernel, TunedKernel):
            for output in outputs:  # The tuner's trials start from copies, and may read counters.
                output.zero_()
        if len(self._known_uses) >= _MOST_REMEMBERED:
            self._known_uses.clear()
        return self._known_uses.setdefault(key, self._find_uses(numbers, inputs, outputs))

    def _find_uses(
        self, numbers: Numbers, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> _Uses:
        from ..runtime.array_uses import array_uses  # It imports the compiler.

        grid, kernel = self.grid(numbers), self.kernel
        args = join(self.pattern, inputs, outputs, numbers)
        if isinstance(kernel, TunedKernel):
            grid, kernel, args = kernel._select(_stream_of(outputs[0]), grid, args)
        uses = _Uses([], [])
        tensors = leaves_of(self.pattern, "input", "output")
        for (kind, *_), use in zip(tensors, array_uses(kernel, grid, args)):
            if kind == "input" and use.is_written and all(use.array.shape):
                raise TileValueError(
                    f"The kernel writes to `{use.name}`, which is an input of `call`. Pass an"
                    " OutputPlaceholder for it, or use custom_op with `mutates_args`."
                )
            is_raw = use.is_raw and not repeats_elements(use.array)
            side = uses.inputs if kind == "input" else uses.outputs
            side.append(_Use(use.is_written, use.is_filled, is_raw, use.family))
        return uses


class Backward(Task):
    """Takes the inputs, the outputs, and the gradients of the `given` outputs.

    It gives the gradients of the `wanted` inputs.
    """

    def __init__(self, forward: Forward, given: Positions, wanted: Positions) -> None:
        self._forward, self._given, self._wanted = forward, given, wanted
        operands = forward.input_count + len(forward.output_types) + len(given)
        super().__init__(f"vjp of {forward.name} for {wanted}", operands, len(wanted))

    def allocate(self, numbers: Numbers, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [torch.empty_like(tensors[position]) for position in self._wanted]

    def run(self, numbers: Numbers, tensors: Sequence[Tensor]) -> list[Tensor]:
        forward, first_gradient = self._forward, len(tensors) - len(self._given)
        inputs: list[Any] = list(tensors[: forward.input_count])
        outputs: list[Any] = list(tensors[forward.input_count : first_gradient])
        uses, device = forward.uses(numbers, inputs, outputs), outputs[0].device
        given = dict(zip(self._given, map(_like_an_output, tensors[first_gradient:])))
        # `vjp` would take an output that the kernel does not write for an input.
        written = [position for position in given if uses.outputs[position].is_written]
        results = dict(zip(self._wanted, self.allocate(numbers, tensors)))
        if not written:
            return [result.zero_() for result in results.values()]
        for i in _with_families(written, uses.outputs):
            outputs[i] = Dual(outputs[i], given[i] if i in given else torch.zeros_like(outputs[i]))
        for i in _with_families(results, uses.inputs):
            result = results[i] if i in results else torch.empty_like(inputs[i])
            gradient = _room_for(result, inputs[i], uses.inputs[i].is_raw)
            inputs[i] = Dual(inputs[i], gradient, accumulate=False)
        args = join(forward.pattern, inputs, outputs, numbers)
        with _borrowing_from(device):
            launch(_stream_of(tensors[-1]), forward.grid(numbers), vjp(forward.kernel), args)
        for position, result in results.items():
            if inputs[position].gradient is not result:
                result.copy_(inputs[position].gradient)
        return list(results.values())


class Tangents(Task):
    """Takes the inputs, and the tangents of the `given` ones. Gives those of the float outputs."""

    def __init__(self, forward: Forward, given: Positions) -> None:
        self._forward, self._given = forward, given
        operands = forward.input_count + len(given)
        super().__init__(f"jvp of {forward.name}", operands, len(forward.float_outputs))

    def allocate(self, numbers: Numbers, tensors: Sequence[Tensor]) -> list[Tensor]:
        outputs = self._forward.allocate(numbers, tensors)
        return [outputs[position] for position in self._forward.float_outputs]

    def run(self, numbers: Numbers, tensors: Sequence[Tensor]) -> list[Tensor]:
        forward, results = self._forward, self.allocate(numbers, tensors)
        inputs: list[Any] = list(tensors[: forward.input_count])
        # `jvp` writes the outputs too. Those of the forward launch are the caller's by now.
        outputs: list[Any]
        outputs, uses = forward.prepare_outputs(numbers, inputs)
        given = dict(zip(self._given, tensors[forward.input_count :]))
        for i in _with_families(given, uses.inputs):
            tangent = given[i] if i in given else torch.zeros_like(inputs[i])
            room = _room_for(tangent, inputs[i], uses.inputs[i].is_raw)
            inputs[i] = Dual(inputs[i], room if room is tangent else room.copy_(tangent))
        for position, result in zip(forward.float_outputs, results):
            if uses.outputs[position].is_written:
                outputs[position] = Dual(outputs[position], result, accumulate=False)
            else:
                result.zero_()
        args = join(forward.pattern, inputs, outputs, numbers)
        with _borrowing_from(results[0].device):
            launch(_stream_of(results[0]), forward.grid(numbers), jvp(forward.kernel), args)
        return results


# A task has to last as long as any graph that names it, so these keep theirs for good.
forward_task = functools.cache(Forward)
backward_task = functools.cache(Backward)
tangents_task = functools.cache(Tangents)


def _like_an_output(gradient: Tensor) -> Tensor:
    """The gradient of a sum, say, is an expanded tensor, for which the kernel would be slow."""
    gradient = gradient.to_dense()
    if gradient.is_contiguous() and gradient.data_ptr() % VECTOR_BYTES == 0:
        return gradient
    return gradient.clone(memory_format=torch.contiguous_format)


def _room_for(derivative: Tensor, array: Tensor, is_raw: bool) -> Tensor:
    """Raw memory's derivative needs the array's strides. This is `derivative` if that will do."""
    if not is_raw or derivative.stride() == array.stride():
        return derivative
    return derivative.new_empty_strided(array.shape, array.stride())


def _device_of(inputs: Sequence[Tensor]) -> Any:
    if inputs:
        return inputs[0].device
    return "cpu" if is_emulating() or is_simulating() else "cuda"


def _stream_of(tensor: Tensor) -> int:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0


@contextlib.contextmanager
def _borrowing_from(device: torch.device) -> Iterator[None]:
    """PyTorch's allocator holds most of the free memory, and knows of the graph being captured."""

    def borrow(size: int) -> tuple[Tensor, int]:
        memory = torch.empty(size, dtype=torch.uint8, device=device)
        return memory, memory.data_ptr()

    with setting(scratch.allocator, borrow):
        yield
