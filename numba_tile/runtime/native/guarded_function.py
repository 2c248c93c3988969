"""Builds a Python function out of LLVM IR: one that returns False as soon as a guard fails."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from ...primitives.assembly import F64, I8, I32, I64

_METH_FASTCALL = 0x80
_TYPE_OFFSET = object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)


class _MethodDefinition(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class GuardedFunction(ir.IRBuilder):
    """Every pointer, a Python object's too, is an i64 here."""

    def __init__(self, arity: int) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(I64, [I64, I64, I64]), "guarded")
        super().__init__(function.append_basic_block())
        self.kept: list[Any] = []  # objects whose addresses are in the code
        self.refusal = function.append_basic_block()
        with self.goto_block(self.refusal):
            self.python("PyErr_Clear", ir.VoidType())
            self.answer(False)
        self.require_equal(function.args[2], arity)
        self.arguments = [self.read(function.args[1], 8 * i, I64) for i in range(arity)]

    def answer(self, value: bool) -> None:
        self.ret(self.python("PyBool_FromLong", I64, I64(int(value))))

    def require(self, condition: ir.Value) -> None:
        passed = self.append_basic_block()
        self.cbranch(condition, passed, self.refusal)
        self.position_at_end(passed)

    def require_equal(self, value: ir.Value, expected: int) -> None:
        self.require(self.icmp_unsigned("==", value, value.type(expected)))

    def require_within(self, value: ir.Value, least: int, greatest: int) -> None:
        self.require(self.icmp_signed(">=", value, value.type(least)))
        self.require(self.icmp_signed("<=", value, value.type(greatest)))

    def address_of(self, kept: Any) -> int:
        self.kept.append(kept)
        return ctypes.addressof(kept) if isinstance(kept, ctypes.Array) else id(kept)

    def constant(self, kept: Any) -> ir.Value:
        """A Python object, which lives as long as the function does."""
        return I64(self.address_of(kept))

    def text(self, string: str) -> ir.Value:
        return self.constant(ctypes.create_string_buffer(string.encode()))

    def buffer(self, size: int, alignment: int = 8) -> ir.Value:
        with self.goto_block(self.function.entry_basic_block):
            self.position_at_start(self.block)
            memory = self.alloca(I8, size)
            memory.align = alignment
        return self.ptrtoint(memory, I64)

    def array(self, values: Sequence[ir.Value]) -> ir.Value:
        """The address of a C array of these values, which are all of one type."""
        start = self.buffer(8 * max(len(values), 1))
        for position, value in enumerate(values):
            size = 8 if value.type in (I64, F64) else 4
            self.store(value, self._pointer(start, size * position, value.type))
        return start

    def _pointer(self, address: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
        return self.inttoptr(self.add(address, I64(offset)), kind.as_pointer())

    def read(self, address: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
        return self.load(self._pointer(address, offset, kind))

    def invoke(self, address: int, result: ir.Type, *args: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.call(self.inttoptr(I64(address), signature.as_pointer()), args)

    def python(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        """Calls a function of Python's C API, or of the C library."""
        address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        return self.invoke(address or 0, result, *args)

    def require_type(self, value: ir.Value, kind: type) -> None:
        self.require_equal(self.read(value, _TYPE_OFFSET, I64), self.address_of(kind))

    def require_result(
        self, function: Any, value: ir.Value, expected: bool | None, release: bool = False
    ) -> None:
        """Calls a Python function with `value`. With `release`, drops our reference to it."""
        answer = self.python("PyObject_CallOneArg", I64, self.constant(function), value)
        self.python("Py_DecRef", ir.VoidType(), answer)
        if release:
            self.python("Py_DecRef", ir.VoidType(), value)
        self.require_equal(answer, id(expected))

    def raise_unless_zero(self, status: ir.Value, raise_error: Callable[[int], Any]) -> None:
        """For a failure that comes too late to return False, since some work has been done."""
        with self.if_then(self.icmp_unsigned("!=", status, I32(0))):
            number = self.python("PyLong_FromLong", I64, self.zext(status, I64))
            result = self.python("PyObject_CallOneArg", I64, self.constant(raise_error), number)
            self.python("Py_DecRef", ir.VoidType(), number)
            self.ret(result)

    def attribute(self, value: ir.Value, name: str) -> ir.Value:
        """The result is borrowed from `value`, so this is for a field and not for a property."""
        found = self.python("PyObject_GetAttr", I64, value, self.constant(name))
        self.python("Py_DecRef", ir.VoidType(), found)
        self.require(self.icmp_unsigned("!=", found, I64(0)))
        return found

    def items(self, value: ir.Value, count: int) -> list[ir.Value]:
        """The items of what must be a tuple of this length."""
        self.require_type(value, tuple)
        self.require_equal(self.python("PyTuple_Size", I64, value), count)
        return [self.python("PyTuple_GetItem", I64, value, I64(i)) for i in range(count)]

    def integer(self, value: ir.Value, least: int, greatest: int) -> ir.Value:
        self.require_type(value, int)
        overflow = self.buffer(4)
        number = self.python("PyLong_AsLongLongAndOverflow", I64, value, overflow)
        self.require_equal(self.read(overflow, 0, I32), 0)
        self.require_within(number, least, greatest)
        return number

    def double(self, value: ir.Value) -> ir.Value:
        self.require_type(value, float)
        return self.python("PyFloat_AsDouble", F64, value)

    def finish(self) -> Callable[..., bool]:
        from ...emulator.host import MachineCode

        self.answer(True)
        code = MachineCode(str(self.module))
        definition = _MethodDefinition(b"guarded", code.address_of("guarded"), _METH_FASTCALL)
        # The function holds on to its `self`, and so to all that its code needs.
        return _new_function(ctypes.addressof(definition), (code, definition, self.kept), None)
