"""Stencils, whose gradients may be gathered from neighbours if every position is treated alike."""

import contextlib

from .text import Writer


class Stencil(Writer):
    def write(self):
        self.core = [self.pick(2, 3, 4) for _ in range(self.pick(1, 2, 2))]
        self.size = [core * self.between(1, 3) - self.between(0, core - 1) for core in self.core]
        self.axes = self.random.sample(range(self.pick(2, 2, 3)), len(self.core))
        self.mode = self.pick(*["ZERO"] * 4, "WRAP", "WRAP", "EDGE")
        self.batch = ["l"] * self.chance(0.3)
        spare = min(set(range(3)).difference(self.axes))
        self.line(f"l = ct.bid({spare})")
        self.halos = {name: self.load(name) for name in self.pick("u", "u", "uv")}
        self.result("out")
        if self.chance(0.3):
            self.result("other")
        grid = [1, 1, 1]
        for axis, size, core in zip(self.axes, self.size, self.core):
            grid[axis] = max(-(-size // core) + self.pick(*[0] * 6, -1, 1), 1)
        grid[spare] = 2 if self.batch else self.pick(1, 1, 1, 2)
        return self.program(grid)

    def shape(self):
        return [max(size + self.pick(*[0] * 6, -2, 1, 2), 1) for size in self.size]

    def corner(self, offsets, batch):
        starts = (f"ct.bid({a}) * {n} + {at}" for a, n, at in zip(self.axes, self.core, offsets))
        return f"({', '.join([*batch, *starts])},)"

    def load(self, name):
        """Returns the halo. The second tile may be of the first one's array."""
        array, halo = (
            self.pick("u_array", f"{name}_array"),
            [self.pick(0, 0, 1, 2, 3) for _ in self.core],
        )
        if array not in self.arguments:
            self.has_batch = self.batch * self.chance(0.7) if name == "u" else self.has_batch
            self.add_input(array, *[2] * len(self.has_batch), *self.shape())
        corner = self.corner([self.between(-size, 1) for size in halo], self.has_batch)
        shape = tuple(core + size for core, size in zip(self.core, halo))
        box, mode = (1,) * len(self.has_batch) + shape, self.pick(*[self.mode] * 5, "ZERO")
        array = self.view(array, self.has_batch) if self.chance(0.15) else array
        self.line(f"{name} = ct.load({array}, offset={corner}, shape={box}, padding_mode={mode})")
        self.line(f"{name} = {name}.reshape({shape})")
        if self.chance(0.3):
            forms = "ct.cos({0})", "{0} * {0}", "{0} * 0.5 + 1", "ct.where({0} > 0.137, {0}, 0)"
            self.line(f"{name} = {self.pick(*forms).format(name)}")
        return halo

    def position(self, place):
        """Each element's, along that axis of the arrays."""
        lanes = f"ct.arange({self.core[place]}){'[:, None]' * (place < len(self.core) - 1)}"
        return f"(ct.bid({self.axes[place]}) * {self.core[place]} + {lanes})"

    def indices(self, offsets, batch):
        shifted = (f"{self.position(place)} + {at}" for place, at in enumerate(offsets))
        return f"({', '.join([*batch, *shifted])},)"

    def view(self, array, batch):
        cuts = [self.pick(":", "1:", "2:", ":-1", "1:-1", ":-2", "-3:") for _ in self.core]
        return f"{array}[{', '.join([*[':'] * len(batch), *cuts])}]"

    def boundary(self):
        position = self.position(place := self.between(0, len(self.core) - 1))
        return self.pick(
            f"({position} > 0)",
            f"({position} < u_array.shape[{place - len(self.core)}] - 1)",
            f"(({position} + {self.position(0)}) % 2 == 0)",
            f"(2 * {position} != l + 2)",
            f"({position} % {self.core[place]} != 0)",
        )

    def shifted_load(self):
        offsets, batch = [self.pick(0, 0, -1, 1, -2) for _ in self.core], self.has_batch
        box, mode = (*[1] * len(batch), *self.core), f"padding_mode={self.mode}"
        forms = [f"ct.load(u_array, offset={self.corner(offsets, batch)}, shape={box}, {mode})"]
        if self.mode == "ZERO":
            gather = f"ct.gather(u_array, {self.indices(offsets, batch)}"
            corner = self.corner(self.pick(offsets, [0] * len(offsets)), batch)
            forms += [
                f"{gather})",
                f"{gather}, mask={self.boundary()}, padding_value=0.5)",
                f"ct.load({self.view('u_array', batch)}, offset={corner}, shape={box}, {mode})",
            ]
        return f"{self.pick(*forms)}.reshape({tuple(self.core)})"

    def window(self):
        if self.chance(0.3):
            return self.shifted_load()
        name = self.pick(*self.halos)
        starts = [self.between(0, size) for size in self.halos[name]]
        return f"{name}[{', '.join(f'{at}:{at + n}' for at, n in zip(starts, self.core))}]"

    def value(self, depth):
        if not depth:
            return self.window()
        x, y = self.value(depth - 1), self.value(self.between(0, depth - 1))
        if self.chance(0.08):
            odd = (
                f"{y}[::-1]",
                f"ct.sum({y})",
                f"ct.bid({self.axes[0]})",
                f"ct.arange({self.core[-1]})",
            )
            return f"({x} * {self.pick(*odd)})"
        return self.pick(
            f"({x} + {y})",
            f"({x} - 0.5 * {y})",
            f"({x} * ct.cos({y}))",
            f"ct.maximum({x}, {y})",
            f"ct.where({self.boundary()} & {self.boundary()}, {x}, {y})",
            f"({x} * ct.cos({self.position(0)}.astype(ct.float64)) + {y})",
            f"({x} * {self.pick('ct.num_blocks(0)', *self.batch)} + {y})",
            lambda: f"({x} * {self.weight()} + {y})",
        )

    def weight(self):
        if "weights" not in self.arguments:
            self.add_input("weights", 3)
        if self.chance(0.4):
            index = self.pick(0, f"ct.bid({self.axes[-1]})")
            return f"ct.load(weights, ({index},), ({self.core[-1]},), padding_mode=ZERO)"
        return f"ct.load(weights, ({self.between(0, 2)},), ())"

    def filtered(self, value):
        """Adds the taps of a filter to `value`, in a loop for each axis."""
        self.line(f"total = {value}")
        taps, box = "pq"[: len(self.core)], (*[1] * len(self.has_batch), *self.core)
        with contextlib.ExitStack() as loops:
            for tap in taps:
                loops.enter_context(self.block(f"for {tap} in range({self.pick(2, '-1, 2', 9)})"))
            place = f"offset={self.corner(taps, self.has_batch)}, shape={box}"
            tile = (
                f"ct.load(u_array, {place}, padding_mode={self.mode}).reshape({tuple(self.core)})"
            )
            self.line(f"total = {self.pick('total', 'ct.sin(total)')} + {tile} * (p + 2) / 16")
        return "total"

    def result(self, name):
        self.add_output(name, *[2] * len(self.batch), *self.shape())
        value = self.value(self.between(1, 3))
        if self.chance(0.2):
            value = self.filtered(value)
        tile = value + "[None]" * len(self.batch)
        offsets = [self.pick(0, 0, 0, 0, 1, -1) for _ in self.core]
        corner, indices = self.corner(offsets, self.batch), self.indices(offsets, self.batch)
        index = f"({', '.join([*self.batch, *(f'ct.bid({axis})' for axis in self.axes)])},)"
        box = (*[1] * len(self.batch), *self.core)
        self.line(
            self.pick(
                *[f"ct.store({name}, {index}, {tile})"] * 3,
                f"ct.store({name}, offset={corner}, tile={tile})",
                f"ct.store({self.view(name, self.batch)}, {index}, {tile})",
                f"ct.scatter({name}, {indices}, {value}, mask={self.boundary()})",
                f"{name}.tiled_view({box}).atomic_store_add({index}, {tile})",
            )
        )
