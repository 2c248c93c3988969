"""Builds the IR along the paths that Python's control flow takes.

A *path* is one way through the kernel so far: a region that is open at its end, and what each
variable holds there. `if` forks a path into the two arms of an `If`. A path that reaches `break`,
`continue` or `return` waits, and the rest of the function goes into the arm that did not leave:

    if done:                    if done:
        return            ->        pass
    ct.store(...)               else:
                                    store(...)

So the open paths are always the leaves of a tree of `If`s, each the last statement of its region.
To join some of them is to go on after the root of their tree. If another path waits in that tree,
a phi records which path was taken, and a new branch on that phi gives the waiting path a region.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import TileSyntaxError, warn_of_overflow
from ..ir import builder
from ..ir.builder import insert_before
from ..ir.program import Call, If, Loop, Region, Value
from ..ir.queries import enclosing, home
from ..language import values
from ..language.combiners import CombinerRecorder
from ..language.core.base import Operation, TileSpec
from ..language.core.numbers import Undefined
from ..language.core.threads import ThreadCode
from ..language.machine import current_machine

# The variables of every function that is being inlined, by frame and name.
Variables = dict[tuple[Any, str], Any]
# Types a device function for a `Map` or a `Simt` whose operands have these specs. The compiler's
# asks Numba, which the simulator must do without.
Prepare = Callable[[type[Operation], Any, Sequence[Any]], ThreadCode]


@dataclass(eq=False)
class Path:
    region: Region
    variables: Variables


class Builder(builder.Builder):
    def __init__(self, region: Region, prepare: Prepare, allow_breakpoints: bool) -> None:
        super().__init__(region)
        self._prepare = prepare
        self.allow_breakpoints = allow_breakpoints  # Only the simulator can stop at one.
        self.path = Path(region, {})
        # False after `break`, `continue` or `return`, until another path is taken up.
        self.reachable = True
        # For each loop in a jitted function, the wider types that its variables turned out to need.
        self.widened: dict[Hashable, dict[str, TileSpec]] = {}
        self.conversions: dict[Hashable, set[Any]] = {}  # those made so far, for the simulator
        self._waiting: list[Path] = []
        self._exported: dict[Value, Value] = {}
        self._warned: set[tuple[str, str, int]] = set()

    def prepare(self, kind: type[Operation], function: Any, operands: Sequence[Any]) -> Any:
        return self._prepare(kind, function, [operand.spec for operand in operands])

    def warn(self, message: str) -> None:
        assert self.location
        if (warning := (message, self.location.filename, self.location.line)) not in self._warned:
            warn_of_overflow(*warning)
            self._warned.add(warning)

    def resume(self, path: Path) -> None:
        self.path, self.region, self.reachable = path, path.region, True

    def leave_path(self) -> Path:
        """The path waits until `stop_waiting` is called for it."""
        self.reachable = False
        self._waiting.append(self.path)
        return self.path

    def stop_waiting(self, paths: Sequence[Path]) -> None:
        self._waiting = [path for path in self._waiting if path not in paths]

    def waiting_in(self, region: Region) -> list[Path]:
        return [path for path in self._waiting if region in enclosing(path.region)]

    def fork(self, condition: values.Tile) -> list[Path]:
        """Adds an `If`, and returns the paths for true and for false."""
        if isinstance(machine := current_machine(), CombinerRecorder):
            raise TileSyntaxError(
                f"Branching inside {machine.kind} body is not supported. Use where()."
            )
        self.add(branch := If(self.value_of(condition), self.location))
        return [Path(arm, dict(self.path.variables)) for arm in branch.regions]

    def merge(self, region: Region, operands: Mapping[Path, Any]) -> Value:
        """A value at the end of `region` that is, on each of these paths, that path's operand."""
        here, at_ends = self.region, {}
        for path, operand in operands.items():
            self.region = path.region
            at_ends[path.region] = self.value_of(operand)
        self.region = here
        merged = _merged(region, at_ends)
        assert merged
        return merged

    def dispatch(self, region: Region, number: Value, paths: Sequence[Path]) -> Region:
        """Moves `paths[i]` under `if number == i + 1`. Returns the region for any other number."""
        for position, path in enumerate(paths, 1):
            self.region = region
            with self.tile_code(number) as (taken,):
                self.add(branch := If(self.value_of(taken == position), self.location))
            path.region, region = branch.regions
        return region

    def value_of(self, operand: values.Value | values.Number) -> Value:
        """A path that was moved out of a region may still hold values of that region."""
        value = super().value_of(operand)
        while (region := home(value)) and not self._can_see(region):
            if value not in self._exported:
                self._exported[value] = _export(value, region)
            value = self._exported[value]
        return value

    def _can_see(self, region: Region) -> bool:
        around = enclosing(self.region) if region is not self.region else [region]
        # A loop's test can read the carried values, whose home is the loop's body.
        is_loop = isinstance(region.owner, Loop)
        return any(each is region or (is_loop and each.owner is region.owner) for each in around)


def _merged(region: Region, at_ends: Mapping[Region, Value]) -> Value | None:
    """None if none of the paths is in this region."""
    branch = region.statements[-1] if region.statements else None
    if region in at_ends or not isinstance(branch, If):
        return at_ends.get(region)
    arms = [_merged(arm, at_ends) for arm in branch.regions]
    given = {value for value in arms if value}
    if len(given) > 1 or any(home(value) in branch.regions for value in given):
        return _add_phi(branch, arms)
    return next(iter(given), None)


def _export(value: Value, region: Region) -> Value:
    """The same value after the loop or branch that `region` belongs to, as it was last defined."""
    owner = region.owner
    if isinstance(owner, If):
        return _add_phi(owner, [value if arm is region else None for arm in owner.regions])
    assert isinstance(owner, Loop)
    return _add_phi(owner, [None, value])


def _add_phi(statement: If | Loop, incoming: Sequence[Value | None]) -> Value:
    spec = next(value.spec for value in incoming if value)
    assert spec
    undefined = Call(Undefined(spec))
    if None in incoming:
        insert_before(statement, undefined)
    return statement.add_phi(*(value or undefined.result for value in incoming)).result
