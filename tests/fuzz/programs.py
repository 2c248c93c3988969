"""Random well-typed programs. Asked for a tile of some type, the generator picks how to make it."""

import math
import os

from hypothesis import strategies as st

from .accesses import along
from .bounds import Bound
from .pipelines import Pipelines
from .rearranging import Rearranging
from .writer import FLOATS, INTEGERS, MOST_ELEMENTS, NUMBERS, Index, Tile, elements

MOST_TRIPS = 5  # more than a ring has slots, when its tiles are large
_MOST_SORTED = 256  # A sorting network is a lot of code.
_MODEST = 16  # products and sums of floats this size overflow no dtype

# The operands' dtypes, by the accumulator's.
_OPERANDS = {
    "float32": (*("float16", "bfloat16") * 3, "tfloat32", "float32", "float8_e4m3fn"),
    "float64": ("float64",),
    "int32": ("int8", "uint8"),
}
_ON_INTEGERS = (
    *("{} + {}", "{} - {}", "{} * {}", "{} ^ {}", "{} & ~{}", "{} | {}", "{} // {}", "{} % {}"),
    *("{} << ({} & 7)", "{} >> ({} & 7)", "ct.minimum({}, {})", "ct.maximum({}, {})"),
)
# None of these is larger than 1 + |x|, or steeper than 1.
_SMOOTH = ("ct.sin({})", "ct.exp(-abs({}))", "ct.sqrt(abs({}) + 1)", "1 / (abs({}) + 1)")
_SMOOTH_ROUNDINGS = 8  # CUDA's functions are within 4 units in the last place

_HEADER = """\
import numba_tile as ct
from fuzz.arrays import Array

ZERO = ct.PaddingMode.ZERO
"""


class Generator(Pipelines, Rearranging):
    def __init__(self, draw, multiprocessors):
        super().__init__(draw, multiprocessors)
        drawn = self.choose("sm_90", "sm_90", "sm_90", "sm_80")
        self.architecture = os.environ.get("NUMBA_TILE_ARCH") or drawn
        self.has_float8 = self.architecture != "sm_80"
        self.warps = self.choose(None, None, None, 4, 8)
        self.chained = False
        self.budget = self.choose(*range(1, 9))

    def tile(self, dtype, shape):
        """A tile of this type: one that is at hand, or a new one."""
        near = [tile for tile in self.tiles if math.prod(tile.shape) == math.prod(shape)]
        if near and self.sometimes():
            return self._adapt(self.choose(*near), dtype, shape)
        ways = [self.load, self.load, self.gather, self.generate]
        if self.budget > 0 and elements(shape) <= MOST_ELEMENTS:
            self.budget -= 1
            ways = [self.load, *self._operations(dtype, shape)]
        return self.choose(*ways)(dtype, shape)

    def _operations(self, dtype, shape):
        ways = [self.binary, self.binary, self.select, self.cast, self.reshape, self.permute]
        ways += [self.broadcast, self.extract, self.join, self.reload, self.branch, self.closure]
        ways += [self.subscript, self.shifts] * (1 + self.any_sizes)
        if dtype != "bool_":
            ways += [self.reduce, self.reduce, self.scan, self.loop, self.scaled, self.two_passes]
        if dtype != "bool_" and shape and elements(shape) <= _MOST_SORTED:
            ways.append(self.sort)
        if dtype in FLOATS:
            ways += [self.smooth, self.scaled]
        if self._can_multiply(dtype, shape):
            ways += [self.product, self.loop]
        return ways

    def modest(self, tile):
        if tile.dtype not in FLOATS or tile.bound.size <= _MODEST:
            return tile
        if tile.bound.whole:
            return self.define(f"{tile} % 7", tile.dtype, tile.shape, Bound(7))
        scale = 2.0 ** -math.ceil(math.log2(tile.bound.size / _MODEST))
        bound = tile.bound.times(Bound(scale, 0, False)).rounded(tile.dtype)
        return self.define(f"{tile} * {scale}", tile.dtype, tile.shape, bound)

    def operand(self, dtype, shape):
        return self.modest(self.tile(dtype, shape))

    def exact(self, dtype, shape):
        """A tile that is the same in every run, for operations that are not continuous."""
        tile = self.tile(dtype, shape)
        return self._fresh_after(tile) if tile.bound.error else tile

    def _fresh_after(self, inexact):
        self.store(inexact)
        return self.load(inexact.dtype, inexact.shape)

    def _adapt(self, tile, dtype, shape):
        if tile.shape != shape:
            text = f"{tile}.transpose()" if tile.shape[::-1] == shape and len(shape) == 2 else ""
            tile = self.define(text or f"{tile}.reshape({shape})", tile.dtype, shape, tile.bound)
        return self._convert(tile, dtype)

    def _convert(self, tile, dtype):
        if tile.dtype == dtype:
            return tile
        if dtype not in FLOATS + ("tfloat32",):
            tile = self._fresh_after(tile) if tile.bound.error else tile
            return self.define(f"{tile}.astype(ct.{dtype})", dtype, tile.shape)
        if tile.dtype in INTEGERS:
            return self.define(f"({tile} & 7).astype(ct.{dtype})", dtype, tile.shape, Bound(7))
        tile = self.modest(tile)
        bound = Bound(1) if tile.dtype == "bool_" else tile.bound.cast(dtype)
        return self.define(f"{tile}.astype(ct.{dtype})", dtype, tile.shape, bound)

    def generate(self, dtype, shape):
        terms = [self.choose(*self.indices).text, str(self.choose(1, 0, 3))]
        for axis, size in enumerate(shape):
            if factor := self.choose(0, 1, 3):
                terms.append(f"{along(size, axis, len(shape))} * {factor}")
        tile = self.define(f"ct.broadcast_to({' + '.join(terms)}, {shape})", "int32", shape)
        return self._convert(tile, dtype)

    def cast(self, dtype, shape):
        return self._convert(self.tile(self.choose(*NUMBERS, "bool_"), shape), dtype)

    def _narrower(self, shape):
        return tuple(1 if self.sometimes(4) else size for size in shape)

    def binary(self, dtype, shape):
        if dtype == "bool_":
            dtype = self.choose(*NUMBERS)
            x, y = self.exact(dtype, shape), self.exact(dtype, self._narrower(shape))
            return self.define(f"{x} {self.choose('<', '>=', '==', '!=')} {y}", "bool_", shape)
        x, y = self.operand(dtype, shape), self.operand(dtype, self._narrower(shape))
        if dtype in INTEGERS:
            return self.define(self.choose(*_ON_INTEGERS).format(x, y), dtype, shape)
        text, bound = self.choose(
            (f"{x} + {y}", x.bound.plus(y.bound)),
            (f"{y} - {x}", x.bound.plus(y.bound)),
            (f"{x} * {y}", x.bound.times(y.bound)),
            (f"ct.maximum({x}, -{y})", x.bound.either(y.bound)),
        )
        return self.define(text, dtype, shape, bound.rounded(dtype))

    def smooth(self, dtype, shape):
        x = self.operand(dtype, shape)
        bound = Bound(1 + x.bound.size, x.bound.error, False).rounded(dtype, _SMOOTH_ROUNDINGS)
        return self.define(self.choose(*_SMOOTH).format(x), dtype, shape, bound)

    def _python_float(self, shape):
        """The text of a number that is at most 1 in size, and that a float32 can't hold."""
        argument, name = self.scalar(0.1, -1 / 3, 0.7, 1e-60), self.name()
        kind = self.choose("argument", "quotient", "where", "branch", "loop")
        if kind == "loop":
            self.line(f"{name} = {self.choose(0.3, argument)}")
            with self.counting(Index("count", MOST_TRIPS)) as index:
                self.line(f"{name} = {name} * {argument} / ({index.text} + 1)")
            return name
        if kind == "where":
            return f"ct.where({self.tile('bool_', self._narrower(shape))}, {argument}, 0.3)"
        if kind == "branch":
            return f"({argument} if {self.condition()} else 0.3)"
        return argument if kind == "argument" else f"({self.choose(1, argument)} / (block + 3))"

    def scaled(self, dtype, shape):
        """A tile times a number that is known only at run time."""
        x = self.operand(dtype, shape)
        if dtype in INTEGERS:
            factor = self.scalar(3, 0, -1, 2**31 - 1, -(2**31), True)
            return self.define(f"{x} * ct.{dtype}({factor})", dtype, shape)
        text = f"({x} * {self._python_float(shape)}).astype(ct.{dtype})"
        # A GPU may fuse this product with a sum, so that it is not rounded.
        return self.define(text, dtype, shape, x.bound.times(Bound(1, 0, False)).rounded(dtype, 2))

    def select(self, dtype, shape):
        test = self.tile("bool_", self._narrower(shape))
        x, y = self.tile(dtype, shape), self.tile(dtype, self._narrower(shape))
        return self.define(f"ct.where({test}, {x}, {y})", dtype, shape, x.bound.either(y.bound))

    def _combined(self, function, x, axis, options):
        """The text and bound of a reduction or a scan."""
        kind = self.choose("sum", "sum", "max", "last", "affine")
        if kind == "affine" and x.dtype in INTEGERS:
            # Composes the maps `v * (x | 1) + x`, which don't commute and forget nothing.
            pairs = f"({x} | 1, {x}), {axis}, lambda a, b, c, d: (a * c, b * c + d), (1, 0)"
            return f"ct.{function}({pairs}{options})[1]", Bound()
        if kind == "last" and not x.bound.error:
            last = "lambda a, b: ct.where(b != 0, b, a), 0"
            return f"ct.{function}({x}, {axis}, {last}{options})", x.bound
        if kind == "max" and function == "reduce":
            return f"ct.{self.choose('max', 'min')}({x}, {axis}{options})", x.bound
        count, working = x.shape[axis], "float64" if x.dtype == "float64" else "float32"
        bound = x.bound.summed(count).rounded(working, count).cast(x.dtype)
        return f"ct.{'sum' if function == 'reduce' else 'cumsum'}({x}, {axis}{options})", bound

    def reduce(self, dtype, shape):
        axis = self.choose(*range(len(shape) + 1))
        keep = shape[axis : axis + 1] == (1,)
        (size,) = self.shape(1, max(2, MOST_ELEMENTS // elements(shape)))
        source, options = (*shape[:axis], size, *shape[axis + keep :]), ", keepdims=True" * keep
        if dtype == "int32" and self.sometimes(4):
            x = self.exact(self.choose(*NUMBERS), source)
            return self.define(f"ct.argmax({x}, {axis}{options})", dtype, shape)
        text, bound = self._combined("reduce", self.operand(dtype, source), axis, options)
        return self.define(text, dtype, shape, bound)

    def scan(self, dtype, shape):
        if not shape or max(shape) > 1024:
            return self.reduce(dtype, shape)
        axis, options = self.choose(*range(len(shape))), ", reverse=True" * self.sometimes(3)
        text, bound = self._combined("scan", self.operand(dtype, shape), axis, options)
        return self.define(text, dtype, shape, bound)

    def sort(self, dtype, shape):
        where = f"{self.choose(*range(len(shape)))}, descending={self.sometimes()}"
        if dtype == "int32" and self.sometimes():
            x = self.exact(self.choose(*NUMBERS), shape)
            return self.define(f"ct.argsort({x}, {where})", dtype, shape)
        x = self.tile(dtype, shape)
        return self.define(f"ct.sort({x}, {where})", dtype, shape, x.bound)

    def _can_multiply(self, dtype, shape):
        return dtype in _OPERANDS and len(shape) in (2, 3) and max(shape) <= 256

    def _factor(self, dtype, shape):
        if dtype == "tfloat32":
            # It has no arithmetic, so nothing else may use it.
            tile = self._convert(self._factor("float32", shape), dtype)
            return self.tiles.pop(self.tiles.index(tile))
        if dtype.startswith("float8"):
            self.load(dtype, shape)
            return self.tiles.pop()
        return self.modest(self.choose(*[self.load] * 4, self.gather, self.tile)(dtype, shape))

    def _product_term(self, dtype, shape):
        """The operands of a product, the bound of `x @ y`, and how often it rounds."""
        known = [d for d in _OPERANDS[dtype] if self.has_float8 or "float8" not in d]
        operands, depth = self.choose(*known), self.choose(16, 32, 64, 32, 4)
        if operands in ("float32", "float64"):
            depth = max(min(depth, 16384 // elements(shape)), 1)  # Each term is an instruction.
        depth = self.trimmed(depth)
        if operands in ("float16", "bfloat16") and not self.chained and self.sometimes(4):
            x = self._earlier_product(operands, (*shape[:-1], depth))
        else:
            x = self._factor(operands, (*shape[:-1], depth))
        y = self._factor(operands, (*shape[:-2], depth, shape[-1]))
        # Tensor cores truncate, which is as bad as rounding twice.
        return f"{x}, {y}", x.bound.times(y.bound).summed(depth), 2 * depth + 2

    def _earlier_product(self, dtype, shape):
        """A left operand that is worked out from another product, as in attention."""
        self.chained = True
        x = self.modest(self.product("float32", shape))
        if self.sometimes():
            text = f"{x} - ct.max({x}, -1, keepdims=True)"
            x = self.define(text, "float32", shape, x.bound.plus(x.bound).rounded("float32"))
        return self._convert(x, dtype)

    def product(self, dtype, shape):
        operands, term, roundings = self._product_term(dtype, shape)
        total = self._start(dtype, shape)
        bound = term.plus(total.bound).rounded(dtype, roundings)
        return self.define(f"ct.mma({operands}, {total})", dtype, shape, bound)

    def _start(self, dtype, shape):
        if self.sometimes(4):
            return self.operand(dtype, shape)
        return Tile(f"ct.zeros({shape}, ct.{dtype})", dtype, shape)

    def condition(self):
        if self.sometimes(5):
            return str(self.tile("bool_", ()) if self.sometimes() else self.scalar(True, False))
        index = self.choose("block", self.indices[-1].text, f"{self.indices[-1].text} + count")
        return f"({index}) % {self.choose(2, 3)} == {self.choose(0, 1)}"

    def branch(self, dtype, shape):
        name, bound = self.name(), Bound()
        for header in (f"if {self.condition()}:", "else:"):
            with self.suite(header):
                tile = self.tile(dtype, shape)
                self.line(f"{name} = {tile}")
                bound = bound.either(tile.bound)
        return self.define(name, dtype, shape, bound)

    def closure(self, dtype, shape):
        argument, function, parameter = self.tile(dtype, shape), self.name("f"), self.name()
        with self.suite(f"def {function}({parameter}):"):
            self.tiles.append(argument._replace(name=parameter))
            result = self.tile(dtype, shape)
            self.line(f"return {result}")
        return self.define(f"{function}({argument})", dtype, shape, result.bound)

    def loop(self, dtype, shape, multiply=False):
        """Its totals are updated in each iteration. Those but the first are stored after it."""
        starts = [self._start(dtype, shape)]
        if self.sometimes(4):
            starts.append(self._start(self.choose(*NUMBERS), self.choose(shape, shape[:1], ())))
        totals = [start._replace(name=self.name()) for start in starts]
        for total, start in zip(totals, starts):
            self.line(f"{total} = {start}")
        trips = self.choose("2", "count", "count", str(MOST_TRIPS), "block % 3")
        with self.counting(Index(trips, MOST_TRIPS)):
            self.tiles += [total for total in totals if total.dtype in INTEGERS]
            totals = [self._update(t, multiply and t is totals[0]) for t in totals]
            if self.sometimes(6):
                self.store(self.choose(*totals, *self.tiles[-2:]))
        self.tiles += totals
        for total in totals[1:]:
            self.store(total)
        return totals[0]

    def two_passes(self, dtype, shape):
        """Two loops that load the same tiles. The second also uses the first one's last tile."""
        if not shape:
            return self.loop(dtype, shape)
        index, last, result = self.name("i"), self.name(), self.name()
        trips = self.choose("2", "count", str(MOST_TRIPS), "block % 3")
        positions = [Index(index, MOST_TRIPS)] + [self.indices[0]] * (len(shape) - 1)
        self.line(f"{last} = {result} = ct.zeros({shape}, ct.{dtype})")
        with self.suite(f"for {index} in range({trips}):"):
            start = len(self.lines)
            tile = self.choose(self.load, self.load, self.gather)(dtype, shape, positions)
            loading = self.lines[start:]
            self.line(f"{last} = {tile}")
        with self.suite(f"for {index} in range({trips}):"):
            self.lines += loading
            self.line(f"{result} = ct.maximum(ct.minimum({tile}, {last}), -abs({result}))")
        return self.define(result, dtype, shape, tile.bound)

    def _update(self, total, multiply):
        """Returns the total, with a bound that holds after any number of iterations."""
        if self.sometimes(6):
            self.line(f"if {self.condition()}: {self.choose('continue', 'break')}")
        if multiply or (self._can_multiply(total.dtype, total.shape) and self.sometimes()):
            operands, term, roundings = self._product_term(total.dtype, total.shape)
            text = f"{total} = ct.mma({operands}, {total})"
        else:
            tile = self.operand(total.dtype, total.shape)
            text, term, roundings = f"{total} += {tile}", tile.bound, 1
        with self.perhaps_under_a_branch(6):
            self.line(text)
        bound = total.bound.plus(term.summed(MOST_TRIPS))
        return total._replace(bound=bound.rounded(total.dtype, MOST_TRIPS * roundings))

    def statement(self):
        if self.sometimes(3):
            shape = (self.choose(64, 64, 128, 128, 16, 32), self.choose(8, 16, 32, 32, 64))
            shape, self.budget = tuple(map(self.trimmed, shape)), self.budget // 2
            total = self.loop(self.choose("float32", "float32", "float32", "int32"), shape, True)
            ending = self.choose(None, None, "float16", "any")
            if ending == "any":
                self.store(self.binary(total.dtype, shape))
            self.store(self._convert(total, "float16") if ending == "float16" else total)
        else:
            shape = self.shape(self.choose(1, 2, 2, 2, 3), self.choose(256, 1024, 2048))
            if self.sometimes(5):
                self.store(self.scaled(self.choose("float64", "float64", *NUMBERS), shape))
            else:
                self.store(self.tile(self.choose(*NUMBERS, "bool_"), shape))

    def program(self):
        if self.is_pipeline:
            # An atomic or an early return rules out most schedules, so little else is drawn.
            self.budget = 0 if self.is_large else self.budget // 4
            self.pipeline()
            if not self.is_large and self.sometimes(6):
                self.pipeline()
        elif self.blocks > 1 and self.sometimes(10):
            # It comes first, since a block that had returned would leave the others waiting.
            self.update_under_a_lock(self.shape(self.choose(1, 2), 1024))
        else:
            self.statement()
        while self.budget > 0 and self.sometimes():
            self.budget -= 1
            if self.sometimes(5):
                self.line(f"if {self.condition()}: return")
            self.statement()
        hints = {"num_worker_warps": self.warps, "occupancy": self.choose(*[None] * 7, 1, 2)}
        hints["num_stages"] = self.choose(*[None] * 7, 2, 3, 12)
        if not self.is_pipeline:
            hints["num_ctas"] = self.choose(None, None, 2, 4)
        hints = ", ".join(f"{name}={value}" for name, value in hints.items() if value)
        block = "ct.bid(1) + ct.bid(2) * ct.num_blocks(1)" if self.grid[2] > 1 else "ct.bid(1)"
        return "\n".join(
            [
                _HEADER + f"ARCHITECTURE, GRID = {self.architecture!r}, {self.grid}",
                f"COUNT = {self.choose(1, 0, 3, 4, MOST_TRIPS)}",
                f"BRANCHES_IN_A_FUNCTION = {self.choose(100, 100, 100, 1, 2)}",
                f"NO_WINDOWS = {self.sometimes(6)}",
                f"SCALARS = {tuple(self.scalars.values())}",
                "ARRAYS = {",
                *(f"    {name!r}: {array}," for name, array in self.arrays.items()),
                "}\n\n",
                f"@ct.kernel({hints})" if hints else "@ct.kernel",
                f"def kernel(count, {', '.join([*self.arrays, *self.scalars])}):",
                "    block = ct.bid(0)" + f" + ({block}) * ct.num_blocks(0)" * (self.grid[1] > 1),
                *self.lines,
                "",
            ]
        )


@st.composite
def programs(draw, multiprocessors=0):
    """The text of a module, with a kernel and a description of its launch.

    Given how many multiprocessors a GPU has, some grids are larger than it can hold.
    """
    return Generator(draw, multiprocessors).program()
