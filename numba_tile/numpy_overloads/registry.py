"""Short forms of Numba's decorators, for an implementation that suits every list of types.

    @implements(np.square)
    def square(x):
        x = operand(x)
        return x * x

The implementation is `traced`: it runs as plain Python, on tiles, while a kernel is compiled.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import overload, overload_attribute, overload_method

from ..errors import TileTypeError
from ..extending import TileType, traced
from ..language.complex_values import is_complex
from ..language.machine import real_only

F = TypeVar("F", bound=Callable[..., Any])

# The reference's table is written from these.
FUNCTIONS: list[Any] = []
METHODS: list[str] = []
ATTRIBUTES: list[str] = []
# By function, or by a member's name: what turns its implementation into one for complex arguments.
COMPLEX_FORMS: dict[Any, Callable[..., Any]] = {}


def complex_form(*functions: Any) -> Callable[[F], F]:
    def register(adapt: F) -> F:
        COMPLEX_FORMS.update(dict.fromkeys(functions, adapt))
        return adapt

    return register


def _traced(implementation: Callable[..., Any], function: Any) -> Callable[..., Any]:
    """What was written for real numbers may be wrong for complex ones, which so need a form."""
    name = function if isinstance(function, str) else function.__name__

    @functools.wraps(implementation)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_complex((*args, *kwargs.values())):
            return implementation(*args, **kwargs)
        if function not in COMPLEX_FORMS:
            raise real_only(f"{name}()")
        return COMPLEX_FORMS[function](implementation)(*args, **kwargs)

    return traced(call, name=name)


def _always(implementation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *types, **named_types: implementation


def implements(*functions: Any) -> Callable[[F], F]:
    """For functions that are other names for one another, such as `np.max` and `np.amax`."""

    def register(implementation: F) -> F:
        for function in functions:
            named = _traced(implementation, function)
            overload(function, target="tile", strict=False)(_always(named))
        FUNCTIONS.extend(functions)
        return implementation

    return register


def _member(overloading: Callable[..., Any], names: list[str], name: str) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        named = _traced(implementation, name)
        overloading(TileType, name, target="tile", strict=False)(_always(named))
        names.append(name)
        return implementation

    return register


def method(name: str) -> Callable[[F], F]:
    return _member(overload_method, METHODS, name)


def attribute(name: str) -> Callable[[F], F]:
    return _member(overload_attribute, ATTRIBUTES, name)


def refuse(function: Any, reason: str, instead: str) -> None:
    """`function` is one of NumPy's, or the name of a method."""
    name = function if isinstance(function, str) else function.__name__

    def refusal(*args: Any, **kwargs: Any) -> None:
        raise TileTypeError(f"{name}() can't be done on a tile: {reason}", note=instead)

    if isinstance(function, str):
        overload_method(TileType, name, target="tile", strict=False)(_always(traced(refusal)))
    else:
        overload(function, target="tile", strict=False)(_always(traced(refusal)))
