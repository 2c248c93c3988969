"""Kernels that make several passes over a row, and then load a few of its elements again.

The additions to the row's gradient may be joined only if the passes take the same tiles.
"""

from .text import Writer


class Passes(Writer):
    def write(self):
        self.tile, self.count = self.pick(2, 3, 4), self.pick(1, 2, 3, 3, 9)
        width = self.tile * self.count - self.between(0, self.tile - 1)
        self.add_input("x", 3, width)
        self.add_input("w", width)
        self.arguments["labels"] = f"whole_numbers(3, low=-1, high={width + 1})"
        self.add_output("out", 3, width)
        self.add_output("loss", 3)
        self.line(f"i, n = ct.bid(0), ct.cdiv(x.shape[1], {self.tile})")
        self.line("label, total = labels[i], ct.full((), 0.5, ct.float64)")
        self.in_elements, self.spelling = self.chance(0.3), self.between(0, 3)
        self.bounds = self.pick("n", "n", str(self.count), "i + 1", "1, n", "n - 1, -1, -1")
        passes = [self.reduction] * self.between(1, 3) + [self.label] * self.between(0, 2)
        self.random.shuffle(passes)
        for each in (*passes, self.result):
            if self.chance(0.1):
                with self.block(self.pick("if i != 1", "if label > 0", "for _ in range(2)")):
                    each()
            else:
                each()
        self.line("loss[i] = total")
        return self.program([3])

    def usually(self, right, *others):
        return self.pick(*others) if self.chance(0.1) else right

    def loop(self):
        if self.in_elements:
            return self.block(f"for at in range(0, {self.usually('x.shape[1]', 5)}, {self.tile})")
        usual = f"range({self.usually(self.bounds, 'n', 'n - 1', '0, n, 2')})"
        return self.block(f"for j in {self.usually(usual, 'ct.static_iter(range(2))')}")

    def place(self):
        return f"at // {self.tile}" if self.in_elements else "j"

    def load(self):
        j, size = self.usually(self.place(), f"n - 1 - {self.place()}", 0, "label"), self.tile
        row, columns = self.usually("i", 0, "2 - i"), f"({j}) * {size} + ct.arange({size})"
        mode = f"padding_mode={self.usually('ZERO', 'EDGE')}"
        forms = (
            f"ct.load(x, ({row}, {j}), (1, {size}), {mode})[0]",
            f"ct.load(x[{row}], {j}, {size}, {mode})",
            f"ct.gather(x, ({row}, {columns}), mask={self.usually(True, f'{columns} != label')})",
            f"ct.load(x, offset=({row}, ({j}) * {size}), shape=(1, {size}), {mode})[0]",
        )
        tile = self.usually(forms[self.spelling], *forms)
        if self.chance(0.15):
            tile += f" * ct.load(w, {self.place()}, {size}, padding_mode=ZERO)"
        return tile

    def reduction(self):
        self.line("before = ct.sin(total)")
        with self.loop():
            self.line(f"tile = {self.load()}")
            update = self.pick(
                "total += ct.sum(ct.cos(tile * before)) / 16",
                f"total += ct.sum(ct.cos(tile) * ct.sin({self.load()})) / 16",
                "total = ct.sin(total) + ct.sum(ct.cos(tile))",
                "total = total * 0.5 + ct.sum(ct.sin(tile))",
            )
            self.line(self.usually(update, f"if {self.place()} != 1: {update}"))

    def label(self):
        element = self.pick(
            "ct.gather(x, (i, label))",
            "ct.gather(x, (i, labels[2 - i]))",
            "ct.load(x, (i, label), (), padding_mode=ZERO)",
        )
        update = f"total = {self.pick('total -', 'ct.cos(total) *')} {element}"
        self.line(
            self.pick(
                update,
                f"if label != 1: {update}",
                f"if 0 <= label and i != 2: {update}",
                f"total = total if label % 2 else total + {element}",
            )
        )

    def result(self):
        with self.loop():
            self.line(f"ct.store(out[i], {self.place()}, ct.sin({self.load()} + total))")
