"""Brings numba.cuda's thread code into the emulator.

It comes as text. Whatever it needs from the GPU is renamed to a function in the kernel's module
that only passes the call on, and `retarget` swaps that call for a twin like any other.
"""

from __future__ import annotations

import re
from typing import Any

from llvmlite import ir

from ..errors import TileUnsupportedFeatureError
from ..primitives.assembly import I32
from . import memory
from .twin import Twin, declare

POLL = "poll"
_SYMBOL = re.compile(r'@"([^"]+)"')
_ASSEMBLY = re.compile(r'call (\S+) asm\s+(?:sideeffect\s+)?"([^"]*)", "[^"]*"\s*\(.*\)')
_KNOWN_ASSEMBLY = {
    "activemask.b32 $0;": "activemask",
    "mov.u32 $0, %lanemask_lt;": "lanemask_lt",
    "nanosleep.u32 $0;": POLL,
}
# A thread that comes back to one of these may be waiting for a lock.
_EXCHANGE = re.compile(r"^.* = (?:cmpxchg|atomicrmw xchg|atomicrmw \w+ .*, i\d+ 0 )", re.MULTILINE)


def adopt(module: ir.Module, linked: Any) -> list[str]:
    """Adds to the kernel's `module` what the `linked` ones need, and returns their new texts."""
    if linked.files:
        names = ", ".join(str(getattr(file, "name", file)) for file in linked.files)
        raise TileUnsupportedFeatureError(f"The emulator can't run linked CUDA C++: {names}")
    forwarded = {
        name: signature
        for name, signature in linked.externals.items()
        if name.startswith("llvm.nvvm.") or not name.startswith("llvm.")
    }
    texts = [_adopted(text, forwarded) for text in linked.texts]
    for name, signature in forwarded.items():
        builder = ir.IRBuilder(
            ir.Function(module, signature, f"forward.{name}").append_basic_block()
        )
        callee = declare(module, name, signature.return_type, *signature.args)
        result = builder.call(callee, builder.function.args)
        if signature.return_type == ir.VoidType():
            builder.ret_void()
        else:
            builder.ret(result)
    return texts


def _adopted(text: str, forwarded: dict[str, ir.FunctionType]) -> str:
    added: dict[str, ir.Type] = {}

    def call_of(name: str) -> str:
        added[name] = ir.VoidType() if name == POLL else I32
        return f'call {added[name]} @"{name}"()'

    def for_assembly(match: re.Match[str]) -> str:
        if match[2] not in _KNOWN_ASSEMBLY:
            raise TileUnsupportedFeatureError(f"The emulator has no twin of the PTX {match[2]!r}")
        return call_of(_KNOWN_ASSEMBLY[match[2]])

    text = _ASSEMBLY.sub(for_assembly, text)
    text = _EXCHANGE.sub(lambda match: f"{call_of(POLL)}\n{match[0]}", text)
    for name, result in added.items():
        forwarded[name] = ir.FunctionType(result, [])
        text += f'\ndeclare {result} @"{name}"()'
    text = text.replace(" alwaysinline", "")  # which would only slow compilation down
    return _SYMBOL.sub(lambda at: f'@"forward.{at[1]}"' if at[1] in forwarded else at[0], text)


def poll(twin: Twin) -> None:
    memory.pause_if_polling(twin)
    twin.finish()


def atomic(twin: Twin) -> None:
    """Those that LLVM has no instruction for. Only one fiber runs at a time."""
    pointer, value = twin.operands
    old = twin.load(pointer)
    if ".add." in twin.name:
        new = twin.fadd(old, value)
    elif ".inc." in twin.name:
        new = twin.select(twin.icmp_unsigned(">=", old, value), I32(0), twin.add(old, I32(1)))
    else:
        lower = twin.sub(old, I32(1))
        new = twin.select(twin.icmp_unsigned(">=", lower, value), value, lower)
    twin.store(new, pointer)
    twin.finish([old])
