"""Turns a module for the GPU into one for this CPU, by swapping each primitive for its twin."""

from collections.abc import Callable, Container
from typing import Any

from llvmlite import ir

from ..errors import Location, TileUnsupportedFeatureError
from ..primitives.assembly import F32, I64, Primitive, declare
from ..primitives.memory import SHARED_MEMORY
from . import arithmetic, fibers, memory, tally, thread_code, threads
from .sites import Site
from .twin import FiberBuilder, Record, Twin, result_types
from .warp_intrinsics import MASKED_TWINS
from .warp_twins import WARP_TWINS


def _pass_through(twin: Twin) -> None:
    twin.finish(twin.operands)


_NATIVE_TWINS: dict[str, Callable[[Twin], None]] = {
    "float_instruction": arithmetic.float_instruction,
    "convert": arithmetic.convert,
    "fma_pairs": arithmetic.fma_pairs,
    "permute_bytes": arithmetic.permute_bytes,
    "mask_and_flip": arithmetic.mask_and_flip,
    "shared_base": memory.shared_base,
    "load": memory.load,
    "store": memory.store,
    "atomic": memory.atomic,
    "add_in_shared": tally.add_in_shared,
    "copy_async": memory.copy_async,
    "special_register": threads.special_register,
    "elect": threads.elect,
    "back_edge": threads.back_edge,
    "lanemask_lt": threads.special_register,
    **thread_code.TWINS,
    "shuffle": threads.shuffle,
    "shuffle_xor": threads.shuffle,
    # These steer hardware that has no counterpart here. Launches, for one, never overlap.
    "set_register_count": _pass_through,
    "sleep": lambda twin: twin.finish(),
    "prefetch": lambda twin: twin.finish(),
    "fence": _pass_through,
    "mbarrier_init_fence": _pass_through,
    "wgmma_fence": _pass_through,
    "pinned": _pass_through,
    "opaque_copies": _pass_through,
    "wait_for_earlier_grid": _pass_through,
    "let_later_grid_start": _pass_through,
}
_FAMILIES: dict[str, Callable[[Twin], None]] = {
    arithmetic.LIBDEVICE_PREFIX: arithmetic.libdevice,
    threads.REGISTER_PREFIX: threads.special_register,
    "llvm.nvvm.atomic.load.": thread_code.atomic,
    "llvm.nvvm.membar.": _pass_through,
}
_DIVISIONS = ("sdiv", "srem", "udiv", "urem")


class Retargeter:
    """Rewrites one module in place, and lists its sites. Other modules define `linked` names."""

    def __init__(self, module: ir.Module, linked: Container[str] = ()) -> None:
        self._linked = linked
        self.sites: list[Site] = []
        self._module = module
        self._twins: dict[tuple[str, str, str], ir.Function] = {}
        self._statements: dict[Location, int] = {}

    def run(self) -> None:
        _remove_gpu_markings(self._module)
        for function in self._module.functions:
            _mark_back_edges(function)
            for block in function.blocks:
                for instruction in list(block.instructions):
                    if isinstance(instruction, ir.CallInstr):
                        self._visit_call(instruction)
                    elif instruction.opname in _DIVISIONS:
                        _guard_division(instruction)
                    elif instruction.opname == "inttoptr" and instruction.type.addrspace:
                        _point_into_shared(instruction)

    def _visit_call(self, call: ir.CallInstr) -> None:
        callee = call.callee
        if isinstance(callee, Primitive):
            self._swap(call, callee.name, callee.options, callee.location)
        elif isinstance(callee, ir.InlineAsm):
            raise TileUnsupportedFeatureError(f"The emulator has no twin of the PTX {callee.asm!r}")
        elif isinstance(callee, ir.Function) and callee.is_declaration:
            is_portable = callee.name.startswith("llvm.") and not callee.name.startswith(
                ("llvm.nvvm.", "llvm.trap")
            )
            if not is_portable and callee.name not in self._linked:
                self._swap(call, callee.name, {}, None)

    def _swap(
        self, call: ir.CallInstr, name: str, options: dict[str, Any], location: Location | None
    ) -> None:
        signature, number = call.callee.function_type, len(self.sites)
        results = result_types(signature)
        key = (name, repr(options), str(signature))
        if key not in self._twins:
            twin = Twin(self._module, name, options, signature)
            _find_twin(name, location)(twin)
            if name.startswith("wgmma") and results.count(F32) <= 4:
                # x86 would return these through the x87, which alters a ticket's NaN bits.
                twin.function.attributes.add("alwaysinline")
            self._twins[key] = twin.function
        operand_count = len(call.args) - bool(options.get("predicated"))
        self.sites.append(
            Site(number, name, options, location, operand_count, len(results), F32 in results[:1])
        )
        statement = self._statements.setdefault(location, number) if location else number
        _set_operands(call, [self._twins[key], I64(number), I64(statement), *call.args])


def _find_twin(name: str, location: Location | None) -> Callable[[Twin], None]:
    if name in _NATIVE_TWINS:
        return _NATIVE_TWINS[name]
    if name in WARP_TWINS or name in MASKED_TWINS:
        return threads.call_python
    for prefix, twin in _FAMILIES.items():
        if name.startswith(prefix):
            return twin
    raise TileUnsupportedFeatureError(f"The emulator has no twin of {name}", location)


def _set_operands(instruction: ir.Instruction, operands: list[ir.Value]) -> None:
    instruction.operands = operands
    instruction._clear_string_cache()


def _remove_gpu_markings(module: ir.Module) -> None:
    module.namedmetadata.clear()
    module.globals.pop("llvm.used", None)
    for variable in module.global_values:
        if not isinstance(variable, ir.GlobalVariable) or variable.initializer is not None:
            continue
        if variable.name != SHARED_MEMORY:
            raise TileUnsupportedFeatureError(f"The emulator has no variable {variable.name}")
        # Its address goes nowhere but to `shared_base`, whose twin ignores it.
        variable.linkage, variable.initializer = "internal", ir.Constant(variable.value_type, None)
        variable._clear_string_cache()
    for function in module.functions:
        for argument in function.args:
            argument.attributes.discard("byval")


def _mark_back_edges(function: ir.Function) -> None:
    """Calls `back_edge` before each jump to an earlier block, of which every loop has one."""
    builder, earlier = ir.IRBuilder(), set()
    for block in function.blocks:
        earlier.add(id(block))
        if any(id(target) in earlier for target in block.terminator.operands):
            builder.position_before(block.terminator)
            builder.call(declare(function.module, "back_edge", ir.VoidType()), [])


def _point_into_shared(cast: ir.Instruction) -> None:
    builder = ir.IRBuilder()
    builder.position_before(cast)
    processor = Record(builder, fibers.PROCESSOR, I64(fibers.processor.ctypes.data))
    origin = Record(builder, fibers.THREAD, processor["thread"])["shared_origin"]
    _set_operands(cast, [builder.add(origin, builder.zext(cast.operands[0], I64))])


def _guard_division(division: ir.Instruction) -> None:
    """Dividing by zero, or the least integer by -1, is harmless on a GPU but kills an x86."""
    dividend, divisor = division.operands
    kind = divisor.type
    if isinstance(divisor, ir.Constant) and divisor.constant not in (0, -1, None):
        return
    builder = ir.IRBuilder()
    builder.position_before(division)
    traps = builder.icmp_signed("==", divisor, kind(0))
    if division.opname.startswith("s"):
        is_least = builder.icmp_signed("==", dividend, kind(-1 << kind.width - 1))
        overflows = builder.and_(is_least, builder.icmp_signed("==", divisor, kind(-1)))
        traps = builder.or_(traps, overflows)
    _set_operands(division, [dividend, builder.select(traps, kind(1), divisor)])


def add_entry(kernel: ir.Function, parameters: int) -> str:
    """Adds the function that a fiber starts in. It finds each parameter in an 8-byte slot."""
    builder = FiberBuilder(kernel.module, "fiber", ir.FunctionType(ir.VoidType(), []))
    builder.function.linkage = ""
    arguments = [
        builder.load(builder.element(I64(parameters + 8 * index), argument.type))
        for index, argument in enumerate(kernel.args)
    ]
    builder.call(kernel, arguments)
    builder.stop(fibers.EXITED)
    builder.unreachable()
    return builder.function.name
