"""What a kernel can call. The API's functions run as Python, and the user's are inlined."""

import dataclasses
import enum
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

from ..errors import TileTypeError, TileValueError
from ..language import mixing
from ..language.core.threads import is_device_function, is_intrinsic, is_thread_code, is_vectorised
from ..language.dtypes import DType
from ..language.machine import current_machine, is_builtin
from ..language.values import Tile, describe, loosen
from . import jitted, overloads
from .frames import Closure
from .packages import package_of
from .python_builtins import replacement_for
from .trees import check_record_type, from_host, is_record, make_record, within_limits

# What calls a function that is written in tile code. The compiler and the simulator each have one.
Inline = Callable[[Any, Sequence[Any], dict[str, Any]], Any]


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any], inline: Inline) -> Any:
    if inspect.isroutine(function) and is_vectorised(getattr(function, "__self__", None)):
        raise TileTypeError(
            f"{function.__name__}() of a vectorised function is not supported on tiles",
            note="Use ct.reduce() or ct.scan(), or call it on tiles that broadcast.",
        )
    if isinstance(function, MethodType):
        return call(function.__func__, [function.__self__, *args], kwargs, inline)
    if replacement := replacement_for(function):
        return _call_python(replacement, args, kwargs)
    if isinstance(function, DType) or (isinstance(function, FunctionType) and is_builtin(function)):
        return _call_python(function, args, kwargs)
    if isinstance(function, Closure):
        return inline(function, args, kwargs)
    if is_device_function(function) or is_intrinsic(function):
        return _call_python(mixing.map, [function, *args], kwargs)
    if isinstance(function, FunctionType) or is_thread_code(function) or _is_overloaded(function):
        chosen = jitted.implementation(function, args, kwargs)
        return (_call_python if is_builtin(chosen) else inline)(chosen, args, kwargs)
    if isinstance(function, type):
        return _construct(function, args, kwargs)
    if is_record(function) and callable(function):
        return call(type(function).__call__, [function, *args], kwargs, inline)
    raise TileTypeError(f"Cannot call an object of type {describe(function)}")


def _is_overloaded(function: Any) -> bool:
    """Of classes, only NumPy's can be, such as `np.finfo`."""
    if isinstance(function, type):
        return package_of(function) == "numpy"
    return inspect.isbuiltin(function) or overloads.is_library_function(function)


def _call_python(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        # With no frame below this one, it was the call itself that Python refused.
        if error.__traceback__ and error.__traceback__.tb_next is None:
            raise TileTypeError(str(error)) from None
        raise


def bind(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TileTypeError(f"{name}(): {error}") from None
    bound.apply_defaults()
    return {name: within_limits(value) for name, value in bound.arguments.items()}


def _construct(kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if issubclass(kind, enum.Enum):
        return _enum_member(kind, *bind(kind.__name__, _ONE_VALUE, args, kwargs).values())
    if overloads.is_from_numba(kind):
        raise overloads.only_for_threads(kind)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _call_python(kind, args, kwargs)
    if not dataclasses.is_dataclass(kind):
        raise TileTypeError(
            f'Creating instances of type "{kind.__name__}" is not supported in device code'
        )
    assert isinstance(kind, type)
    _check_constructor(kind)
    fields = bind(kind.__name__, inspect.signature(kind), args, kwargs)
    record = from_host(make_record(kind, fields))
    if hasattr(kind, "__post_init__"):
        current_machine().call(kind.__post_init__, record)
    return record


_ONE_VALUE = inspect.signature(lambda value: None)


def _enum_member(kind: type[enum.Enum], value: Any) -> enum.Enum:
    if isinstance(loosen(value), Tile):
        raise TileTypeError(f"{kind.__name__}() needs a constant")
    try:
        return kind(loosen(value))
    except ValueError as error:
        raise TileValueError(str(error)) from None


def _check_constructor(kind: Any) -> None:
    check_record_type(kind)
    if kind.__new__ is not object.__new__:
        raise TileTypeError("Dataclasses with custom __new__ are not supported")
    # A generated __init__ is compiled from text, so it has no file.
    code = getattr(vars(kind).get("__init__"), "__code__", None)
    if code is None or not code.co_filename.startswith("<string>"):
        raise TileTypeError(
            "Dataclass instance creation is only supported for dataclasses"
            " with a default generated __init__() method"
        )
    for field in dataclasses.fields(kind):
        if not field.init:
            raise TileTypeError("Dataclasses with init=False fields are not supported")
        if field.default_factory is not dataclasses.MISSING:
            raise TileTypeError("Dataclasses with default_factory fields are not supported")
