"""Launches a kernel as a step of a JAX computation.

XLA calls back when the step's turn comes, with its own stream and buffers, and `launch` takes
those as it takes any others.
"""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.buffer_callback import buffer_callback

from ..arguments.binding import Arguments
from ..errors import TileError, TileValueError
from ..runtime.launch import launch
from ..runtime.switches import default_target, is_emulating, is_simulating, requested_target
from ..target import Target
from ..tune.automatic import TunedKernel
from .jax_arguments import Call

_DLPACK_CPU = 1
_STAND_IN_SPACING = 1 << 48  # Arrays that are this far apart can't overlap.

# Makes a kernel's arguments of a step's operands and its results.
Arrange = Callable[[Sequence[Any], Sequence[Any]], Any]


def launch_step(
    kernel: Any, grid: Any, arrange: Arrange, result_types: Sequence[Any], aliases: dict[int, int]
) -> Callable[..., Any]:
    """A function from the operands to the results. `aliases` says which results are updates."""

    def callback(context: Any, results: Sequence[Any], *operands: Any) -> None:
        is_on_cpu = results[0].__dlpack_device__()[0] == _DLPACK_CPU
        launch(None if is_on_cpu else context.stream, grid, kernel, arrange(operands, results))

    return buffer_callback(
        callback, list(result_types), input_output_aliases=aliases, vmap_method="sequential"
    )


@functools.partial(jax.jit, static_argnums=0, inline=True)
def run(call: Call, *inputs: Any) -> Any:
    """Compiles while JAX traces, because an error in a callback comes late and loses its type."""
    output_types = [slot.array_type for slot in call.outputs]
    args = call.arguments(*stand_ins(inputs, output_types))
    for written in for_each_configuration(call, args, _written_inputs):
        _refuse_writes(written)
    return launch_step(call.kernel, call.grid, call.arguments, output_types, call.updates)(*inputs)


def stand_ins(operands: Sequence[Any], results: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Arrays of these shapes and dtypes that have no memory. Only the results are writable."""

    def stand_in(position: int, like: Any) -> Any:
        address = (position + 1) * _STAND_IN_SPACING
        data = address, position < len(operands)
        interface = {"shape": like.shape, "typestr": like.dtype, "data": data}
        return types.SimpleNamespace(__cuda_array_interface__=interface, address=address)

    arrays = [stand_in(*pair) for pair in enumerate([*operands, *results])]
    return arrays[: len(operands)], arrays[len(operands) :]


def for_each_configuration(call: Call, args: Any, check: Callable[[Any, Any], Any]) -> list[Any]:
    """The results of `check(kernel, args)`. A tuned kernel fails only if all configurations do."""
    if not isinstance(call.kernel, TunedKernel):
        return [check(call.kernel, args)]
    results, errors = [], []
    for candidate in call.kernel._candidates:
        try:
            results.append(check(candidate.kernel, candidate.arguments(args)))
        except TileError as error:  # The search will skip this one.
            errors.append(error)
    if not results:
        raise errors[0]
    return results


def _written_inputs(kernel: Any, args: Any) -> list[str]:
    arguments = Arguments(kernel._parameters, args)
    if is_simulating():
        return []
    compiled = kernel._compile(arguments.signature, _target())
    return [
        name
        for position, name in compiled._written_arrays().items()
        if not all(array.writable for array in arguments.sources[position])
    ]


def _refuse_writes(names: list[str]) -> None:
    if names:
        raise TileValueError(
            f"The kernel writes to `{names[0]}`, but JAX's arrays are immutable."
            " Wrap it in InputOutput, and use the array that is returned."
        )


def _target() -> Target:
    if is_emulating() or requested_target():
        return default_target()
    from ..runtime import driver

    return driver.current_gpu().target
