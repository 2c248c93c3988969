"""The only module that imports numba-cuda's private parts. Others import them from here."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy

from .installation import require_numba_cuda
from .scalar_ufuncs import scalar_ufuncs

require_numba_cuda()

# numba-cuda reads this name when it first compiles, and NumPy 2.5 removed it.
if not hasattr(numpy, "row_stack"):
    vars(numpy)["row_stack"] = numpy.vstack

from numba.cuda import cgutils, compiler, dispatcher, is_available, libdevice, types, ufuncs
from numba.cuda.codegen import ExternalCodeLibrary
from numba.cuda.core import bytecode, config, errors, funcdesc, imputils, ir, targetconfig
from numba.cuda.core.callconv import CUDACABICallConv
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.typed_passes import type_inference_stage
from numba.cuda.cudadrv import driver
from numba.cuda.cudadrv.nvvm import llvm_replace
from numba.cuda.datamodel import models
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import _intrinsic, register_model, typeof_impl
from numba.cuda.flags import CUDAFlags
from numba.cuda.launchconfig import current_launch_config
from numba.cuda.lowering import CUDALower
from numba.cuda.typing import templates

# Numba asks only whether a GPU is older than this, so one compilation serves all of ours.
_CAPABILITY = (8, 0)
_numbers = itertools.count()

literal_intrinsic = _intrinsic(target="cuda", prefer_literal=True)


@contextlib.contextmanager
def imagined_device() -> Iterator[None]:
    """Fakes a GPU if there is none, since Numba asks for its capability to type a device call."""
    with global_compiler_lock:
        original = dispatcher.get_current_device
        if not is_available():
            dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=_CAPABILITY)
        try:
            yield
        finally:
            dispatcher.get_current_device = original


@functools.cache
def _add_missing_ufuncs() -> None:
    """Leaves alone every ufunc that numba-cuda has, so no working program changes."""

    def lowering(function: Any) -> Any:
        return lambda context, builder, *call: context.compile_internal(builder, function, *call)

    for ufunc, (codes, function) in scalar_ufuncs(libdevice).items():
        loops = [loop for loop in ufunc.types if set(loop.replace("->", "")) <= {*codes, "?"}]
        ufuncs.ufunc_db().setdefault(ufunc, dict.fromkeys(loops, lowering(function)))


def compile_device_function(function: Any, argument_types: tuple[Any, ...]) -> Any:
    """Compiles to LLVM modules, in C's calling convention. Needs no GPU."""
    name = {"abi_name": f"device_function_{next(_numbers)}"}
    with imagined_device():
        _add_missing_ufuncs()
        return compiler.compile_cuda(
            function, None, argument_types, cc=_CAPABILITY, abi="c", abi_info=name
        )


def linked_files(library: Any) -> list[Any]:
    return list(library._linking_files)


def compile_linked_files(files: list[Any], capability: tuple[Any, ...]) -> list[tuple[str, bytes]]:
    """The kind and the content of an object for each file. CUDA C++ becomes LTO-IR."""
    linker = driver._Linker(cc=capability, lto=True)
    for file in files:
        linker.add_file_guess_ext(file)
    return [(code.code_type, bytes(code.code)) for code in linker._object_codes]


class TextModule:
    """NVVM IR that Numba can link. It stands in for its functions too, whose linkage Numba sets."""

    is_declaration, linkage = False, "linkonce_odr"

    def __init__(self, text: str) -> None:
        self.text, self.functions = text, [self]

    def __str__(self) -> str:
        return self.text.replace("define linkonce_odr ", f"define {self.linkage} ")


class TextLibrary(ExternalCodeLibrary):
    def __init__(self, texts: list[str], files: list[Any]) -> None:
        super().__init__(cuda_target.target_context.codegen(), "numba_tile")
        self._texts = [TextModule(text) for text in texts]
        for file in files:
            self.add_linking_file(file)

    @property
    def modules(self) -> list[TextModule]:
        return self._texts


def warn_of_host_copy() -> None:
    """As Numba does for its own kernels, under the same switches."""
    if config.CUDA_WARN_ON_IMPLICIT_COPY and not config.DISABLE_PERFORMANCE_WARNINGS:
        message = "Host array used in CUDA kernel will incur copy overhead to/from device."
        warnings.warn(errors.NumbaPerformanceWarning(message), stacklevel=2)
