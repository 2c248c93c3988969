"""What a kernel can say about its own derivatives."""

import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import TileTypeError, TileUnsupportedFeatureError
from .casts import cast
from .combiners import CombinerRecorder
from .complex_values import ComplexTile
from .core.base import TileSpec
from .creation import zeros
from .dtypes import float32
from .machine import apply, builtin, current_machine, refuse_in_static_context, setting
from .markers import CustomRule, RuleCotangent, RuleResult, Surrogate, is_differentiating
from .python_floats import apply_unrounded_too
from .shapes import broadcast
from .values import Array, Tile, describe, is_number

# The helpers whose rules are being read. Inside its own rule, a helper is the plain function.
_being_read = contextvars.ContextVar[tuple[Any, ...]]("being_read", default=())
_USE_TUPLES = "Group tiles in tuples or named tuples."


def _map_floats(value: Any, function: Callable[[Tile], Tile]) -> Any:
    """Replaces each real tile of floats in `value`, which may be complex or a nest of tuples."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_map_floats(item, function) for item in value])
    if isinstance(value, ComplexTile):
        return ComplexTile(function(value.real), function(value.imag))
    return function(value) if isinstance(value, Tile) and value.dtype.is_float else value


def _stopped(tile: Tile, helper: str = "") -> Tile:
    return apply_unrounded_too(Surrogate(helper), tile) if tile.constant is None else tile


@functools.partial(builtin, generic=True)
def stop_gradient(x: Any, /) -> Any:
    """Returns `x`, which `vjp` and `jvp` then treat as a constant. It may be a tuple of tiles."""
    for item in _leaves(x):
        if not (isinstance(item, Tile | complex) or is_number(item)):
            note = "Pass an array that is constant without ct.Dual." * isinstance(item, Array)
            raise TileTypeError(f"stop_gradient() takes tiles, not {describe(item)}", note=note)
    return _map_floats(x, _stopped) if is_differentiating.get() else x


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def custom_vjp(function: Any, /) -> Any:
    """Marks a helper whose gradient is given by a rule of your own, in the manner of JAX.

    Give the rule with `function.defvjp(forward, backward)`. `forward` takes the helper's arguments
    and returns `(result, saved)`. `backward(saved, gradient)` takes the gradient of the result, and
    returns a tuple with a gradient, or None, for each argument. Both are tile code, and tiles go
    to and from them alone or in tuples. `backward` may write no array, and `forward` no `Dual`.
    An ordinary launch calls only the helper itself.
    """
    if not callable(function):
        raise TileTypeError(f"`custom_vjp` must be applied to a function, not to {function!r}")
    name, rule = getattr(function, "__name__", "function"), list[Any]()

    @functools.wraps(function, updated=())
    def with_rule(*args: Any, **kwargs: Any) -> Any:
        machine = current_machine()
        refuse_in_static_context(name)
        if not is_differentiating.get() or with_rule in _being_read.get():
            return machine.call(function, *args, **kwargs)
        if isinstance(machine, CombinerRecorder):
            raise TileUnsupportedFeatureError(
                f"Cannot differentiate {name}(), which has a rule, inside a {machine.kind}",
                note=f"Put the whole {machine.kind} in the helper.",
            )
        if not rule:
            raise TileTypeError(f"{name}() has no rule yet. Call {name}.defvjp(forward, backward).")
        with setting(_being_read, (*_being_read.get(), with_rule)):
            return _call_with_rule(name, _by_position(function, args, kwargs), *rule)

    def defvjp(forward: Any, backward: Any) -> None:
        if not (callable(forward) and callable(backward)):
            raise TileTypeError("defvjp() takes two functions: the forward one and the backward")
        rule[:] = forward, backward

    with_rule.defvjp = defvjp  # type: ignore[attr-defined]
    return with_rule


def _by_position(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TileTypeError(f"{function.__name__}(): {error}") from None
    bound.apply_defaults()
    if bound.kwargs:
        raise TileTypeError("A function under custom_vjp can't have keyword-only parameters")
    return bound.args


def _call_with_rule(name: str, args: tuple[Any, ...], forward: Any, backward: Any) -> Any:
    """Reads both halves of the rule here. Differentiation later moves the backward one's code."""
    machine, cotangents = current_machine(), []

    def cotangent_of(tile: Tile) -> Tile:
        dtype = float32 if tile.dtype.is_restricted else tile.dtype  # fp8 would round it away.
        cotangents.append(apply(RuleCotangent(TileSpec(dtype, tile.shape))))
        return cotangents[-1]

    returned = machine.call(forward, *_map_floats(args, lambda tile: _stopped(tile, name)))
    if not (isinstance(returned, tuple) and len(returned) == 2):
        raise TileTypeError(
            f"The forward function of {name}() must return (result, saved),"
            f" not {describe(returned)}"
        )
    result, saved = returned
    for item in _leaves(result):
        if not _is_plain(item):
            message = f"{name}() has a rule, so it must return tiles, not {describe(item)}"
            raise TileTypeError(message, note=_USE_TUPLES)
    gradients = machine.call(backward, saved, _map_floats(result, cotangent_of))
    pairs = list(_with_gradients(name, args, gradients))
    operands = [tile for tiles in zip(*pairs) for tile in tiles]
    rule = apply(CustomRule(name, len(pairs)), *operands, *cotangents)
    numbers = iter(range(len(cotangents)))
    return _map_floats(result, lambda tile: apply(RuleResult(next(numbers)), tile, rule))


def _with_gradients(name: str, value: Any, gradient: Any) -> Iterator[tuple[Tile, Tile]]:
    """Each real tile of floats in `value`, with the gradient that the rule gave for it."""
    if isinstance(value, tuple):
        if not (isinstance(gradient, tuple) and len(gradient) == len(value)):
            raise TileTypeError(
                f"The backward function of {name}() must give a tuple of {len(value)} gradient(s)"
                f" for {describe(value)}, not {describe(gradient)}"
            )
        for item, own in zip(value, gradient):
            yield from () if own is None else _with_gradients(name, item, own)
    elif isinstance(value, Tile) and (value.dtype.is_float or value.dtype.is_complex):
        tile = _checked_gradient(name, value, gradient)
        if isinstance(value, ComplexTile):
            parts: Any = cast(tile, value.dtype)
            yield from ((value.real, parts.real), (value.imag, parts.imag))
        else:
            yield value, tile
    elif isinstance(value, Array):
        raise TileTypeError(
            f"The backward function of {name}() can't give a gradient for an array",
            note="Give None for it, or load the tile first and pass that.",
        )
    elif not _is_plain(value):
        message = f"The backward function of {name}() can't give a gradient for {describe(value)}"
        raise TileTypeError(message, note=_USE_TUPLES)


def _is_plain(value: Any) -> bool:
    """Whether it is a tile, or else something with no tile inside it."""
    return value is None or isinstance(value, Tile | complex | str) or is_number(value)


def _checked_gradient(name: str, value: Tile, gradient: Any) -> Tile:
    if is_number(gradient):
        return zeros(value.shape, value.dtype) + gradient
    is_complex_for_real = isinstance(gradient, ComplexTile) and not value.dtype.is_complex
    if (
        not isinstance(gradient, Tile)
        or gradient.shape not in (value.shape, ())
        or is_complex_for_real
    ):
        raise TileTypeError(
            f"The backward function of {name}() gave {describe(gradient)} as the gradient"
            f" of {describe(value)}"
        )
    return broadcast(gradient, value.shape)
