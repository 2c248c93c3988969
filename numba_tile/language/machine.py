"""The link between the language and whatever is running it.

The functions of the API are plain Python. They check their arguments and then `apply` core
operations to the current machine. The compiler's machine records those in its IR.
"""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, cast

from ..errors import TileStaticEvalError, TileTypeError
from ..limits import check_tile_shape
from .complex_values import ComplexTile, is_complex
from .core.base import ArraySpec, BundleSpec, Operation, Spec, TileSpec
from .core.views import Broadcast, Pick
from .values import Array, Bundle, Tile, Value

F = TypeVar("F", bound=Callable[..., Any])


class Machine(Protocol):
    def perform(self, operation: Operation, operands: Sequence[Value], result: Spec | None) -> Any:
        """Runs or records an operation, and returns the machine's own handle on the result."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function that the user gave to an operation, as tile code."""

    def prepare(self, kind: type[Operation], function: Any, operands: Sequence[Value]) -> Any:
        """The `ThreadCode` with which a `Map` or a `Simt` calls a device function."""

    def can_inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the function is valid tile code for these scalars. Nothing is recorded."""

    def warn(self, message: str) -> None:
        """Gives a `TileOverflowWarning` at the user's line, however often that line is reached."""


_machine: contextvars.ContextVar[Machine] = contextvars.ContextVar("machine")
# Names the compile-time expression that is being evaluated, such as "static_eval()".
static_context: contextvars.ContextVar[str] = contextvars.ContextVar("static_context", default="")

# What each function of the API does if an argument is complex. `complex_numbers` fills it in.
COMPLEX_RULES: dict[Any, Callable[..., Any]] = {}


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def running_on(machine: Machine) -> contextlib.AbstractContextManager[None]:
    return setting(_machine, machine)


def is_running() -> bool:
    return _machine.get(None) is not None


def current_machine() -> Machine:
    machine = _machine.get(None)
    if machine is None:
        raise RuntimeError("Device functions can only be called from device code.")
    return machine


def apply(operation: Operation, *operands: Value) -> Any:
    """Applies a core operation. One that gives a scalar from constants is folded."""
    if is_complex(operands):
        return _move_parts(operation, *operands)
    spec = operation.result(*(operand.spec for operand in operands))
    if isinstance(spec, TileSpec) and not spec.shape and _can_fold(operation, operands):
        tiles = cast(Sequence[Tile], operands)
        specs, values = [tile.spec for tile in tiles], [tile.constant for tile in tiles]
        return Tile(spec, constant=operation.evaluate(specs, cast(list, values)))
    check_tile_shape(getattr(spec, "shape", ()))
    handle = current_machine().perform(operation, operands, spec)
    if isinstance(spec, TileSpec):
        return Tile(spec, handle)
    if isinstance(spec, ArraySpec):
        return Array(spec, handle)
    return Bundle(spec, handle) if isinstance(spec, BundleSpec) else None


def _move_parts(operation: Operation, z: Value, *indices: Value) -> Tile:
    """`broadcast` and `pick` are no `builtin`s, and so have no rules, but much is built on them."""
    if not (isinstance(operation, Broadcast | Pick) and isinstance(z, ComplexTile)):
        raise real_only("This operation")
    return ComplexTile(*(apply(operation, part, *indices) for part in (z.real, z.imag)))


def real_only(what: str) -> TileTypeError:
    return TileTypeError(
        f"{what} is not supported for complex numbers",
        note="Apply it to a complex tile's .real, .imag or abs(). See docs/complex.md.",
    )


def _can_fold(operation: Operation, operands: Sequence[Value]) -> bool:
    known = all(isinstance(tile, Tile) and tile.constant is not None for tile in operands)
    return known and bool(operands) and operation.is_pure


class BadArgument(TileTypeError):
    """Raised by a check, which knows the parameter's name but not the function's."""

    def __init__(self, parameter: str, reason: str) -> None:
        super().__init__(reason)
        self.parameter = parameter


def refuse_in_static_context(name: str) -> None:
    if where := static_context.get():
        raise TileStaticEvalError(
            f"{name}() cannot be called inside {where}. Tile functions cannot be called"
            f" inside {where}, except for element-wise arithmetic."
        )


def builtin(function: F, *, static_ok: bool = False, name: str = "", generic: bool = False) -> F:
    """Marks a function of the API: the front end calls it directly, and doesn't compile it.

    A call with a complex argument goes to its rule in `COMPLEX_RULES`, unless it is `generic`.
    """
    name = name or function.__name__
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        current_machine()
        if not static_ok:
            refuse_in_static_context(name)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TileTypeError(f"{name}(): {error}") from None
        needs_rule = not generic and is_complex((*args, *kwargs.values()))
        if not (chosen := COMPLEX_RULES.get(checked) if needs_rule else function):
            raise real_only(f"{name}()")
        try:
            with setting(static_context, ""):
                return chosen(*args, **kwargs)
        except BadArgument as error:
            label = _label(signature, error.parameter)
            raise TileTypeError(f"Invalid argument {label} of {name}(): {error.message}") from None

    return cast(F, checked)


def arithmetic_builtin(function: F) -> F:
    """Like `builtin`, for a function that `static_eval` may call too."""
    return builtin(function, static_ok=True)


def traced(function: F, *, name: str = "") -> F:
    """Marks a function that runs as plain Python while a kernel is compiled, and is not inlined.

    It may use any Python, such as lists and NumPy on constants, and the tile operations that it
    calls are recorded. Its loops are unrolled, and it can't branch on a tile. `name` is for errors.
    """
    return builtin(function, name=name, generic=True)


def is_builtin(function: Any) -> bool:
    """Whether it runs as plain Python. It does if it, or its wrapper, is from this package."""
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return home.startswith(f"{__package__}.")


def _label(signature: inspect.Signature, name: str) -> str:
    parameter = signature.parameters.get(name)
    if parameter and parameter.kind is parameter.POSITIONAL_ONLY:
        return f"#{list(signature.parameters).index(name) + 1}"
    return f'"{name}"'
