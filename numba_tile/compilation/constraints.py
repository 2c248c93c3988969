"""What an exported kernel may assume about each of its arguments."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..arguments.binding import constant_argument, is_record
from ..errors import TileTypeError, TileValueError
from ..language.dtypes import DType, find_dtype, int32, int64
from ..limits import check_nesting

ConstantValue = bool | int | float | str | enum.Enum | DType | None

COMPLEX_REFUSAL = (
    "An exported kernel can't take complex arguments. Pass the parts as floats, and join them"
    " in the kernel with complex(real, imag)."
)


def _normalise(constraint: Any, **fields: Any) -> None:
    for name, value in fields.items():
        object.__setattr__(constraint, name, value)


def _dtype(value: Any) -> DType:
    if (dtype := find_dtype(value)) is None:
        raise TileTypeError(f"Expected a dtype, got {value!r}")
    if dtype.is_complex:
        raise TileTypeError(COMPLEX_REFUSAL)
    return dtype


def _groups(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise TileTypeError(f"alias_groups must be a sequence of strings, got {names!r}")
    return tuple(names)


@dataclass(frozen=True)
class ScalarConstraint:
    """A number of this dtype, which is passed at run time."""

    dtype: DType

    def __post_init__(self) -> None:
        _normalise(self, dtype=_dtype(self.dtype))


@dataclass(frozen=True)
class ArrayConstraint:
    """An array, and the promises that its launcher makes. Each can make the code faster.

    A promise about axes is one value for each, or one for all; None promises nothing. Strides and
    extents count elements, and `base_addr_divisible_by` bytes. `index_dtype` is int32 or int64.
    Arrays may overlap if they share one of their `alias_groups`, and an array may overlap itself
    if it `may_alias_internally`. A kernel that writes to such an array is refused.
    """

    dtype: DType
    ndim: int
    _: KW_ONLY
    index_dtype: DType
    stride_lower_bound_incl: Any
    alias_groups: Sequence[str]
    may_alias_internally: bool
    stride_constant: Any = None
    shape_constant: Any = None
    stride_divisible_by: Any = 1
    shape_divisible_by: Any = 1
    base_addr_divisible_by: int = 1

    def __post_init__(self) -> None:
        if type(self.ndim) is not int or self.ndim < 0:
            raise TileValueError(f"ndim must be an integer from 0 up, got {self.ndim!r}")
        if self.index_dtype not in (int32, int64):
            raise TileValueError(f"index_dtype must be int32 or int64, got {self.index_dtype}")
        _normalise(self, dtype=_dtype(self.dtype), alias_groups=_groups(self.alias_groups))
        _check_divisor("base_addr_divisible_by", self.base_addr_divisible_by)
        self._by_axis("stride_lower_bound_incl")
        for what in ("stride", "shape"):
            pairs = zip(self._by_axis(f"{what}_constant"), self._by_axis(f"{what}_divisible_by"))
            for axis, (constant, divisor) in enumerate(pairs):
                _check_divisor(f"{what}_divisible_by[{axis}]", divisor)
                if constant is not None and constant % divisor:
                    raise TileValueError(
                        f"{what}_constant[{axis}] is {constant}, so not divisible by {divisor}"
                    )

    def _by_axis(self, name: str) -> tuple[Any, ...]:
        given = getattr(self, name)
        values = tuple(given) if isinstance(given, Sequence) else (given,) * self.ndim
        if len(values) != self.ndim:
            raise TileValueError(f"{name} needs a value for each of {self.ndim} axes, got {given}")
        if any(value is not None and type(value) is not int for value in values):
            raise TileTypeError(f"{name} must hold integers, got {given!r}")
        _normalise(self, **{name: values})
        return values


def _check_divisor(name: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise TileValueError(f"{name} must be a positive integer, got {value!r}")


@dataclass(frozen=True)
class ListConstraint:
    """A list of arrays, each of which meets `element`. `alias_groups` are those of its table."""

    element: ArrayConstraint
    _: KW_ONLY
    alias_groups: Sequence[str]
    elements_may_alias: bool

    def __post_init__(self) -> None:
        if not isinstance(self.element, ArrayConstraint):
            raise TileTypeError(f"A list's element must be an ArrayConstraint: {self.element!r}")
        _normalise(self, alias_groups=_groups(self.alias_groups))


@dataclass(frozen=True)
class TupleConstraint:
    """A tuple, with a constraint for each item. If `items` is a named tuple, so is the argument."""

    items: Sequence[Any]

    def __post_init__(self) -> None:
        make = getattr(self.items, "_make", tuple)
        _normalise(self, items=make(_as_constraints(self.items)))


@dataclass(frozen=True)
class DataclassConstraint:
    """An instance of the frozen dataclass `cls`, with a constraint for each field, in order."""

    cls: Any
    fields: Sequence[Any]

    def __post_init__(self) -> None:
        if len(_field_names(self.cls)) != len(self.fields):
            raise TileValueError(f"Expected a constraint for each of {_field_names(self.cls)}")
        _normalise(self, fields=tuple(_as_constraints(self.fields)))

    @staticmethod
    def create(cls: type, /, **fields: Any) -> DataclassConstraint:
        """The same, with the fields given by name."""
        names = _field_names(cls)
        if set(names) != set(fields):
            raise TileValueError(f"Expected a constraint for each of {names}, got {list(fields)}")
        return DataclassConstraint(cls, [fields[name] for name in names])


def _field_names(cls: Any) -> list[str]:
    if not (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
        raise TileTypeError(f"Expected a dataclass, got {cls!r}")
    return [field.name for field in dataclasses.fields(cls)]


@dataclass(frozen=True)
class ConstantConstraint:
    """The value of a parameter that is annotated with `ct.Constant`."""

    value: Any = dataclasses.field(compare=False)
    _key: Any = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.value, complex):
            raise TileTypeError(COMPLEX_REFUSAL)
        constant = constant_argument(self.value)
        _normalise(self, value=constant.value, _key=constant.key)


ParameterConstraint = (
    ScalarConstraint
    | ArrayConstraint
    | ListConstraint
    | TupleConstraint
    | DataclassConstraint
    | ConstantConstraint
)


def _as_constraints(items: Iterable[Any]) -> list[ParameterConstraint]:
    """Checks how deeply the items are nested, before anything recurses into them."""
    level = items = list(items)
    depth = 1
    while level := [part for item in level for part in _held_by(item)]:
        depth += 1
        check_nesting(depth)
    return list(map(as_constraint, items))


def _held_by(item: Any) -> Iterable[Any]:
    if isinstance(item, ParameterConstraint):
        return parts_of(item).values()
    if is_record(item):
        return [getattr(item, name) for name in _field_names(type(item))]
    return item if isinstance(item, tuple) else ()


def as_constraint(value: Any) -> ParameterConstraint:
    """A plain value, tuple or dataclass instance stands for the constraint of its kind."""
    if isinstance(value, ParameterConstraint):
        return value
    if isinstance(value, tuple):
        return TupleConstraint(value)
    if is_record(value):
        kind = type(value)
        return DataclassConstraint(kind, [getattr(value, name) for name in _field_names(kind)])
    return ConstantConstraint(value)


def parts_of(constraint: ParameterConstraint) -> dict[str, ParameterConstraint]:
    """The items of a tuple or the fields of a dataclass, keyed by their names in error messages."""
    if isinstance(constraint, TupleConstraint):
        return {f"item #{position}": item for position, item in enumerate(constraint.items)}
    if isinstance(constraint, DataclassConstraint):
        names = _field_names(constraint.cls)
        return {f"field '{name}'": field for name, field in zip(names, constraint.fields)}
    return {}


def walk(constraints: Any) -> Iterator[ParameterConstraint]:
    """These constraints and all that they hold, in the order of the machine's parameters."""
    for constraint in constraints:
        yield constraint
        if isinstance(constraint, ListConstraint):
            yield constraint.element
        yield from walk(parts_of(constraint).values())
