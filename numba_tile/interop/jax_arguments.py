"""Splits the arguments of `cutile_call` into JAX's arrays, and all that is fixed about a launch."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from ..errors import TileTypeError


@dataclasses.dataclass(frozen=True)
class OutputPlaceholder:
    """Stands for an array that JAX allocates, the kernel fills, and `cutile_call` returns."""

    shape: Sequence[int]
    dtype: Any


@dataclasses.dataclass(frozen=True)
class InputOutput:
    """Marks an array that the kernel updates. `cutile_call` returns its new value."""

    array: Any


@dataclasses.dataclass(frozen=True)
class Slot:
    """One argument, or one item of a tuple or list. It has an array's type or a fixed value."""

    is_input: bool = False
    is_output: bool = False
    array_type: Any = None
    value: Any = None
    text: str = ""  # tells apart values that compare equal, such as 1, 1.0 and True


def slot_for(leaf: Any) -> Slot:
    if isinstance(leaf, OutputPlaceholder):
        return Slot(is_output=True, array_type=_type_of(leaf))
    array = leaf.array if isinstance(leaf, InputOutput) else leaf
    if isinstance(array, jax.Array | np.ndarray):
        return Slot(is_input=True, is_output=array is not leaf, array_type=_type_of(array))
    if array is not leaf:
        raise TileTypeError(f"`InputOutput` needs an array, got {type(array).__name__}")
    try:
        hash(leaf)
    except TypeError:
        raise TileTypeError(
            f"`cutile_call` can't pass this {type(leaf).__name__}, which is not hashable."
            " Arrays must be JAX's, alone or in tuples and lists."
        ) from None
    return Slot(value=leaf, text=repr(leaf))


def _type_of(array: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))


@dataclasses.dataclass(frozen=True)
class Call:
    """All that is fixed about a launch. JAX compiles once for each."""

    kernel: Any
    grid: Any
    tree: Any
    slots: tuple[Slot, ...]

    @property
    def inputs(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.is_input]

    @property
    def outputs(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.is_output]

    @property
    def updates(self) -> dict[int, int]:
        """The place of each `InputOutput` among the outputs, by its place among the inputs."""
        as_inputs = [i for i, slot in enumerate(self.inputs) if slot.is_output]
        return dict(zip(as_inputs, (i for i, slot in enumerate(self.outputs) if slot.is_input)))

    def arguments(self, inputs: Iterable[Any], outputs: Iterable[Any]) -> Any:
        inputs, outputs = iter(inputs), iter(outputs)
        leaves = []
        for slot in self.slots:
            given = next(inputs) if slot.is_input else slot.value
            leaves.append(next(outputs) if slot.is_output else given)
        return jax.tree.unflatten(self.tree, leaves)
