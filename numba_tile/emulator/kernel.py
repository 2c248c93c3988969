"""A kernel that has been compiled for the emulator, and its launch."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ..errors import TileExecutionError, TileValueError
from ..primitives.assembly import F32, F64
from ..primitives.constants import CONSTANT_PREFIX
from ..primitives.copies import TENSOR_MAP_BYTES
from ..primitives.tensor_map import TensorMap
from . import fibers
from .host import MachineCode
from .machine import Launch
from .retarget import Retargeter, add_entry
from .scheduler import run_grid
from .sites import Program
from .thread_code import adopt
from .tma import find_flaw

MAX_THREADS = 1024

# There is one emulated processor, and kernels have its address built in.
_lock = threading.Lock()


def _expose_constants(module: ir.Module) -> dict[str, int]:
    """The size of each constant array, by name. Only an external variable's address can be had."""
    variables = [each for each in module.global_values if each.name.startswith(CONSTANT_PREFIX)]
    for variable in variables:
        variable.linkage = ""
        variable._clear_string_cache()
    return {variable.name: variable.value_type.count for variable in variables}


class EmulatedKernel:
    """The kernel `name` of `module`. The module is rewritten, and of no use afterwards.

    `linked` is the thread code that the lowering gave with it.
    """

    def __init__(
        self,
        module: ir.Module,
        name: str,
        *,
        threads: int,
        shared_bytes: int,
        cluster: int = 1,
        linked: Any = None,
    ) -> None:
        if threads not in range(fibers.LANES, MAX_THREADS + 1, fibers.LANES):
            raise TileValueError(
                f"A block has whole warps and at most {MAX_THREADS} threads,"
                f" so it can't have {threads}"
            )
        kernel = module.get_global(name)
        self._parameter_types = [argument.type for argument in kernel.args]
        self._parameters = np.zeros(len(kernel.args), np.uint64)
        with _lock:
            fibers.install_switch()
            _ = fibers.advance.call  # Numba compiles this now, and not in the middle of a launch.
            others = adopt(module, linked) if linked else []
            retargeter = Retargeter(module, linked.definitions if linked else ())
            retargeter.run()
            entry = add_entry(kernel, self._parameters.ctypes.data)
            constants = _expose_constants(module)
            self._code = MachineCode(str(module), *others)
            starts = map(self._code.address_of_variable, constants)
            self._constants = [(at, at + size) for at, size in zip(starts, constants.values())]
            self._program = Program(
                self._code.address_of(entry), retargeter.sites, threads, shared_bytes, cluster
            )

    def launch(
        self,
        grid: Sequence[int],
        parameters: Sequence[int | float | TensorMap],
        regions: Sequence[tuple[int, int]],
    ) -> None:
        """Runs to the end. Global memory is the `regions`: each a first address, and an end."""
        x, y, z = grid
        if x % self._program.cluster:
            raise TileExecutionError(
                f"A grid {x} blocks wide can't be divided into clusters of {self._program.cluster}"
            )
        # Overflows and NaNs are a kernel's own business, so NumPy must not warn of them.
        with _lock, np.errstate(all="ignore"):
            tensor_maps = self._set_parameters(parameters)
            bounds = np.array([*regions, *self._constants], np.int64).reshape(-1, 2)
            run_grid(Launch(self._program, (x, y, z), bounds, tensor_maps))

    def _set_parameters(self, values: Sequence[int | float | TensorMap]) -> dict[int, TensorMap]:
        if len(values) != len(self._parameters):
            raise TileValueError(f"Expected {len(self._parameters)} parameters, got {len(values)}")
        tensor_maps = {}
        for index, (value, kind) in enumerate(zip(values, self._parameter_types)):
            slot = self._parameters[index : index + 1]
            if isinstance(value, TensorMap):
                if flaw := find_flaw(value):
                    raise TileExecutionError(f"TMA can't use {value}: {flaw}")
                address = TENSOR_MAP_BYTES * (index + 1)  # only a key: nothing is stored there
                slot[0], tensor_maps[address] = address, value
            elif kind in (F32, F64):
                slot.view(np.float32 if kind == F32 else np.float64)[0] = value
            else:
                slot[0] = int(value) % 2**64
        return tensor_maps
