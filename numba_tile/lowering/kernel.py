"""Hands a finished program to Numba, which checks its types and lowers it to an LLVM module."""

import functools
import re
from typing import Any

from llvmlite import ir as llvm

from .. import _numba
from .._numba import cgutils, models, register_model, types
from ..ir.numba_types import (
    ArrayType,
    ConstantType,
    LaidOutTileType,
    ListType,
    TensorMapType,
    WindowType,
    numba_type,
    typing_registry,
)
from ..ir.program import Call, Program
from ..language.core.numbers import Undefined
from ..language.core.threads import Return
from ..passes.operations import NextFunction, StoreByTma
from ..passes.plan import Plan
from ..primitives.assembly import I32, I64
from ..primitives.entry import TENSOR_MAP, mark_kernel
from .builder import TileBuilder
from .clusters import start_cluster
from .elements import Packing, register_type, resize
from .flatten import FlatFunction
from .line_info import LineTable
from .next_function import begin_function
from .registry import Values, lowering_registry, lowers
from .thread_code import ThreadModules, link_thread_code


class _ListModel(models.DataModel):
    """While a value is being lowered it is a Python list of LLVM scalars, of `scalar_types`.

    Packing them into an aggregate between operations would triple the size of the IR.
    """

    def scalar_types(self) -> list[llvm.Type]:
        raise NotImplementedError

    def get_value_type(self) -> llvm.Type:
        return llvm.LiteralStructType(self.scalar_types())

    def get_argument_type(self) -> tuple[llvm.Type, ...]:
        return tuple(self.scalar_types())

    def from_argument(self, builder: Any, values: Any) -> Values:
        return list(values)


@register_model(LaidOutTileType)
class TileModel(_ListModel):
    def scalar_types(self) -> list[llvm.Type]:
        return [register_type(self.fe_type.spec.dtype)] * self.fe_type.layout.register_count

    def get_argument_type(self) -> tuple[llvm.Type, ...]:
        (kind,) = self.scalar_types()
        return (llvm.IntType(8) if kind == llvm.IntType(1) else kind,)

    def from_argument(self, builder: Any, values: Any) -> Values:
        (kind,), (value,) = self.scalar_types(), values
        return [value if value.type == kind else resize(builder, value, kind)]


@register_model(ArrayType)
class ArrayModel(_ListModel):
    def scalar_types(self) -> list[llvm.Type]:
        spec = self.fe_type.spec
        return [I64, *[register_type(spec.index_dtype)] * 2 * spec.ndim]


@register_model(ListType)
class ArrayListModel(_ListModel):
    def scalar_types(self) -> list[llvm.Type]:
        return [I64, I32]


@register_model(TensorMapType)
class TensorMapModel(_ListModel):
    def scalar_types(self) -> list[llvm.Type]:
        return [TENSOR_MAP]


@register_model(WindowType)
class WindowModel(_ListModel):
    def scalar_types(self) -> list[llvm.Type]:
        return [I32]  # its address


register_model(ConstantType)(models.OpaqueModel)
# `KernelLower` lowers this one itself, since it replaces the builder.
lowers(NextFunction)(lambda *args: None)


@lowers(Undefined)
def lower_undefined(builder: TileBuilder, call: Call[Undefined]) -> Values:
    model = _numba.cuda_target.target_context.data_model_manager[numba_type(call.result)]
    return [kind(0) for kind in model.scalar_types()]


class KernelConvention(_numba.CUDACABICallConv):
    """A kernel returns nothing. A cooperative function returns the builder's `result`."""

    def __init__(self, context: Any, program: Program) -> None:
        super().__init__(context)
        self.results = [register_type(call.args[0].dtype) for call in program.calls_of(Return)]

    def get_return_type(self, kind: Any) -> llvm.Type:
        return self.results[0] if self.results else llvm.VoidType()

    def return_value(self, builder: Any, value: Any) -> None:
        if self.results:
            builder.ret(builder.result)
        else:
            builder.ret_void()


class KernelLower(_numba.CUDALower):
    """Numba's lowering, with our builder and without a stack slot for each variable.

    Only the variables of phis need one, since all others are assigned once.
    """

    plan: Plan
    program: Program
    phi_variables: dict[str, Any]
    line_info: bool
    builder: TileBuilder

    def init(self) -> None:
        self.assigned: dict[str, Any] = {}
        self.slots: dict[str, list[llvm.Value]] = {}

    def setup_function(self, descriptor: Any) -> None:
        super().setup_function(descriptor)
        self.builder = TileBuilder(self.entry_block, self.plan)
        if self.plan.split > 1 and self.plan.shared_bytes:
            start_cluster(self.builder)
        self.builder.has_tma_stores = bool(self.program.calls_of(StoreByTma))
        first = next((call.location for call in self.program.calls() if call.location), None)
        self.lines = LineTable(self.function, first) if self.line_info and first else None

    def lower_inst(self, statement: Any) -> None:
        self.builder.location = getattr(statement, "location", None)
        if self.lines and self.builder.location:
            self.builder.debug_metadata = self.lines.entry(self.builder.location)
        if isinstance(getattr(statement, "operation", None), NextFunction):
            self.lower_next_function([variable.name for variable in statement.value.args[1:]])
        else:
            super().lower_inst(statement)

    def lower_next_function(self, names: list[str]) -> None:
        live = (value for name in names for value in self.assigned[name])
        self.builder, arguments = begin_function(self.builder, live)
        for name in names:
            self.assigned[name] = [arguments.get(value, value) for value in self.assigned[name]]
        if self.lines:
            self.lines.enter(self.builder.function)

    def storevar(self, value: Any, name: str, argidx: Any = None) -> None:
        self.assigned[name] = value
        if name in self.phi_variables:
            if packing := self.packing_of(name):
                value = packing.pack(self.builder, value)
            if name not in self.slots:
                self.slots[name] = [cgutils.alloca_once(self.builder, each.type) for each in value]
            for slot, element in zip(self.slots[name], value):
                self.builder.store(element, slot)

    def loadvar(self, name: str) -> Any:
        if name not in self.slots:
            return self.assigned[name]
        values = [self.builder.load(slot) for slot in self.slots[name]]
        packing = self.packing_of(name)
        return packing.unpack(self.builder, values) if packing else values

    def packing_of(self, name: str) -> Packing | None:
        """A tile that is still on its way stays in words, since unpacking it would wait for it."""
        phi = self.phi_variables[name]
        if phi not in self.plan.packed:
            return None
        return Packing(phi.result.dtype, phi.result.register_layout, self.plan.packed[phi])

    def debug_print(self, message: str) -> None:
        pass

    def _find_singly_assigned_variable(self) -> None:
        pass


@functools.cache
def _contexts() -> tuple[Any, Any]:
    typing, target = _numba.cuda_target.typing_context, _numba.cuda_target.target_context
    typing.refresh()
    target.refresh()
    return typing, target


def symbol_of(name: str) -> str:
    """PTX has only ASCII names, and some words are its own."""
    return "tile_" + re.sub(r"\W", "_", name, flags=re.ASCII)


def lower(
    program: Program, plan: Plan, *, line_info: bool = False
) -> tuple[llvm.Module, ThreadModules]:
    typing, target = _contexts()
    # These install only what has been registered since the last time.
    typing.install_registry(typing_registry)
    target.install_registry(lowering_registry)
    flat = FlatFunction(program)
    function = flat.function_ir()
    arguments = tuple(map(numba_type, program.parameters))
    with _numba.targetconfig.ConfigStack().enter(_numba.CUDAFlags()):
        typed = _numba.type_inference_stage(typing, target, function, arguments, None)
        convention = KernelConvention(target, program)
        descriptor = _numba.funcdesc.PythonFunctionDescriptor.from_specialized_function(
            function,
            typed.typemap,
            types.none,
            typed.calltypes,
            mangler=lambda *_, **__: "",
            inline=False,
            noalias=False,
            abi_tags=(),
            call_conv=convention,
            abi_info={"abi_name": symbol_of(program.name)},
        )
        library = target.codegen().create_library(program.name)
        lowering = KernelLower(target, library, descriptor, function)
        lowering.plan, lowering.program, lowering.line_info = plan, program, line_info
        lowering.phi_variables = flat.phi_variables
        lowering.module.name = symbol_of(program.name)
        with target.push_code_library(library):
            lowering.lower()
    if plan.cooperative:
        lowering.function.linkage = "linkonce_odr"
        lowering.function.attributes.add("alwaysinline")
        lowering.function.attributes.add("convergent")
    else:
        mark_kernel(lowering.function, plan.threads, plan.blocks_per_sm, plan.cluster)
    return lowering.module, link_thread_code(lowering.function, program, plan)
