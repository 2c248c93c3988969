"""The arguments of a derived kernel, in which an array may come with its gradient."""

from collections.abc import Hashable, Sequence
from typing import Any

from ..errors import TileTypeError, TileValueError
from ..language.annotations import ArrayAnnotation
from ..language.dtypes import bfloat16, float16, float32, float64
from ..layout.registers import VECTOR_BYTES
from .binding import Arguments, as_floats
from .dual import Dual
from .foreign_arrays import ArrayView, overlapping_runs
from .parameters import Expectation, Parameters

_GRADIENT_DTYPES = (float16, bfloat16, float32, float64)


class DualArguments(Arguments):
    """Its signature is that of the forward launch.

    `leaves` has the value of each of the IR's parameters: a number, an array or a list of arrays.
    `gradients` has the same for their gradients, by position, each with its `accumulate`.
    """

    def __init__(self, parameters: Parameters, args: Sequence[Any], stream: int = 0) -> None:
        self.leaves: list[Any] = []
        self.gradients: dict[int, tuple[Any, bool]] = {}
        super().__init__(parameters, args, stream)
        for gradient, _ in self.gradients.values():
            self.arrays += gradient if isinstance(gradient, list) else [gradient]

    @property
    def every_value(self) -> list[Any]:
        return [*self.leaves, *(gradient for gradient, _ in self.gradients.values())]

    def outline(self) -> Hashable:
        """All that decides a launch's steps, but for its integers."""
        layouts = tuple((each.address % VECTOR_BYTES, *each[1:4]) for each in self.arrays)
        arrays = [array for array in self.arrays if all(array.shape)]
        overlaps = frozenset(
            (run[0], other, arrays[other].address - arrays[run[0]].address)
            for run in overlapping_runs([array.byte_range for array in arrays])
            for other in run[1:]
        )
        duals = tuple((position, pair[1]) for position, pair in self.gradients.items())
        return self.signature, layouts, overlaps, tuple(map(len, self.sources)), duals

    def _take(self, value: Any, expected: Expectation) -> Any:
        if not isinstance(value, Dual):
            return super()._take(value, expected)
        if expected.constant:
            raise TileTypeError("A parameter that is annotated as Constant can't be a Dual")
        array, gradient = self._views(value)
        if array.dtype.is_complex:
            # The kernel finds both arrays' parts in one way, so they must be paired alike.
            may_fold = as_floats(array)[1] == as_floats(gradient)[1]
            taken = self._take_complex_array(array, expected.array, may_fold)
            gradient, _ = as_floats(gradient, may_fold)
        else:
            taken = self._take_array(array, expected.array)
        self.gradients[len(self.leaves) - 1] = gradient, bool(value.accumulate)
        return taken

    def _views(self, dual: Dual) -> tuple[ArrayView, ArrayView]:
        array, gradient = (self._view(each, self.stream) for each in (dual.array, dual.gradient))
        if array is None or gradient is None:
            kinds = f"{type(dual.array).__name__} and {type(dual.gradient).__name__}"
            raise TileTypeError(
                f"A Dual holds two arrays, not {kinds}. To differentiate a number, put it in an"
                " array. For a list or a tuple of arrays, make a Dual of each."
            )
        if not array.dtype.part.is_float:
            raise TileTypeError(f"An array of {array.dtype} has no gradient. Pass it without Dual.")
        is_alike = gradient.dtype.is_complex == array.dtype.is_complex
        if gradient.dtype.part not in _GRADIENT_DTYPES or not is_alike:
            raise TileTypeError(
                f"An array of {array.dtype} can't have a gradient of {gradient.dtype}"
            )
        if gradient.shape != array.shape:
            raise TileValueError(
                f"The array has the shape {array.shape}, but its gradient has {gradient.shape}"
            )
        return array, gradient

    def _take_array(self, array: ArrayView, annotation: ArrayAnnotation, grain: int = 1) -> Any:
        self.leaves.append(array)
        return super()._take_array(array, annotation, grain)

    def _take_scalar(self, value: int | float, expected: Expectation) -> Any:
        self.leaves.append(value)
        return super()._take_scalar(value, expected)

    def _take_list(self, items: list[Any], annotation: ArrayAnnotation) -> Any:
        duals = [item for item in items if isinstance(item, Dual)]
        if duals:
            arrays, gradients = zip(*map(self._views, duals))
            kinds = {(view.dtype, dual.accumulate) for view, dual in zip(gradients, duals)}
            if len(duals) < len(items) or len(kinds) > 1:
                raise TileTypeError(
                    "If one array of a list is a Dual, all must be, with gradients of one dtype and"
                    " the same `accumulate`. A tuple may mix them."
                )
            self.gradients[len(self.leaves)] = list(gradients), bool(duals[0].accumulate)
            items = list(arrays)
        taken = super()._take_list(items, annotation)
        self.leaves.append(self.sources[-1])
        return taken
