"""Takes a kernel through every stage, from Python to a cubin. Nothing here needs a GPU."""

import contextlib
import dataclasses
import functools
import gc
import re
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from .._numba import global_compiler_lock
from ..arguments.signature import Overlaps, Signature
from ..arguments.stand_ins import python_floats, stand_ins
from ..errors import TileError, TileInternalError, TileUnsupportedFeatureError, TileValueError
from ..frontend import device_functions
from ..frontend.specialise import specialise
from ..ir.printer import format_program
from ..ir.program import Program
from ..ir.queries import axes_read
from ..ir.rewriting import copy_of
from ..language.core.base import ArraySpec
from ..language.core.threads import Simt
from ..language.lists import ListSpec
from ..limits import MAX_PARAMETER_BYTES, deep_recursion
from ..lowering.kernel import lower, symbol_of
from ..passes.analysis.effects import thread_code_in, written_by
from ..passes.analysis.facts import find_facts
from ..passes.analysis.traits import ArrayTraits
from ..passes.analysis.work import check_work
from ..passes.operations import TensorMapSpec
from ..passes.pipeline import prepare, schedule
from ..passes.plan import Hints
from ..primitives.copies import TENSOR_MAP_BYTES
from ..primitives.entry import nvvm_text
from ..target import Target
from ..transforms.float_parameters import narrow_float_parameters
from ..units import UNITS
from . import toolchain
from .cache import DiskCache
from .fingerprint import fingerprint
from .hints import KernelHints


@contextlib.contextmanager
def compiling(name: str) -> Iterator[None]:
    with global_compiler_lock, deep_recursion():
        # What we allocate mostly lives, and a full collection with PyTorch loaded takes 0.2 s.
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        except (TileError, Warning):
            raise
        except MemoryError:
            raise TileUnsupportedFeatureError(f"Compiling {name}() ran out of memory") from None
        except Exception as error:
            message = f"numba-tile failed to compile {name}(), which is a bug in numba-tile"
            raise TileInternalError(f"{message}. {type(error).__name__}: {error}") from error
        finally:
            if collecting:
                gc.enable()


def read_kernel(function: FunctionType, args: Sequence[Any]) -> Program:
    with compiling(function.__name__):
        return specialise(function, args, device_functions.prepare)


def _mark_overlaps(traits: dict[str, ArrayTraits], overlaps: Overlaps) -> None:
    names = list(traits)
    for position, name in enumerate(names):
        others = {names[other] for group in overlaps if position in group for other in group}
        traits[name] = dataclasses.replace(traits[name], overlaps=tuple(sorted(others)))


def _parameter_bytes(spec: Any) -> int:
    """At most, with the padding that its alignment may need."""
    if isinstance(spec, ArraySpec):
        return 8 + 2 * spec.ndim * spec.index_dtype.itemsize
    if isinstance(spec, TensorMapSpec):
        return TENSOR_MAP_BYTES * 3 // 2
    return 16 if isinstance(spec, ListSpec) else 8


def _check_parameters(program: Program) -> None:
    size = sum(_parameter_bytes(parameter.spec) for parameter in program.parameters)
    if size > MAX_PARAMETER_BYTES:
        raise TileValueError(
            f"The arguments of {program.name}() take {size:,} bytes, which is past the limit of"
            f" {MAX_PARAMETER_BYTES:,}. Put numbers in an array, and arrays in a list."
        )


class CompiledKernel:
    """A kernel, compiled for one signature and one GPU. Later stages run when first asked for."""

    def __init__(
        self,
        function: FunctionType,
        names: list[str],
        signature: Signature,
        hints: KernelHints,
        target: Target,
        device: Target | None = None,
        overlaps: Overlaps = frozenset(),
        derived: Program | None = None,
    ) -> None:
        """A program that was `derived` from the function is compiled in its place, if given."""
        # Code that keeps to an older GPU's instructions can still be assembled for a newer one.
        self._device = device or target
        level = hints.value("opt_level", target)
        self._opt_level = 3 if level is None else level
        with compiling(function.__name__):
            args, traits = stand_ins(names, signature)
            _mark_overlaps(traits, overlaps)
            self._source = copy_of(derived) if derived else read_kernel(function, args)
            _check_parameters(self._source)
            prepare(self._source)
            narrow_float_parameters(self._source, python_floats(args))
            wanted = ("occupancy", "num_worker_warps", "num_stages", "num_ctas")
            occupancy, warps, stages, cluster = (hints.value(name, target) for name in wanted)
            requested = Hints(occupancy, warps, stages, cluster)
            self._program, self._plan = schedule(self._source, traits, target, requested, UNITS)
            _check_parameters(self._program)  # The passes may have added tensor maps.
            check_work(self._program)
        self._function, self._traits = function, traits

    @property
    def symbol(self) -> str:
        """The kernel's name in the PTX and the cubin."""
        return symbol_of(self._program.name)

    @property
    def threads(self) -> int:
        """The number of threads in a block."""
        return self._plan.threads

    @property
    def shared_bytes(self) -> int:
        """The shared memory of a block."""
        return self._plan.shared_bytes

    @property
    def tile_ir(self) -> str:
        """The kernel as core operations, with everything known at compile time worked out."""
        return format_program(self._source)

    @property
    def scheduled_ir(self) -> str:
        """The same after the passes: with layouts, conversions, rings and barriers."""
        return format_program(self._program)

    @property
    def llvm_ir(self) -> str:
        """What Numba's lowering made, and libNVVM is given."""
        return self._texts[0]

    @functools.cached_property
    def ptx(self) -> str:
        """The kernel as PTX."""
        return toolchain.to_ptx(self.llvm_ir, self._device, self._texts[1:])

    @property
    def cubin(self) -> bytes:
        """The machine code that a launch runs."""
        return self._binary.cubin

    @property
    def ptxas_log(self) -> str:
        """The assembler's report: registers, spills and warnings."""
        return self._binary.log

    @functools.cached_property
    def _binary(self) -> toolchain.Binary:
        # These are compiled every time, since only the result shows what headers they include.
        objects = toolchain.compile_files(self._linked_files, self._device)
        cache = DiskCache.from_environment()
        key = self._key(objects) if cache else ""
        if cache and (entry := cache.read(key)):
            return toolchain.Binary.from_bytes(entry)
        binary = toolchain.link([self._texts], self._device, self._opt_level, objects)
        if cache:
            cache.write(key, binary.to_bytes())
        return binary

    def _key(self, objects: list[toolchain.Object]) -> str:
        plan = self._plan
        inputs = self._source, self._traits, plan.hints, plan.target, self._device, self._opt_level
        # The launch takes these from this process's passes, so the cubin must agree on them.
        interface = [(parameter.name, parameter.spec) for parameter in self._program.parameters]
        sizes = plan.threads, plan.shared_bytes, plan.persistent, plan.cluster, plan.blocks_per_sm
        with compiling(self._program.name):
            return fingerprint(inputs, objects, interface, sizes)

    @property
    def _linked_files(self) -> list[Any]:
        codes = thread_code_in(self._program)
        return list(dict.fromkeys(file for code in codes for file in code.linked_files))

    @functools.cached_property
    def _texts(self) -> list[str]:
        return self._nvvm_ir(line_info=True)

    def _nvvm_ir(self, line_info: bool) -> list[str]:
        """The kernel's own module, and then those of its thread code."""
        module, linked = self._lower(line_info)
        with compiling(self._program.name):
            return [nvvm_text(module, self._device.capability), *linked.texts]

    def _lower(self, line_info: bool = False) -> Any:
        with compiling(self._program.name):
            return lower(self._program, self._plan, line_info=line_info)

    def _written_arrays(self, surely: bool = False) -> dict[int, str]:
        """The names of the arrays and lists that it may write, by their position among those.

        With `surely`, thread code counts only for the arrays that it is known to assign to.
        """
        # An input that only overlaps an output may be read-only, so it must not count.
        apart = {name: dataclasses.replace(t, overlaps=()) for name, t in self._traits.items()}
        facts, written = find_facts(self._source, apart), set()
        for call in self._source.calls():
            if not isinstance(call.operation, Simt):
                written |= written_by(call, facts)
                continue
            writes = call.operation.code.assigns_to if surely else call.operation.code.may_write
            for position, arg in enumerate(call.args):
                if isinstance(arg.spec, ArraySpec) and writes(position):
                    written |= facts.array(arg).origins
        arrays = [p for p in self._source.parameters if isinstance(p.spec, ArraySpec | ListSpec)]
        return {position: array.name for position, array in enumerate(arrays) if array in written}

    def _axes_read(self) -> set[int]:
        return axes_read(self._source)


def link(kernels: dict[str, CompiledKernel], debug_info: str) -> bytes:
    """One cubin with variants of a kernel for one GPU, each under the symbol that is its key."""
    line_info, modules = debug_info != "none", []
    for symbol, compiled in kernels.items():
        old_symbol = re.compile(f'@"{compiled.symbol}(?=["$])')
        modules.append([old_symbol.sub(f'@"{symbol}', t) for t in compiled._nvvm_ir(line_info)])
    first = next(iter(kernels.values()))
    files = dict.fromkeys(file for each in kernels.values() for file in each._linked_files)
    objects = toolchain.compile_files(list(files), first._device)
    opt_level = 0 if debug_info == "full" else first._opt_level
    return toolchain.link(modules, first._device, opt_level, objects, line_info).cubin
