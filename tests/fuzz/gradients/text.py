"""What the writers of programs share: random choices, and indented lines."""

import contextlib
import linecache
from types import SimpleNamespace

_IMPORTS = """import math
import numba_tile as ct
from derivatives import Constant, Out, normal, whole_numbers
from support import arranged

ZERO, EDGE, WRAP = ct.PaddingMode.ZERO, ct.PaddingMode.EDGE, ct.PaddingMode.WRAP
REFLECT, NEG_INF = ct.PaddingMode.REFLECT, ct.PaddingMode.NEG_INF
"""
_FILE = "<random program>"


def loaded(text):
    """The program's globals."""
    linecache.cache[_FILE] = len(text), None, text.splitlines(keepends=True), _FILE
    exec(compile(text, _FILE, "exec"), names := {"__name__": "random_program"})
    return SimpleNamespace(**names)


class Writer:
    def __init__(self, random):
        self.random, self.lines, self.depth = random, [], 1
        self.narrow = None  # a dtype in which to check the program too
        self.strip = 4096  # how many elements an epilogue's gradient is made for at a time
        self.arguments = {}  # the text that makes each, by name

    def pick(self, *options):
        """An option that is a function is called, so only the chosen one is written."""
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return self.random.randint(low, high)

    def line(self, *texts):
        self.lines += ["    " * self.depth + text for text in texts]

    @contextlib.contextmanager
    def block(self, heading):
        self.line(f"{heading}:")
        self.depth += 1
        yield
        self.depth -= 1

    def add_input(self, name, *shape):
        """The first input is always differentiated."""
        made = f"normal{shape}"
        if len(shape) == 2 and self.chance(0.2):
            made = f"arranged({made}, {self.pick('transposed', 'strided', 'offset')!r})"
        self.arguments[name] = f"Constant({made})" if self.arguments and self.chance(0.15) else made

    def add_output(self, name, *shape, may_be_constant=False):
        is_constant = may_be_constant and self.chance(0.5)
        self.arguments[name] = f"Constant(normal{shape})" if is_constant else f"Out{shape}"

    def program(self, grid, helpers=""):
        arguments = "".join(f"        {made},  # {name}\n" for name, made in self.arguments.items())
        return (
            f"{_IMPORTS}GRID, ACCUMULATE, FRUGAL = {tuple(grid)}, {self.chance(0.5)},"
            f" {self.chance(0.15)}\nNARROW, STRIP = {self.narrow!r}, {self.strip}\n\n"
            f"def arguments():\n    return (\n{arguments}    )\n"
            f"{helpers}\n@ct.kernel\ndef kernel({', '.join(self.arguments)}):\n"
            + "\n".join(self.lines)
            + "\n"
        )
