"""Programs in the shapes that differentiation has rules for: matmuls, and online softmaxes.

Each departs from the usual shape in a few random ways, to find a rule that applies too widely.
"""

from .text import Writer


def _cdiv(x, y):
    return -(-x // y)


class _Tiled(Writer):
    """The kernel takes any float dtype, since some rules apply only where a value is rounded."""

    plainness = 0  # how often the first option, which is the usual one, is taken without a draw

    def pick(self, *options):
        return super().pick(*options[: 1 if self.chance(self.plainness) else None])

    def choose_dtype(self, first):
        self.narrow = self.pick(None, None, "float16", "bfloat16")
        self.line(f"wide = ct.float64 if {first}.dtype == ct.float64 else ct.float32")

    def tile_sizes(self):
        """Now and then they are large enough for the tensor cores' pipelines."""
        sizes = (16, 32, 64, 64) if self.narrow and self.chance(0.2) else (2, 2, 3, 4, 4, 6, 8)
        return [self.pick(*sizes) for _ in range(3)]

    def ragged(self, tile):
        return tile * self.between(1, 3) - self.pick(0, self.between(0, tile - 1))

    def near(self, size):
        return max(size + self.pick(*[0] * 10, -3, -1, 3), 1)

    def blocks(self, size, tile):
        """Enough to cover `size`, or now and then one too few or too many."""
        return max(_cdiv(size, tile) + self.pick(*[0] * 8, -1, 1), 1)

    def operand(self, name, index, tile, size, batch=None, mode="ZERO"):
        """Adds an array that is laid out in some way, and gives the text that loads its tile."""
        flipped, how = self.chance(0.35), self.pick("plain", "plain", "plain", "view", "offset")
        order = slice(None, None, -1 if flipped else 1)
        (row, column), shape, padding = index[order], tile[order], f"padding_mode={mode}"
        self.add_input(name, *([batch[1]] if batch else []), *size[order])
        if batch and how == "plain":
            place = f"({batch[0]}, {row}, {column}), {(1, *shape)}"
            return f"ct.load({name}, {place}, {padding}).reshape({shape})" + ".T" * flipped
        array = f"{name}[{batch[0]}]" if batch else name
        if how == "view" and flipped:
            return f"ct.load({array}.T, ({column}, {row}), {tile}, {padding})"
        place = f"({row}, {column}), {shape}"
        if how == "offset":
            place = f"offset=(({row}) * {shape[0]}, ({column}) * {shape[1]}), shape={shape}"
        return f"ct.load({array}, {place}, {padding})" + ".T" * flipped


class Matmul(_Tiled):
    def write(self):
        self.choose_dtype("a")
        self.tiles = tm, tn, tk = self.tile_sizes()
        if self.chance(0.3):  # The gradient of its epilogue may be made in four strips.
            self.tiles = tm, tn, tk = 8, self.pick(2, 4, 8), self.pick(2, 4, 8)
            self.strip = 2 * tn
        self.sizes = m, n, _ = [self.ragged(tile) for tile in self.tiles]
        self.plainness = self.pick(0, 0.5, 0.8)
        # With few tiles of a gradient and a long sum, blocks share that sum.
        if self.chance(0.15) and max(self.tiles) < 16:
            self.sizes = m, n, _ = self.pick((16 * tm + 1, tn, tk), (tm, 17 * tn - 1, tk))
        self.third = self.pick("", "", "batch", "split")
        grid = self.block_ids(self.blocks(m, tm), self.blocks(n, tn))
        if self.chance(0.1):
            with self.block(f"if {self.pick('i == 1', 'j > i', 'i + j + l == 2')}"):
                self.line("return" if self.depth == 2 else "continue")
        self.line(f"acc = ct.zeros({tm, tn}, wide)")
        for name in self.pick(["a"], ["a"], ["a"], ["a", "c"]):
            self.product_loop(name)
        if self.chance(0.2):
            self.loop_with_a_fixed_operand()
        self.epilogue()
        return self.program([*grid, *[2] * bool(self.third)])

    def block_ids(self, rows, columns):
        self.line("l = ct.bid(2)")
        if self.chance(0.12):
            self.line(f"for tile in range(ct.bid(0), {rows * columns}, ct.num_blocks(0)):")
            self.depth += 1
            self.line(f"i, j = divmod(tile, {columns})")
            return [2, 1]
        group = f"first = ct.bid(0) // {2 * columns} * 2; size = min({rows} - first, 2)"
        text, grid = self.pick(
            *[("i, j = ct.bid(0), ct.bid(1)", [rows, columns])] * 4,
            ("i, j = ct.bid(0) - 1, ct.bid(1)", [rows + 1, columns]),
            ("i, j = ct.bid(0), ct.bid(1) // 2", [rows, 2 * columns]),
            ("j, i = ct.bid(0), ct.bid(1)", [columns, rows]),
            (f"i, j = ct.bid(0) // {columns}, ct.bid(0) % {columns}", [rows * columns, 1]),
            (
                f"{group}; i, j = first + ct.bid(0) % size, ct.bid(0) % {2 * columns} // size",
                [rows * columns, 1],
            ),
        )
        self.line(text)
        return grid

    def product_loop(self, name):
        (tm, tn, tk), (m, n, depth) = self.tiles, self.sizes
        batches = [
            ("l", 2) if self.third == "batch" and self.chance(p) else None for p in (0.9, 0.5)
        ]
        odd = self.pick(*[None] * 12, 0, 1, 2, 3)
        left_index = "i // 2" if odd == 0 else "i", "k - 1" if odd == 1 else "k"
        right_index = "0" if odd == 2 else "k", "(i + j) % 2" if odd == 3 else "j"
        mode, (m, n) = self.pick(*["ZERO"] * 9, "EDGE"), (self.near(size) for size in (m, n))
        left = self.operand(name, left_index, (tm, tk), (m, depth), batches[0], mode)
        right = self.operand(f"{name}2", right_index, (tk, tn), (self.near(depth), n), batches[1])
        if self.chance(0.1) and not batches[0]:  # One array on both sides.
            right = f"ct.load({name}, (j, k), {tn, tk}, padding_mode=ZERO).T"
        heading, steps = f"for k in range({self.depth_range(_cdiv(depth, tk))})", []
        if self.chance(0.2):  # It counts in elements.
            step = self.pick(tk, tk, tk, 2 * tk, tk + 1)
            heading = f"for at in range({self.pick(0, 0, 0, 1)}, {self.near(depth)}, {step})"
            left, right = (text.replace(f"(k) * {tk}", "at") for text in (left, right))
            steps = [f"k = at // {tk}"]
        with self.block(heading):
            self.line(*steps, f"left = {left}", f"right = {right}")
            if self.chance(0.2):
                self.line(
                    self.pick(
                        "left = ct.cos(left)",
                        "right += right",
                        "right *= (i + k + 1).astype(right.dtype)",
                    )
                )
            self.line(
                self.pick(
                    *["acc = ct.mma(left, right, acc)"] * 8,
                    "acc += left @ right",
                    "acc += (right.T @ left.T).T",
                    "acc = ct.mma(left, right, acc * 0.5)",
                    "acc += (left @ right) * left[:, :1]",
                    "acc = ct.mma(left, right, acc) if k != j else acc",
                )
            )

    def loop_with_a_fixed_operand(self):
        """Each iteration multiplies one tile, which may be the first product, and adds it out."""
        (tm, tn, tk), (m, n, depth) = self.tiles, self.sizes
        loaded = lambda: self.operand("d", ("i", "j"), (tm, tn), (m, n))
        self.line(f"fixed = {self.pick(loaded, loaded, 'ct.sin(acc / 4).astype(a.dtype)')}")
        right = self.operand("d2", ("j", "k"), (tn, tk), (n, depth))
        self.add_output("sums", self.near(m), self.near(depth))
        with self.block(f"for k in range({self.depth_range(_cdiv(depth, tk))})"):
            self.line(f"part = ct.mma(fixed, {right}, ct.zeros({tm, tk}, wide))")
            part = self.pick("part", "ct.tanh(part / 4)")
            view = f"sums.tiled_view({tm, tk})"
            self.line(f"{view}.atomic_store_add((i, k), {part}.astype(sums.dtype))")

    def depth_range(self, steps):
        self.arguments.setdefault("steps", str(steps))
        if self.third == "split":
            return self.pick("l, steps, 2", "l * 2, min(l * 2 + 2, steps)", "steps")
        odd = "1, steps", "steps - 1", "steps + 1", "i + 1", "steps - 1, -1, -1", "0, steps, 2"
        return self.pick(*["steps", str(steps)] * 6, *odd)

    def epilogue(self):
        (tm, tn, _), (m, n, _) = self.tiles, self.sizes
        self.add_input("bias", n)
        self.add_input("rest", m, n)
        bias = f"ct.load(bias, (j,), ({tn},), padding_mode=ZERO)"
        rest = f"ct.load(rest, (i, j), {tm, tn}, padding_mode=ZERO)"
        self.line(self.pick(f"acc += {bias}", "pass", f"acc = acc * {bias} + {rest}", "acc *= 0.5"))
        if self.third != "split" and self.chance(0.7):
            self.store("before", may_be_constant=True)
        self.line(
            self.pick(
                "acc = acc * ct.tanh(acc / 2)",
                "pass",
                f"acc = ct.sin(acc / 2) * {rest}",
                "acc = ct.exp(-acc * acc / 8)" if self.narrow else "acc = ct.maximum(acc, 0.137)",
                "acc = ct.sin(acc / 4) * ct.sum(acc, 1, keepdims=True)",
            )
        )
        self.store("out")

    def store(self, name, may_be_constant=False):
        """An output may not have the product's shape, or not get all of it."""
        (tm, tn, _), (m, n, _) = self.tiles, self.sizes
        m, n = (self.near(size) for size in (m, n))
        batch, is_flipped = [2] * (self.third == "batch"), self.chance(0.15)
        shape, index, tile = ((n, m), "j, i", "acc.T") if is_flipped else ((m, n), "i, j", "acc")
        tile += f".astype({name}.dtype)"
        self.add_output(name, *batch, *shape, may_be_constant=may_be_constant)
        if self.third == "split":
            view = f"{name}.tiled_view({(tn, tm) if is_flipped else (tm, tn)})"
            return self.line(f"{view}.atomic_store_add(({index}), {tile})")
        text = f"ct.store({name}, ({index}), {tile})"
        if batch:
            forms = f"{name}[l], ({index}), {tile}", f"{name}, (l, {index}), {tile}[None]"
            text = f"ct.store({self.pick(*forms)})"
        self.line(self.pick(*[text] * 8, f"if i != 1: {text}"))
        if self.chance(0.1):
            self.line(f"if j == 0: {text.replace('acc', '(2 * acc)')}")


class Attention(_Tiled):
    def write(self):
        self.choose_dtype("q")
        tm, tn, d = self.tile_sizes()
        m, n, width = self.ragged(tm), self.ragged(tn), self.pick(d, d, 2, 5)
        shared = self.pick(("head", 2), ("head", 2), ("head // 2", 1), None)
        self.line("i, head = ct.bid(0), ct.bid(1)")
        self.line(f"queries = {self.operand('q', ('i', '0'), (tm, d), (m, d), ('head', 2))}")
        keys = self.operand("k", ("j", "0"), (tn, d), (n, d), shared)
        values = self.operand("v", ("j", "0"), (tn, width), (n, width), shared)
        self.arguments |= {"scale": f"{d**-0.5:.2}", "length": str(n)}
        self.is_odd = self.chance(0.25)
        # A gradient may be stopped at the maximum only if the results don't depend on it.
        self.is_stopped = not self.is_odd and self.chance(0.6)
        self.start(tm, width)
        is_causal = self.chance(0.4)
        stop = f"min((i + 1) * {tm}, length)" if is_causal else "length"
        with self.block(f"for j in range(ct.cdiv({stop}, {tn}))"):
            self.line(f"keys = {keys}", f"values = {values}")
            self.scores(tm, tn, is_causal)
            self.update()
        self.results(m, width)
        return self.program([self.blocks(m, tm), 2])

    def start(self, tm, width):
        top = self.pick("-math.inf", "-math.inf", -3)
        self.line(f"top = ct.full({tm, 1}, {top}, wide)")
        self.line(f"total = ct.full({tm, 1}, {self.pick(0, 0, 0, 0.5)}, wide)")
        self.line(f"acc = ct.zeros({tm, width}, wide)")
        if self.chance(0.15):
            self.line("acc += queries[:, :1]")

    def scores(self, tm, tn, is_causal):
        self.line(f"scores = ct.mma(queries, keys.T, ct.zeros({tm, tn}, wide)) * scale")
        self.line(f"columns = j * {tn} + ct.arange({tn})")
        if self.chance(0.15):
            self.line(self.pick("scores = 2 * ct.tanh(scores)", "scores += queries[:, :1] * j"))
        if self.chance(0.6):
            self.line("scores = ct.where(columns < length, scores, -math.inf)")
        if is_causal:
            rows = f"i * {tm} + ct.arange({tm})[:, None]"
            masking = f"scores = ct.where(columns <= {rows}, scores, -math.inf)"
            self.line(self.pick(masking, f"if (j + 1) * {tn} > i * {tm}: {masking}"))

    def update(self):
        self.exp = exp = self.pick("ct.exp", "ct.exp2")
        largest = "ct.maximum(top, ct.max(scores, 1, keepdims=True))"
        self.line(f"new_top = {f'ct.stop_gradient({largest})' if self.is_stopped else largest}")
        self.line(f"weights, shrink = {exp}(scores - new_top), {exp}(top - new_top)")
        total = "total * shrink + ct.sum(weights, 1, keepdims=True)"
        acc = self.pick("ct.mma({}, values, acc * shrink)", "shrink * acc + {} @ values")
        acc = acc.format("weights.astype(values.dtype)")
        if self.is_odd:
            total, acc = self.pick(
                (total.replace(" * shrink", ""), acc),
                (total, acc.replace("shrink", "(shrink * 0.5)")),
                (total, acc.replace("shrink", "ct.exp(top - 2 * ct.abs(new_top))")),
                (total, acc.replace("weights", "(weights * ct.sin(total))")),
                (total, acc.replace("weights", "(weights * weights)")),
            )
        self.line(f"top, total, acc = new_top, {total}, {acc}")

    def results(self, m, width):
        self.add_output("out", 2, m, width)
        forms = ["acc / total", "acc * (1 / total)", "ct.sin(acc / total)"]
        result = self.pick(*forms, *["acc", "acc * top"] * (not self.is_stopped))
        self.line(f"ct.store(out, (head, i, 0), ({result})[None].astype(out.dtype))")
        if self.chance(0.5):
            self.add_output("logs", 2, m, may_be_constant=True)
            logs = f"(top + {self.exp.replace('exp', 'log')}(total)).T"
            self.line(f"ct.store(logs, (head, i), {logs}.astype(logs.dtype))")
