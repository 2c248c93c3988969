"""A compiled kernel that is ready to run, on a GPU or in the emulator."""

import contextlib
import functools
import math
from typing import Any

from ..arguments.binding import Arguments
from ..arguments.foreign_arrays import ArrayView
from ..compiler.kernel import CompiledKernel
from ..errors import TileValueError
from ..language.core.base import ArraySpec, TileSpec
from ..language.dtypes import float32, float64
from ..language.lists import ListSpec
from ..layout.registers import VECTOR_BYTES
from ..limits import GRID_LIMITS, MOST_PERSISTENT_BLOCKS
from ..passes.operations import WINDOW, WRAPPING_STRIDE, TensorMapSpec
from ..primitives.tensor_map import TensorMap
from ..target import PORTABLE_CLUSTER

Grid = tuple[int, int, int]


class Executable:
    residents: int  # how many blocks can run at once

    def __init__(self, compiled: CompiledKernel) -> None:
        self.plan, self.parameters = compiled._plan, compiled._program.parameters
        self.written, self.axes_read = compiled._written_arrays(), compiled._axes_read()
        # This may compile thread code again, so it waits until an array is read-only.
        self._surely_written = functools.cache(lambda: compiled._written_arrays(surely=True))
        arrays = [
            i for i, p in enumerate(self.parameters) if isinstance(p.spec, ArraySpec | ListSpec)
        ]
        self.tensor_maps = [
            (arrays.index(p.spec.array), p.spec)
            for p in self.parameters
            if isinstance(p.spec, TensorMapSpec)
        ]

    def launch(self, grid: Grid, arguments: Arguments, **options: Any) -> None:
        for position, name in self.written.items():
            is_read_only = not all(array.writable for array in arguments.sources[position])
            if is_read_only and position in self._surely_written():
                raise TileValueError(f"The kernel writes to `{name}`, which is read-only")
        values = arguments.values
        if self.plan.persistent:
            if math.prod(grid) > MOST_PERSISTENT_BLOCKS:
                raise TileValueError(f"The grid {grid} has too many blocks for a pipelined kernel")
            cluster = self.plan.cluster
            clusters = min(-(-math.prod(grid) // cluster), self.residents // cluster)
            values, grid = [*values, *grid], (clusters * cluster, 1, 1)
        elif self.plan.split > 1:
            if grid[0] * self.plan.split > GRID_LIMITS[0]:
                raise TileValueError(f"The grid {grid} is too big for its blocks to be clusters")
            grid = (grid[0] * self.plan.split, grid[1], grid[2])
        maps = [
            _tensor_map(arguments.sources[position][0], spec) for position, spec in self.tensor_maps
        ]
        for position in self.written:
            for array in arguments.sources[position]:
                if array.writable:
                    array.note_write()
        self.run(grid, values + maps, arguments, **options)

    def run(self, grid: Grid, values: list[Any], arguments: Arguments, **options: Any) -> None:
        raise NotImplementedError


def _tensor_map(array: ArrayView, spec: TensorMapSpec) -> TensorMap:
    itemsize = array.dtype.itemsize

    def byte_stride(axis: int) -> int:
        # An axis of one element may have any stride, but TMA checks it all the same.
        return array.strides[axis] * itemsize if array.shape[axis] > 1 else VECTOR_BYTES

    extents = [WINDOW if axis in spec.windowed else array.shape[axis] for axis in spec.axes]
    strides = list(map(byte_stride, spec.axes[1:]))
    for axis in spec.windowed:
        extents += [array.shape[axis] + 1, WINDOW + 1]
        strides += [byte_stride(axis), WRAPPING_STRIDE - byte_stride(axis)]
    return TensorMap(
        array.address,
        itemsize,
        tuple(extents),
        tuple(strides),
        spec.box + (1, 1) * len(spec.windowed),
        spec.swizzle,
        spec.element_type,
    )


class EmulatedExecutable(Executable):
    residents = 4  # With so few, even a small test repeats a persistent kernel's loop.

    def __init__(self, compiled: CompiledKernel) -> None:
        from ..emulator import EmulatedKernel

        super().__init__(compiled)
        module, linked = compiled._lower()
        self.kernel = EmulatedKernel(
            module,
            compiled.symbol,
            threads=compiled.threads,
            shared_bytes=compiled.shared_bytes,
            cluster=self.plan.cluster,
            linked=linked,
        )

    def run(self, grid: Grid, values: list[Any], arguments: Arguments, **options: Any) -> None:
        regions = [array.byte_range for array in arguments.arrays if 0 not in array.shape]
        for position, table in arguments.tables.items():
            values[position] = address = table.ctypes.data
            regions.append((address, address + table.nbytes))
        self.kernel.launch(grid, values, regions)


class GpuExecutable(Executable):
    def __init__(self, compiled: CompiledKernel, device: Any) -> None:
        super().__init__(compiled)
        self.device = device
        self.launches_from_python = 0
        self.ptxas_log = compiled.ptxas_log
        self.kernel = device.load(
            compiled.cubin,
            compiled.symbol,
            self._formats(),
            compiled.threads,
            compiled.shared_bytes,
        )
        self.residents = device.multiprocessors * self.plan.blocks_per_sm
        if self.plan.cluster > PORTABLE_CLUSTER:
            self.kernel.allow_large_clusters()
        if self.plan.persistent and self.plan.cluster > 1:
            self.residents = min(self.residents, self.kernel.residents(self.plan.cluster))

    def _formats(self) -> list[str]:
        """Each machine parameter's code for the `struct` module."""
        formats = []
        for spec in (parameter.spec for parameter in self.parameters):
            if isinstance(spec, ArraySpec):
                formats += ["Q", *["q"] * 2 * spec.ndim]
            elif isinstance(spec, ListSpec):
                formats += ["Q", "q"]
            elif isinstance(spec, TileSpec):
                formats.append({float32: "f4x", float64: "d"}.get(spec.dtype, "q"))
            else:
                formats.append("map")
        return formats

    def run(self, grid: Grid, values: list[Any], arguments: Arguments, **options: Any) -> None:
        with contextlib.ExitStack() as copies:
            for position, table in arguments.tables.items():
                values[position] = copies.enter_context(self.device.copy(table, arguments.stream))
            self.kernel.launch(grid, arguments.stream, values, **options)
