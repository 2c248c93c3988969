"""Works out a derived launch: chooses a plan, lays out temporary arrays, and prepares each step."""

from __future__ import annotations

import warnings
from collections import UserDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..arguments.binding import Arguments
from ..arguments.dual_binding import DualArguments
from ..arguments.foreign_arrays import CPU, ArrayView
from ..errors import TileValueError
from ..target import Target
from ..transforms.autodiff.analysis.host_values import Sizes
from ..transforms.autodiff.derivation import Request
from ..transforms.autodiff.plan import (
    GRID_SIZES,
    Gradient,
    Launch,
    Plan,
    Step,
    Transfer,
    gradient_name,
)
from . import whole_arrays
from .derivations import Derivations, source_of
from .gradient_memory import (
    bytes_of,
    check_overlaps,
    check_raw_strides,
    lay_out,
    overlapping_pairs,
    pack,
    views_in,
)
from .launch import grid_sizes
from .replays import Erase, Place, PreparedLaunch, Replay, placed

if TYPE_CHECKING:
    from ..compiler.kernel import CompiledKernel
    from ..explain import Explanation

_WORKERS_ON_A_CPU = 3  # With so few, even a small test repeats their loops.
_MULTIPROCESSORS_SHOWN = 132  # by `explain`, which has no GPU to ask. An H100 has that many.
_PLACEHOLDER_ADDRESS = 1 << 62  # The temporary arrays are here until they are allocated.


class _Watched(UserDict[str, Any]):
    """Remembers which of its keys have been read."""

    def __init__(self, items: dict[str, Any]) -> None:
        super().__init__(items)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)


class DerivedLaunch:
    """One launch of `vjp` or `jvp`. With no `grid` it assumes one that fits, and can't run."""

    def __init__(
        self, derivations: Derivations, grid: Any, arguments: DualArguments, device: Any = None
    ) -> None:
        if not arguments.gradients:
            raise TileValueError(
                f"{derivations.mode}() needs at least one argument that is a ct.Dual"
            )
        self._derivations, self._arguments, self._device = derivations, arguments, device
        self._source = source_of(derivations.kernel, arguments.signature)
        self._duals = {self._source.names[i]: pair for i, pair in arguments.gradients.items()}
        self._names = [*self._source.names, *map(gradient_name, self._duals)]
        self._values = dict(zip(self._names, map(_without_owner, arguments.every_value)))
        self._overlaps = overlapping_pairs(self._values)
        self._numbers = _Watched({name: getattr(x, "shape", x) for name, x in self._values.items()})
        self._numbers.update(zip(GRID_SIZES, grid or (1, 1, 1)))
        given = sum(map(bytes_of, arguments.arrays))
        self._sizes = Sizes(
            grid or (1, 1, 1),
            self._numbers,
            given,
            _MULTIPROCESSORS_SHOWN,
            knows_grid=grid is not None,
        )

    def plan(self) -> Plan:
        """Raises the error, if the kernel can't be differentiated."""
        axes = self._source.axes_read | {a for a, size in enumerate(self._sizes.grid) if size > 1}
        gradients = tuple((name, self._gradient(name)) for name in self._duals)
        overlapping = frozenset(name for name, other in self._overlaps if name == other)
        request = Request(gradients, axes, overlapping)
        return self._derivations.plan(self._source, request, self._sizes)

    def _gradient(self, name: str) -> Gradient:
        gradient, accumulates = self._duals[name]
        is_shared = any(first == gradient_name(name) for first, _ in self._overlaps)
        return Gradient(views_in(gradient)[0].dtype, accumulates, is_shared)

    def _add_buffers(self, plan: Plan) -> tuple[dict[str, Any], int]:
        """Returns the temporary arrays, with addresses within one allocation, and its size."""
        buffers, size = {}, 0
        for buffer in plan.buffers:
            device = self._device.number if self._device else CPU
            buffers[buffer.name], size = pack(
                lay_out(buffer, self._values, self._sizes, plan), size, device
            )
            self._values[buffer.name] = placed(buffers[buffer.name], _PLACEHOLDER_ADDRESS)
            self._numbers[buffer.name] = getattr(buffers[buffer.name], "shape", None)
        return buffers, size

    def prepare(self) -> Replay:
        if self._device:
            self._sizes = self._sizes._replace(multiprocessors=self._device.multiprocessors)
        else:
            few = _WORKERS_ON_A_CPU
            self._sizes = self._sizes._replace(multiprocessors=few, most_workers=few)
        plan = self.plan()
        if plan.written.isdisjoint(self._duals):
            name = self._derivations.kernel._function.__name__
            message = f"No array that {name}() writes is a ct.Dual, so it has no derivative to find"
            warnings.warn(message, stacklevel=4)
        check_overlaps(self._overlaps, plan, self._duals, self._derivations.mode)
        check_raw_strides(self._values, plan, self._duals)
        buffers, size = self._add_buffers(plan)
        steps = [prepared for step in plan.steps for prepared in self._prepared(step)]
        leaves = enumerate(zip(self._names, self._arguments.leaves))
        integers = {
            i: x for i, (name, x) in leaves if name in self._numbers.read and isinstance(x, int)
        }
        return Replay(self._names, integers, buffers, size, steps)

    def _prepared(self, step: Step) -> Iterator[Erase | PreparedLaunch]:
        if isinstance(step, Launch):
            yield from self._launches(step)
        elif isinstance(step, Transfer):
            for source, target in zip(self._items(step.source), self._items(step.target)):
                yield whole_arrays.transfer(source, target, step.adds)
        elif not (step.unless and step.unless(self._sizes)):
            yield from map(whole_arrays.clear, self._items(step.array))

    def _items(self, name: str) -> list[tuple[Place, ArrayView]]:
        arrays = enumerate(views_in(self._values[name]))
        return [(Place(name, item), array) for item, array in arrays if all(array.shape)]

    def _launches(self, launch: Launch) -> Iterator[PreparedLaunch]:
        program, grid = self._derivations.program(launch), grid_sizes(launch.grid(self._sizes))
        names = program._parameters.names
        places = [Place(name) if name in self._values else None for name in names]
        if all(grid) and all(self._sizes.grid) and launch.program.statements:
            yield PreparedLaunch(program, grid, self._args(names), places)

    def _args(self, names: list[str]) -> list[Any]:
        values = self._values | dict(zip(GRID_SIZES, self._sizes.grid))
        return [values[name] for name in names]

    def _compiled(self, plan: Plan, target: Target) -> Iterator[CompiledKernel]:
        self._add_buffers(plan)
        for launch in (step for step in plan.steps if isinstance(step, Launch)):
            parameters = (program := self._derivations.program(launch))._parameters
            yield program._compile(
                Arguments(parameters, self._args(parameters.names)).signature, target
            )

    def compile(self, target: Target) -> list[CompiledKernel]:
        return list(self._compiled(self.plan(), target))

    def explain(self, target: Target) -> Explanation:
        from ..explain import Explanation, reports_on

        plan = self.plan()
        return Explanation(reports_on(plan, list(self._compiled(plan, target))))


def _without_owner(value: Any) -> Any:
    """What is kept for later launches must not keep this one's arrays alive."""
    if isinstance(value, list):
        return list(map(_without_owner, value))
    return ArrayView(*value[:5]) if isinstance(value, ArrayView) else value
