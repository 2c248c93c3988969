"""Finds the code that a function, method or attribute stands for, if Numba has been told of any.

The body of a function with an `@overload` is for the interpreter, and is often empty. The overload
is given the arguments' types and returns an implementation, which tile code inlines. NumPy's own
functions work on tiles in just this way, by the overloads in `numba_tile.numpy_overloads`.

An overload is asked up to four times: with each tile as a `TileType`, with scalars as tiles too,
with each tile as the type of its elements, for one that knows only scalars, and last as an array.
"""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any

from ..errors import TileTypeError, TileUnsupportedFeatureError
from ..language.machine import current_machine, traced
from . import overload_types
from .overload_types import TypeOfTile, Types, types_of
from .packages import package_of
from .snapshots import once

_OURS = "numba_tile.numpy_overloads"
_LIBRARIES = ("numpy", "math", "cmath", "builtins")
_TARGETS = ("tile", "cuda", "generic")  # best first
# A registry whose module is not loaded is empty, so looking never has to import Numba.
_REGISTRIES = {
    "numba.cuda.cudadecl": "registry",
    "numba.cuda.typing.templates": "builtin_registry",
    "numba.core.typing.templates": "builtin_registry",
}
# How tiles are shown to an overload, each with a way that shows it nothing about them.
_VIEWS_OF_TILES = (
    (overload_types.as_tile_type_or_scalar, overload_types.as_unknown_or_scalar),
    (overload_types.as_tile_type, overload_types.as_unknown),
)


def is_from_numba(value: Any) -> bool:
    return package_of(value) == "numba"


def is_library_function(value: Any) -> bool:
    """Whether it is NumPy's or Python's own, and so means something only through an overload."""
    return callable(value) and package_of(value) in _LIBRARIES


def only_for_threads(function: Any) -> TileTypeError:
    return TileTypeError(
        f"{function.__name__}() has a meaning only in Numba's thread code",
        note="Call it in a function under @cuda.jit(device=True), and call that on tiles.",
    )


def _load_our_overloads() -> None:
    """They are loaded when first needed, so that a kernel which uses none pays nothing."""
    if _OURS not in sys.modules and not importlib.util.find_spec("numba"):
        raise TileUnsupportedFeatureError("NumPy's functions need Numba: pip install numba")
    importlib.import_module(_OURS)


def _registries() -> list[Any]:
    loaded = (getattr(sys.modules.get(name), part, None) for name, part in _REGISTRIES.items())
    return [registry for registry in loaded if registry]


def _target(template: Any) -> str:
    return getattr(template, "metadata", {}).get("target", "generic")


def _author(template: Any) -> str:
    return package_of(getattr(template, "_overload_func", template))


def _in_order(templates: Sequence[Any]) -> list[Any]:
    """Ours come last, so that a user's overload wins however late ours were loaded."""
    usable = [each for each in templates if _target(each) in _TARGETS]
    return sorted(usable, key=lambda it: (_author(it) == "numba_tile", _TARGETS.index(_target(it))))


def templates_of(function: Any) -> list[Any]:
    """Numba's typing templates for the function. Its own for NumPy's are only for arrays."""

    def find() -> list[Any]:
        if is_library := is_library_function(function):
            _load_our_overloads()
        entries = [entry for registry in _registries() for entry in registry.globals]
        kinds = [kind for key, kind in entries if type(key) is type(function) and key == function]
        found = [template for kind in kinds for template in getattr(kind, "templates", ())]
        return _in_order([each for each in found if not (is_library and _author(each) == "numba")])

    return once(function, templates_of, find)


def is_jitable(function: Any) -> bool:
    """Whether it is under `register_jitable`, whose overload is one of Numba's own."""
    return any(_author(template) == "numba" for template in templates_of(function))


def implementation_for_threads(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What thread code calls, which never sees an overload for the target "tile"."""
    templates = [each for each in templates_of(function) if _target(each) != "tile"]
    key = implementation_for_threads, types_of(args, kwargs, overload_types.as_element, True)
    return once(function, key, lambda: _Choice(function, templates, args, kwargs).make())


def implementation(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> FunctionType:
    """The function to inline for this call, which is `function` itself unless it is overloaded."""
    if is_from_numba(function):  # Those of `cuda.libdevice`, for example, are empty.
        raise only_for_threads(function)
    if templates := templates_of(function):
        return _chosen(function, templates, args, kwargs)
    if is_library_function(function) or not isinstance(function, FunctionType):
        raise TileTypeError(
            f"{function.__name__}() is not supported in device code",
            note="docs/reference.md lists NumPy's functions that are, and docs/extending.md says"
            " how to add one." * (package_of(function) == "numpy"),
        )
    return function


def member(owner: Any, name: str) -> Any:
    """What an `overload_method` or an `overload_attribute` gives, or `NotImplemented`."""
    if not (templates := _member_templates(owner, name)):
        return NotImplemented
    if getattr(templates[0], "is_method", False):
        return MethodType(_accessor(name), owner)
    return _accessor(name)(owner)


def _member_templates(owner: Any, name: str) -> list[Any]:
    def find() -> list[Any]:
        _load_our_overloads()
        entries = [template for registry in _registries() for template in registry.attributes]
        named = [each for each in entries if getattr(each, "_attr", None) == name]
        return _in_order([each for each in named if _author(each) != "numba"])

    def is_for(key: Any, of_tile: TypeOfTile) -> bool:
        kind = overload_types.type_of(owner, of_tile)
        return isinstance(kind, key) if isinstance(key, type) else kind == key

    views = overload_types.as_tile_type, overload_types.as_tile_type_or_scalar
    candidates = once(member, name, find)
    return [each for each in candidates if any(is_for(each.key, view) for view in views)]


@functools.cache
def _accessor(name: str) -> Callable[..., Any]:
    """There is one for each name, so that a bound method is the same on all paths to a join."""

    def access(*args: Any, **kwargs: Any) -> Any:
        chosen = _chosen(access, _member_templates(args[0], name), args, kwargs)
        return current_machine().call(chosen, *args, **kwargs)

    access.__name__ = name
    return traced(access)


def _chosen(
    function: Any, templates: list[Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> FunctionType:
    """Each overload is asked once for each kernel and list of types."""
    key = types_of(args, kwargs, overload_types.as_tile_type, literal=True)
    return once(function, key, lambda: _Choice(function, templates, args, kwargs).make())


class _Choice:
    """As in Numba, the first overload that gives an implementation wins, and one may raise."""

    def __init__(
        self, function: Any, templates: list[Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self.function, self.templates, self.reason = function, templates, ""
        self.types = functools.partial(types_of, args, kwargs)

    def make(self) -> FunctionType:
        for found in self._candidates():
            if found:
                return found
        given = self.types(overload_types.as_tile_type_or_scalar)
        raise TileTypeError(
            f"No @overload of {self.function.__name__}() accepts ({given})", note=self.reason
        )

    def _candidates(self) -> Iterator[FunctionType | None]:
        for template in self.templates:
            for showing, hiding in _VIEWS_OF_TILES:
                found = self._ask(template, showing)
                # One with an `else` for all but the scalars that it knows must not get that far.
                if found and not _are_alike(found, self._ask(template, hiding, quietly=True)):
                    yield found
        for view in (overload_types.as_element, overload_types.as_array_or_scalar):
            yield from (self._ask(template, view) for template in self.templates)

    def _ask(
        self, template: Any, of_tile: TypeOfTile, quietly: bool = False
    ) -> FunctionType | None:
        if not hasattr(template, "_overload_func"):  # It is lowered to LLVM by hand.
            raise only_for_threads(self.function)
        for literal in (template.prefer_literal, not template.prefer_literal):
            given: Types = self.types(of_tile, literal)
            try:
                found = template._overload_func(*given.args, **dict(given.kwargs))
            except Exception as error:
                is_first = not (quietly or self.reason)
                self.reason += f"One raised {type(error).__name__}: {error}" * is_first
                continue
            if isinstance(found, FunctionType):
                return found
            if found is not None:  # It comes with a signature, to which Numba casts.
                raise only_for_threads(self.function)
        return None


def _are_alike(one: FunctionType, other: FunctionType | None) -> bool:
    """Whether they have the same code and captures, but for the types that they were made for."""

    def captures(function: FunctionType) -> list[Any]:
        values = [cell.cell_contents for cell in function.__closure__ or ()]
        kept = [value for value in values if not overload_types.is_numba_type(value)]
        return [getattr(value, "__code__", None) or repr(value) for value in kept]

    return other is not None and one.__code__ is other.__code__ and captures(one) == captures(other)
