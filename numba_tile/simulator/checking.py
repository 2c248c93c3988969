"""Runs the compiler's front end on a kernel, so that the simulator refuses what the compiler does.

The simulator follows one path through a kernel, and the front end reads them all. The IR that the
front end builds is thrown away. The rest of the simulator assumes a valid kernel.

Only Numba knows the dtype that a device function returns, so the check guesses it by calling the
function on ones. A branch that ones do not take can widen the real dtype, so a kernel is refused
only if it also fails with wider results.
"""

import contextlib
import inspect
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ..errors import TileError, TileSyntaxError, TileTypeError
from ..frontend import static
from ..frontend.specialise import Parameter, is_tile_code, specialise
from ..frontend.trees import map_leaves
from ..frontend.widening import Conversions
from ..ir.program import Program
from ..ir.queries import axes_read
from ..language.core.base import Operation, TileSpec
from ..language.core.threads import Simt, ThreadCode
from ..language.dtypes import find_dtype, float64
from ..language.lists import ArrayList
from ..language.machine import setting
from ..language.values import Array, Tile
from ..limits import deep_recursion
from .device_functions import DeviceFunctions
from .static_results import StaticResults
from .thread_code import call_on_elements

_MOST_TRIAL_ITERATIONS = 10_000
_NUMBA_DTYPES = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"]
_NUMBA_DTYPES += [np.dtype(f"f{size}") for size in (2, 4, 8)]


class _UnknownType(BaseException):
    """Ends the check early. The front end would report an `Exception` as its own bug."""


class Findings(NamedTuple):
    static_results: StaticResults
    axes_read: set[int]  # the axes of the grid whose `bid` some path may read
    conversions: Conversions


def check(function: FunctionType, args: Sequence[Any]) -> Findings:
    """Raises the compiler's error, if it has one for arguments of these types.

    A widening that changes the error may have cured one of several, so the search goes on from it.
    """
    stand_ins = [map_leaves(arg, _stand_in) for arg in args]
    attempts = [_Guesses({})]
    errors: dict[tuple[str, int], TileError] = {}
    for guesses in attempts:
        try:
            return _run_front_end(function, stand_ins, guesses)
        except TileError as error:
            # The same complaint about other dtypes is no progress, unless more maps came before it.
            complaint = re.sub(r"bool_|u?int\d+|float\d+", "", str(error))
            if errors.setdefault((complaint, len(guesses.made)), error) is error:
                attempts += guesses.wider()
    raise next(iter(errors.values()))


def read_program(function: FunctionType, args: Sequence[Any]) -> Program:
    """The IR for `Parameter`s and constants, which is what a kernel is differentiated as."""
    try:
        with deep_recursion():
            return specialise(function, args, _Guesses({}).prepare, allow_breakpoints=True)
    except _UnknownType:
        raise TileTypeError(
            f"The simulator can't differentiate {function.__name__}(), because it can't tell what"
            " one of its device functions returns. Use the emulator."
        ) from None


def can_inline(function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return is_tile_code(function, args, kwargs, _Guesses({}).prepare)


def _run_front_end(function: FunctionType, args: list[Any], guesses: "_Guesses") -> Findings:
    results, axes = StaticResults(), {0, 1, 2}
    conversions: Conversions = {}
    with (
        deep_recursion(),
        setting(static.interceptor, results.record),
        contextlib.suppress(_UnknownType),
    ):
        program = specialise(
            function, args, guesses.prepare, allow_breakpoints=True, conversions=conversions
        )
        axes = axes_read(program)
    return Findings(results, axes, conversions)


def _stand_in(leaf: Any) -> Any:
    if isinstance(leaf, Array | ArrayList):
        return Parameter("", leaf.spec, leaf.static_shape, leaf.static_strides)
    if not isinstance(leaf, Tile) or leaf.constant is not None:
        return leaf
    if leaf.unrounded:
        return Parameter("", TileSpec(float64), is_python_float=True)
    return Parameter("", leaf.spec)


class _Guesses:
    """Prepares device functions for the front end.

    A guess is the dtype of one result of one function, for one list of operand dtypes.
    """

    def __init__(self, widened: dict[Hashable, np.dtype]) -> None:
        self._widened = widened
        self.made: dict[Hashable, np.dtype] = {}
        # The user must not see these calls, and a `while` loop may never end on ones.
        silent = dict.fromkeys(("print", "breakpoint"), lambda *args, **kwargs: None)
        self._functions = DeviceFunctions(silent | {"<start_iteration>": self._count_iteration})

    def wider(self) -> Iterator["_Guesses"]:
        """Each way to widen one of the guesses."""
        for key, dtype in self.made.items():
            for wider in _NUMBA_DTYPES:
                if wider != dtype and np.can_cast(dtype, wider):
                    yield _Guesses(self._widened | {key: wider})

    def prepare(self, kind: type[Operation], original: Any, specs: Sequence[Any]) -> ThreadCode:
        try:
            function = self._functions.for_elements(original)
        except TileSyntaxError:  # It has no source, which Numba does not need.
            raise _UnknownType from None
        try:
            inspect.signature(function).bind(*specs)
        except TypeError as error:
            raise TileTypeError(f"{function.__name__}(): {error}") from None
        if kind is Simt:
            return ThreadCode(function)
        self._iterations = itertools.count()
        try:
            ones = [np.ones((), spec.dtype.numpy) for spec in specs]
            results, is_tuple = call_on_elements(function, ones)
        except TileTypeError:
            raise
        except Exception:
            raise _UnknownType from None
        keys = [(original, *(x.dtype for x in specs), index) for index in range(len(results))]
        self.made |= {key: self._widened.get(key, x.dtype) for key, x in zip(keys, results)}
        dtypes: Any = tuple(find_dtype(self.made[key]) for key in keys)
        return ThreadCode(function, dtypes if is_tuple else dtypes[0])

    def _count_iteration(self) -> bool:
        if next(self._iterations) > _MOST_TRIAL_ITERATIONS:
            raise _UnknownType
        return True
