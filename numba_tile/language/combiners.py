"""Records the function of a reduction or scan, by calling it once on stand-in scalars."""

from collections.abc import Sequence
from typing import Any

from ..errors import TileSyntaxError, TileTypeError
from .casts import cast, cast_implicitly
from .core.base import BundleSpec, Operation, Spec, TileSpec
from .core.collective import Combiner, Combining, Field, Step
from .core.elementwise import Elementwise, Select
from .core.numbers import Bitcast, Cast
from .core.threads import Map, is_thread_code
from .core.views import Broadcast, Permute, Reshape
from .dtypes import DType
from .machine import Machine, current_machine, running_on
from .markers import Surrogate
from .shapes import reshape
from .values import Tile, Value, describe, literal_of

_ON_SCALARS = Elementwise | Select | Cast | Bitcast | Map | Field | Surrogate


class Node:
    """A scalar inside the function: a parameter, or the result of `operation`."""

    def __init__(
        self, dtype: DType, operation: Operation | None = None, operands: Sequence[Any] = ()
    ) -> None:
        self.dtype, self.operation, self.operands = dtype, operation, operands


class CombinerRecorder:
    """A machine that keeps what depends on the parameters, and leaves the rest to the kernel."""

    def __init__(self, kind: str, outer: Machine) -> None:
        self.kind = kind
        self.outer = outer
        self.steps: list[Node] = []
        self.captures: dict[Any, Tile] = {}

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.outer.call(function, *args, **kwargs)

    def prepare(self, kind: type[Operation], function: Any, operands: Sequence[Value]) -> Any:
        return self.outer.prepare(kind, function, operands)

    def can_inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        return self.outer.can_inline(function, args, kwargs)

    def warn(self, message: str) -> None:
        self.outer.warn(message)

    def perform(self, operation: Operation, operands: Sequence[Value], result: Spec | None) -> Any:
        if not operation.is_pure:
            raise TileSyntaxError(
                f"Operations with memory effects are not supported inside {self.kind} body"
            )
        if isinstance(operation, Combining):
            raise TileSyntaxError("Nested scan/reduction is not supported")
        if not any(isinstance(operand.handle, Node) for operand in operands):
            return self.outer.perform(operation, operands, result)
        if not isinstance(result, TileSpec | BundleSpec) or result.size > 1:
            raise TileTypeError(f"The function of a {self.kind} can only work on scalars")
        if isinstance(operation, Reshape | Broadcast | Permute):
            return operands[0].handle
        if not isinstance(operation, _ON_SCALARS):
            raise TileSyntaxError(f"{operation.name}() is not supported inside {self.kind} body")
        dtype = result.dtype if isinstance(result, TileSpec) else result.dtypes[0]
        self.steps.append(Node(dtype, operation, [self.source(x) for x in operands]))
        return self.steps[-1]

    def source(self, tile: Any) -> Any:
        """The node, or the capture, that stands for `tile`."""
        if isinstance(tile, Tile) and tile.constant is not None:
            self.steps.append(Node(tile.dtype, literal_of(tile)))
            return self.steps[-1]
        if not isinstance(tile.handle, Node):
            self.captures[tile.handle] = tile
        return tile.handle

    def remove_dead_nodes(self, results: Sequence[Any]) -> None:
        """Dead code elimination does not look inside a combiner."""
        needed = set(results)
        for step in reversed(self.steps):
            if step in needed:
                needed.update(step.operands)
        self.steps = [step for step in self.steps if step in needed]
        self.captures = {key: tile for key, tile in self.captures.items() if key in needed}


def record(kind: str, function: Any, dtypes: Sequence[DType]) -> tuple[Combiner, list[Tile]]:
    """The combiner for `function`, and the kernel's scalars that it uses."""
    recorder = CombinerRecorder(kind, current_machine())
    parameters = [Node(dtype) for dtype in (*dtypes, *dtypes)]
    with running_on(recorder):
        returned = recorder.call(function, *(Tile(TileSpec(p.dtype), p) for p in parameters))
        checked = _check_results(returned, dtypes, is_thread_code(function))
        results = [recorder.source(tile) for tile in checked]
    recorder.remove_dead_nodes(results)
    captures = [reshape(tile, ()) for tile in recorder.captures.values()]
    values = [*parameters, *recorder.captures, *recorder.steps]
    number = {value: index for index, value in enumerate(values)}
    steps = [
        Step(node.operation, tuple(number[x] for x in node.operands), node.dtype)
        for node in recorder.steps
        if node.operation
    ]
    inputs = (*dtypes, *dtypes, *(tile.dtype for tile in captures))
    return Combiner(inputs, tuple(steps), tuple(number[x] for x in results)), captures


def _check_results(returned: Any, dtypes: Sequence[DType], from_threads: bool) -> list[Tile]:
    values = returned if isinstance(returned, tuple) else (returned,)
    if len(values) != len(dtypes) or any(getattr(value, "shape", ()) for value in values):
        raise TileTypeError(f"`func` must return {len(dtypes)} scalar(s), not {describe(returned)}")
    if from_threads:  # Numba widens what it computes with.
        return [cast(value, dtype) for value, dtype in zip(values, dtypes)]
    return [cast_implicitly(value, dtype, "func") for value, dtype in zip(values, dtypes)]
