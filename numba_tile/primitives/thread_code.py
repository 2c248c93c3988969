"""Instructions that tile code needs in order to mix with thread code."""

from llvmlite import ir

from .assembly import I8, I32, Builder, emit

SHARED_SPACE = 3


def shared_base(builder: Builder, name: str, size: int, alignment: int) -> ir.Value:
    """The address of the module's static shared memory or, for a size of 0, the dynamic one."""
    if name not in builder.module.globals:
        memory = ir.GlobalVariable(builder.module, ir.ArrayType(I8, size), name, SHARED_SPACE)
        memory.align = alignment
        if size:
            memory.linkage, memory.initializer = "internal", memory.value_type(ir.Undefined)
    address = builder.ptrtoint(builder.module.globals[name], I32)
    return emit(builder, "shared_base", "mov.u32 $0, $1;", [address], [I32], pure=True)[0]


def barrier_count(builder: Builder, number: ir.Value, threads: int, vote: ir.Value) -> ir.Value:
    """A barrier that also counts the threads whose `vote` is true."""
    text = f"bar.red.popc.u32 $0, $1, {threads}, $2;"
    return emit(builder, "barrier_count", text, [number, vote], [I32], threads=threads)[0]


def shared_pointer(builder: Builder, address: ir.Value) -> ir.Value:
    """A generic pointer for a shared address. NVVM sees through it, and uses `ld.shared`."""
    return builder.addrspacecast(
        builder.inttoptr(address, I8.as_pointer(SHARED_SPACE)), I8.as_pointer()
    )
