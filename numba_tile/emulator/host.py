"""Compiles for this CPU: LLVM IR through llvmlite, and the emulator's own Python through Numba."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.initialize_native_asmparser()


def _target_machine() -> llvm.TargetMachine:
    # Most kernels run once, on little data, so quick compilation is worth more than quick code.
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=0, jit=True
    )


class MachineCode:
    """A compiled module. Its code lasts as long as this object does."""

    def __init__(self, *texts: str) -> None:
        machine = _target_machine()
        module, *others = map(llvm.parse_assembly, texts)
        for each in (module, *others):
            each.triple, each.data_layout = machine.triple, str(machine.target_data)
        for other in others:
            module.link_in(other)
        module.verify()
        _simplify(module, machine)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

    def address_of(self, function: str) -> int:
        return self._engine.get_function_address(function)

    def address_of_variable(self, name: str) -> int:
        return self._engine.get_global_value_address(name)


def _simplify(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    # Without this, each insertion into an aggregate would copy all of it.
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))


# Native code allocates nothing and raises nothing: a fiber has no Python frame to unwind to.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_INLINED = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}


def native(function: Callable[..., Any]) -> Any:
    """For native code to call. Under NUMBA_DISABLE_JIT, `numba.njit` would leave it as Python."""
    return CPUDispatcher(function, targetoptions={"nopython": True, **_INLINED, **_OPTIONS})


class EntryPoint:
    """A native function from integers to an integer, for Python and for kernels to call.

    Numba compiles it on first use and keeps the code on disk until the function's own file
    changes. So it may use records and constants of that file only.
    """

    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function
        self._arity = function.__code__.co_argcount

    @functools.cached_property
    def _compiled(self) -> Any:
        signature = types.int64(*[types.int64] * self._arity)
        try:
            return numba.cfunc(signature, cache=True, **_OPTIONS)(self._function)
        except Exception:
            # Numba raises if it has nowhere to write, or finds a damaged file. Any other error
            # is raised again by this call.
            return numba.cfunc(signature, **_OPTIONS)(self._function)

    @property
    def address(self) -> int:
        return self._compiled.address

    @functools.cached_property
    def call(self) -> Callable[..., int]:
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * self._arity)(self.address)


def int64_record(*fields: str) -> np.dtype:
    """The type of a record that Python, native code and generated code can all read."""
    return np.dtype([(name, np.int64) for name in fields])


def _record_at(typing_context: Any, dtype: Any, address: Any, index: Any) -> Any:
    record = dtype.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, first, position = arguments
        return builder.gep(builder.inttoptr(first, context.get_value_type(record)), [position])

    return record(dtype, types.int64, types.int64), generate


# `record_at(dtype, address, index)` is native code's reference into an array of NumPy records.
record_at: Any = intrinsic(_record_at)
