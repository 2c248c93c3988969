# ruff: noqa: F401
"""What a kernel can say. Nothing here imports a compiler.

These are the functions behind the methods and operators of tiles and arrays.
"""

from . import arrays, promotion, shapes
from .arithmetic import (abs, add, bitwise_and, bitwise_lshift, bitwise_not, bitwise_or,
    bitwise_rshift, bitwise_xor, divmod, equal, floordiv, less, less_equal, mod, mul, negative,
    not_equal, pow, sub, truediv)
from .casts import astype
from .matrices import matmul
from .pieces import extract, insert
from .shapes import permute, reshape, transpose
