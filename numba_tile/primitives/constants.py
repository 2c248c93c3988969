"""Constant arrays in global memory, which are part of the module."""

from llvmlite import ir

from .assembly import I8, I64, Builder

CONSTANT_PREFIX = "constant.array"

_GLOBAL_SPACE = 1


def address_of_constant(builder: Builder, data: bytes, alignment: int) -> ir.Value:
    """The address of a variable that holds `data`. A module has one copy of equal bytes."""
    module = builder.module
    for variable in module.global_values:
        if variable.name.startswith(CONSTANT_PREFIX) and variable.initializer.constant == data:
            return builder.ptrtoint(variable, I64)
    value = ir.Constant(ir.ArrayType(I8, len(data)), bytearray(data))
    name = module.get_unique_name(CONSTANT_PREFIX)
    variable = ir.GlobalVariable(module, value.type, name, _GLOBAL_SPACE)
    variable.linkage, variable.global_constant, variable.initializer = "internal", True, value
    variable.align = alignment
    return builder.ptrtoint(variable, I64)
