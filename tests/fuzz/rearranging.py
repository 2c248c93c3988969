"""Random ways to make a tile from the elements of others."""

import functools
import itertools
import math

from .bounds import Bound
from .writer import MOST_ELEMENTS, Writer, as_tuple, elements


class Rearranging(Writer):
    def _view(self, text, source_shape, dtype, shape):
        x = self.tile(dtype, tuple(source_shape))
        return self.define(text.format(x), dtype, shape, x.bound)

    def reshape(self, dtype, shape):
        source = [math.prod(shape)]
        for _ in range(self.choose(0, 1, 2)):
            factor = self.choose(*(n for n in range(1, 257) if source[-1] % n == 0))
            source[-1:] = factor, source[-1] // factor
        return self._view(f"{{}}.reshape({shape})", source, dtype, shape)

    def subscript(self, dtype, shape):
        """Slices one or two axes, or takes one position along a further axis."""
        source, items = list(shape), [":"] * len(shape)
        for axis in self.permutation(len(shape))[: self.choose(1, 1, 2)]:
            size = shape[axis]
            start, step = self.choose(0, 0, 1, size), self.choose(1, 1, 1, -1, 2)
            last = start + (size - 1) * abs(step)
            source[axis] = last + self.choose(1, 2, 4)
            forwards, backwards = f"{start}:{last + 1}", f"{last}:{start - 1 if start else ''}"
            items[axis] = f"{forwards if step > 0 else backwards}:{step}"
        if not shape or elements(source) > 2 * MOST_ELEMENTS or self.sometimes(3):
            axis, size = self.choose(*range(len(shape) + 1)), self.choose(2, 3)
            source, items = [*shape[:axis], size, *shape[axis:]], [":"] * axis
            items.append(self.choose("0", "-1", f"block % {size}", f"-1 - count % {size}"))
        return self._view(f"{{}}[{', '.join(items)}]", source, dtype, shape)

    def shifts(self, dtype, shape):
        """Chooses between several slices of one tile with a halo, or rolls it."""
        halos = [self.choose(0, 1, 2, 5) for _ in shape]
        source = tuple(size + halo for size, halo in zip(shape, halos))
        if not shape or elements(source) > 4 * MOST_ELEMENTS:
            return self.subscript(dtype, shape)
        x = self.load(dtype, source) if self.sometimes() else self.tile(dtype, source)

        def shifted():
            starts = [self.choose(*range(halo + 1)) for halo in halos]
            return f"{x}[{', '.join(f'{at}:{at + n}' for at, n in zip(starts, shape))}]"

        text = shifted()
        for _ in range(self.choose(1, 2)):
            other = shifted()
            if shape[0] > 1 and self.sometimes(3):
                cut = self.choose(1, shape[0] // 2, shape[0] - 1)
                other = f"ct.cat(({other}[{cut}:], {other}[:{cut}]), 0)"
            text = f"ct.where({self.tile('bool_', shape)}, {text}, {other})"
        return self.define(text, dtype, shape, x.bound)

    def permute(self, dtype, shape):
        axes = self.permutation(len(shape))[::-1]
        source = [shape[axes.index(axis)] for axis in range(len(shape))]
        return self._view(f"{{}}.permute({axes})", source, dtype, shape)

    def broadcast(self, dtype, shape):
        source = [self.choose(1, size) for size in shape]
        return self._view(f"ct.broadcast_to({{}}, {shape})", source, dtype, shape)

    def extract(self, dtype, shape):
        if not shape:
            return self.reshape(dtype, shape)
        axis, source, index = self.choose(*range(len(shape))), list(shape), ["0"] * len(shape)
        source[axis], index[axis] = 2 * shape[axis], self.choose("0", "1", "block % 2")
        return self._view(f"ct.extract({{}}, ({', '.join(index)},), {shape})", source, dtype, shape)

    def join(self, dtype, shape):
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        if not axes:
            return self.reshape(dtype, shape)
        axis = self.choose(*axes)
        size = shape[axis]
        cuts = {self.choose(size // 2, 1, size - 1) for _ in range(2)} if self.any_sizes else ()
        edges = [0, *sorted(cuts or [size // 2]), size]
        parts = [
            self.tile(dtype, (*shape[:axis], stop - start, *shape[axis + 1 :]))
            for start, stop in itertools.pairwise(edges)
        ]
        bound = functools.reduce(Bound.either, (part.bound for part in parts))
        return self.define(f"ct.cat({as_tuple(parts)}, {axis})", dtype, shape, bound)
