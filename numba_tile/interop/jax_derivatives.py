"""Gives JAX the derivatives of a launch.

JAX asks only for tangents, and finds gradients by transposing the linear steps that made them. So
the tangents come from a primitive that runs as `jvp(kernel)`, and whose transpose runs as
`vjp(kernel)`. Under `jax.grad` the first is never run, and so never derived.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..arguments.dual import Dual
from ..errors import TileUnsupportedFeatureError
from ..runtime.derivatives import jvp, vjp
from .jax_arguments import Call
from .jax_launches import for_each_configuration, launch_step, run, stand_ins


@dataclasses.dataclass(frozen=True)
class _LinearMap:
    """From the tangents of some inputs to those of some outputs or, if transposed, back.

    Its primitive takes all the launch's inputs and outputs, and then the derivatives to be mapped.
    """

    call: Call
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    is_transposed: bool = False

    @property
    def primal_count(self) -> int:
        return len(self.call.inputs) + len(self.call.outputs)

    @property
    def sources(self) -> dict[int, Any]:
        """The type of each derivative that it takes, by its array's position."""
        return dataclasses.replace(self, is_transposed=not self.is_transposed).targets

    @property
    def targets(self) -> dict[int, Any]:
        if self.is_transposed:
            return {position: self.call.inputs[position].array_type for position in self.inputs}
        return {position: self.call.outputs[position].array_type for position in self.outputs}

    @property
    def result_types(self) -> list[Any]:
        return list(self.targets.values())


def _run_with_tangents(call: Call, inputs: Sequence[Any], tangents: Sequence[Any]) -> Any:
    varied = tuple(i for i, tangent in enumerate(tangents) if _is_nonzero(tangent))
    if not call.updates.keys().isdisjoint(varied):
        raise TileUnsupportedFeatureError(
            "Cannot differentiate with respect to an InputOutput array. Pass it as an input, and"
            " write to an OutputPlaceholder."
        )
    outputs = run_differentiably(call, *inputs)
    found = {}
    if varied and (floats := _written_floats(call, inputs, outputs)):
        operands = *inputs, *outputs, *(tangents[i] for i in varied)
        found = dict(zip(floats, _linear.bind(*operands, linear=_LinearMap(call, varied, floats))))
    return outputs, [found[i] if i in found else _zeros_for(each) for i, each in enumerate(outputs)]


def _uses(call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """For each input, and for each output, its `ArrayUse` in every configuration of the kernel."""
    from ..runtime.array_uses import array_uses  # It imports the compiler.

    operands, results = stand_ins(inputs, outputs)
    found = for_each_configuration(
        call, call.arguments(operands, results), lambda kernel, args: array_uses(kernel, (), args)
    )

    def uses_of(array: Any) -> list[Any]:
        return [use for uses in found for use in uses if use.array.address == array.address]

    return list(map(uses_of, operands)), list(map(uses_of, results))


def _written_floats(call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[int, ...]:
    """The outputs that have derivatives. `vjp` and `jvp` take an unwritten array for an input."""
    return tuple(
        position
        for position, uses in enumerate(_uses(call, inputs, outputs)[1])
        if _is_float(outputs[position]) and any(use.is_written for use in uses)
    )


def _with_families(linear: _LinearMap, primals: Sequence[Any]) -> _LinearMap:
    """Adds the arrays that must be Duals if these are, such as the other items of a list."""

    def widened(positions: Sequence[int], uses: list[Any]) -> tuple[int, ...]:
        names = {name for position in positions for use in uses[position] for name in use.family}
        others = (i for i, own in enumerate(uses) if any(use.name in names for use in own))
        return tuple(sorted({*positions, *others}))

    count = len(linear.call.inputs)
    of_inputs, of_outputs = _uses(linear.call, primals[:count], primals[count:])
    inputs, outputs = widened(linear.inputs, of_inputs), widened(linear.outputs, of_outputs)
    return dataclasses.replace(linear, inputs=inputs, outputs=outputs)


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _is_nonzero(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def _zeros_for(output: Any) -> Any:
    return (
        jnp.zeros_like(output) if _is_float(output) else np.zeros(output.shape, jax.dtypes.float0)
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def run_differentiably(call: Call, *inputs: Any) -> Any:
    return run(call, *inputs)


run_differentiably.defjvp(_run_with_tangents, symbolic_zeros=True)


@functools.partial(jax.jit, static_argnames="linear", inline=True)
def _apply(*operands: Any, linear: _LinearMap) -> list[Any]:
    primals, derivatives = operands[: linear.primal_count], operands[linear.primal_count :]
    whole, given = _with_families(linear, primals), dict(zip(linear.sources, derivatives))
    padded = [given[i] if i in given else jnp.zeros_like(x) for i, x in whole.sources.items()]
    results = (_gradients if linear.is_transposed else _tangents)(whole, primals, padded)
    found = dict(zip(whole.targets, results))
    return [found[position] for position in linear.targets]


def _tangents(linear: _LinearMap, primals: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    """`jvp` writes the outputs too, so the step's results are those and then their tangents."""
    call, inputs = linear.call, primals[: len(linear.call.inputs)]
    output_types = [slot.array_type for slot in call.outputs]

    def arrange(operands: Sequence[Any], results: Sequence[Any]) -> Any:
        return call.arguments(
            _with_duals(operands[: len(inputs)], linear.inputs, operands[len(inputs) :]),
            _with_duals(results[: len(output_types)], linear.outputs, results[len(output_types) :]),
        )

    operands, result_types = [*inputs, *tangents], output_types + linear.result_types
    results = _launch(jvp, call, arrange, operands, result_types, call.updates)
    return results[len(output_types) :]


def _gradients(linear: _LinearMap, primals: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    """A complex gradient in JAX is the conjugate of one in `vjp`."""
    call, first_output = linear.call, len(linear.call.inputs)

    def arrange(operands: Sequence[Any], results: Sequence[Any]) -> Any:
        outputs, gradients = operands[first_output : len(primals)], operands[len(primals) :]
        return call.arguments(
            _with_duals(operands[:first_output], linear.inputs, results),
            _with_duals(outputs, linear.outputs, gradients),
        )

    operands = [*primals, *map(jnp.conj, cotangents)]
    return list(map(jnp.conj, _launch(vjp, call, arrange, operands, linear.result_types, {})))


def _with_duals(arrays: Sequence[Any], positions: Sequence[int], derivatives: Sequence[Any]) -> Any:
    paired = list(arrays)
    for position, derivative in zip(positions, derivatives):
        paired[position] = Dual(arrays[position], derivative, accumulate=False)
    return paired


def _launch(
    derive: Any, call: Call, arrange: Any, operands: list[Any], result_types: Any, aliases: Any
) -> list[Any]:
    """Derives the kernel now, so that a refusal is raised as itself and not from a callback."""

    def check(kernel: Any, args: Any) -> None:
        derive(kernel)._check(args)

    for_each_configuration(call, arrange(*stand_ins(operands, result_types)), check)
    return launch_step(derive(call.kernel), call.grid, arrange, result_types, aliases)(*operands)


def _result_types(*operands: Any, linear: _LinearMap) -> list[Any]:
    return [jax.core.ShapedArray(each.shape, each.dtype) for each in linear.result_types]


def _transpose(cotangents: Sequence[Any], *operands: Any, linear: _LinearMap) -> list[Any]:
    primals, derivatives = operands[: linear.primal_count], operands[linear.primal_count :]
    sides = ("outputs", "inputs") if linear.is_transposed else ("inputs", "outputs")
    sources, targets = linear.sources, linear.targets
    wanted = tuple(i for i, each in zip(sources, derivatives) if ad.is_undefined_primal(each))
    given = {i: each for i, each in zip(targets, cotangents) if not isinstance(each, ad.Zero)}
    if not given:
        return [None] * len(operands)
    positions = dict(zip(sides, (wanted, tuple(given))))
    transposed = _LinearMap(linear.call, is_transposed=not linear.is_transposed, **positions)
    found = dict(zip(wanted, _linear.bind(*primals, *given.values(), linear=transposed)))
    return [None] * len(primals) + [found.get(position) for position in sources]


def _differentiate(operands: Sequence[Any], tangents: Sequence[Any], *, linear: _LinearMap) -> Any:
    """A linear map is its own derivative, as long as the launch's own arrays stay fixed."""
    count = linear.primal_count
    if not all(isinstance(tangent, ad.Zero) for tangent in tangents[:count]):
        raise TileUnsupportedFeatureError(
            "cutile_call has no second derivatives. Write the first as a kernel of its own, and"
            " call that."
        )
    varied = *operands[:count], *map(ad.instantiate_zeros, tangents[count:])
    return _linear.bind(*operands, linear=linear), _linear.bind(*varied, linear=linear)


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, linear: _LinearMap) -> Any:
    """Launches once for each item."""
    batched = {i: jnp.moveaxis(operands[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def apply_to(item: dict[int, Any]) -> Any:
        return _linear.bind(*(item.get(i, each) for i, each in enumerate(operands)), linear=linear)

    results = jax.lax.map(apply_to, batched)
    return results, [0] * len(results)


_linear = Primitive("cutile_call_linear")
_linear.multiple_results = True
_linear.def_impl(_apply)
_linear.def_abstract_eval(_result_types)
mlir.register_lowering(_linear, mlir.lower_fun(_apply, multiple_results=True))
ad.primitive_transposes[_linear] = _transpose
ad.primitive_jvps[_linear] = _differentiate
batching.primitive_batchers[_linear] = _batch
