"""Runs one program in the simulator and as compiled code, and compares all of their memory."""

import contextlib
import linecache
import os
import warnings
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

import numba_tile as ct
from numba_tile import simulator
from numba_tile.arguments.binding import Arguments
from numba_tile.ir.verifier import verify
from numba_tile.passes import pipeline
from numba_tile.passes.schedule import split_functions
from numba_tile.passes.windows import share
from numba_tile.runtime.executable import EmulatedExecutable
from numba_tile.runtime.switches import is_emulating

from . import reach

_FILE = "<random program>"


class Difference(AssertionError):
    pass


def multiprocessors():
    """How many the GPU has, or 0 in the emulator."""
    return 0 if is_emulating() else torch.cuda.get_device_properties(0).multi_processor_count


@contextlib.contextmanager
def loaded(text):
    """The program's globals, with its architecture selected."""
    linecache.cache[_FILE] = len(text), None, text.splitlines(keepends=True), _FILE
    names = {"__name__": "random_program"}
    exec(compile(text, _FILE, "exec"), names)
    hopper = is_emulating() or torch.cuda.get_device_capability() == (9, 0)
    architecture = names["ARCHITECTURE"] if hopper else ""
    # Each program runs once, and one with a planted bug must never come back from the cache.
    with (
        mock.patch.dict(os.environ, NUMBA_TILE_ARCH=architecture, NUMBA_TILE_CACHE_MB="0"),
        mock.patch.object(pipeline, "observers", [verify]),
        # No random program is long enough for parts of the usual size.
        mock.patch.object(
            split_functions, "BRANCHES_IN_A_FUNCTION", names["BRANCHES_IN_A_FUNCTION"]
        ),
        # Nor has any a tile that is too large for a window.
        mock.patch.object(share, "room_for_a_window", return_value=0)
        if names.get("NO_WINDOWS")
        else contextlib.nullcontext(),
        warnings.catch_warnings(action="ignore", category=ct.TileOverflowWarning),
    ):
        yield SimpleNamespace(**names)


def arguments(program, device="cpu"):
    """The bytes of each array's memory, and the kernel's arguments."""
    memories = {
        name: torch.from_numpy(array.memory(seed).view(np.uint8)).to(device, copy=True)
        for seed, (name, array) in enumerate(program.ARRAYS.items())
        if not array.within
    }
    views = [array.view(memories[array.within or name]) for name, array in program.ARRAYS.items()]
    return memories, (program.COUNT, *views, *getattr(program, "SCALARS", ()))


def _simulate(program):
    """The memory that the simulator leaves, and what the same launch reaches when compiled."""
    kernel, grid = program.kernel, (*program.GRID, 1, 1)[:3]
    memories, args = arguments(program)
    with reach.counting_lines(_FILE) as counts:
        simulator.run(kernel._function, grid, args, Arguments(kernel._parameters, args))
    compiled = kernel.compile(*args, target=_target())
    residents = EmulatedExecutable.residents
    if not is_emulating():
        residents = compiled._plan.blocks_per_sm * multiprocessors()
    run = reach.Run(compiled, grid, residents, program.ARRAYS.values(), counts)
    return memories, reach.features(run)


def _target():
    return os.environ["NUMBA_TILE_ARCH"] or "sm_{}{}".format(*torch.cuda.get_device_capability())


def survey(text):
    """What the program reaches, without running the compiled code."""
    with loaded(text) as program:
        return _simulate(program)[1]


def check(text):
    """Returns what the program reaches. Raises if the two runs differ, or if either fails."""
    with loaded(text) as program:
        expected, reached = _simulate(program)
        actual, args = arguments(program, "cpu" if is_emulating() else "cuda")
        ct.launch(None, program.GRID, program.kernel, args)
    for name in expected:
        array, memories = program.ARRAYS[name], (expected[name], actual[name])
        _compare(name, array, *(raw.cpu().numpy().view(array.numpy_dtype) for raw in memories))
    return reached


def _compare(name, array, expected, actual):
    if getattr(ct, array.dtype).is_float:
        with np.errstate(invalid="ignore"):
            agree = np.abs(expected.astype(np.float64) - actual.astype(np.float64)) <= array.bound
    else:
        agree = expected.view(f"u{expected.itemsize}") == actual.view(f"u{actual.itemsize}")
    if not agree.all():
        wrong = np.flatnonzero(~agree)
        raise Difference(
            f"{array.dtype} differs, in {len(wrong)} elements of {name}. At {wrong[:6]}, the"
            f" simulator has {expected[wrong[:6]]} and the compiled kernel has {actual[wrong[:6]]}."
        )
