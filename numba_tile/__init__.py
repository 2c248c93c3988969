"""numba-tile: a tile language for GPUs, built as an extension of Numba."""

from .errors import TileCompilerExecutionError, TileError, TileExecutionError, TileInternalError, TileRecursionError, TileStaticAssertionError, TileStaticEvalError, TileSyntaxError, TileTypeError, TileUnsupportedFeatureError, TileValueError
from .language.annotations import ArrayAnnotation, Constant, ConstantAnnotation, IndexedWithInt64, ScalarInt64
from .language.arithmetic import abs, add, assume_divisible_by, bitwise_and, bitwise_lshift, bitwise_not, bitwise_or, bitwise_rshift, bitwise_xor, cdiv, divmod, equal, floordiv, greater, greater_equal, less, less_equal, maximum, minimum, mod, mul, negative, not_equal, pow, sub, truediv, where
from .language.arrays import bid, num_blocks
from .language.casts import astype, bitcast
from .language.creation import arange, full, ones, zeros
from .language.dtypes import DType, bfloat16, bool_, float8_e4m3fn, float8_e5m2, float16, float32, float64, int8, int16, int32, int64, tfloat32, uint8, uint16, uint32, uint64
from .language.functions import function
from .language.indexed_access import gather, scatter
from .language.maths import atan2, ceil, cos, cosh, exp, exp2, floor, isnan, log, log2, rsqrt, sin, sinh, sqrt, tan, tanh
from .language.matrices import matmul, mma
from .language.modes import MemoryOrder, MemoryScope, PaddingMode, RoundingMode
from .language.pieces import cat, extract, insert
from .language.reductions import argmax, argmin, cumprod, cumsum, max, min, prod, reduce, scan, sum
from .language.shapes import broadcast_to, expand_dims, permute, reshape, transpose
from .language.static import ensure_constant, static_assert, static_eval, static_iter
from .language.tiled_access import load, num_tiles, store
from .language.values import Array, Scalar, Tile
from .runtime.hints import ByTarget
from .runtime.kernel import kernel
from .runtime.launch import launch

__all__ = [
    "TileCompilerExecutionError", "TileError", "TileExecutionError", "TileInternalError",
    "TileRecursionError", "TileStaticAssertionError", "TileStaticEvalError", "TileSyntaxError",
    "TileTypeError", "TileUnsupportedFeatureError", "TileValueError",
    "ArrayAnnotation", "Constant", "ConstantAnnotation", "IndexedWithInt64", "ScalarInt64",
    "abs", "add", "assume_divisible_by", "bitwise_and", "bitwise_lshift", "bitwise_not",
    "bitwise_or", "bitwise_rshift", "bitwise_xor", "cdiv", "divmod", "equal", "floordiv",
    "greater", "greater_equal", "less", "less_equal", "maximum", "minimum", "mod", "mul",
    "negative", "not_equal", "pow", "sub", "truediv", "where",
    "bid", "num_blocks",
    "astype", "bitcast",
    "arange", "full", "ones", "zeros",
    "DType", "bfloat16", "bool_", "float8_e4m3fn", "float8_e5m2", "float16", "float32", "float64",
    "int8", "int16", "int32", "int64", "tfloat32", "uint8", "uint16", "uint32", "uint64",
    "function",
    "gather", "scatter",
    "atan2", "ceil", "cos", "cosh", "exp", "exp2", "floor", "isnan", "log", "log2", "rsqrt", "sin",
    "sinh", "sqrt", "tan", "tanh",
    "matmul", "mma",
    "MemoryOrder", "MemoryScope", "PaddingMode", "RoundingMode",
    "cat", "extract", "insert",
    "argmax", "argmin", "cumprod", "cumsum", "max", "min", "prod", "reduce", "scan", "sum",
    "broadcast_to", "expand_dims", "permute", "reshape", "transpose",
    "ensure_constant", "static_assert", "static_eval", "static_iter",
    "load", "num_tiles", "store",
    "Array", "Scalar", "Tile",
    "ByTarget",
    "kernel",
    "launch",
]
