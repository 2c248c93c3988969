"""Stops the gradient at a maximum or a minimum whose effect on the outputs cancels.

Kernels subtract a row's maximum only to keep an exponential in range, and their results would be
the same with any other number. Its gradient is then zero, but to compute that zero takes two more
reductions and, in a loop, a tape of the whole accumulator.

    top = max(x, axis)                          top = stop_gradient(max(x, axis))
    w = exp(x - top)                    ->      w = exp(x - top)
    store(y, w / sum(w, axis))                  store(y, w / sum(w, axis))

This assumes that every such value cancels, nudges them all, and follows the `responses`. If an
output responds, it drops the assumptions that led there, and tries again.
"""

from collections.abc import Collection, Sequence

from ....errors import Location
from ....ir.builder import Builder, insert_after
from ....ir.program import Call, Loop, Phi, Program, Region, Statement, Value
from ....ir.queries import backward_slice, is_defined_in, is_zero
from ....ir.rewriting import replace_uses
from ....language.core.base import Operation
from ....language.core.collective import Field, Reduce
from ....language.core.elementwise import Elementwise, Select
from ....language.markers import Surrogate
from ..arrays import written_by
from ..plan import Note
from .partials import EXTREMA
from .responses import STILL, Nudge, Response, nudged, response_of
from .tangents import combining_function

State = list[Response | None]  # one for each phi of a loop or a branch
Aliases = dict[Value, Value | None]  # for some phis, the source that each is on one path, if any

_PASSES_TO_SETTLE = 3  # After so many passes over a loop, a phi that still changes is given up.


def stop_cancelled_gradients(program: Program, active: Collection[Value]) -> list[Note]:
    assumed = _extrema(program, active)
    while assumed and (wrong := _Nudging(program, assumed, active).reaching_outputs()):
        assumed = [value for value in assumed if value not in wrong]
    locations = [_stop(program, value) for value in assumed]
    lines = {(each.filename, each.line): each for each in locations if each}
    text = "An extremum here cancels out of the results, so no gradient is computed for it"
    return [Note("Cancelled", text, location) for location in lines.values()]


def _stop(program: Program, value: Value) -> Location | None:
    assert value.definition
    builder = Builder(location=value.definition.location)
    replace_uses(program.walk(), {value: builder.emit(Surrogate(), value)})
    insert_after(value.definition, *builder.region.take_all())
    return builder.location


def _extrema(program: Program, active: Collection[Value]) -> list[Value]:
    """Those along an axis, and the choices made from them, such as `maximum(top, max(x, axis))`.

    What a running maximum starts from counts as one too.
    """
    found, derived = [], set()
    for call in (call for call in program.calls() if call.result in active):
        operation = call.operation
        if isinstance(operation, Field) and isinstance(inner := call.args[0].operation, Reduce):
            is_derived = is_choice = combining_function(inner) in EXTREMA
        else:
            is_derived = any(arg in derived and arg.size == call.result.size for arg in call.args)
            function = operation.function if isinstance(operation, Elementwise) else ""
            is_choice = function in EXTREMA or isinstance(operation, Select)
        if is_derived:
            derived.add(call.result)
        if is_derived and is_choice and call.result.dtype.is_float:
            found.append(call.result)
    starts = [phi.initial for loop in program.loops() for phi in loop.phis if phi.next in found]
    return list(dict.fromkeys(found + [each for each in starts if each.call and each in active]))


class _Nudging:
    """The response of every active value, when each of `sources` is nudged independently."""

    def __init__(
        self, program: Program, sources: Collection[Value], active: Collection[Value]
    ) -> None:
        self.program, self.sources, self.active = program, set(sources), active
        self.responses: dict[Value, Response | None] = {}
        self.zeros: set[Value] = set()  # the phis that are zero in the iteration being followed
        self.region(program)

    def __getitem__(self, value: Value) -> Response | None:
        return self.responses.get(value, STILL) if value in self.active else STILL

    def reaching_outputs(self) -> set[Value]:
        """The sources that have not cancelled by the time a differentiated array is written."""
        writes = (c for c in self.program.calls() if any(x in self.active for x in written_by(c)))
        written = [arg for call in writes for arg in call.args]
        return self.sources & backward_slice(
            written, through=lambda value: value not in self.sources and self[value] != STILL
        )

    def region(self, region: Region) -> None:
        for statement in region.statements:
            if isinstance(statement, Call):
                self.responses[statement.result] = self.call(statement)
            elif isinstance(statement, Loop):
                self.loop(statement)
            else:
                self.enter(statement)
                self.assign(statement.phis, self.joined(statement))

    def enter(self, statement: Statement) -> None:
        for region in statement.regions:
            self.region(region)

    def assign(self, phis: Sequence[Phi], state: State) -> None:
        self.responses |= {value: own for phi, own in zip(phis, state) for value in phi.values}

    def call(self, call: Call[Operation]) -> Response | None:
        if call.result in self.sources:
            return nudged(call.result, call.result)
        known = [response for arg in call.args if (response := self[arg]) is not None]
        if len(known) < len(call.args):
            return None
        if set(known) <= {STILL}:
            return STILL
        return response_of(call, known, list(map(self.is_zero, call.args)))

    def is_zero(self, value: Value) -> bool:
        factors = value.sources if value.operation == Elementwise("mul") else [value]
        return any(each in self.zeros or is_zero(each) for each in factors)

    def loop(self, loop: Loop) -> None:
        """Looks for responses of the phis that hold at the start, and that an iteration keeps."""
        state, passes = self.after_one_iteration(loop), 1
        while True:
            self.assign(loop.phis, state)
            self.enter(loop)
            found, passes = self.joined(loop), passes + 1
            if passes >= _PASSES_TO_SETTLE:
                found = [new if new == old else None for new, old in zip(found, state)]
            if found == state:
                return
            state = found

    def after_one_iteration(self, loop: Loop) -> State:
        """A first guess. A sum that starts from zero grows as its first term does."""
        blank = {phi.current for phi in loop.phis if self.is_zero(phi.initial)}
        self.assign(loop.phis, [self[phi.initial] for phi in loop.phis])
        self.zeros |= blank
        self.enter(loop)
        state = self.joined(loop)
        self.zeros -= blank
        return state

    def joined(self, statement: Statement) -> State:
        """The responses of the phis, whichever of their two incoming values they take.

        A running maximum is a different source in each iteration. So the phi that carries it
        becomes a source itself, and the other phis' responses are stated in its terms.
        """
        aliases: tuple[Aliases, ...] = {}, {}
        for phi in statement.phis:
            sides = [self[value] for value in phi.incoming]
            sources = [_only_source(side, phi.result) for side in sides]
            if sides[0] != sides[1] and all(x or side == STILL for x, side in zip(sources, sides)):
                for own, source in zip(aliases, sources):
                    own[phi.result] = source
        return [self.common(phi, statement, aliases) for phi in statement.phis]

    def common(self, phi: Phi, statement: Statement, aliases: Sequence[Aliases]) -> Response | None:
        """A response that is each incoming value's, once that side's `aliases` are put in."""

        def fits(guess: Response, value: Value, own: Aliases) -> bool:
            return _renamed(guess, own) == self[value] or (self.is_zero(value) and not guess.shift)

        for value, own in zip(phi.incoming, aliases):
            if (side := self[value]) is None:
                return None
            guess = _renamed(side, {source: alias for alias, source in own.items() if source})
            is_visible = not any(is_defined_in(each.source, statement) for each in guess.nudges)
            if is_visible and all(fits(guess, *pair) for pair in zip(phi.incoming, aliases)):
                return guess
        return None


def _only_source(response: Response | None, tile: Value) -> Value | None:
    """The source that `tile` moves exactly with, if there is one."""
    sources = (nudge.source for nudge in response.nudges) if response else ()
    return next((source for source in sources if response == nudged(source, tile)), None)


def _renamed(response: Response, sources: Aliases) -> Response:
    def new(nudge: Nudge) -> Nudge | None:
        source = sources.get(nudge.source, nudge.source)
        return nudge._replace(source=source) if source else None

    return response.replacing(new)
