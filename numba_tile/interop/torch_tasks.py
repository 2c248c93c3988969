"""Runs the launches of `call` through PyTorch's dispatcher, so that tracers see each as one step.

The operators know no kernel. They take the name of a `Task`, and look that up each time they run.
So a graph that `torch.compile` has kept on disk holds nothing that an edit of a kernel outdates.
"""

import abc
import collections
import functools
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..errors import TileUnsupportedFeatureError, TileValueError
from .torch_arguments import Numbers

_NUMBERS = "SymInt[] grids, SymInt[] shapes, SymInt[] integers, float[] floats"
_MOST_SEPARATE_TENSORS = 56  # An operator can have 64 parameters.

_library = torch.library.Library("numba_tile", "FRAGMENT")
_tasks: dict[str, "Task"] = {}
_times_named: collections.Counter[str] = collections.Counter()
_lock = threading.Lock()


class Task(abc.ABC):
    """Makes new tensors from others, which it leaves as they are.

    Graphs on disk are found by their operators' arguments. So `description` must have all that
    `allocate` depends on, other than those.
    """

    def __init__(self, description: str, operands: int, results: int) -> None:
        self._takes_a_list = operands > _MOST_SEPARATE_TENSORS
        with _lock:
            self._operator = _operator(None if self._takes_a_list else operands, results)
            _times_named[description] += 1
            self.name = f"{description} #{_times_named[description]}"
            _tasks[self.name] = self

    @abc.abstractmethod
    def allocate(self, numbers: Numbers, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The results, not yet filled. A tracer calls this with tensors that have no data."""

    @abc.abstractmethod
    def run(self, numbers: Numbers, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Allocates the results, and queues the launches that fill them."""

    def dispatch(self, numbers: Numbers, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        operands = [list(tensors)] if self._takes_a_list else tensors
        results = self._operator(self.name, *numbers, *operands)
        return results if isinstance(results, tuple) else (results,)


def task_named(name: str) -> Any:
    if name not in _tasks:
        raise TileValueError(
            f"This graph launches `{name}`, but was traced in another process."
            " To export a model, wrap its launches in numba_tile.torch.custom_op."
        )
    return _tasks[name]


@functools.cache
def _operator(operands: int | None, results: int) -> Any:
    """With None, it takes a list of tensors.

    One operator with lists could serve every task, but `is_grads_batched` and the vectorised
    Jacobians of `torch.autograd.functional` can loop only over an operator that has none.
    """
    name = f"call_{'many' if operands is None else operands}_to_{results}"
    tensors = ["Tensor[] all"] if operands is None else [f"Tensor t{i}" for i in range(operands)]
    parameters = ", ".join(["str task", _NUMBERS, *tensors])
    schema = f"{name}({parameters}) -> ({', '.join(['Tensor'] * results)})"
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))

    def perform(method: str, task: str, *args: Any) -> Any:
        given = args[4] if operands is None else args[4:]
        made = getattr(task_named(task), method)(Numbers(*args[:4]), given)
        return made[0] if results == 1 else tuple(made)

    _library.impl(name, functools.partial(perform, "run"), "CompositeExplicitAutograd")
    fake = functools.partial(perform, "allocate")
    torch.library.register_fake(f"numba_tile::{name}", fake, lib=_library)
    torch.library.register_autograd(f"numba_tile::{name}", _refuse_backward, lib=_library)
    return getattr(torch.ops.numba_tile, name).default


def _refuse_backward(ctx: Any, *gradients: Any) -> NoReturn:
    """`call` hides the operator from autograd, which meets it only in a recorded graph."""
    raise TileUnsupportedFeatureError(
        "An exported program can't differentiate numba_tile.torch.call. To train it, wrap its"
        " launches in numba_tile.torch.custom_op, and give that a backward."
    )
