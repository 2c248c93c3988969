"""`cutile_call`: a launch as a differentiable function of JAX's arrays."""

from collections.abc import Sequence
from typing import Any

import jax

from ..errors import TileValueError
from ..runtime.launch import grid_sizes
from ..runtime.variants import checked_kernel
from ..tune.automatic import TunedKernel
from .jax_arguments import Call, slot_for
from .jax_derivatives import run_differentiably


def cutile_call(grid: Any, kernel: Any, args: Sequence[Any]) -> Any:
    """Runs `kernel` on JAX arrays, inside `jax.jit` or outside it.

    The kernel may write only to the arguments that are an `OutputPlaceholder` or `InputOutput`.
    The result is the array for that argument, or a tuple if there are several. JAX can take its
    first derivatives, in both directions.
    """
    is_tuned = isinstance(kernel, TunedKernel)
    parameters = kernel._given if is_tuned else checked_kernel(kernel)._parameters
    grid = grid if is_tuned and callable(grid) else grid_sizes(grid)
    leaves, tree = jax.tree.flatten(parameters.complete(args))
    slots = tuple(map(slot_for, leaves))
    if not any(slot.is_output for slot in slots):
        raise TileValueError("`cutile_call` needs an OutputPlaceholder or InputOutput to return")
    inputs = [
        leaf.array if slot.is_output else leaf for leaf, slot in zip(leaves, slots) if slot.is_input
    ]
    outputs = run_differentiably(Call(kernel, grid, tree, slots), *inputs)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
