"""The user's functions, desugared as they are first called."""

import ast
import builtins
import contextlib
import functools
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

from ..frontend import callables, jitted, numba_code
from ..frontend.snapshots import frozen
from ..frontend.trees import from_host
from ..language.core.threads import is_jitted
from ..language.machine import is_builtin
from . import hooks
from .checking import check
from .desugar import desugar
from .device_functions import DeviceFunctions
from .scopes import Host

_MANAGER_CODE = contextlib.contextmanager(lambda: iter(())).__code__


class Functions:
    """The functions of one variant of a kernel. The constructor checks the kernel."""

    def __init__(self, kernel: FunctionType, args: Sequence[Any]) -> None:
        self.static_results, self.axes_read, self.conversions = check(kernel, args)
        self.device_functions = DeviceFunctions()
        self._desugared: dict[FunctionType, FunctionType] = {}

    def prepare(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable:
        """Returns the call for the caller to make, so a debugger sees no frame between the two."""
        if function is builtins.breakpoint:
            return functools.partial(function, *args, **kwargs)
        if isinstance(function, MethodType):
            return self.prepare(function.__func__, [function.__self__, *args], kwargs)
        is_original = _is_tile_code(function) and not hooks.is_desugared(function.__globals__)
        if is_original or is_jitted(function):
            function = jitted.implementation(function, args, kwargs)
        if not _is_tile_code(function):
            return functools.partial(callables.call, function, args, kwargs, self._inline)
        if function.__code__ is not _MANAGER_CODE:
            return functools.partial(self._desugar(function), *args, **kwargs)
        # One result may be used by several `with` statements, so each starts its own generator.
        start = contextlib.contextmanager(self._desugar(function.__wrapped__))
        return lambda: functools.partial(start, *args, **kwargs)

    def _inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.prepare(function, args, kwargs)()

    def _desugar(self, function: FunctionType) -> FunctionType:
        if hooks.is_desugared(function.__globals__):
            return function
        function = frozen(function)
        if function not in self._desugared:
            host = Host(function)
            module = ast.Module([desugar(numba_code.syntax_tree(function), host)], [])
            compiled = compile(module, function.__code__.co_filename, "exec")
            (code,) = (part for part in compiled.co_consts if isinstance(part, CodeType))
            namespace = host.names | {"__builtins__": hooks.BUILTINS, "<host>": host}
            result = FunctionType(code, namespace, None, from_host(function.__defaults__))
            result.__kwdefaults__ = from_host(function.__kwdefaults__)
            self._desugared[function] = result
        return self._desugared[function]


def _is_tile_code(value: Any) -> bool:
    if not isinstance(value, FunctionType):
        return False
    return not (is_builtin(value) or callables.replacement_for(value))
