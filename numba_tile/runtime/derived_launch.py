"""One launch of a derived kernel: chooses a plan, finds temporary arrays, and runs the steps."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..arguments.duals import DualArguments
from ..arguments.foreign_arrays import ArrayView
from ..compiler.resources import warn_of_spills
from ..errors import TileValueError
from ..limits import GRID_LIMITS
from ..target import Target
from ..transforms.autodiff.derive import Request
from ..transforms.autodiff.host_values import Sizes
from ..transforms.autodiff.plan import (
    GRID_SIZES,
    HAS_MEMORY,
    IS_ELECTING,
    Clear,
    Gradient,
    Launch,
    Plan,
    Transfer,
    gradient_name,
)
from . import whole_arrays
from .derivations import Derivations
from .gradient_memory import (
    bytes_of,
    check_overlaps,
    check_raw_strides,
    lay_out,
    overlapping_pairs,
    views_in,
)
from .launch import device_for, executable_for, grid_sizes, ordered_with_array_streams, run_on_gpu
from .scratch import Scratch
from .switches import is_simulating

if TYPE_CHECKING:
    from ..compiler.kernel import CompiledKernel
    from ..explain import Explanation

# Past both of these, tapes become checkpoints and nothing is staged. The share is of the arguments.
MOST_OPTIONAL_BYTES, MOST_OPTIONAL_SHARE = 1 << 30, 1
# For each multiprocessor, by whether the kernel has products. Few of those fit at once.
_WORKERS = {True: 2, False: 8}
_WORKERS_ON_A_CPU = 3
_MULTIPROCESSORS_SHOWN = 132  # by `explain`, which has no GPU to ask. An H100 has that many.


class DerivedLaunch:
    """With no `grid`, it can only be compiled and explained."""

    def __init__(self, derivations: Derivations, grid: Any, arguments: DualArguments) -> None:
        self._derivations, self._arguments = derivations, arguments
        self._device = None
        source = self._source = derivations.source(arguments.signature)
        self._values = dict(zip(source.names, arguments.leaves))
        self._duals = {source.names[i]: pair for i, pair in arguments.gradients.items()}
        if not self._duals:
            raise TileValueError(
                f"{derivations.mode}() needs at least one argument that is a ct.Dual"
            )
        self._values |= {gradient_name(name): pair[0] for name, pair in self._duals.items()}
        self._overlaps = overlapping_pairs(self._values)
        self._has_grid = grid is not None
        numbers = {name: getattr(value, "shape", value) for name, value in self._values.items()}
        self._numbers = numbers
        self._sizes = Sizes(grid or (1, 1, 1), numbers, multiprocessors=_MULTIPROCESSORS_SHOWN)
        self._values |= dict(zip(GRID_SIZES, self._sizes.grid))

    def _plan(self) -> Plan:
        axes = self._source.axes_read | {a for a, size in enumerate(self._sizes.grid) if size > 1}
        request = Request(tuple((name, self._gradient(name)) for name in self._duals), axes)
        while True:
            plan = self._derivations.plan(self._source, request)
            if not (failed := self._failed_assumptions(plan) - request.denied):
                return plan
            request = request._replace(denied=request.denied | failed)

    def _failed_assumptions(self, plan: Plan) -> set[str]:
        if not self._has_grid:
            return set()
        failed = {name for name, holds in plan.assumptions.items() if not holds(self._sizes)}
        optional = (self._lay_out(each, plan) for each in plan.buffers if each.is_optional)
        arguments = sum(map(bytes_of, self._arguments.arrays))
        has_memory = sum(map(bytes_of, optional)) <= max(
            MOST_OPTIONAL_BYTES, arguments * MOST_OPTIONAL_SHARE
        )
        return failed if has_memory else failed | {HAS_MEMORY}

    def _gradient(self, name: str) -> Gradient:
        gradient, accumulates = self._duals[name]
        is_shared = any(first == gradient_name(name) for first, _ in self._overlaps)
        return Gradient(views_in(gradient)[0].dtype, accumulates, is_shared)

    def _lay_out(self, buffer: Any, plan: Plan) -> Any:
        launches = [step for step in plan.steps if isinstance(step, Launch) and step.looped_axes]
        workers = max((self._grid(each)[each.looped_axes[0]] for each in launches), default=1)
        return lay_out(buffer, self._values, self._sizes._replace(workers=workers), plan)

    def _grid(self, launch: Launch) -> list[int]:
        grid = list(launch.grid(self._sizes))
        if axes := launch.looped_axes:
            blocks = math.prod(grid[axis] for axis in axes)
            if blocks > GRID_LIMITS[0] // 2:
                raise TileValueError(f"The grid {tuple(grid)} has too many blocks to differentiate")
            grid = [1 if axis in axes else size for axis, size in enumerate(grid)]
            each = _WORKERS[self._derivations.program(launch).has_products]
            workers = self._device.multiprocessors * each if self._device else _WORKERS_ON_A_CPU
            grid[axes[0]] = min(blocks, max(workers // max(math.prod(grid), 1), 1))
        return grid

    def _add_buffers(self, plan: Plan, place: Callable[[ArrayView], ArrayView]) -> None:
        for buffer in plan.buffers:
            laid_out = self._lay_out(buffer, plan)
            placed = list(map(place, views_in(laid_out)))
            self._values[buffer.name] = placed if isinstance(laid_out, list) else placed[0]
            self._numbers[buffer.name] = getattr(laid_out, "shape", None)

    def run(self) -> None:
        self._device, stream = device_for(self._arguments), self._arguments.stream
        count = self._device.multiprocessors if self._device else _WORKERS_ON_A_CPU
        self._sizes = self._sizes._replace(multiprocessors=count)
        plan = self._plan()
        check_overlaps(self._overlaps, plan, self._duals, self._derivations.mode)
        check_raw_strides(self._values, plan, self._duals)
        with contextlib.ExitStack() as stack:
            if self._device:
                stack.enter_context(self._device.current())
                stack.enter_context(ordered_with_array_streams(self._arguments))
            memory = Scratch(stream, stack)

            def place(view: ArrayView) -> ArrayView:
                start = memory.allocate(bytes_of(view), aligned_like=view.byte_range[0] % 256)
                return view._replace(address=start - view.byte_range[0], device=memory.device)

            self._add_buffers(plan, place)
            for step in plan.steps:
                if isinstance(step, Launch):
                    self._launch(step)
                elif isinstance(step, Transfer):
                    pairs = zip(*(views_in(self._values[name]) for name in step[:2]))
                    for source, target in pairs:
                        whole_arrays.transfer(source, target, step.adds, stream)
                elif self._is_needed(step):
                    for array in views_in(self._values[step.array]):
                        whole_arrays.clear(array, step.array, memory, stream)

    def _is_needed(self, step: Clear) -> bool:
        return not (step.unless and step.unless(self._sizes))

    def _launch(self, launch: Launch) -> None:
        program, grid = self._derivations.program(launch), grid_sizes(self._grid(launch))
        if not (all(grid) and all(self._sizes.grid) and launch.program.statements):
            return
        for is_electing in (True, False) if IS_ELECTING in program._parameters.names else (False,):
            arguments = program.bind(
                self._values | {IS_ELECTING: is_electing}, self._arguments.stream
            )
            if is_simulating():
                from ..simulator import run_program

                run_program(launch.program, grid, arguments)
            elif self._device is None:
                executable_for(program, arguments).launch(grid, arguments)
            else:
                run_on_gpu(executable := executable_for(program, arguments), grid, arguments, False)
                executable.launches_from_python += 1
                if executable.launches_from_python == 1:
                    warn_of_spills(program._function, executable.ptxas_log)

    def _compiled(self, plan: Plan, target: Target) -> Iterator[CompiledKernel]:
        self._add_buffers(plan, lambda view: view)
        for launch in (step for step in plan.steps if isinstance(step, Launch)):
            program = self._derivations.program(launch)
            yield program._compile(
                program.bind(self._values | {IS_ELECTING: False}, 0).signature, target
            )

    def compile(self, target: Target) -> list[CompiledKernel]:
        return list(self._compiled(self._plan(), target))

    def explain(self, target: Target) -> Explanation:
        from ..explain import Explanation, reports_on

        plan = self._plan()
        return Explanation(reports_on(plan, list(self._compiled(plan, target))))
