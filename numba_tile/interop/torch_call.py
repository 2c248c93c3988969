"""`call`: a launch as a differentiable function of tensors.

torch_arguments   splits the arguments into tensors, numbers and a pattern
torch_dynamo      puts the call in the graph, under `torch.compile`
torch_autograd    gives its derivatives
torch_tasks       takes each launch through an operator, where tracers record it
torch_launches    allocates, and launches the kernel, its `vjp` or its `jvp`
"""

from collections.abc import Sequence
from typing import Any

import torch

from ..errors import TileTypeError
from ..runtime.launch import grid_sizes
from ..runtime.variants import checked_kernel
from ..tune.automatic import TunedKernel
from .torch_arguments import Numbers, take_apart
from .torch_autograd import KernelCall, Step
from .torch_launches import forward_task


def call(grid: Any, kernel: Any, args: Sequence[Any]) -> Any:
    """Runs `kernel` on PyTorch's current stream, as a function that PyTorch can differentiate.

    The kernel may write only to the arguments that are an `OutputPlaceholder`, which start as
    zeros. The result is the tensor for that argument, or a tuple if there are several.
    """
    if not isinstance(args, tuple | list):
        raise TileTypeError(f"A kernel's arguments must be a tuple, not {type(args).__name__}")
    tensors: list[torch.Tensor] = []
    numbers = Numbers(_grids(grid, kernel), [], [], [])
    pattern = take_apart(tuple(args), tensors, numbers)
    if torch.compiler.is_dynamo_compiling():
        from .torch_dynamo import call_in_graph, name_of_task  # It is slow to import.

        outputs = call_in_graph(name_of_task(id(kernel), pattern), *numbers, *tensors)
    else:
        outputs = KernelCall.apply(Step(forward_task(kernel, pattern), numbers), *tensors)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _grids(grid: Any, kernel: Any) -> list[int]:
    """A function may hold symbolic sizes, so it is called now, before the tuner has chosen."""
    if not isinstance(kernel, TunedKernel):
        checked_kernel(kernel)
    elif callable(grid):
        return [size for each in kernel._candidates for size in _three_sizes(grid(each.config))]
    return _three_sizes(grid)


def _three_sizes(grid: Any) -> list[int]:
    """`grid_sizes` would fix a symbolic size at its present value, so it gets only other grids."""
    is_sequence = isinstance(grid, tuple | list) and len(grid) <= 3
    if is_sequence and all([isinstance(size, (int, torch.SymInt)) for size in grid]):
        return [*grid, 1, 1, 1][:3]
    return list(grid_sizes(grid))
