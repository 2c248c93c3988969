"""What desugared code calls. These are its builtins, under names such as `<binary>`."""

import ast
import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from ..frontend import operators, widening
from ..frontend.snapshots import read_name
from ..frontend.source import unsupported_syntax
from ..frontend.trees import from_host
from ..language import strings
from ..language.values import loosen
from . import paths, scopes


def is_desugared(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a desugared function."""
    return namespace.get("__builtins__") is BUILTINS


def _prepare(function: Any, args: Sequence[Any], *groups: dict[str, Any]) -> Callable:
    kwargs = {name: value for group in groups for name, value in group.items()}
    return paths.current_block().functions.prepare(function, args, kwargs)


def _unsupported(node: ast.AST) -> NoReturn:
    raise unsupported_syntax(node)


def _widened(value: Any, *place: Any) -> Any:
    return widening.repeat_conversion(paths.current_block().functions.conversions, place, value)


def _operator(name: str) -> Any:
    return getattr(ast, name)()


_HOOKS: dict[str, Callable[..., Any]] = {
    "attribute": operators.get_attribute,
    "augmented": lambda op, *pair: operators.augmented(_operator(op), *pair),
    "binary": lambda op, *pair: operators.binary(_operator(op), *pair),
    "compare": lambda op, *pair: operators.compare(_operator(op), *pair),
    "field": strings.Interpolation,
    "from_host": from_host,
    "get_item": operators.get_item,
    "holds": paths.holds,
    "join_pieces": strings.join_pieces,
    "joined": paths.joined,
    "key": operators.dict_key,
    "loop": paths.Loop,
    "prepare": _prepare,
    "read_host": lambda host, name: from_host(read_name(host.function, name)),
    "scope": scopes.Scope,
    "set_item": lambda value, owner, i: operators.set_item(owner, i, value),
    "slice": lambda *parts: slice(*map(loosen, parts)),
    "truth": operators.truth,
    "tuple": tuple,
    "types": widening.types_of,
    "unary": lambda op, operand: operators.unary(_operator(op), operand),
    "unpack": operators.unpack,
    "unsupported": _unsupported,
    "widened": _widened,
}
BUILTINS = vars(builtins) | {f"<{name}>": hook for name, hook in _HOOKS.items()}
