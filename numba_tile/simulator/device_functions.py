"""Rewrites `@cuda.jit` device functions, so that plain Python computes what Numba would."""

import ast
import builtins
import copy
import functools
import math
import sys
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from ..errors import TileUnsupportedFeatureError
from ..frontend.jitted import callable_from_threads, python_function
from ..frontend.overloads import implementation_for_threads, templates_of
from ..frontend.packages import package_of
from ..frontend.source import syntax_tree
from ..language.core.threads import is_intrinsic, is_thread_code
from .expressions import hook, load, placed
from .scopes import Host
from .thread_maths import Libdevice, Math, binary, convert
from .threads import Cuda, start_iteration

_MODULES = {"math": Math(), "numba.cuda": Cuda(), "numba.cuda.libdevice": Libdevice()}
_NOT_THE_USER_S = ("numba", "numpy")


class _Wrapping(np.ndarray):
    """An array whose stores wrap, where NumPy's would raise."""

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, np.asarray(value).astype(self.dtype))


def _undeclared(name: str) -> NoReturn:
    raise TileUnsupportedFeatureError(f"The simulator cannot call the linked function {name}()")


_BUILTINS = vars(builtins) | {
    "<binary>": binary,
    "<convert>": convert,
    "<start_iteration>": start_iteration,
    "<undeclared>": _undeclared,
    "<wrapping>": lambda x: x.view(_Wrapping) if isinstance(x, np.ndarray) else x,
}


class _Rewriter(ast.NodeTransformer):
    def __init__(self, host: Host) -> None:
        self.host = host

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = self.visit(node.left), self.visit(node.right)
        return placed(hook("binary", type(node.op).__name__, *operands), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        value = placed(ast.BinOp(load(node.target.id), node.op, node.value), node)
        return placed(ast.Assign([node.target], self.visit(value)), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = placed(hook("wrapping", node.value), node.value)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = placed(ast.BoolOp(ast.And(), [hook("start_iteration"), node.test]), node.test)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        # In Numba's simulator, `cuda.declare_device` gives None.
        name, code = getattr(node.func, "id", ""), self.host.function.__code__
        if self.host.names.get(name, ...) is None and name not in code.co_varnames:
            return placed(hook("undeclared", name), node)
        is_builtin = name not in self.host.names and name not in code.co_varnames
        if is_builtin and name in ("int", "float"):
            node = placed(hook("convert", node.func, *node.args), node)
        return self.generic_visit(node)


@functools.cache
def _compiled_for_cpu(intrinsic: Any) -> Any:
    """It has only LLVM to run, so Numba compiles a caller."""
    numba = sys.modules["numba"]
    call = numba.njit(lambda args: intrinsic(*args))

    def typed_call(*args: Any) -> Any:
        result = call(args)
        return _as_declared(result, call.overloads[(numba.typeof(args),)].signature.return_type)

    typed_call.__name__ = intrinsic.__name__
    return typed_call


def _as_declared(result: Any, kind: Any) -> Any:
    """Numba hands a number back to Python as an `int` or a `float`, whatever its width."""
    if isinstance(result, tuple):
        return tuple(map(_as_declared, result, kind))
    return np.dtype(kind.name).type(result)


class DeviceFunctions:
    """The device functions of one variant. Each keeps the globals that it had at its first use."""

    def __init__(self, replaced_builtins: Mapping[str, Any] | None = None) -> None:
        self._builtins = _BUILTINS | dict(replaced_builtins or {})
        self._rewritten: dict[Any, FunctionType] = {}

    def rewritten(self, device_function: Any) -> FunctionType:
        if device_function in self._rewritten:
            return self._rewritten[device_function]
        if is_intrinsic(device_function):
            return _compiled_for_cpu(device_function)
        function = python_function(device_function)
        host, node = Host(function), copy.deepcopy(syntax_tree(function))
        tree = ast.Expr(node) if isinstance(node, ast.Lambda) else node
        tree = placed(_Rewriter(host).visit(tree), node)
        vars(node)["decorator_list"] = []
        compiled = compile(ast.Module([tree], []), function.__code__.co_filename, "exec")
        *_, code = (part for part in compiled.co_consts if isinstance(part, CodeType))
        namespace = host.names | {"__builtins__": self._builtins}
        result = FunctionType(code, namespace, None, function.__defaults__)
        self._rewritten[device_function] = result
        for name in host.mentioned() & host.names.keys():
            namespace[name] = self._stand_in(namespace[name])
        return result

    def for_elements(self, function: Any) -> Any:
        """What `map` or `simt` calls in place of the function."""
        return self._stand_in(callable_from_threads(function))

    def _overloaded(self, function: FunctionType) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            chosen = implementation_for_threads(function, args, kwargs)
            return self.rewritten(chosen)(*args, **kwargs)

        return call

    def _stand_in(self, value: Any) -> Any:
        if is_thread_code(value):
            return self.rewritten(value)
        if type(value).__name__ == "FakeCUDAModule":  # A kernel of Numba's is running.
            return _MODULES["numba.cuda"]
        if isinstance(value, ModuleType):
            return _MODULES.get(value.__name__, value)
        is_the_user_s = isinstance(value, FunctionType) and package_of(value) not in _NOT_THE_USER_S
        if is_the_user_s and templates_of(value):
            return self._overloaded(value)
        home = getattr(value, "__module__", None)
        if callable(value) and home in (math.__name__, "numba.cuda.libdevice"):
            return getattr(_MODULES[home], value.__name__)
        return value
