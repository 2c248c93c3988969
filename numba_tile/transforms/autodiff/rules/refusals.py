"""Refuses, at the user's line, whatever would give a wrong gradient."""

from collections.abc import Collection

from ....errors import Location, TileUnsupportedFeatureError
from ....ir.program import Call, Program, Statement, Value, While, is_call
from ....language.core.base import Operation
from ....language.core.effects import Assert, Print
from ....language.core.memory import Access, Atomic
from ....language.core.numbers import Bitcast
from ....language.core.threads import Map, Simt
from ....language.markers import CustomRule, RuleResult, Surrogate
from ..arrays import by_family, is_array, origins, written_by
from .activity import Activity

_REMEDY = (
    "Put it in a helper under ct.custom_vjp, or pass its operands through ct.stop_gradient if no"
    " gradient should go this way."
)


def refusal(what: str, location: Location | None, note: str = "") -> TileUnsupportedFeatureError:
    return TileUnsupportedFeatureError(f"Cannot differentiate {what}", location, note)


def without_derivative(
    operation: Operation, location: Location | None = None
) -> TileUnsupportedFeatureError:
    """The error for an operation that a gradient would pass through, and that has no rule."""
    what = "a float that is read as bits" if isinstance(operation, Bitcast) else "thread code"
    return refusal(what, location, _REMEDY)


def check_kernel(program: Program, duals: Collection[Value], activity: Activity) -> None:
    for call in program.calls():
        _check_call(call, duals, activity)
        _check_custom_rule(call, activity)
    writes = [call for call in program.calls_of(Access) if written_by(call).intersection(duals)]
    for family, calls in by_family(writes).items():
        adds = [call for call in calls if isinstance(call.operation, Atomic)]
        if adds and adds != calls:
            raise refusal(
                f"a kernel that both stores to and adds to {_names(family)}",
                adds[0].location,
                "Clear the array before the launch, and only add to it.",
            )
    for loop in program.loops():
        for call in loop.test.calls() if isinstance(loop, While) else ():
            if call in writes:
                raise refusal("a store in the condition of a `while` loop", call.location)


def _check_call(call: Call[Operation], duals: Collection[Value], activity: Activity) -> None:
    operation, is_active = call.operation, call.result in activity.active
    outputs = written_by(call).intersection(duals)
    if isinstance(operation, Map | Simt | Bitcast) and (is_active or outputs):
        if outputs:
            note = "Have the thread code write to a tile, in a helper under ct.custom_vjp."
            raise refusal(f"thread code that may write to {_names(outputs)}", call.location, note)
        raise without_derivative(operation, call.location)
    if isinstance(operation, Atomic) and is_active:
        note = "It depends on the order of the blocks. Pass it through ct.stop_gradient."
        raise refusal(f"the value that {operation.name}() returns", call.location, note)
    if isinstance(operation, Atomic) and outputs and operation.function != "add":
        note = (
            f"Of the atomics, only atomic_add can take a gradient to {_names(outputs)}, a ct.Dual."
            " If it needs none, write only values from ct.stop_gradient to that array."
        )
        raise refusal(f"{operation.name}()", call.location, note)
    if isinstance(operation, Access) and is_active and origins(call.args[0]) & activity.written:
        what = f"{_names(origins(call.args[0]) & activity.written)}, which is both read and written"
        raise refusal(
            what, call.location, "Write to another array, or keep the tile in a variable."
        )


def _check_custom_rule(call: Call[Operation], activity: Activity) -> None:
    """A gradient may pass through a helper only from its results to its arguments."""
    is_hidden = call.result in activity.useful and not activity.varied.isdisjoint(call.args[:1])
    if is_call(call, Surrogate) and call.operation.helper and is_hidden:
        what = f"{call.operation.helper}(), which has a rule, but writes to a ct.Dual"
        raise refusal(what, call.location, "Return the tile, and store it outside the helper.")
    if is_call(call, RuleResult) and is_hidden:
        rule = call.args[1].definition
        assert is_call(rule, CustomRule)
        raise refusal(
            f"{rule.operation.function}(), whose result depends on a differentiated value that its"
            " rule gives no gradient for",
            call.location,
            "Pass that value as a tile among the arguments, or through ct.stop_gradient.",
        )
    if is_call(call, CustomRule):
        for inner in calls_in(code_of_rule(call)):
            if written_by(inner):
                what = f"{call.operation.function}(), whose backward function writes to an array"
                raise refusal(what, inner.location)


def code_of_rule(rule: Call[CustomRule]) -> list[Statement]:
    """The statements of a backward function that come after its cotangents."""
    statements, cotangents = rule.parent.statements, rule.args[2 * rule.operation.arguments :]
    if not cotangents:
        return []
    assert cotangents[-1].definition
    return statements[statements.index(cotangents[-1].definition) + 1 : statements.index(rule)]


def calls_in(statements: list[Statement]) -> list[Call[Operation]]:
    own = [each for each in statements if isinstance(each, Call)]
    return own + [call for each in statements for region in each.regions for call in region.calls()]


def check_recomputation(calls: list[Call[Operation]], written: set[Value]) -> None:
    """`calls` are those of the forward kernel that the backward one would have to make again."""
    for call in calls:
        assert not isinstance(call.operation, Print | Assert)
        arrays = [origin for arg in call.args if is_array(arg) for origin in origins(arg)]
        if isinstance(call.operation, Access | Simt) and (changed := written.intersection(arrays)):
            raise refusal(
                f"a kernel whose gradient depends on what it reads from {_names(changed)}, which it"
                " also writes",
                call.location,
                "The backward kernel would read it again, but the array has changed by then.",
            )


def _names(parameters: Collection[Value]) -> str:
    return " or ".join(sorted(f"`{parameter.name}`" for parameter in parameters))
