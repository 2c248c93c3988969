"""Tells autograd and `torch.func` the derivatives of `call`, and refuses those of derivatives."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..errors import TileUnsupportedFeatureError
from .torch_arguments import Numbers
from .torch_launches import backward_task, tangents_task


@dataclasses.dataclass
class Step:
    """All but the tensors. It is no tuple, because `torch.func` would look through one."""

    task: Any
    numbers: Numbers


class _Launch(torch.autograd.Function):
    @staticmethod
    def forward(step: Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        return step.task.dispatch(step.numbers, tensors)

    @classmethod
    def vmap(cls, info: Any, axes: Any, step: Step, *tensors: Tensor) -> tuple[Any, int]:
        """Launches once for each item."""

        def item(index: int) -> list[Tensor]:
            pairs = zip(tensors, axes[1:])
            return [each if axis is None else each.select(axis, index) for each, axis in pairs]

        if not info.batch_size:
            pairs = zip(tensors, axes[1:])
            blanks = [each if axis is None else each.sum(axis) for each, axis in pairs]
            shapes = step.task.allocate(step.numbers, blanks)
            return tuple(each.new_empty((0, *each.shape)) for each in shapes), 0
        results = [cls.apply(step, *item(index)) for index in range(info.batch_size)]
        return tuple(map(torch.stack, zip(*results))), 0


# `apply` asks for this at every call, and working it out again is slow.
vars(_Launch.forward)["__signature__"] = inspect.signature(_Launch.forward)


class KernelCall(_Launch):
    """Its step's task is a `Forward`."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.step, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *output)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        forward, needs = ctx.step.task, ctx.needs_input_grad[1:]
        given = tuple(i for i in forward.float_outputs if gradients[i] is not None)
        wanted = tuple(i for i, is_needed in enumerate(needs) if is_needed)
        if not (given and wanted):
            return (None,) * (1 + len(needs))
        step = Step(backward_task(forward, given, wanted), ctx.step.numbers)
        results = _Derivative.apply(step, *ctx.saved_tensors, *(gradients[i] for i in given))
        return None, *_placed(results, wanted, len(needs))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        forward = ctx.step.task
        given = tuple(i for i, tangent in enumerate(tangents) if tangent is not None)
        if not forward.float_outputs:
            return (None,) * len(forward.output_types)
        step = Step(tangents_task(forward, given), ctx.step.numbers)
        # PyTorch turns forward mode off here, so an outer `jvp` would take the result for a
        # constant. It is turned on again, for inputs that have lost only this level's tangents.
        with forward_ad._set_fwd_grad_enabled(True):
            inputs = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            results = _Derivative.apply(step, *inputs, *(tangents[i] for i in given))
        return _placed(results, forward.float_outputs, len(forward.output_types))


def _placed(tensors: Sequence[Tensor], positions: Sequence[int], count: int) -> tuple[Any, ...]:
    return tuple(map(dict(zip(positions, tensors)).get, range(count)))


class _Derivative(_Launch):
    """Its step's task is a `Backward` or a `Tangents`."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *derivatives: Any) -> NoReturn:
        raise TileUnsupportedFeatureError(
            "numba_tile.torch.call has no second derivatives. Write the first as a kernel of its"
            " own, and call that."
        )

    jvp = backward
