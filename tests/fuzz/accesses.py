"""Random loads and stores. Without a lock, each block writes only its own rows."""

from .arrays import LARGEST_FLOAT
from .bounds import Bound
from .writer import FLOATS, MOST_ELEMENTS, Writer, as_tuple, elements

RELAXED = ", memory_order=ct.MemoryOrder.RELAXED"


def along(size, axis, rank):
    """0, 1, 2... along one axis of a tile."""
    spread = ", ".join(":" if other == axis else "None" for other in range(rank))
    return f"ct.arange({size}, dtype=ct.int32)" + f"[{spread}]" * (rank > 1)


class Accesses(Writer):
    def initial_bound(self, whole=True):
        return Bound(LARGEST_FLOAT, 0, whole)

    def _source(self, dtype, shape, order, index):
        """An array to read, where in it, and the bound of its elements."""
        # The innermost loop's index is the likeliest, since that is what gets pipelined.
        index = index or [self.choose(*self.indices, self.indices[-1]) for _ in shape]
        index = self.bounded(shape, index)
        extents = self.extents(shape, [position.count for position in index])
        whole = dtype not in FLOATS or not self.sometimes(6)
        stored = [extents[order.index(axis)] for axis in range(len(shape))]
        if stored and self.sometimes(8):
            array = self._slice(dtype, stored, whole)
        else:
            array = self.array(dtype, stored, whole=whole)
        return array, [position.text for position in index], self.initial_bound(whole)

    def _slice(self, dtype, shape, whole):
        """Part of a larger array. Where it starts decides what is known of its alignment."""
        axis = self.choose(*range(len(shape)))
        start = self.choose("8", "1", "2", "16", "block % 8", "block % 8 * 2", "count * 3")
        larger = [size + 16 * (other == axis) for other, size in enumerate(shape)]
        array = self.array(dtype, larger, whole=whole)
        return f"{array}.slice({axis}, {start}, {start} + {shape[axis]})"

    def _step(self, size):
        return max(self.choose(size, size // 2, size // 4, size - 1, 1), 1)

    def _overlapping_load(self, dtype, shape, index):
        array, index, bound = self._source(dtype, shape, tuple(range(len(shape))), index)
        steps = tuple(map(self._step, shape))
        index = [position + self.choose("", " - 1", " - 1", " - 3") for position in index]
        view = f"{array}.tiled_view({shape}, padding_mode=ZERO, traversal_steps={steps})"
        return self.define(f"{view}.load({as_tuple(index)})", dtype, shape, bound)

    def load(self, dtype, shape, index=None):
        if shape and self.sometimes(7):
            return self._overlapping_load(dtype, shape, index)
        order = self.permutation(len(shape)) if self.sometimes(4) else tuple(range(len(shape)))
        array, index, bound = self._source(dtype, shape, order, index)
        options = f", order={order}" * (list(order) != sorted(order))
        options += ", allow_tma=False" * self.sometimes(8)
        text = f"ct.load({array}, {as_tuple(index)}, {shape}, padding_mode=ZERO{options})"
        return self.define(text, dtype, shape, bound)

    def gather(self, dtype, shape, index=None):
        if not shape:
            return self.load(dtype, shape)
        array, index, bound = self._source(dtype, shape, tuple(range(len(shape))), index)
        indices = [self._positions(shape, axis, index[axis]) for axis in range(len(shape))]
        masked = elements(shape) <= 4 * MOST_ELEMENTS and self.sometimes(5)
        options = f", mask={self.tile('bool_', shape)}" if masked else ""
        options += ", padding_value=1" * (dtype != "bool_" and self.sometimes(5))
        return self.define(f"ct.gather({array}, {as_tuple(indices)}{options})", dtype, shape, bound)

    def _positions(self, shape, axis, index):
        size, rank = shape[axis], len(shape)
        steps, corner = along(size, axis, rank), f"{index} * {size} + " * (index != "0")
        kind = self.choose(
            "run", "run", "run", "shifted", "reversed", "strided", "computed", "bits"
        )
        if kind == "computed":
            sizes = tuple(size if other == axis else 1 for other in range(rank))
            return f"{self.tile('int32', sizes)} % {size + 2} - 1"
        if kind == "bits":
            operation = self.choose("| 2", "| block << 3", "& 7", "& 15", "& -4", ">> 1", "<< 1")
            return f"ct.minimum(({corner}{steps}) {operation}, {self.choose(8, 21, 64, 4096)})"
        return corner + {
            "run": steps,
            "shifted": f"{steps} + {self.choose(-1, 1, 4, -8)}",
            "reversed": f"{size - 1} - {steps}",
            "strided": f"{steps} * 2",
        }[kind]  # fmt: skip

    def _own_elements(self, shape):
        """The index of each of this block's elements, in a random order along each axis."""
        steps = [along(size, axis, len(shape)) for axis, size in enumerate(shape)]
        steps = [
            self.choose(step, step, f"({step} + {size // 2}) % {size}", f"({size - 1} - {step})")
            for step, size in zip(steps, shape)
        ]
        return as_tuple([f"block * {shape[0]} + {steps[0]}", *steps[1:]])

    def _destination(self, dtype, shape):
        extents = self.extents(shape, [self.blocks] + [1] * len(shape))
        return self.array(dtype, extents, written=True)

    def _atomics(self, tile, is_read):
        """Floats are updated only where both runs must agree, and no bound depends on the sum."""
        if tile.dtype in ("int32", "int64"):
            return ["atomic_add", "atomic_max", "atomic_xor"]
        if tile.dtype not in FLOATS or is_read or not tile.bound.whole or tile.bound.size > 256:
            return []
        can_add = tile.dtype != "bfloat16" or self.architecture == "sm_90"
        has_extrema = tile.dtype in ("float32", "float64")
        return ["atomic_add"] * 4 * can_add + ["atomic_max", "atomic_min"] * has_extrema

    def store(self, tile, array=None, is_read=False):
        shape, atomics = tile.shape or (1,), self._atomics(tile, is_read or array)
        array = array or self._destination(tile.dtype, shape)
        memory = self.arrays[self.arrays[array].within or array]
        memory.bound = max(memory.bound, tile.bound.error)
        function = self.choose(*["store"] * 5, "scatter", "scatter", *atomics)
        is_float_extremum = function in ("atomic_max", "atomic_min") and tile.dtype in FLOATS
        if function != "scatter" and not is_float_extremum and len(shape) > 1 and self.sometimes(6):
            self._store_before_the_start(function.replace("atomic", "atomic_store"), array, tile)
        elif function == "store":
            self.line(f"ct.store({array}, {as_tuple(['block'] + [0] * (len(shape) - 1))}, {tile})")
        else:
            order = RELAXED * (function != "scatter" and self.sometimes())
            self.line(f"ct.{function}({array}, {self._own_elements(shape)}, {tile}{order})")
        return array

    def _store_before_the_start(self, method, array, tile):
        rows, *others = tile.shape
        view = (
            f"{array}.tiled_view({tile.shape}, traversal_steps={(rows, *map(self._step, others))})"
        )
        index = ["block", *(self.choose("-1", "0", "-2", "count % 3 - 2") for _ in others)]
        self.line(f"{view}.{method}({as_tuple(index)}, {tile})")

    def update_under_a_lock(self, shape):
        """All blocks update one tile. They take the lock last to first, so that most must wait."""
        tile, place = self.tile("int32", shape), f"({self.blocks - 1} - block)"
        lock = self.array("int32", [1], written=True, kind="dense")
        self.arrays[lock].zeroed = True
        array = self.array("int32", self.extents(shape, [1] * len(shape)), written=True)
        acquire, release = (f"memory_order=ct.MemoryOrder.{o}" for o in ("ACQUIRE", "RELEASE"))
        corner = as_tuple([0] * len(shape))
        self.line(f"while ct.atomic_cas({lock}, 0, {place}, -1, {acquire}) != {place}: pass")
        old = f"ct.load({array}, {corner}, {shape}, padding_mode=ZERO)"
        self.line(f"ct.store({array}, {corner}, 3 * {old} + {tile})")
        self.line(f"ct.atomic_xchg({lock}, 0, {place} + 1, {release})")

    def reload(self, dtype, shape):
        """Stores a tile, reads part of it back, perhaps by another name, and may overwrite it."""
        if not shape:
            return self.load(dtype, shape)
        pieces = [1] * len(shape)
        pieces[self.choose(*range(len(shape)))] = self.choose(1, 2)
        written = self.tile(dtype, tuple(size * count for size, count in zip(shape, pieces)))
        later = self.tile(dtype, written.shape) if self.sometimes(3) else written
        array = self.store(written, is_read=True)
        source = self.alias(array) if self.sometimes() else array
        if max(pieces) == 1 and self.sometimes():
            text = f"ct.gather({source}, {self._own_elements(shape)})"
        else:
            index = [f"block * {pieces[0]} + {pieces[0] - 1}", *(n - 1 for n in pieces[1:])]
            text = f"ct.load({source}, {as_tuple(index)}, {shape}, padding_mode=ZERO)"
        result = self.define(text, dtype, shape, written.bound.either(self.initial_bound()))
        if later is not written:
            self.store(later, self.choose(array, source))
        return result
