"""Compiling ahead of time: describe a kernel's arguments, and export it as a cubin."""

from .constraints import (
    ArrayConstraint,
    ConstantConstraint,
    ConstantValue,
    DataclassConstraint,
    ListConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
)
from .export import export_kernel
from .file_format import read_export
from .signatures import CallingConvention, KernelSignature, mangle_kernel_name

__all__ = [
    "ArrayConstraint",
    "CallingConvention",
    "ConstantConstraint",
    "ConstantValue",
    "DataclassConstraint",
    "KernelSignature",
    "ListConstraint",
    "ParameterConstraint",
    "ScalarConstraint",
    "TupleConstraint",
    "export_kernel",
    "mangle_kernel_name",
    "read_export",
]
