"""Programs of nested loops and branches, with every kind of access.

The variables are set at the top: the tiles `a`, `b` and `c`, a `mask`, the float `s` and the
integer `n`. So any statement can be deleted when a failure is shrunk. Values stay near 1, so that
finite differences are accurate. Stores that race write equal values, so the outputs are determined.
"""

import math

from .text import Writer

_DEEPEST, _MOST_OWN_ARRAYS = 3, 8
_HELPER = """
def until_large(tile, factor, count):
    for _ in range(count):
        if ct.max(tile) > 0.937:
            return tile * ct.cos(factor)
        tile = ct.sin(tile + factor)
    return tile
"""


class Statements(Writer):
    def __init__(self, random):
        super().__init__(random)
        self.grid = [self.between(1, 3 if axis == 0 else 2) for axis in range(self.between(1, 3))]
        self.rows, self.columns = self.shape = self.pick(1, 2, 3, 4), self.pick(2, 3, 4, 5, 8)
        self.size = [3 * each - self.between(0, each - 1) for each in self.shape]
        self.share_of_own_accesses, self.own_arrays = self.pick(0, 0.5, 1), []
        self.counters, self.names = [], (f"k{number}" for number in range(1000))

    def write(self):
        self.declare()
        self.line("i, j, l = ct.bid(0), ct.bid(1), ct.bid(2)")
        self.line("block, n = (l * ct.num_blocks(1) + j) * ct.num_blocks(0) + i, count - 2")
        self.line(f"down, across = ct.arange({self.rows})[:, None], ct.arange({self.columns})")
        self.line(f"a = b = c = ct.full({self.shape}, 0.5, ct.float64)", "s = ct.float64(0.25)")
        self.line("mask = down < across")
        self.line(f"a = {self.load()}", f"b = {self.load()}")
        self.statements(self.pick(1, 2, 2, 3, 5))
        self.line("ct.store(last, (block, 0, 0), (a * b + ct.sin(c) * s)[None])")
        return self.program(self.grid, _HELPER)

    def declare(self):
        blocks = math.prod(self.grid)
        for name, shape in {"x": self.size, "y": self.size, "w": self.size[1:]}.items():
            self.add_input(name, *shape)
        self.add_input("batch", 3, *self.size)
        self.arguments["table"] = f"whole_numbers(16, low=-1, high={self.size[1] + 1})"
        self.arguments["count"] = str(self.between(1, 4))
        for name in ("own", "steps"):
            self.add_output(name, blocks, *self.size)
        self.add_output("last", blocks, self.rows, self.columns - self.between(0, 1))
        self.own_outputs = (f"out{number}" for number in range(1000))
        for name in ("sums", "same"):
            self.add_output(name, *self.size)

    def index(self):
        """A small integer, which is seldom out of range."""
        plain = self.pick("i", "i", "j", "l", "0", "1", *self.counters, *self.counters)
        other = self.pick("i", "j", "n", "count", *self.counters)
        return self.pick(
            *[plain] * 6,
            f"({plain} + {other}) % 3",
            f"2 - {plain}",
            f"{plain} // 2",
            f"ct.load(table, ({plain},), (), padding_mode=ZERO) % 3",
        )

    def lanes(self):
        table = f"ct.load(table, (0,), ({self.columns},))"
        start = self.index()
        return self.pick(table, "across // 2", f"({start}) * {self.columns} + across", "across * 2")

    def load(self):
        is_own = self.chance(self.share_of_own_accesses) and len(self.own_arrays) < _MOST_OWN_ARRAYS
        return self.load_of_its_own() if is_own else self.load_of_any_kind()

    def load_of_its_own(self):
        """One of the few loads of an array, whose gradient may then need no atomics."""
        if not self.own_arrays or self.chance(0.8):
            self.own_arrays.append(f"x{len(self.own_arrays)}")
            self.add_input(self.own_arrays[-1], math.prod(self.grid), *self.size)
        array, plain = self.own_arrays[-1], ["0", "0", "1", *self.counters * 3]
        block = self.pick("block", "block", "i") if len(self.grid) > 1 else "i"
        row, column = self.pick(*plain), self.pick(*plain, self.index)
        inside = f"({row} * {self.rows} + down < {array}.shape[1])"
        inside += f" & (({column}) * {self.columns} + across < {array}.shape[2])"
        inside += f" & ({row} >= 0) & ({column} >= 0)"
        load = f"ct.load({array}, ({block}, {row}, {column}), {(1, *self.shape)}"
        gather = f"ct.gather({array}, ({block}, {row} * {self.rows} + down, across + {column}))"
        return self.pick(
            f"{load}, padding_mode=ZERO)[0]",
            f"{load}, padding_mode=ZERO)[0]",
            f"ct.where({inside}, ct.exp({load})[0] / 2) * s, 0.5)",  # On a CPU the padding is NaN.
            f"ct.load({array}[{block}], ({row}, {column}), {self.shape}, padding_mode=ZERO)",
            f"ct.load({array}, ({block}, 0, 0), {(1, *self.size)})"
            f"[0, :{self.rows}, :{self.columns}]",
            gather,
            lambda: f"({load}, padding_mode=ZERO)[0] + {self.few_elements(array, block, row)})",
            lambda: f"({gather} + {self.few_elements(array, block, row)})",
        )

    def few_elements(self, array, block, row):
        """One element, or one for each row, which a tile that is loaded beside it may hold too."""
        down, column = f"{self.pick(row, row, '0')} * {self.rows} + down", self.index()
        return self.pick(
            f"ct.load({array}, ({block}, {self.index()}, {column}), (), padding_mode=ZERO)",
            f"ct.gather({array}, ({block}, {self.index()}, {column}))",
            f"ct.gather({array}, ({block}, {down}, ct.gather(table, down + {column})))",
            f"ct.gather({array}, ({block}, {down}, down * 2 - {column}), mask=down != {column})",
            f"ct.gather({array}, ({block}, {self.rows - 1} - down, {column}))",
        )

    def load_of_any_kind(self):
        array, shape = self.pick("x", "x", "y"), self.shape
        at, mode = f"({self.index()}, {self.index()})", self.pick("ZERO", "EDGE", "WRAP", "REFLECT")
        steps = self.between(1, self.rows + 1), self.between(1, self.columns + 1)
        weights = f"ct.load(w, ({self.index()},), ({self.columns},), padding_mode=ZERO)"
        return self.pick(
            f"ct.load({array}, (i, j), {shape}, padding_mode=ZERO)",
            f"ct.load(batch[0] if n == 1 else batch[2, 1:], {at}, {shape}, padding_mode=ZERO)",
            f"ct.load({array}, {at}, {shape}, padding_mode=ZERO)",
            f"ct.load({array}, {at}, {shape}, padding_mode=ZERO)",
            f"ct.load({array}, {at}, {shape[::-1]}, padding_mode=ZERO).T",
            f"ct.load({array}, offset=({self.index()} - 1, {self.index()}), shape={shape},"
            f" padding_mode={mode})",
            f"{array}.tiled_view({shape}, padding_mode=ZERO, traversal_steps={steps}).load({at})",
            f"ct.load({array}[{self.pick('1:', '::2', '::-1')}], {at}, {shape}, padding_mode=ZERO)",
            f"ct.load(batch[{self.pick('i', 'j', 'l')}], {at}, {shape}, padding_mode=ZERO)",
            f"ct.broadcast_to({weights}, {shape})",
            f"ct.gather({array}, (down + {self.index()}, {self.lanes()}))",
            f"ct.gather({array}, (i * {self.rows} + down, across), mask=across != {self.index()},"
            f" padding_value={self.pick('s', 'a', '1.5')})",
        )

    def tile(self, depth=2):
        if not depth or self.chance(0.2):
            return self.pick("a", "b", "c", self.load, self.load)
        x, y = self.tile(depth - 1), self.tile(depth - 1)
        return self.random.choice([self.lanewise, self.lanewise, self.collective, self.moved])(x, y)

    def lanewise(self, x, y):
        return self.pick(
            f"({x} + {y})",
            f"({x} - {y} * s)",
            f"({x} * ct.cos({y}))",
            f"({x} / (2 + ct.sin({y})))",
            f"ct.maximum({x}, {y})",
            f"ct.where({self.pick('a', 'b', 'c')} > 0.137, {x}, {y})",
            f"ct.where(b > 0.137, ct.sqrt(b), {x})",
            f"ct.where(mask, {x}, {y} * n / 4)",
            f"ct.exp(-ct.abs({x}) - 0.5)",
        )

    def collective(self, x, y):
        axis, reverse = self.between(0, 1), self.chance(0.5)
        return self.pick(
            f"({x} - ct.{self.pick('max', 'min')}({y}, {axis}, keepdims=True))",
            f"({x} * ct.sum({y}, {axis}, keepdims=True) / 4)",
            f"({x} + ct.prod(ct.cos({y}), {axis}, keepdims=True))",
            f"(ct.cumsum({x}, {axis}, reverse={reverse}) / 2)",
            f"ct.scan((ct.sin({x}), {y}), {axis}, lambda p, q, u, v: (p * u, q * u + v), (1, 0),"
            f" reverse={reverse})[1]",
            f"ct.sort({x}, {axis})",
            f"ct.mma({x} @ {self.pick('a', 'b', self.load)}.T / 8, {y}, c)",
            f"({x} @ (b.T @ {y}) / 16)",
        )

    def moved(self, x, y):
        cut = self.between(1, self.columns - 1)
        return self.pick(
            f"ct.cat(({x}[:, {cut}:], {y}[:, :{cut}]), 1)",
            f"{x}[::-1, ::-1]",
            f"{x}.T.reshape({self.shape})",
            f"{x}[:, (across + {self.index()}) % {self.columns} // 2]",
            f"({x} * {y}[({self.index()}) % {self.rows}])",
            f"ct.insert({x}, (0, ({self.index()}) % {self.columns}), {y}[:, -1:])",
        )

    def condition(self):
        return self.pick(
            f"{self.index()} {self.pick('==', '!=', '<', '>=')} {self.index()}",
            f"({self.index()} + n) % 2 == 0",
            "s > 0.137",
            f"ct.sum({self.pick('a', 'b', 'c')}) > 0.137",
        )

    def statements(self, count):
        for _ in range(count):
            simple = [self.assign] * 4 + [self.store] * 2
            nested = [self.for_loop] * 3 + [self.branch] * 2 + [self.while_loop]
            leaving = [self.leave] * (2 if self.counters else self.chance(0.3))
            self.pick(*simple, *leaving, *nested * (self.depth <= _DEEPEST))

    def assign(self):
        name, other = self.random.sample("abc", 2)
        self.line(
            self.pick(
                f"{name} = ct.sin({self.tile()})",
                f"{name} = ct.tanh({name} * {self.tile(1)} + {self.load()})",
                f"{name} += ct.sin({self.load()} * {self.pick(other, 's', self.load)}) / 4",
                f"{name} = {name} * ct.cos({self.pick(other, 's', self.load)}) + {self.load()} / 2",
                f"{name} = ct.mma({self.load()} / 8, {self.load()}.T @ {self.load()} / 8, {name})",
                f"{name} = {self.pick(other, self.load)}",
                f"{other} = {name} @ ({self.load()}.T @ {self.load()}) / 16;"
                f" {name} = ct.maximum({other} + {self.load()}, 0.137); {other} = ct.sin({other})",
                f"{name}, {other} = {other}, {name}",
                f"s = ct.sin(s + ct.sum({self.tile(1)}) / 4)",
                f"s += ct.load(w, ({self.index()},), (), padding_mode=ZERO) / 4",
                f"mask = mask ^ ({name} > 0.137)",
                f"{name} = until_large({name}, {self.tile(1)}, count)",
                f"n = ct.int32(n + {self.index()} + 1) % 4",
            )
        )

    def store(self):
        tile, at = self.tile(1), f"{self.index()}, {self.index()}"
        step = self.counters[-1] if self.counters else "0"
        if self.chance(self.share_of_own_accesses * 0.7):
            self.add_output(name := next(self.own_outputs), math.prod(self.grid), *self.size)
            row, column = ["0", "0", *self.counters][-2:]
            return self.line(f"ct.store({name}, (block, {row}, {column}), {tile}[None])")
        rows, lanes = f"down + {self.index()}", self.lanes()
        self.line(
            self.pick(
                f"ct.store(steps, (block, {step}, 0), {tile}[None])",
                f"ct.store(own, (block, {at}), {tile}[None])",
                f"ct.store(own[block], offset=({at}), tile={tile})",
                f"ct.scatter(own, (block, {rows}, across * 2), {tile}, mask=across != n)",
                f"ct.atomic_add(sums, ({rows}, {lanes}), {tile})",
                f"sums.tiled_view({self.shape}).atomic_store_add(({at}), {tile})",
                f"ct.scatter(same, ({rows}, {lanes}), ct.sin(ct.gather(y, ({rows}, {lanes}))))",
                f"ct.store(same, ({at}), ct.sin(ct.load(y, ({at}), {self.shape})))",
            )
        )

    def leave(self):
        with self.block(f"if {self.condition()}"):
            if self.chance(0.3):
                self.pick(self.assign, self.store)
            self.line(self.pick("return", *["break", "continue"] * 2 * bool(self.counters)))

    def branch(self):
        with self.block(f"if {self.condition()}"):
            self.statements(self.between(1, 2))
        if self.chance(0.5):
            with self.block("else"):
                self.statements(self.between(1, 2))

    def body(self, counter):
        self.counters.append(counter)
        self.statements(self.pick(1, 1, 2, 3))
        self.counters.pop()

    def for_loop(self):
        counter, index = next(self.names), self.index()
        bounds = self.pick(
            "3",
            "count",
            "n",
            f"{index} + 1",
            f"{index}, 3",
            "count, -1, -2",
            "ct.int64(count), 0, -1",
            f"2, {index} - 1, -1",
            "i, 5, ct.num_blocks(0) + 1",
            f"i, {self.pick(-1, 0, 2, 5)}, {self.pick(-1, -2, 1, 2, 3)}",
            f"1, {index} * 2 - 1, count - 2 + (count == 2)",
            f"ct.cdiv(x.shape[1], {self.columns})",
        )
        if self.chance(0.8):
            with self.block(f"for {counter} in range({bounds})"):
                return self.body(counter)
        self.line(f"{counter} = ct.int32({self.pick(-1, 0, 3, 'i')})")
        with self.block(f"for _{counter} in range({bounds})"):
            self.line(f"{counter} {self.pick('+= 1', '+= 2', '-= 1', '+= ct.int32(count - 2)')}")
            self.body(counter)

    def while_loop(self):
        counter = next(self.names)
        self.line(f"{counter} = -1")
        test = self.pick("", f" and ({self.condition()} or {counter} < 0)")
        with self.block(f"while {counter} < {self.pick('2', 'count - 1')}{test}"):
            self.line(f"{counter} += 1")
            self.body(counter)
