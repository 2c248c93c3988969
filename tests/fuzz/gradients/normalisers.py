"""Programs that subtract a maximum, and may or may not undo it. Each choice has a few near misses.

The tiles are square, so that a maximum along the wrong axis still gives a program.
"""

from .text import Writer

_LOAD = "ct.load({}, ({}, {}), (4, 4))"


class Normaliser(Writer):
    def write(self):
        for name in "xv":
            self.add_input(name, 8, 12)
        self.add_input("c", 3)
        self.axis, self.base = self.pick(1, 1, 0), self.pick("", "2")
        self.shape = (4, 1) if self.axis else (1, 4)
        self.scale = self.pick("", "", " * 0.5", " * s", " / s", " * -s")
        self.line("i, j, s = ct.bid(0), 1, 1 + ct.load(c, (0,), ()) ** 2")
        self.line(f"top = ct.full({self.shape}, {self.pick(-3, 0.25)}, ct.float64)")
        self.line(f"total = ct.full({self.shape}, {self.pick(0.5, 1)}, ct.float64)")
        self.line("acc, old = ct.zeros((4, 4), ct.float64), top")
        self.is_online = self.chance(0.7)  # If not, the maximum is found first, and then kept.
        starts_from_zero = not self.is_online or self.chance(0.3)
        if not self.is_online:
            self.line(f"top = old = {self.along('max', _LOAD.format('x', 'i', 0))}")
        elif self.chance(0.5):
            self.line("top = old = top + s")
        if starts_from_zero:
            self.line("total = ct.zeros(total.shape, ct.float64)")
        for _ in range(self.pick(1, 1, 2)):
            self.control(self.between(0, 2))
        if starts_from_zero:
            self.line(f"total += {self.exp('0.5', 'top')}")
        self.results()
        return self.program([2])

    def usually(self, right, *wrong):
        return self.pick(*wrong) if self.chance(0.04) else right

    def control(self, depth):
        if not depth:
            return self.update()
        count = self.pick(3, 2, "i", "2 * i")
        with self.block(self.pick(*[f"for j in range({count})"] * 2, "if (i + j) % 2")):
            self.control(depth - 1)

    def exp(self, x, top):
        base = self.usually(self.base, "", "2")
        scale = self.usually(self.scale, "", " * s", " * (j + 1)", " * s * s", " * top")
        forms = f"({x} - {top}){scale}", f"{x}{scale} - {top}{scale}", f"(-{top} + {x}){scale}"
        return f"ct.exp{base}({self.usually(self.pick(*forms), f'{x} + 0.5 * {top}')})"

    def along(self, function, x):
        found = f"ct.{function}({x}, {self.axis}, keepdims=True)"
        return self.usually(found, f"ct.{function}({x}, {1 - self.axis}, keepdims=True).T")

    def update(self):
        self.line(f"row, values = {_LOAD.format('x', 'i', 'j')}, {_LOAD.format('v', 0, 'j')}")
        self.line(self.usually("pass", "s = s * 1.25", "old = top"))
        largest = self.along(self.pick("max", "max", "min"), "row")
        forms = f"ct.maximum(top, {largest})", largest, f"ct.where({largest} > 1, 0.5, {largest})"
        self.line(f"new = {self.pick(*forms) if self.is_online else self.usually('top', *forms)}")
        weights = self.exp("row", self.usually("new", "new.T", "top", "old"))
        masked = f"ct.where(values > -0.5, {weights}, {self.usually(0, 0.25, 'row**2')})"
        self.line(f"weights = {self.pick(weights, masked, f'{weights} * ct.exp(values)')}")
        self.line(f"shrink = {self.usually(self.exp('top', 'new'), '1.0', self.exp('old', 'new'))}")
        shrunk = " * shrink" if self.is_online or self.chance(0.1) else ""
        self.line(f"total = total{shrunk} + {self.along('sum', 'weights')}")
        left, right = ("weights", "values")[:: 1 if self.axis else -1]
        product = self.usually(f"{left}, {right}", f"{right}, {left}", "weights, weights")
        forms = f"ct.mma({product}, acc{shrunk})", f"acc{shrunk} + weights * values"
        self.line(f"acc = {self.usually(self.pick(*forms), f'ct.mma({product}, acc)')}")
        self.line(self.usually("top = new", "top = 0.5 * (top + new)", "top, old = old, new"))

    def results(self):
        self.add_output("out", 8, 4)
        logs = f"top{self.scale} + ct.log{self.usually(self.base, '', '2')}(total)"
        forms = "acc / total", "ct.sin(acc * (1 / total))", f"acc / total + ({logs})"
        wrong = "acc / (total + 0.125)", "acc / total.T", "acc / total * top", "acc / total / total"
        self.line(f"ct.store(out, (i, 0), {self.usually(self.pick(*forms), *wrong)})")
        if self.chance(0.3):
            self.add_output("side", 8, 4, may_be_constant=True)
            self.line(
                f"ct.store(side, (i, 0), {self.pick('top', 'total', logs)} + 0 * acc / total)"
            )
