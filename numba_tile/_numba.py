"""The only importer of numba-cuda's private modules."""

import numpy

# numba-cuda reads this name when it first compiles, and NumPy 2.5 removed it.
if not hasattr(numpy, "row_stack"):
    vars(numpy)["row_stack"] = numpy.vstack

from numba.cuda import cgutils, types, utils
from numba.cuda.core import analysis, bytecode, funcdesc, imputils, ir, targetconfig
from numba.cuda.core.callconv import CUDACABICallConv
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.typed_passes import type_inference_stage
from numba.cuda.datamodel import models
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import register_model, typeof_impl
from numba.cuda.flags import CUDAFlags
from numba.cuda.lowering import CUDALower
from numba.cuda.typing import templates

__all__ = [
    "CUDACABICallConv",
    "CUDAFlags",
    "CUDALower",
    "analysis",
    "bytecode",
    "cgutils",
    "cuda_target",
    "funcdesc",
    "global_compiler_lock",
    "imputils",
    "ir",
    "models",
    "register_model",
    "targetconfig",
    "templates",
    "type_inference_stage",
    "typeof_impl",
    "types",
    "utils",
]
