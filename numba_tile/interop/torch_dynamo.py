"""Puts a `call` in the graph of `torch.compile`. Only code that is being traced imports this."""

import ctypes
from typing import Any

import torch

from .torch_arguments import Numbers, Pattern
from .torch_autograd import KernelCall, Step
from .torch_launches import forward_task
from .torch_tasks import task_named


@torch.compiler.assume_constant_result
def name_of_task(kernel_id: int, pattern: Pattern) -> str:
    """The tracer runs this in place of reading it, but can pass it only constants.

    The `id` of a kernel is one, and asking for it makes the tracer compile again for another
    kernel. The tracer holds the kernel meanwhile, so the address is that of a live object.
    """
    return forward_task(ctypes.cast(kernel_id, ctypes.py_object).value, pattern).name


@torch.compiler.allow_in_graph
def call_in_graph(task: str, *operands: Any) -> Any:
    """The tracer refuses a function that has a `jvp`, so it is left for the next stage to enter."""
    numbers = Numbers(*map(list, operands[:4]))
    return KernelCall.apply(Step(task_named(task), numbers), *operands[4:])
