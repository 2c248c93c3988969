"""Holds the claims of `ownership`, `spans`, `coverage` and `host_values` against brute force.

A program is read by the compiler, for the claims. It is also run as plain Python, with a `ct` of a
few lines that only notes where each access goes.
"""

import collections
import itertools
import sys

import numpy as np
from derivatives import WrongDerivative

from numba_tile.arguments.binding import Arguments
from numba_tile.ir.program import For
from numba_tile.language.core.memory import Access, Store
from numba_tile.runtime.derivations import Source
from numba_tile.transforms.autodiff.analysis.host_values import Sizes, bounds_of, most_iterations
from numba_tile.transforms.autodiff.analysis.ownership import Ownership, ownership
from numba_tile.transforms.autodiff.analysis.spans import ownership_in_launch
from numba_tile.transforms.autodiff.plan import Launch, Plan
from numba_tile.transforms.autodiff.schedule.coverage import coverage

from .text import Writer

_EXTENT = 1 << 10
_LARGEST_FILLED = 24


class Indices(Writer):
    """An index is most often nearly a number in mixed radix, which is what can be proved."""

    def write(self):
        grid = [self.between(1, 5), self.between(1, 3), 1]
        self.scalars = {"i": ["gx"], "j": ["gy"]}  # with what each stays below
        self.arguments = {"out": f"normal(1).new_empty({_EXTENT, _EXTENT})", "probe": "normal(4)"}
        self.arguments |= {"n": "1", "m": "1"}  # `check_claims` tries several values.
        self.line("i, j, gx, gy = ct.bid(0), ct.bid(1), ct.num_blocks(0), ct.num_blocks(1)")
        # From the middle, negative indices are still in the array. From 0, stores may fill it.
        self.origin = self.pick(0, _EXTENT // 4)
        self.width = self.between(1, 4)
        self.line(f"lane = ct.arange({self.width})")
        self.nest(self.between(0, 2))
        return self.program(grid)

    def usually(self, usual, *others):
        return self.pick(*others) if self.chance(0.15) else usual

    def number(self, depth=2):
        """Any integer at all."""
        if not depth or self.chance(0.25):
            return self.pick(
                *self.scalars, "n", "m", "gx", "probe.shape[0]", str(self.between(-3, 5))
            )
        x, y = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            *(f"(i * 0 + {x} {sign} ({y} + i * 0))" for sign in ("+", "-", "*", "//", "%")),
            f"ct.minimum({x}, {y})",
            f"ct.maximum({x}, {y})",
            f"ct.cdiv({x}, {y} + i * 0)",
            f"ct.where({x} + i * 0 {self.pick('<', '<=', '!=')} {y}, {y}, -{x})",
            f"(({x} + i * 0) * 50).astype(ct.int8).astype(ct.int32)",
            "probe[1:].shape[0]",
        )

    def nest(self, levels):
        if not levels:
            self.line(f"ct.store(probe, ({self.number(3)},), ct.zeros((1,), ct.float64))")
            return self.accesses()
        name, outer = f"k{levels}", dict(self.scalars)
        limit, lesser = self.between(1, 4), self.pick("n", "m", "i")
        heading, bounds = self.pick(
            (f"for {name} in range({limit})", [limit]),
            (f"for {name} in range(n)", ["n"]),
            (f"for {name} in range(ct.minimum({lesser}, {limit}))", [limit]),
            (f"for {name} in range({limit}, ct.minimum({lesser}, 1), -1)", [limit, limit - 1]),
            (f"for {name} in range(i, 7, gx)", [7]),
            (f"for {name} in range(j, n, gy)", ["n"]),
            (f"for {name} in range(0, {2 * limit - 1}, 2)", [2 * limit, limit]),
            (f"for {name} in range({self.number(1)}, {self.number()} % 7, m + (m == 0))", [limit]),
            (f"if {self.pick(*self.scalars)} {self.pick('==', '<', '>')} {self.number(0)}", None),
        )
        with self.block(heading):
            self.scalars |= {name: bounds} if bounds else {}
            self.nest(levels - 1)
        self.scalars = outer
        if self.chance(0.15):
            with self.block("if n > 0" if bounds else "else"):
                self.accesses()

    def digits(self, has_lanes):
        """Each with some guesses at how many values it takes."""
        found = [*self.scalars.items(), *[("lane", [self.width, self.width, "n"])] * has_lanes]
        self.random.shuffle(found)
        for name, counts in found:
            divisor = self.pick(2, 3, "n", -2, "m", "ct.minimum(n, 2)")
            group = self.pick(4, "(n * 2)", "(j + 2)")
            remainder = f"({name} % {divisor})", [divisor, divisor, 2, 1]
            whole = self.pick(
                *[[(name, counts)]] * 6,
                [remainder, (f"({name} // {divisor})", [5])],
                [
                    remainder,
                    (f"({name} % {group} // {divisor})", [4]),
                    (f"({name} // {group})", [5]),
                ],
            )
            odd = (
                [(f"({name} + {self.number(1)})", counts)],
                [(f"({name} // 2)", counts)],
                whole[1:],
            )
            yield from self.usually(whole, *odd)

    def position(self, has_lanes):
        """The terms of two coordinates. A radix is now and then too small."""
        terms, units = ([str(self.origin)], [str(self.origin)]), ["1", "1"]
        for digit, counts in self.digits(has_lanes):
            axis, count = self.between(0, 1), self.pick(*counts)
            terms[axis].append(
                f"{self.pick('', '', '', '-' * bool(self.origin))}{digit} * ({units[axis]})"
            )
            units[axis] += f" * {self.usually(count, f'({count} - 1)', f'({count} + 1)', 'm')}"
        return [" + ".join(each) for each in terms]

    def accesses(self):
        kind = self.random.choice([self.scatter, self.store])
        row, column = self.position(has_lanes=kind == self.scatter)
        for copy in range(self.pick(1, 1, 1, 1, 2, 3)):
            shift = self.pick(0, 1, 2, self.width, 16, 64, "n", "n", "gx", "gy") if copy else 0
            kind(*self.pick((row, f"{column} + {shift}"), (f"{row} + {shift}", column)))

    def scatter(self, row, column):
        of_lanes = "lane >= 0", "lane < n", "lane < 2", "lane == i", "(lane < n) & (j == 0)"
        mask = self.pick(True, True, f"{column} + lane * 0 < n * 3", *of_lanes)
        self.line(f"ct.scatter(out, ({row} + lane * 0, {column}), 1.0, mask={mask})")

    def store(self, row, column):
        nearer = f"{column} - {self.origin * 3 // 4}"  # As a tile's index, it is multiplied.
        tile, step = f"ct.zeros((1, {self.width}), ct.float64)", self.between(1, self.width + 1)
        self.line(
            self.pick(
                f"ct.store(out, ({row}, {nearer}), {tile})",
                f"ct.store(out, offset=({row}, ({nearer}) * {step}), tile={tile})",
                f"ct.store(out[{row}], ({nearer},), {tile}[0])",
                f"ct.store(out.T, ({row}, {nearer}), {tile})",
                f"ct.store(out[::2], ({row}, {nearer}), {tile})",
                f"ct.store(out[{row}:, {column}:], (0, 0), {tile})",
                f"ct.store(out[{row}, {column} : {column} + {step}], (0,), {tile}[0])",
                *[f"ct.store(out[{self.cut()}, {self.cut()}], ({row}, {nearer}), {tile})"] * 3,
            )
        )

    def cut(self):
        return self.pick(
            ":", ":", ":n", "n:", "n : 2 * n", "1:", ":gx", "gx:", "2:n", "::2", "1::2", "n::3"
        )


class _Run:
    """Stands in for `ct`. The arrays hold their elements' numbers."""

    int8, int32, float64 = np.int8, np.int32, np.float64
    minimum, maximum, zeros = np.minimum, np.maximum, staticmethod(np.zeros)

    def __init__(self, grid):
        self.grid, self.block, self.has_divided_by_zero = grid, None, False
        self.accesses = []  # the line, the block and the elements of each
        self.indices, self.trips = collections.defaultdict(list), collections.defaultdict(list)

    def note_division_by_zero(self, *_):
        self.has_divided_by_zero = True

    def bid(self, axis):
        return np.int32(self.block[axis])

    def num_blocks(self, axis):
        return np.int32(self.grid[axis])

    def arange(self, size):
        return np.arange(size, dtype=np.int32)

    def where(self, *operands):
        return np.int32(np.where(*operands))

    def cdiv(self, x, y):
        return -(-np.int32(x) // y)

    def range(self, *bounds):
        self.trips[sys._getframe(1).f_lineno].append(len(range(*bounds)))
        return map(np.int32, range(*bounds))

    def scatter(self, array, indices, value, mask=True):
        self._note(array, indices, mask)

    def store(self, array, index=None, tile=None, offset=None):
        corner = offset or [at * size for at, size in zip(index, tile.shape)]
        self.indices[sys._getframe(1).f_lineno].append(corner[0])
        self._note(array, [at + own for at, own in zip(corner, np.indices(tile.shape))], True)

    def _note(self, array, indices, mask):
        *indices, mask = np.broadcast_arrays(*indices, mask)
        for index, extent in zip(indices, array.shape):
            mask = mask & (index >= 0) & (index < extent)
        elements = array[tuple(index[mask] for index in indices)]
        self.accesses.append(
            (sys._getframe(2).f_lineno, self.block, elements[elements >= 0].tolist())
        )

    def stored(self):
        is_stored = np.zeros((_EXTENT, _EXTENT), bool)
        is_stored.flat[[element for *_, elements in self.accesses for element in elements]] = True
        return is_stored

    def ownership(self):
        visits = collections.defaultdict(list)
        for line, block, elements in self.accesses:
            if len(set(elements)) < len(elements):
                return Ownership.SHARED
            for element in elements:
                visits[element].append((line, block))
        if any(len({block for _, block in each}) > 1 for each in visits.values()):
            return Ownership.SHARED
        if any(len(set(each)) < len(each) for each in visits.values()):
            return Ownership.BY_BLOCK
        return Ownership.EXCLUSIVE if set(map(len, visits.values())) <= {1} else Ownership.BY_ACCESS


class _Numbers(np.ndarray):
    """Here an index that is out of range gives an empty view, as it does in a kernel."""

    def __getitem__(self, index):
        row = index[0] if isinstance(index, tuple) else index
        is_outside = isinstance(row, np.integer | int) and not -len(self) <= row < len(self)
        return np.zeros(0, int) if is_outside else super().__getitem__(index)


_NUMBERS = np.arange(_EXTENT**2).reshape(_EXTENT, _EXTENT).view(_Numbers)


def _brute_force(function, grid, n, m, shape=(_EXTENT, _EXTENT)):
    run = _Run(grid)
    plain = type(function)(function.__code__, {"ct": run, "range": run.range})
    with np.errstate(all="ignore", divide="call", call=run.note_division_by_zero):
        for run.block in itertools.product(*map(range, grid)):
            plain(_NUMBERS[: shape[0], : shape[1]], np.full(4, -1), np.int32(n), np.int32(m))
    return run


def check_claims(program):
    """Returns the names of the claims that were made."""
    kernel, grid, args = program.kernel, program.GRID, program.arguments()
    source = Source(kernel, Arguments(kernel._parameters, args, 0).signature).program
    probes = [call for call in source.calls_of(Store) if call.args[0].name == "probe"]
    writes = [call for call in source.calls_of(Access) if call not in probes]
    axes = [axis for axis, size in enumerate(grid) if size > 1]
    proved = ownership(writes, axes) if writes else Ownership.SHARED
    made = {proved.name}
    for n, m in (1, 0), (2, -4), (3, 2), (4, -1):
        run = _brute_force(kernel._function, grid, n, m)
        sizes = Sizes(grid, {"out": args[0].shape, "probe": (4,), "n": n, "m": m})
        claim = (
            ownership_in_launch(writes, axes, lambda _: grid, Plan(sizes).ask) if writes else proved
        )
        if claim and not run.has_divided_by_zero and claim > (truth := run.ownership()):
            raise WrongDerivative(f"False ownership: {claim.name} is {truth.name} if n, m = {n, m}")
        made.update(["separate spans"] * (claim > proved))
        made.update(_check_intervals(source, probes, run, sizes))
        made.update(_check_coverage(source, writes, kernel._function, run, sizes))
    return made


def _check_coverage(source, writes, function, run, sizes):
    """Tries each of the smallest shapes that the stores did not fill in the large array.

    A negative subscript counts from the end, so a claim is judged by a run with that very shape.
    """
    if not (writes and (fills := coverage(writes, Launch(source)))):
        return
    is_stored, numbers = run.stored(), (sizes.arguments["n"], sizes.arguments["m"])
    shapes = [(n, int(is_stored[:n].all(0).argmin()) + 1) for n in range(1, _LARGEST_FILLED)]
    for shape in (*shapes, (1, 2), (2, 3)):
        if fills(sizes._replace(arguments=sizes.arguments | {"out": shape})):
            small = _brute_force(function, sizes.grid, *numbers, shape)
            if not small.stored()[: shape[0], : shape[1]].all():
                raise WrongDerivative(f"False coverage: {shape} is not filled if n, m = {numbers}")
            yield "a filled array"


def _check_intervals(source, probes, run, sizes):
    for call in probes:
        if bounds := bounds_of(call.args[1]):
            (low, high), values = bounds(sizes), run.indices[call.location.line]
            if not all(low <= value <= high for value in values):
                raise WrongDerivative(f"False interval: {low, high} does not hold {values}")
            yield "an interval"
    for loop in source.loops():
        if isinstance(loop, For) and (most := most_iterations(loop)):
            if most(sizes) < max(trips := run.trips[loop.location.line], default=0):
                raise WrongDerivative(f"False count: a loop makes {trips} trips, not {most(sizes)}")
            yield "a count of iterations"
