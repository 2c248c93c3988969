"""Turns a function that launches kernels into a PyTorch custom operator."""

import collections
import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

import torch
from torch.autograd import forward_ad

from ..errors import TileTypeError, TileUnsupportedFeatureError, TileValueError
from ..frontend.source_texts import current_text
from ..language.machine import setting
from ..runtime.launch import default_stream

Function = Callable[..., Any]

_times_named: collections.Counter[str] = collections.Counter()


def custom_op(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    mutates_args: Sequence[str] = (),
    outputs: Sequence[str] = ("out",),
) -> Any:
    """Makes a PyTorch operator of an annotated function that launches kernels.

    Inside it, the stream None is PyTorch's current stream on the tensors' device. PyTorch learns
    the shapes of the results by running it on tensors with no data, when launches do nothing.
    `mutates_args` names the parameters that it writes to, and `name` is "namespace::name".

    The operator's `backward` decorates the function that gives its gradients. That one asks for
    what it needs by name: parameters of the operator, its `outputs`, and `grad_<output>`.
    """
    if function is None:
        return functools.partial(custom_op, name=name, mutates_args=mutates_args, outputs=outputs)
    if not inspect.isfunction(function):
        raise TileTypeError(
            f"`custom_op` must be applied to a function that launches kernels, not to {function!r}"
        )
    name = name or _unused_name(function)
    operator: Any = torch.library.custom_op(
        name, _launching_on(_current_stream, function), mutates_args=mutates_args
    )
    operator.register_fake(_launching_on(lambda arguments: None, function))
    _refuse_tangents(operator, function, mutates_args)

    def backward(gradients: Function) -> Any:
        rule = _Backward(function, outputs, gradients, _backward_name(name, gradients))
        operator.register_autograd(rule.apply, setup_context=rule.save)
        return rule.operator

    operator.backward = backward
    return operator


def _refuse_tangents(operator: Any, function: FunctionType, mutates_args: Sequence[str]) -> None:
    """In forward mode PyTorch takes an operator's results for constants, with tangents of zero.

    Only the dispatcher's step for autograd sees the tangents, so the check goes in front of that.
    """
    names = list(inspect.signature(function).parameters)

    def checked(original: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        results = original.call_boxed(keys, *args, **kwargs)
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in _tensors(args)):
            written = [arg for name, arg in zip(names, args) if name in mutates_args]
            if any(x.is_floating_point() or x.is_complex() for x in _tensors([results, written])):
                raise TileUnsupportedFeatureError(
                    f"The operator `{function.__name__}` has no derivative in forward mode. Launch"
                    " its kernels with numba_tile.torch.call, or detach() its arguments."
                )
        return results

    for key in ("AutogradCPU", "AutogradCUDA"):
        step = functools.partial(checked, torch.library.get_kernel(operator._opoverload, key))
        # The operator's own library is dropped when another operator takes its name.
        operator._lib.impl(operator._name, step, key, with_keyset=True)


def _unused_name(function: FunctionType) -> str:
    """PyTorch lets an operator replace another of its name, such as a closure from one `def`.

    And `torch.compile` keeps graphs on disk by that name alone, though they depend on the types of
    the results and on what the backward asks for. So an edit of the file must change the name.
    """
    name = re.sub(r"[^a-zA-Z0-9]+", "_", f"{function.__module__}.{function.__name__}").strip("_")
    _times_named[name] += 1
    return f"numba_tile::op{_times_named[name]}_{name}_{_digest(current_text(function))}"


def _backward_name(forward_name: str, gradients: Function) -> str:
    """It depends on the parameters, so that a cached graph can't pass them in an old order."""
    return f"{forward_name}_backward_{_digest(' '.join(inspect.signature(gradients).parameters))}"


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:8]


def _launching_on(choose_stream: Callable[[Any], int | None], function: Function) -> Function:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with setting(default_stream, choose_stream(args)):
            return function(*args, **kwargs)

    # PyTorch would look for the names in string annotations among this module's globals.
    run.__signature__ = inspect.signature(function, eval_str=True)  # type: ignore[attr-defined]
    return run


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _current_stream(args: Sequence[Any]) -> int:
    device = next((tensor.device for tensor in _tensors(args) if tensor.is_cuda), None)
    return torch.cuda.current_stream(device).cuda_stream if torch.cuda.is_initialized() else 0


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


class _Backward:
    """Saves what the function for the gradients asks for, and hands its results to autograd."""

    def __init__(
        self, forward: Function, outputs: Sequence[str], gradients: Function, name: str
    ) -> None:
        self.forward_name, self.outputs = forward.__name__, tuple(outputs)
        self.inputs = tuple(inspect.signature(forward).parameters)
        self.grads = tuple(f"grad_{output}" for output in outputs)
        self.wanted = tuple(inspect.signature(gradients).parameters)
        self._check_names()
        self.tensor_inputs = _tensor_parameters(forward)
        self.operator = custom_op(gradients, name=name)

    def _check_names(self) -> None:
        offered = (*self.grads, *self.outputs, *self.inputs)
        if len(set(offered)) < len(offered):
            raise TileValueError(f"The names {offered} must all differ. Choose other `outputs`.")
        for name in self.wanted:
            if name not in offered:
                raise TileTypeError(
                    f"The backward of `{self.forward_name}` asks for `{name}`,"
                    f" but can only have {', '.join(offered)}"
                )
        if not set(self.grads) & set(self.wanted):
            raise TileTypeError(
                f"The backward of `{self.forward_name}` must ask for {' or '.join(self.grads)}"
            )

    def save(self, ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        results = _as_tuple(output)
        if len(results) != len(self.outputs):
            raise TileValueError(
                f"`{self.forward_name}` has {len(results)} results, but outputs={self.outputs}"
            )
        # Otherwise a loss that used such a result would quietly get a wrong gradient.
        ctx.mark_non_differentiable(
            *(result for grad, result in zip(self.grads, results) if grad not in self.wanted)
        )
        # Zeros are needed only where one result has a gradient and another has none.
        ctx.set_materialize_grads(len(set(self.grads) & set(self.wanted)) > 1)
        known = dict(zip(self.inputs, inputs)) | dict(zip(self.outputs, results))
        known |= keyword_only_inputs or {}
        kept = {name: value for name, value in known.items() if name in self.wanted}
        ctx.tensor_names = [name for name in kept if isinstance(kept[name], torch.Tensor)]
        ctx.save_for_backward(*map(kept.pop, ctx.tensor_names))
        ctx.other_values = kept

    def apply(self, ctx: Any, *grads: torch.Tensor | None) -> tuple[Any, ...]:
        if all(grad is None for grad in grads):
            return (None,) * len(ctx.needs_input_grad)
        known = dict(zip(ctx.tensor_names, ctx.saved_tensors)) | dict(zip(self.grads, grads))
        known |= ctx.other_values
        results = _as_tuple(self.operator(**{name: known[name] for name in self.wanted}))
        found = dict(zip(self.tensor_inputs, results))
        needed = dict(zip(self.inputs, ctx.needs_input_grad))
        missing = [name for name in needed if needed[name] and name not in found]
        if missing or len(results) > len(found):
            raise TileValueError(
                f"The backward of `{self.forward_name}` must return gradients for"
                f" {', '.join(self.tensor_inputs)}, in that order, but it returns {len(results)}"
            )
        return tuple(found[name] if needed[name] else None for name in needed)


def _tensor_parameters(function: Function) -> list[str]:
    names = []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.annotation in (torch.Tensor, torch.Tensor | None):
            names.append(name)
        elif "Tensor" in str(parameter.annotation):
            raise TileTypeError(f"An operator with a backward can't take a list such as `{name}`")
    return names
