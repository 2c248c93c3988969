"""Checks how the arrays of a derived launch lie in memory, and lays out its temporary ones."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ..arguments.foreign_arrays import ArrayView, overlapping_runs, repeats_elements, shares_memory
from ..errors import TileValueError
from ..layout.shared import round_up
from ..transforms.autodiff.analysis.host_values import Sizes
from ..transforms.autodiff.plan import Buffer, Plan, gradient_name
from .scratch import ALIGNMENT


def views_in(value: Any) -> list[ArrayView]:
    """The arrays of one parameter, which may be a list or a number."""
    return [value] if isinstance(value, ArrayView) else value if isinstance(value, list) else []


def overlapping_pairs(values: Mapping[str, Any]) -> set[tuple[str, str]]:
    """The names of those that share memory, in both orders. An array may share it with itself."""
    named = [(name, view) for name in values for view in views_in(values[name]) if all(view.shape)]
    found = {(name, name) for name, view in named if repeats_elements(view)}
    for run in overlapping_runs([view.byte_range for _, view in named]):
        for (first, ours), (second, theirs) in itertools.combinations((named[i] for i in run), 2):
            if shares_memory(ours, theirs):
                found |= {(first, second), (second, first)}
    return found


def check_overlaps(
    pairs: Collection[tuple[str, str]], plan: Plan, duals: Collection[str], mode: str
) -> None:
    of_outputs = {gradient_name(name) for name in duals if name in plan.written}
    of_inputs = set(map(gradient_name, duals)) - of_outputs
    added = of_outputs if mode == "jvp" else of_inputs
    used = plan.read | plan.written | (of_inputs if mode == "jvp" else set())
    for name, other in sorted(pairs):
        if name in plan.written and other in used and (name != other or name in duals):
            raise TileValueError(
                f"Cannot differentiate a launch that writes to `{name}`, which shares memory with"
                f" {'itself' if name == other else f'`{other}`'}: such an array is both read and"
                " written, or written twice. Give the output an array of its own."
            )
        if name in added and not (other in added and mode == "vjp"):
            raise TileValueError(
                f"{mode}() writes to `{name}`, which shares memory with"
                f" {'itself' if name == other else f'`{other}`'}"
            )


def check_raw_strides(values: Mapping[str, Any], plan: Plan, duals: Collection[str]) -> None:
    for name in plan.raw.intersection(duals):
        for array, gradient in zip(views_in(values[name]), views_in(values[gradient_name(name)])):
            if repeats_elements(gradient):
                raise TileValueError(
                    f"The kernel addresses `{name}` as raw memory, so no two indices of its"
                    " gradient may be the same element"
                )
            if any(
                n > 1 and a != b for n, a, b in zip(array.shape, array.strides, gradient.strides)
            ):
                raise TileValueError(
                    f"The kernel addresses `{name}` as raw memory, so its gradient needs the same"
                    f" strides: {array.strides}, and not {gradient.strides}"
                )


def lay_out(buffer: Buffer, values: Mapping[str, Any], sizes: Sizes, plan: Plan) -> Any:
    """The temporary array, or a list of them, with addresses that count from its first element."""
    if buffer.shape:
        shape = buffer.shape(sizes)
        return ArrayView(0, buffer.dtype, shape, _dense(shape, range(len(shape))), None)
    like = values[buffer.like]
    keeps_strides = any(buffer.like in (name, gradient_name(name)) for name in plan.raw)
    views = list(_alike(views_in(like), buffer, keeps_strides))
    return views if isinstance(like, list) else views[0]


def _alike(arrays: list[ArrayView], buffer: Buffer, keeps_strides: bool) -> Iterator[ArrayView]:
    for array in arrays:
        strides = array.strides if keeps_strides else _dense(array.shape, outermost_first(array))
        yield ArrayView(0, buffer.dtype, array.shape, strides, None)


def outermost_first(array: ArrayView) -> list[int]:
    """Its axes, in their order in memory."""
    return sorted(range(len(array.shape)), key=lambda axis: -abs(array.strides[axis]))


def _dense(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides = {
        axis: math.prod(shape[inner] for inner in order[i + 1 :]) for i, axis in enumerate(order)
    }
    return tuple(strides[axis] for axis in range(len(shape)))


def bytes_of(array: ArrayView) -> int:
    start, end = array.byte_range
    return end - start if all(array.shape) else 0


def pack(buffer: Any, start: int, device: int) -> tuple[Any, int]:
    """Places an array or a list of them from the address `start` on. Also gives where they end."""
    if isinstance(buffer, ArrayView):
        address = round_up(start - buffer.byte_range[0], ALIGNMENT)
        end = address + buffer.byte_range[0] + bytes_of(buffer)
        return buffer._replace(address=address, device=device), end
    arrays = []
    for array in buffer:
        array, start = pack(array, start, device)
        arrays.append(array)
    return arrays, start
