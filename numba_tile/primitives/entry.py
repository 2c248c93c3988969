"""What marks an LLVM function as a kernel, and tells the compilers how it will be launched."""

from llvmlite import ir

from .assembly import I8, I32
from .copies import TENSOR_MAP_BYTES

TENSOR_MAP = ir.ArrayType(I8, TENSOR_MAP_BYTES).as_pointer()


def mark_kernel(kernel: ir.Function, threads: int, blocks_per_sm: int, cluster: int) -> None:
    """Parameters of type `TENSOR_MAP` are passed by value, and read where the driver put them."""
    module = kernel.module
    notes = {"kernel": I32(1), "maxntidx": I32(threads)}
    if blocks_per_sm:
        notes["minctasm"] = I32(blocks_per_sm)
    if cluster > 1:
        notes |= {"cluster_dim_x": I32(cluster), "cluster_dim_y": I32(1), "cluster_dim_z": I32(1)}
    by_value = [index for index, arg in enumerate(kernel.args) if arg.type == TENSOR_MAP]
    for index in by_value:
        kernel.args[index].attributes.add("byval")
        kernel.args[index].attributes.align = 64
    if by_value:
        notes["grid_constant"] = module.add_metadata([I32(index + 1) for index in by_value])
    for key, value in notes.items():
        module.add_named_metadata("nvvm.annotations", [kernel, key, value])
    # Nothing calls a kernel, so link-time optimisation would drop it.
    used = ir.GlobalVariable(module, ir.ArrayType(I8.as_pointer(), 1), "llvm.used")
    used.linkage, used.section = "appending", "llvm.metadata"
    used.initializer = ir.Constant(used.value_type, [kernel.bitcast(I8.as_pointer())])


def nvvm_text(module: ir.Module, capability: int) -> str:
    """The module as libNVVM reads it: before sm_100, in the dialect of LLVM 7."""
    text = str(module)
    return text if capability >= 100 else text.replace(f"byval({TENSOR_MAP.pointee})", "byval")
