"""Python's operators, subscripts and attributes, on everything that a kernel can hold."""

import ast
import dataclasses
import enum
import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ..errors import TileTypeError, TileValueError
from ..language import arithmetic, checks, reductions
from ..language.casts import as_tile, cast
from ..language.dtypes import DType, bool_, find_dtype, int32
from ..language.lists import ArrayList
from ..language.machine import current_machine
from ..language.matrices import matmul
from ..language.shapes import reshape
from ..language.values import Array, Scalar, Tile, describe, is_number, loosen, numpy_dtype
from ..limits import check_length
from . import overloads
from .snapshots import once, read_attribute
from .trees import from_host, is_record, node_of

Operand = Scalar | complex
_BINARY: dict[type, tuple[str, str, Callable[..., Any]]] = {
    ast.Add: ("+", "add", arithmetic.add),
    ast.Sub: ("-", "sub", arithmetic.sub),
    ast.Mult: ("*", "mul", arithmetic.mul),
    ast.Div: ("/", "truediv", arithmetic.truediv),
    ast.FloorDiv: ("//", "floordiv", arithmetic.floordiv),
    ast.Mod: ("%", "mod", arithmetic.mod),
    ast.Pow: ("**", "pow", arithmetic.pow),
    ast.MatMult: ("@", "matmul", matmul),
    ast.BitAnd: ("&", "and", arithmetic.bitwise_and),
    ast.BitOr: ("|", "or", arithmetic.bitwise_or),
    ast.BitXor: ("^", "xor", arithmetic.bitwise_xor),
    ast.LShift: ("<<", "lshift", arithmetic.bitwise_lshift),
    ast.RShift: (">>", "rshift", arithmetic.bitwise_rshift),
}
_UNARY: dict[type, str] = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_COMPARISONS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
# The functions of the `operator` module that a kernel can call.
FUNCTIONS = [
    *(getattr(operator, f"__{name}__") for _, name, _ in _BINARY.values()),
    *(function for _, function in _COMPARISONS.values()),
    *(operator.neg, operator.invert, operator.abs),
]


def _unsupported(symbol: str, left: Any, right: Any) -> TileTypeError:
    has_array = any(isinstance(operand, Array) for operand in (left, right))
    return TileTypeError(
        f"Unsupported operand types for {symbol}: {describe(left)} and {describe(right)}",
        note="An array, or a view of one, is no tile. Use ct.load() first." * has_array,
    )


def _class_member(value: Any, name: str) -> Any:
    """What a value's class has under this name, if it is a class that a user can have written."""
    kind = type(value)
    if kind is Tile or kind.__module__ == "builtins":
        return None
    if not (isinstance(value, tuple | int | float | str | enum.Enum) or is_record(value)):
        return None
    return once(kind, (name,), lambda: inspect.getattr_static(kind, name, None))


def special_method(value: Any, name: str) -> Any:
    """A method such as `__add__` that the user wrote: not one from `enum` or `dataclass`."""
    method = _class_member(value, f"__{name}__")
    written = isinstance(method, FunctionType) and method.__code__.co_filename != "<string>"
    return method if written and method.__module__ != enum.__name__ else None


def _by_method(left: Any, name: str, right: Any, reflected: str) -> Any:
    """Applies an operand's own method. As in Python, a subclass on the right is asked first."""
    forward, backward = special_method(left, name), special_method(right, reflected)
    is_subclass = type(right) is not type(left) and isinstance(right, type(left))
    overrides = name in _MIRRORED or backward is not special_method(left, reflected)
    if forward and not (backward and is_subclass and overrides):
        return current_machine().call(forward, left, right)
    return current_machine().call(backward, right, left) if backward else NotImplemented


def truth(value: Any) -> bool | Tile:
    """What `if` sees: a constant, or a scalar bool."""
    if method := special_method(value, "bool") or special_method(value, "len"):
        return truth(current_machine().call(method, value))
    if isinstance(value, Array | ArrayList) or (isinstance(value, Tile) and value.spec.size > 1):
        raise TileTypeError(f"Expected a scalar as the condition, got {describe(value)}")
    return loosen(cast(reshape(value, ()), bool_)) if isinstance(value, Tile) else bool(value)


def binary(op: ast.operator, left: Any, right: Any) -> Any:
    symbol, name, function = _BINARY[type(op)]
    if (result := _by_method(left, name, right, f"r{name}")) is not NotImplemented:
        return result
    if isinstance(left, Operand) and isinstance(right, Operand):
        return function(left, right)
    for sequence in (tuple, str):
        if symbol == "+" and isinstance(left, sequence) and isinstance(right, sequence):
            check_length(len(left) + len(right), sequence.__name__)
            return operator.add(left, right)
        kinds = {type(loosen(left)), type(loosen(right))}
        if symbol == "*" and kinds == {sequence, int}:
            items, count = (left, right) if isinstance(left, sequence) else (right, left)
            check_length(len(items) * loosen(count), sequence.__name__)
            return items * loosen(count)
    raise _unsupported(symbol, left, right)


def augmented(op: ast.operator, left: Any, right: Any) -> Any:
    """The new value of `left` after `left += right`, or the like."""
    if method := special_method(left, f"i{_BINARY[type(op)][1]}"):
        return current_machine().call(method, left, right)
    return binary(op, left, right)


def unary(op: ast.unaryop, operand: Any) -> Any:
    if isinstance(op, ast.Not):
        return arithmetic.bitwise_not(truth(operand))
    if method := special_method(operand, _UNARY[type(op)]):
        return current_machine().call(method, operand)
    if not isinstance(operand, Operand):
        raise TileTypeError(f"Unsupported operand type for a unary operator: {describe(operand)}")
    if isinstance(op, ast.UAdd):
        return operand
    return (arithmetic.negative if isinstance(op, ast.USub) else arithmetic.bitwise_not)(operand)


def compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        return _identical(op, left, right) == isinstance(op, ast.Is)
    if isinstance(op, ast.In | ast.NotIn):
        found = _contains(right, left)
        return found if isinstance(op, ast.In) else arithmetic.bitwise_not(found)
    symbol, function = _COMPARISONS[type(op)]
    name = function.__name__
    if (result := _by_method(left, name, right, _MIRRORED[name])) is not NotImplemented:
        return result
    if isinstance(left, Operand) and isinstance(right, Operand):
        return function(left, right)
    if isinstance(left, tuple) and isinstance(right, tuple) and symbol not in ("==", "!="):
        raise TileTypeError(f"Operator '{symbol}' is not supported for tuples")
    if isinstance(left, str) and isinstance(right, str):
        return function(left, right)
    has_elements = any(isinstance(x, Array | Tile) and x.ndim for x in (left, right))
    if symbol not in ("==", "!=") or has_elements:
        raise _unsupported(symbol, left, right)
    same = _equal(left, right, "Comparing tuples is not supported for non-scalar elements")
    return same if symbol == "==" else arithmetic.bitwise_not(same)


def _identical(op: ast.cmpop, left: Any, right: Any) -> bool:
    singletons = (type(None), bool, enum.Enum, DType)
    plain = not any(isinstance(value, Tile) for value in (left, right))
    if left is None or right is None or (plain and isinstance(right, singletons)):
        return left is right
    name = "is" if isinstance(op, ast.Is) else "is not"
    raise TileTypeError(f"Operator '{name}' expects one of the operands to be None")


def _equal(left: Any, right: Any, not_scalar: str) -> Any:
    if (result := _by_method(left, "eq", right, "eq")) is not NotImplemented:
        return truth(result)
    for value in (left, right):
        if isinstance(value, Array | ArrayList):
            raise TileTypeError(
                f"Comparing is not supported for elements of type {describe(value)}"
            )
        if isinstance(value, Tile) and value.shape:
            raise TileTypeError(not_scalar)
    if isinstance(left, Operand) and isinstance(right, Operand):
        return loosen(left == right)
    if isinstance(left, DType) or isinstance(right, DType):  # NumPy's equals its name too.
        left, right = (find_dtype(numpy_dtype(it)) or it for it in (left, right))
    first, second = _compared_parts(left), _compared_parts(right)
    if not (first and second):
        return not any(isinstance(value, Tile) for value in (left, right)) and left == right
    (kind, ours), (other_kind, theirs) = first, second
    same = kind == other_kind and ours.keys() == theirs.keys()
    for key in ours:
        if same is not False:
            same = loosen(same & _equal(ours[key], theirs[key], not_scalar))
    return same


def _compared_parts(value: Any) -> tuple[type, dict[Any, Any]] | None:
    """What Python's `==` looks at in a compound value: its kind, and its parts by name."""
    if isinstance(value, tuple):
        return tuple, dict(enumerate(value))
    if isinstance(value, dict):
        return dict, value
    if is_record(value) and value.__dataclass_params__.eq:
        names = [field.name for field in dataclasses.fields(value) if field.compare]
        return type(value), {name: getattr(value, name) for name in names}
    if node_of(value):
        raise TileTypeError(f"Objects of type {describe(value)} can't be compared in a kernel")
    return None


def _contains(container: Any, item: Any) -> Any:
    if method := special_method(container, "contains"):
        return truth(current_machine().call(method, container, item))
    if isinstance(container, dict) or (isinstance(container, str) and isinstance(item, str)):
        return dict_key(item) in container
    if isinstance(container, Tile) and container.shape and isinstance(item, Operand):
        return reductions.max(cast(container == item, int32)) != 0
    if not isinstance(container, tuple):
        raise _unsupported("in", item, container)
    found = False
    for candidate in container:
        if found is not True:
            found = loosen(found | _equal(item, candidate, "'in' requires scalar operands"))
    return found


def dict_key(key: Any) -> Any:
    if not isinstance(loosen(key), str | int | enum.Enum | DType):
        raise TileTypeError(f"A dict's key must be a constant, not {describe(key)}")
    return loosen(key)


def get_item(owner: Any, index: Any) -> Any:
    if method := special_method(owner, "getitem"):
        return current_machine().call(method, owner, index)
    if isinstance(owner, tuple):
        return _tuple_item(owner, index)
    if isinstance(owner, dict):
        if dict_key(index) not in owner:
            raise TileTypeError(f"Key {dict_key(index)!r} not found in dictionary")
        return owner[dict_key(index)]
    if isinstance(owner, ArrayList):
        return owner[index]
    if isinstance(owner, Scalar | Array):
        return (owner if isinstance(owner, Array) else as_tile(owner))[index]
    raise TileTypeError(f"An object of type {describe(owner)} is not subscriptable")


def _tuple_item(items: tuple[Any, ...], index: Any) -> Any:
    is_slice = isinstance(index, slice)
    for part in (index.start, index.stop, index.step) if is_slice else (index,):
        if part is None and is_slice:
            continue
        whole = checks.is_integer(part) or isinstance(part, bool)
        if not whole or (isinstance(part, Tile) and part.shape):
            raise TileTypeError(f"Tuple indices must be integers or slices, not {describe(part)}")
        if isinstance(loosen(part), Tile):
            raise TileTypeError("Tuple indices must be constant")
    try:
        return items[loosen(index)]
    except (IndexError, ValueError) as error:
        raise TileTypeError(f"Cannot index a tuple of length {len(items)}: {error}") from None


def set_item(owner: Any, index: Any, value: Any) -> None:
    if method := special_method(owner, "setitem"):
        current_machine().call(method, owner, index, value)
    elif isinstance(owner, Array):
        owner[index] = value
    else:
        kind = "Tile" if isinstance(owner, Scalar) else type(owner).__name__.capitalize()
        raise TileTypeError(
            f"{kind}s are immutable: item assignment is not supported",
            note="Make a new tile, with np.where() or ct.insert()." * (kind == "Tile"),
        )


def unpack(targets: Sequence[ast.expr], value: Any) -> tuple[Any, ...]:
    if isinstance(value, Tile) and value.shape:
        check_length(value.shape[0], "tuple")
        value = tuple(value[row] for row in range(value.shape[0]))
    if not isinstance(value, tuple):
        raise TileTypeError(f"Expected a tuple to unpack, got {describe(value)}")
    star = next((i for i, part in enumerate(targets) if isinstance(part, ast.Starred)), None)
    needed = len(targets) - (star is not None)
    if len(value) < needed or (len(value) > needed and star is None):
        amount = "few" if len(value) < needed else "many"
        raise TileValueError(f"Too {amount} values to unpack (expected {needed}, got {len(value)})")
    if star is None:
        return value
    stop = star + len(value) - needed
    return (*value[:star], value[star:stop], *value[stop:])


def dict_get(items: dict[Any, Any], key: Any, default: Any = None) -> Any:
    return items.get(dict_key(key), default)


def get_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, dict) and name == "get":
        return MethodType(dict_get, owner)
    if isinstance(owner, DType) and name in ("kind", "type"):  # as for NumPy's dtypes
        return owner if name == "type" else "f" if owner.is_float else owner.numpy.kind
    if is_number(owner) and not isinstance(owner, enum.Enum):
        # A method gets the number itself, so that `0.1.astype(float64)` is rounded only once.
        method = getattr(Tile, name, None)
        if isinstance(method, FunctionType):
            return MethodType(method, owner)
        owner = as_tile(owner)
    if isinstance(owner, complex) and name not in ("real", "imag"):
        owner = as_tile(owner)
    hidden = isinstance(owner, Tile | Array | ArrayList) and name not in dir(type(owner))
    member = None if name in getattr(owner, "__dict__", ()) else _class_member(owner, name)
    if isinstance(member, property):
        return current_machine().call(member.fget, owner)
    if isinstance(member, FunctionType):
        return MethodType(member, owner)
    if member is not None and not hasattr(member, "__get__"):
        return from_host(member)
    try:
        if not hidden:
            return from_host(read_attribute(owner, name))
    except AttributeError:
        pass
    if isinstance(owner, ModuleType):
        raise TileTypeError(f"Module '{owner.__name__}' has no attribute '{name}'")
    can_be_extended = isinstance(owner, Tile | Array)
    if can_be_extended and (found := overloads.member(owner, name)) is not NotImplemented:
        return found
    raise TileTypeError(f"No attribute '{name}' on an object of type {describe(owner)}")
