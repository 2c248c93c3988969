"""Has Numba compile a device function for the operands that tile code gives it."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _numba
from .._numba import types
from ..errors import TileError, TileTypeError, TileUnsupportedFeatureError
from ..language.core.base import ArraySpec, Operation
from ..language.core.threads import Map, Simt, ThreadCode
from ..language.dtypes import DType, dtype_named
from .jitted import callable_from_threads

_NAMES = "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
NUMBA_TYPES = {dtype_named(name): getattr(types, name) for name in _NAMES.split()}
DTYPES: dict[Any, Any] = {kind: dtype for dtype, kind in NUMBA_TYPES.items()}

_SHARED = 3  # NVVM's address space
_ABOUT_THREADS = re.compile(r"llvm\.nvvm\.(read\.ptx\.sreg|bar|shfl|vote|match)")
_UNTYPED_WRITES = re.compile(r"atomicrmw|cmpxchg|llvm\.nvvm\.atomic| asm ")
_REFUSED_ASSIGNMENT = re.compile(r"setitem\(readonly array|Cannot modify readonly array")


@dataclass(frozen=True, eq=False)
class CompiledThreadCode(ThreadCode):
    compiled: Any = None  # Numba's `CompileResult`
    signature: Any = None

    def __repr__(self) -> str:
        return _name_of(self.function)

    @property
    def modules(self) -> list[Any]:
        """Numba keeps these and uses them again, so they must not be changed."""
        return list(dict.fromkeys(self.compiled.library.modules))

    def may_write(self, position: int) -> bool:
        """Numba refuses to assign to a read-only array, but does not check the other ways."""
        if self.linked_files or any(_UNTYPED_WRITES.search(str(each)) for each in self.modules):
            return True
        return self._error_if_read_only(position) is not None

    def assigns_to(self, position: int) -> bool:
        """A read-only array can fail for other reasons, such as a declared signature."""
        error = self._error_if_read_only(position)
        return error is not None and bool(_REFUSED_ASSIGNMENT.search(error.note))

    def _error_if_read_only(self, position: int) -> TileError | None:
        kinds = list(self.signature.args)
        kinds[position] = kinds[position].copy(readonly=True)
        try:
            _compile(self.function, tuple(kinds))
        except TileError as error:
            return error
        return None


def _shared_arrays(modules: Sequence[Any]) -> dict[str, tuple[int, int]]:
    size_of = _numba.cuda_target.target_context.get_abi_sizeof
    return {
        value.name: (size_of(value.value_type), value.align)
        for module in modules
        for value in module.global_values
        if getattr(value, "addrspace", 0) == _SHARED
    }


def prepare(kind: type[Operation], function: Any, specs: Sequence[Any]) -> CompiledThreadCode:
    if not getattr(function, "targetoptions", {}).get("device", True):
        raise TileTypeError(f"{_name_of(function)}() is a kernel. Give it device=True.")
    code = _compile(
        callable_from_threads(function), tuple(_argument_type(spec, kind is Simt) for spec in specs)
    )
    if kind is Map and (code.shared_arrays or any(map(_ABOUT_THREADS.match, _callees(code)))):
        raise TileTypeError(
            f"{code}() asks which thread or block it is in, or works with other threads,"
            " so it can't be applied to elements. Use simt()."
        )
    if any(size == 0 for size, _ in code.shared_arrays.values()):
        raise TileUnsupportedFeatureError(
            f"{code}() uses dynamic shared memory, which the tiles need. Give its array a size."
        )
    return code


def _name_of(function: Any) -> str:
    return getattr(function, "__name__", None) or function.name


def _callees(code: CompiledThreadCode) -> list[str]:
    return [function.name for module in code.modules for function in module.functions]


def _argument_type(spec: Any, whole_tiles: bool) -> Any:
    if spec.dtype not in NUMBA_TYPES:
        raise TileTypeError(f"numba.cuda has no arrays of {spec.dtype}")
    element = NUMBA_TYPES[spec.dtype]
    if isinstance(spec, ArraySpec):
        return types.Array(element, spec.ndim, "A")
    if not (whole_tiles and spec.shape):
        return element
    return types.Array(element, len(spec.shape), "C")


def _reason(error: Exception) -> str:
    """The start of Numba's message and the first line that it cites, without its pass trace."""
    if "insert_unresolved_ref" in str(error):
        return "It calls itself, which a function under @njit can't do on a GPU. Use a loop."
    text = re.sub(r"\x1b\[\d+m|Failed in .* pipeline .*\n", "", str(error))
    reason = re.split(r"\n\s*(?:During:|File \"|There are \d+ candidate)", text)[0]
    blamed = re.search(r'File "[^<].*", line \d+', text)
    return " ".join(reason.split()) + (f" ({blamed[0]})" if blamed else "")


@functools.lru_cache(maxsize=256)
def _compile(function: Any, argument_types: tuple[Any, ...]) -> CompiledThreadCode:
    # Compiling a caller leaves defaults, declared signatures and external functions to Numba.
    names = ", ".join(f"x{position}" for position in range(len(argument_types)))
    caller = eval(f"lambda {names}: function({names})", {"function": function, "__name__": "tile"})
    try:
        compiled = _numba.compile_device_function(caller, argument_types)
    except TileError:
        raise
    except Exception as error:
        given = ", ".join(map(str, argument_types))
        raise TileTypeError(
            f"numba.cuda cannot compile {_name_of(function)}({given})", note=_reason(error)
        ) from None
    if any(isinstance(module, _numba.TextModule) for module in compiled.library.modules):
        raise TileUnsupportedFeatureError(
            f"{_name_of(function)}() calls a cooperative function. Call that from the tile code."
        )
    signature = compiled.signature
    fences = any(
        callee.name.startswith("llvm.nvvm.membar")
        for module in compiled.library.modules
        for callee in module.functions
    )
    return CompiledThreadCode(
        function,
        _returned(function, signature.return_type),
        fences,
        _shared_arrays(compiled.library.modules),
        _numba.linked_files(compiled.library),
        compiled,
        signature,
    )


def _returned(function: Any, kind: Any) -> DType | tuple[DType, ...] | None:
    if kind == types.none:
        return None
    is_tuple = isinstance(kind, types.BaseTuple)
    found: list[Any] = [
        DTYPES.get(types.unliteral(part)) for part in (kind if is_tuple else [kind])
    ]
    if None in found:
        raise TileTypeError(
            f"{_name_of(function)}() returns {kind}, which is not a real number or a tuple of them"
        )
    return tuple(found) if is_tuple else found[0]
