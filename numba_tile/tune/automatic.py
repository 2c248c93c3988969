"""`autotune`: a kernel that picks its own constants and hints, once for each shape."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..arguments.binding import Arguments
from ..compiler.hints import KernelHints
from ..errors import TileTypeError, TileValueError
from ..frontend.trees import within_limits
from ..runtime.kernel import find_by_name
from ..runtime.kernel import kernel as Kernel
from ..runtime.launch import device_for
from ..runtime.subscripts import Launchable
from ..runtime.variants import KernelFamily
from . import saved
from .problems import describe_problem, outline
from .search import TuningResult, describe_failure
from .trials import Candidate, Config, time_candidates


def autotune(
    configs: Iterable[Config] = ({},),
    /,
    *,
    key: Callable[..., Any] | None = None,
    file: str | os.PathLike[str] | None = None,
    **choices: Iterable[Any],
) -> Callable[[Kernel], TunedKernel]:
    """Goes above `@kernel`, and picks the fastest configuration for each shape and dtype.

    A configuration is a dict of constant parameters and hints. Give a list of them, or the values
    of each name, as in `autotune(TM=(64, 128), occupancy=(1, 2))`, or both: every combination is
    tried. A launch leaves out the tuned arguments, and its grid may be a function of the
    configuration. The trial runs write only to copies of the arrays.

    `key` takes a launch's arguments, and returns numbers or strings that stand in for the shapes.
    With `file`, the choices are kept there as JSON, and later processes need no trials.
    """
    if not isinstance(configs, Iterable) or isinstance(configs, Mapping | Kernel):
        raise TileTypeError("autotune() takes a list of dicts, or choices such as TILE=(64, 128)")
    if key is not None and not callable(key):
        raise TileTypeError(f"`key` must be a function of the launch's arguments, got {key!r}")
    every = _combinations(list(configs), choices)
    path = None if file is None else Path(file).expanduser().resolve()
    return lambda kernel: TunedKernel(kernel, every, key, path)


def _combinations(configs: list[Config], choices: dict[str, Any]) -> list[Config]:
    for config in configs:
        if not isinstance(config, Mapping):
            raise TileTypeError(f"A configuration must be a dict, got {config!r}")
        if twice := config.keys() & choices.keys():
            raise TileValueError(f"`{min(twice)}` is in a configuration, and has choices too")
    for name, values in choices.items():
        if not isinstance(values, Iterable) or isinstance(values, str):
            raise TileTypeError(f"Expected a list of values for `{name}`, got {values!r}")
    every: list[Config] = [
        {**config, **dict(zip(choices, values))}
        for config, *values in itertools.product(configs, *choices.values())
    ]
    for config in every:
        for value in config.values():
            within_limits(value)
    if not any(every):
        raise TileValueError("autotune() has no configuration to try")
    return every


class TunedKernel(KernelFamily, Launchable):
    """What `autotune` makes. Start it with `launch`.

    `kernel` is the plain kernel, whose `explain` and `compile` take the tuned arguments too.
    `results` has a `TuningResult` for each search that this process has run, by a description of
    the arguments.
    """

    def __init__(
        self,
        kernel: Kernel,
        configs: list[Config],
        key: Callable[..., Any] | None,
        file: Path | None,
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TileTypeError("@autotune must go above @kernel")
        functools.update_wrapper(self, kernel._function, updated=())
        self.kernel = kernel
        self.results: dict[str, TuningResult[Config]] = {}
        self._key, self._file = key, file
        self._name = kernel._function.__qualname__
        tuned = _tuned_parameters(kernel, configs)
        self._candidates = [Candidate(kernel, config) for config in configs]
        self._given = kernel._parameters.without(tuned)
        self._chosen: dict[Any, Candidate] = {}
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<tuned tile kernel {self._name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        if find_by_name(self.kernel._function) is self:
            return self._name
        configs = [candidate.config for candidate in self._candidates]
        return TunedKernel, (self.kernel, configs, self._key, self._file)

    def _select(
        self, stream: int, grid: Any, args: Any, passed: Any = None
    ) -> tuple[Any, Kernel, tuple[Any, ...]]:
        args = self._given.complete(args)
        sizes = self._key(*args) if self._key else None
        problem = sizes, outline(args, self._given.expectations, shapes=not self._key)
        try:
            chosen = self._chosen[problem]
        except (KeyError, TypeError):
            chosen = self._choose(problem, stream, grid, args)
        args = args if passed is None else self._given.complete(passed)
        return chosen.grid(grid), chosen.kernel, chosen.arguments(args)

    def _choose(self, problem: Any, stream: int, grid: Any, args: Any) -> Candidate:
        arguments = Arguments(self._given, args, stream)
        device = device_for(arguments)
        text = describe_problem(self._given.names, *problem)
        entry = saved.Entry(self._name, device.name if device else "CPU", text)
        with self._lock:
            if problem not in self._chosen:
                recalled = self._recall(entry, args, stream)
                self._chosen[problem] = recalled or self._tune(entry, grid, args, arguments)
            return self._chosen[problem]

    def _recall(self, entry: saved.Entry, args: Any, stream: int) -> Candidate | None:
        """The kernel may have been edited since a choice was saved, and now refuse it."""
        config = saved.read(self._file).get(entry) if self._file else None
        alike = [each for each in self._candidates if saved.as_json(each.config) == config]
        return alike[0] if alike and alike[0].compiles(args, stream) else None

    def _tune(self, entry: saved.Entry, grid: Any, args: Any, arguments: Arguments) -> Candidate:
        result = time_candidates(self._candidates, grid, args, arguments)
        self.results[entry.arguments] = result
        if result.failures:
            title = f"Tuning {self._name}() skipped {len(result.failures)} of its configurations:"
            lines = [title, *map(describe_failure, result.failures)]
            warnings.warn("\n".join(lines), RuntimeWarning, stacklevel=5)
        if self._file:
            saved.add(self._file, entry, result.best.config)
        return next(each for each in self._candidates if each.config is result.best.config)


def _tuned_parameters(kernel: Kernel, configs: list[Config]) -> set[str]:
    names, hints = kernel._parameters.names, list(vars(KernelHints()))
    tuned = set(configs[0]) & set(names)
    for config in configs:
        if unknown := [name for name in config if name not in names + hints]:
            raise TileTypeError(
                f"`{unknown[0]}` is neither a parameter ({', '.join(names)})"
                f" nor a hint ({', '.join(hints)})"
            )
        if uneven := tuned ^ (set(config) & set(names)):
            raise TileValueError(f"Only some of the configurations set `{min(uneven)}`")
    return tuned
