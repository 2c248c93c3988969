"""Short forms of Numba's decorators, for an implementation that suits every list of types.

    @implements(np.square)
    def square(x):
        x = operand(x)
        return x * x

The implementation is `traced`: it runs as plain Python, on tiles, while a kernel is compiled.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import overload, overload_attribute, overload_method

from ..errors import TileTypeError
from ..extending import TileType, traced

F = TypeVar("F", bound=Callable[..., Any])

# The reference's table is written from these.
FUNCTIONS: list[Any] = []
METHODS: list[str] = []
ATTRIBUTES: list[str] = []
REFUSED: dict[Any, str] = {}


def _always(implementation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *types, **named_types: implementation


def implements(*functions: Any) -> Callable[[F], F]:
    """For functions that are other names for one another, such as `np.max` and `np.amax`."""

    def register(implementation: F) -> F:
        for function in functions:
            named = traced(implementation, name=function.__name__)
            overload(function, target="tile", strict=False)(_always(named))
        FUNCTIONS.extend(functions)
        return implementation

    return register


def method(name: str) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        named = traced(implementation, name=name)
        overload_method(TileType, name, target="tile", strict=False)(_always(named))
        METHODS.append(name)
        return implementation

    return register


def attribute(name: str) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        named = traced(implementation, name=name)
        overload_attribute(TileType, name, target="tile", strict=False)(_always(named))
        ATTRIBUTES.append(name)
        return implementation

    return register


def refuse(function: Any, reason: str, instead: str) -> None:
    """`function` is one of NumPy's, or the name of a method."""
    name = function if isinstance(function, str) else function.__name__

    def refusal(*args: Any, **kwargs: Any) -> None:
        raise TileTypeError(f"{name}() can't be done on a tile: {reason}", note=instead)

    if isinstance(function, str):
        overload_method(TileType, name, target="tile", strict=False)(_always(traced(refusal)))
    else:
        overload(function, target="tile", strict=False)(_always(traced(refusal)))
    REFUSED[function] = instead
