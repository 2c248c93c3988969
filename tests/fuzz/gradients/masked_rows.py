"""Programs that compute NaNs in rows which they then drop. Those must reach no gradient.

Padding or a mask leaves some rows of `h` all zeros, and dividing by a norm makes them NaN. Every
step keeps the rows apart, but uses weights that they share.
"""

from .text import Writer

_SQUARES = "ct.sum(h * h, 1, keepdims=True)"
_POLES = (
    f"h * ct.rsqrt({_SQUARES})",
    f"h / ct.sqrt({_SQUARES})",
    f"h * {_SQUARES} ** -0.5",
    f"ct.tanh(h) + 0.25 * ct.log({_SQUARES})",
    "h / ct.max(abs(h), 1, keepdims=True)",
)
_STEPS = (
    "h @ weights",
    "(weights @ h.T).T",
    "ct.mma(h, ct.load(w, (j % 2, 0), (4, 4)), kept) / 4",
    "ct.sum(h[:, :, None] * weights, 1)",
    "h * bias",
    "h * gain + kept",
    "ct.tanh(h * gain + bias)",
    "ct.sin(h) * ct.cos(kept * bias)",
    "ct.sin(h) * TABLE[j % 4]",
    "h + ct.where(h > 0.1, h * bias, kept)",
    "ct.maximum(h, kept * bias)",
    "ct.cumsum(h * bias, 1) * 0.5",
    "ct.cumprod(1 + 0.5 * ct.sin(h * bias), 1)",
    "ct.scan((ct.sin(h), h * bias), 1, chain, (1.0, 0.0))[1]",
    "ct.exp(h * gain - ct.max(h * gain, 1, keepdims=True))",
    "ct.sort(h * bias, axis=1)",
    "ct.cat((h[:, 1:], h[:, :1] * gain), 1)",
    "ct.tanh(h * ct.gather(w, (codes[:, None], ct.arange(4))))",
    "ct.tanh(h * ct.gather(b, codes)[:, None] + kept)",
    "ct.tanh(ct.load(x, (i, j % 2), (4, 4), padding_mode=ZERO) * h + h)",
)
_HELPERS = """
import numpy as np

TABLE = np.array([1.5, -1.0, 0.75, 1.25])

def chain(first_factor, first_term, factor, term):
    return first_factor * factor, first_term * factor + term
"""


class MaskedRows(Writer):
    def write(self):
        self.is_padded, self.loops = self.chance(0.5), 0
        self.rows = 7 if self.is_padded else 8
        self.add_input("w", 8, 4)
        self.add_input("x", self.rows, 8)
        self.add_input("b", 4)
        self.line(
            "i, j = ct.bid(0), 0",
            "rows = 4 * i + ct.arange(4)",
            "codes = rows % 3",
            f"is_live = ({'rows < 7' if self.is_padded else 'rows % 3 != 0'})[:, None]",
            # Large factors would compound in loops, until finite differences were of no use.
            "weights, bias = ct.load(w, (0, 0), (4, 4)) / 2, ct.sin(ct.load(b, (0,), (4,)))",
            "gain = ct.cos(ct.load(b, (1,), ()))",
            "h = ct.load(x, (i, 0), (4, 4), padding_mode=ZERO)",
        )
        if not self.is_padded:
            self.line(f"h = {self.pick('h * is_live', 'ct.where(is_live, h, 0)')}")
        self.line(f"kept = h = {self.pick(*_POLES)}")
        self.statements(depth=2)
        self.result()
        return self.program([2], _HELPERS)

    def statements(self, depth):
        for _ in range(self.between(1, 3)):
            if depth and self.chance(0.4):
                self.control(depth - 1)
            else:
                self.line(f"h = {self.pick(*_STEPS, *_POLES[:2])}")
                if self.chance(0.3):
                    self.line(self.pick("kept = h", "kept = kept + ct.sin(h)", "h, kept = kept, h"))

    def control(self, depth):
        count, self.loops = f"k{self.loops}", self.loops + 1
        heading = self.pick("for j in range(2)", "for j in range(i + 1)", "if (i + j) % 2", "while")
        if heading == "while":
            self.line(f"{count} = 0")
        with self.block(f"while {count} < 2" if heading == "while" else heading):
            self.statements(depth)
            if heading == "while":
                self.line(f"{count} += 1")

    def result(self):
        self.line("h = ct.sin(h + kept)")
        live = "ct.where(is_live, h, 0)"
        self.add_output("out", self.rows, 4)
        self.line(
            self.pick(
                f"ct.store(out, (i, 0), {'h' if self.is_padded else live})",
                "ct.scatter(out, (rows[:, None], ct.arange(4)), h, mask=is_live)",
                f"ct.store(out, (i, 0), {live}.T @ ct.where(is_live, kept, 0))",
                f"ct.atomic_add(out, (0, ct.arange(4)), ct.sum({live}, 0))",
            )
        )
