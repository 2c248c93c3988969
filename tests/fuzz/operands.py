"""The ways in which a pipeline's matrices are read, and its results written."""

from .accesses import Accesses, along
from .writer import Index, as_tuple, elements


class Operands(Accesses):
    def _plain_load(self, dtype, shape, index):
        """From an aligned array, in which it may be transposed, or one of a batch."""
        flip = self.choose(1, 1, -1)
        stored, index = shape[::flip], index[::flip]
        batch = [Index("ct.bid(2)", self.grid[2])] * (self.grid[2] > 1 or self.sometimes(6))
        stored, index = (1,) * len(batch) + stored, self.bounded(shape, [*batch, *index])
        counts, checked = [position.count for position in index], not self.sometimes(6)
        extents = self.extents(stored, counts) if checked else self.covered(stored, counts)
        array = self.array(dtype, extents, kind="aligned")
        option = "padding_mode=ZERO" if checked else "check_bounds=False"
        text = f"ct.load({array}, {as_tuple(i.text for i in index)}, {stored}, {option})"
        text += f".reshape({shape[::flip]})" * len(batch) + ".transpose()" * (flip < 0)
        return self.define(text, dtype, shape, self.initial_bound())

    def _sliced_load(self, dtype, shape, index):
        """One half of a tile that is twice as long along one axis."""
        axis, half = self.choose(0, 1), self.choose(0, 1)
        if elements(shape) > 128 * 32:
            return self._plain_load(dtype, shape, index)
        whole = self._plain_load(dtype, (shape[0] * (2 - axis), shape[1] * (1 + axis)), index)
        self.tiles.pop()
        part = f"{':, ' * axis}{half * shape[axis]}:{(half + 1) * shape[axis]}"
        return self.define(f"{whole}[{part}]", dtype, shape, whole.bound)

    def _gathered_rows(self, dtype, shape, index):
        """Whole rows, which a table names. A few may be outside the array."""
        (rows, columns), (row, column) = shape, self.bounded(shape, index)
        table = self.array("int32", [rows * row.count], kind="aligned")
        array = self.array(dtype, [50, columns * column.count], kind="aligned")
        wrap, option = self.choose(*[("% 52 - 1", "")] * 3, ("% 50", ", check_bounds=False"))
        chosen = f"ct.load({table}, ({row.text},), ({rows},))[:, None] {wrap}"
        run = f"{column.text} * {columns} + {along(columns, 1, 2)}"
        text = f"ct.gather({array}, ({chosen}, {run}){option})"
        return self.define(text, dtype, shape, self.initial_bound())

    def _load_of_a_slice(self, dtype, shape, index):
        """From some rows of an array, which may end inside a tile."""
        index = self.bounded(shape, index)
        rows, columns = self.extents(shape, [position.count for position in index])
        array = self.array(dtype, [rows + 9, columns], kind="aligned")
        start, place = self.choose("0", "3", "count", "block % 9"), as_tuple(i.text for i in index)
        view = f"{array}.slice(0, {start}, {start} + {self.choose(rows, rows // 2 + 1)})"
        text = f"ct.load({view}, {place}, {shape}, padding_mode=ZERO)"
        return self.define(text, dtype, shape, self.initial_bound())

    def _rectangle(self, shape, index, shift=""):
        """A tile's elements, named one by one."""
        return as_tuple(
            f"{position.text} * {size}{shift * (axis == 0)} + {along(size, axis, len(shape))}"
            for axis, (position, size) in enumerate(zip(index, shape))
        )

    def _gathered_rectangle(self, dtype, shape, index):
        index = self.bounded(shape, index)
        array = self.array(dtype, self.extents(shape, [i.count for i in index]), kind="aligned")
        places = self._rectangle(shape, index, self.choose("", " - 3", " + count"))
        mask = f", mask={self.condition()}" if self.sometimes(4) else ""
        return self.define(
            f"ct.gather({array}, {places}{mask})", dtype, shape, self.initial_bound()
        )

    def _scanned(self, place):
        """An index that the block finds by a scan and a reduction."""
        size, name = self.choose(8, 256), self.name("found")
        table = f"ct.load({self.array('int32', [size], kind='aligned')}, (0,), ({size},))"
        below = f"ct.cumsum({table} & 1) <= {place.text}"
        self.line(f"{name} = ct.sum(({below}).astype(ct.int32)) % {place.count}")
        return Index(name, place.count)

    def _add_to_shared_tile(self, tile, times=1):
        """Blocks in one column of the grid add to the same tile."""
        index = [Index("0", 1), Index("ct.bid(1)", self.grid[1])]
        extents = self.extents(tile.shape, [position.count for position in index])
        array, count = (
            self.array(tile.dtype, extents, written=True, kind="aligned"),
            times * self.blocks,
        )
        bound = tile.bound.summed(count).plus(self.initial_bound()).rounded(tile.dtype, count)
        self.arrays[array].bound = bound.error
        if self.sometimes():
            place = as_tuple(position.text for position in index)
            return self.line(f"{array}.tiled_view({tile.shape}).atomic_store_add({place}, {tile})")
        places = self._rectangle(tile.shape, index, self.choose("", " - 32", " - 1"))
        self.line(f"ct.atomic_add({array}, {places}, {tile}, memory_order=ct.MemoryOrder.RELAXED)")

    def _store_in_grid(self, tile):
        """At the block's own place, perhaps on top of what is there."""
        rank = 3 if self.grid[2] > 1 else 2
        axes, shape = (2, 0, 1)[-rank:], (1, *tile.shape)[-rank:]
        extents = self.extents(shape, [self.grid[axis] for axis in axes])
        array = self.array(tile.dtype, extents, written=True, kind="aligned")
        index, text = as_tuple(f"ct.bid({axis})" for axis in axes), f"{tile}.reshape({shape})"
        bound = tile.bound
        if self.sometimes(6):
            source = self.alias(array, in_place=True) if self.sometimes() else array
            text += f" + ct.load({source}, {index}, {shape}, padding_mode=ZERO)"
            bound = bound.plus(self.initial_bound()).cast(tile.dtype)
        self.arrays[array].bound = bound.error
        if rank == 2 and self.sometimes(6):
            places = self._rectangle(shape, [Index(f"ct.bid({axis})", 0) for axis in axes])
            return self.line(f"ct.scatter({array}, {places}, {text})")
        if text.endswith(f"{shape})") and extents[-2] > 3 and self.sometimes(5):
            array += f".slice({rank - 2}, 1, {extents[-2] - 1})"
        self.line(f"ct.store({array}, {index}, {text})")
