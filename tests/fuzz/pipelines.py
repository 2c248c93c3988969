"""Loops of large products, in grids whose blocks share tiles. These get the elaborate schedules.

Each is a variation on a matrix product or on attention. Chance alone would seldom write one.
"""

import contextlib
import math

import numba_tile as ct

from .accesses import along
from .bounds import Bound
from .operands import Operands
from .writer import Index, Tile, as_tuple, elements

_HALVES = ("float16", "bfloat16")
_MOST_OPERAND_BYTES = 128 * 1024
# Rows, columns, depth, and how many products share the left operand.
_DEEP_PRODUCTS = (
    *((64, 64, 256, 3), (64, 64, 256, 3), (64, 128, 256, 2)),  # Rings of two slots don't fit.
    (128, 64, 256, 1),  # Two slots fit on sm_90, but not three.
    (64, 64, 512, 1),  # It is multiplied in halves.
)
_MOST_ACCUMULATORS = 128 * 256
_TRIPS = (
    *(Index("2", 2), Index("3", 3), Index("9", 9), Index("count", 5), Index("count + 1", 6)),
    *(Index("2 * count + 1", 11), Index("count // 2 + 1", 3), Index("count % 2 + 1", 2)) * 2,
    Index("count - 2", 3),
)
_UNEQUAL_TRIPS = (Index("block % 3", 2), Index("ct.minimum(ct.bid(0) + 1, 4)", 4))


class Pipelines(Operands):
    def pipeline(self):
        # Everything that the loop reads or writes suits TMA, or else each takes its chance.
        self.tidy = self.sometimes()
        ways = [self._any_products, self._chain_of_products] * 2 + [self._small_products]
        ways += [self._loop_and_a_half, self._float64_products]
        ways += [self._quantised_products, self._chain_of_narrow_products]
        ways += [self._float32_products, self._thin_products]
        ways += [self._scaled_products, self._five_products, self._short_steps]
        ways += [self._tidy_chain] * (3 * (self.architecture == "sm_80"))
        if self.depth == 1 and self.sometimes(8):
            self.line(f"if ct.bid({self.choose(0, 1)}) > count - 2: return")
        self.choose(*ways, *[self._deep_products] * (self.blocks <= 12))()

    def _is_plain(self):
        return self.tidy or self.sometimes()

    def _size(self, *sizes):
        size = self.choose(*sizes)
        return size if self._is_plain() else self.trimmed(size)

    def _places(self):
        """Which tiles a block takes, along the rows and along the columns."""
        rows, columns = (Index(f"ct.bid({axis})", self.grid[axis]) for axis in (0, 1))
        half = Index("(ct.bid(0) // 2)", (rows.count + 1) // 2)
        block, zero = Index("block", self.blocks), Index("0", 1)
        if self.sometimes(10):
            return rows, self._scanned(rows)
        return self.choose(
            *[(rows, columns)] * 4, (columns, rows), (block, zero), (half, columns), (rows, half)
        )

    def _matrix(self, dtype, shape, index):
        if dtype == "tfloat32":
            tile = self._matrix("float32", shape, index)
            rounded = self._worked(f"{tile}.astype(ct.tfloat32)", tile, tile.bound.cast(dtype))
            return rounded._replace(dtype=dtype)
        ways = [self._plain_load] * 5 + [self._gathered_rows, self._sliced_load]
        ways += [self._load_of_a_slice, self._gathered_rectangle]
        if not self._is_plain():
            ways = [self.load, self.load, self.load, self._gathered_rows, self.gather]
        tile = self.choose(*ways)(dtype, shape, index)
        self.tiles.pop()
        if dtype in _HALVES and elements(shape) <= 128 * 64 and self.sometimes(6):
            return self._subtracted_from_one(tile)
        return tile

    def _subtracted_from_one(self, tile):
        return self._worked(f"1 - {tile}", tile, tile.bound.plus(Bound(1)).rounded(tile.dtype))

    def _worked(self, text, tile, bound):
        """Like `tile`, but no later operation picks it at random: most are too large for that."""
        self.define(text, tile.dtype, tile.shape, bound)
        return self.tiles.pop()

    def _zeros(self, shape, dtype="float32"):
        return self._worked(f"ct.zeros({shape}, ct.{dtype})", Tile("", dtype, shape), Bound())

    @contextlib.contextmanager
    def _looping(self, most=math.inf):
        """Gives the loop's index, and the most times that its body runs."""
        with contextlib.ExitStack() as suites:
            repeats = 2 if self.sometimes(8) else 1
            if repeats > 1:
                suites.enter_context(self.suite(f"for {self.name('i')} in range({repeats}):"))
            if self.sometimes(16):
                suites.enter_context(self.suite(f"if {self.condition()}:"))
            most = max(min(self.most_trips // (repeats * self.blocks), most), 2)
            options = _UNEQUAL_TRIPS if self.sometimes(8) else _TRIPS
            trips = self.choose(*(trips for trips in options if trips.count <= most))
            with self.counting(trips) as index:
                if self.sometimes(16):
                    self.line(f"if {self.condition()}: {self.choose('continue', 'break')}")
                yield index, repeats * trips.count

    def perhaps_under_a_branch(self, one_in):
        if self.sometimes(one_in):
            return self.suite(f"if {self.condition()}:")
        return contextlib.nullcontext()

    def _accumulate(self, total, left, right, times):
        self.line(f"{total} = ct.mma({left}, {right}, {total})")
        depth = left.shape[1]
        bound = total.bound.plus(left.bound.times(right.bound).summed(depth * times))
        # Tensor cores truncate, which is as bad as rounding twice.
        return total._replace(bound=bound.rounded(total.dtype, times * (2 * depth + 2)))

    def _product_sizes(self, dtype, count):
        """The rows, columns and depth of `count` products that share their left operand."""
        rows = self._size(64, 64, 128, 128, 32)
        columns = self._size(*self._affordable((32, 64, 16, 128, 256), rows * count))
        deepest = _MOST_OPERAND_BYTES // getattr(ct, dtype).itemsize
        deepest //= elements((rows,)) + count * elements((columns,))
        return rows, columns, self._size(*(n for n in (32, 64, 16, 32, 64, 128) if n <= deepest))

    def _any_products(self):
        dtype = self.choose(*_HALVES * 3, "int8", "tfloat32", *["float8_e4m3fn"] * self.has_float8)
        count = self.choose(1, 1, 1, 2)
        self._sum_of_products(dtype, *self._product_sizes(dtype, count), count)

    def _small_products(self):
        """Their blocks share tiles along both axes of the grid."""
        self.tidy = True
        self._sum_of_products(self.choose(*_HALVES), 64, self.choose(32, 64), self.choose(32, 64))

    def _float64_products(self):
        rows = self._size(16, 32, 64, 128)
        columns = self._size(*self._affordable((8, 32, 64, 128), 2 * rows))
        self._sum_of_products("float64", rows, columns, self._size(16, 8, 32))

    def _tidy_chain(self):
        """Before Hopper it has no producer, if every load suits `cp.async`."""
        self.tidy = True
        self._chain_of_products()

    def _float32_products(self):
        self.warps = self.choose(4, None)  # With four, a thread may have several pieces.
        rows = self._size(128, 128, 256, 16)
        columns = self._size(*self._affordable((128, 128, 256, 32), rows))
        self._sum_of_products("float32", rows, columns, self._size(16, 8, 32))

    def _thin_products(self):
        """They fill only a part of an instruction, and a warp may have several sums for each."""
        rows, columns = self.choose((1, 64), (4, 32), (8, 128), (16, 16), (32, 2), (2, 4))
        dtype = self.choose(*_HALVES, "int8", "tfloat32")
        self._sum_of_products(dtype, rows, columns, self._size(128, 32, 256))

    def _deep_products(self):
        self._sum_of_products(self.choose(*_HALVES), *self.choose(*_DEEP_PRODUCTS))

    def _sum_of_products(self, dtype, rows, columns, depth, count=1):
        row, column = self._places()
        kind = {"int8": "int32", "float64": "float64"}.get(dtype, "float32")
        totals = [self._zeros((rows, columns), kind) for _ in range(count)]
        most = 3 if depth > 128 else math.inf
        with self._looping(most) as (step, times), self.perhaps_under_a_branch(16):
            left = self._matrix(dtype, (rows, depth), [row, step])
            for place, total in enumerate(totals):
                right = self._matrix(dtype, (depth, columns), [step, column])
                with self.perhaps_under_a_branch(10):
                    totals[place] = self._accumulate(total, left, right, times)
        for total in totals:
            self._finish(total)

    def _short_steps(self):
        """A plain loop whose tiles have rows of 64 bytes, and so may take two steps at once."""
        dtype, rows, columns = self.choose(*_HALVES), self._size(64, 128), self._size(64, 32)
        (row, column), trips = self._places(), self.choose(*_TRIPS[:4])
        total, step = self._zeros((rows, columns)), Index(self.name("i"), trips.count)
        with self.suite(f"for {step.text} in range({trips.text}):"):
            left = self._plain_load(dtype, (rows, 32), [row, step])
            right = self._plain_load(dtype, (32, columns), [step, column])
            total = self._accumulate(total, left, right, trips.count)
        self._finish(total)

    def _scaled_products(self):
        """Each product is scaled by a small tile before it joins a sum, which may be very wide."""
        dtype, (row, column) = self.choose(*_HALVES), self._places()
        sizes = [(128, 128), (64, 64), (128, 64)]
        rows, columns = self.choose(*sizes, *[(128, 256), (256, 128)] * (self.blocks <= 12))
        total, self.warps = self._zeros((rows, columns)), self.choose(None, 8)
        with self._looping(4) as (step, times):
            left = self._matrix(dtype, (rows, 32), [row, step])
            right = self._matrix(dtype, (32, columns), [step, column])
            part = self._accumulate(self._zeros((rows, columns)), left, right, 1)
            scales = self._matrix("float32", (1, columns), [step, column])
            self.line(f"{total} += {part} * {scales}")
        bound = part.bound.times(scales.bound).summed(times).rounded("float32", 2 * times)
        self._finish(total._replace(bound=bound))

    def _five_products(self):
        """The shape of attention's backward pass. Its exponentials are exactly 0 or 1."""
        dtype, (row, _), zero = self.choose(*_HALVES), self._places(), Index("0", 1)
        rows, count, depth = self._size(128, 64), self._size(64, 32), self._size(64, 32)
        keys, values = (self._matrix(dtype, (rows, depth), [row, zero]) for _ in range(2))
        first, second = self._zeros((rows, depth)), self._zeros((rows, depth))
        self.warps, like = self.choose(8, None), Tile("", dtype, (rows, count))

        def by_rows(left, right):
            flipped = right._replace(name=f"{right}.transpose()", shape=right.shape[::-1])
            return self._accumulate(self._zeros((rows, count)), left, flipped, 1)

        with self._looping(6) as (step, times):
            queries, grads = (self._matrix(dtype, (count, depth), [step, zero]) for _ in range(2))
            scores, limit = (
                by_rows(keys, queries),
                self._matrix("float32", (1, count), [zero, step]),
            )
            if self.sometimes(3):
                self._mask(scores, step)
            text = f"ct.exp(ct.where({scores} > {limit}, 0.0, -float('inf'))).astype(ct.{dtype})"
            weights = self._worked(text, like, Bound(1))
            first = self._accumulate(first, weights, grads, times)
            text = f"ct.where({by_rows(values, grads)} > 0, {weights}, -{weights})"
            signs = self._worked(text, like, Bound(1))
            second = self._accumulate(second, signs, queries, times)
            if self.sometimes():
                flipped = signs._replace(name=f"{signs}.transpose()", shape=(count, rows))
                part = self._accumulate(self._zeros((count, depth)), flipped, keys, 1)
                self._add_to_shared_tile(part, times)
        self._finish(first)
        self._finish(second)

    def _quantised_products(self):
        """The right operand is unpacked from integers, and may have far more columns than rows."""
        dtype, (row, column) = self.choose(*_HALVES), self._places()
        rows, depth = self._size(16, 8, 64, 32), self.choose(64, 32, 128)
        columns = self.choose(*self._affordable((64, 128, 32), rows))
        if self.sometimes(3):  # Two warpgroups share the depth of such a thin product.
            rows, columns, depth, self.warps = self.choose(8, 16, 32), 64, 128, None
        total = self._zeros((rows, columns))
        with self._looping() as (step, times):
            left = self._matrix(dtype, (rows, depth), [row, step])
            right = self._unpacked(dtype, (depth, columns), [step, column])
            total = self._accumulate(total, left, right, times)
        self._finish(total)

    def _unpacked(self, dtype, shape, index):
        """Two halves of each byte, as neighbours or far apart, along either axis."""
        axis, apart = self.choose(0, 1), self.sometimes()
        stored = tuple(size // 2 if along == axis else size for along, size in enumerate(shape))
        packed = self._matrix(self.choose("uint8", "int8"), stored, index)
        low = self.choose("{} & 15", "{} << 4 >> 4", "({} & 15 ^ 8).astype(ct.int32) - 8")
        halves = [f"({text.format(packed)}).astype(ct.{dtype})" for text in (low, "{} >> 4")]
        halves = halves if apart else [f"ct.expand_dims({half}, {axis + 1})" for half in halves]
        text = f"ct.cat({as_tuple(halves)}, {axis + (not apart)}).reshape({shape})"
        text = self.choose("{}", "{} - 8", "({} - 8) * 2").format(text)
        return self._worked(text, Tile("", dtype, shape), Bound(32))

    def _chain_of_narrow_products(self):
        """The signs of one product's result are the left operand of another, of 8 or 32 bits."""
        dtype, (row, column) = self.choose("int8", "tfloat32"), self._places()
        rows, keys, columns = self._size(64, 128), self._size(32, 64, 128), self._size(32, 64, 16)
        kind = "int32" if dtype == "int8" else "float32"
        total = self._zeros((rows, columns), kind)
        with self._looping() as (step, times):
            left = self._matrix("int8", (rows, 32), [row, step])
            right = self._matrix("int8", (32, keys), [column, step])
            scores = self._accumulate(self._zeros((rows, keys), "int32"), left, right, 1)
            text = f"ct.where({scores} > 0, 1, -1).astype(ct.{dtype})"
            signs = self._worked(text, scores._replace(dtype=dtype), Bound(1))
            values = self._matrix(dtype, (keys, columns), [step, column])
            total = self._accumulate(total, signs, values, times)
        self._finish(total)

    def _loop_and_a_half(self):
        """The loop's test is in its middle, so the first load runs once more than the product."""
        dtype, (row, column) = self.choose(*_HALVES), self._places()
        (rows, columns, depth), trips = self._product_sizes(dtype, 1), self.choose(*_TRIPS[-3:])
        total, step = self._zeros((rows, columns)), Index(self.name("i"), trips.count + 1)
        self.line(f"{step.text} = 0")
        with self.suite("while True:"):
            left = self._matrix(dtype, (rows, depth), [row, step])
            self.line(f"if {step.text} >= {trips.text}: break")
            right = self._matrix(dtype, (depth, columns), [step, column])
            total = self._accumulate(total, left, right, trips.count)
            self.line(f"{step.text} += 1")
        self._finish(total)

    def _affordable(self, sizes, rows):
        """Those that fit the registers, and keep the whole grid's work small."""
        most = min(_MOST_ACCUMULATORS, self.most_accumulators // self.blocks)
        return [size for size in sizes if size * rows <= most] or [min(sizes)]

    def _chain_of_products(self):
        """Each trip works on the result of one product, and makes it an operand of another."""
        dtype, rows = self.choose(*_HALVES), self._size(128, 128, 128, 64)
        depth, keys = self._size(32, 64, 16), self._size(32, 64, 16)
        columns = self._size(*self._affordable((32, 64, 16, 128), rows))
        self.warps = self.choose(*[8] * (1 if self.architecture == "sm_80" else 3), None)
        row, column = self._places()
        queries = self._matrix(dtype, (rows, depth), [row, Index("0", 1)])
        total, greatest, sums = map(self._zeros, [(rows, columns), (rows, 1), (rows, 1)])
        second = self._zeros((rows, columns)) if columns <= 64 and self.sometimes(3) else None
        with self._looping() as (step, times):
            if self.sometimes(5):
                queries = self._matrix(dtype, (rows, depth), [row, step])
            elif self.sometimes(3):
                queries = self._subtracted_from_one(queries)
            right = self._matrix(dtype, (depth, keys), [column, step])
            scores = self._accumulate(self._zeros((rows, keys)), queries, right, 1)
            if self.sometimes(3):
                self._mask(scores, step)
            if self.sometimes(4) and not scores.bound.error:
                scores = self._at_greatest(scores)
            elif self.sometimes() and not scores.bound.error:
                scores = self._below_greatest(scores, greatest, total)
            if self.sometimes(3):
                self.line(f"{sums} += ct.sum({scores}, 1, keepdims=True)")
                bound = scores.bound.summed(keys * times).rounded("float32", keys * times)
                sums = sums._replace(bound=bound)
            values = self._matrix(dtype, (keys, columns), [step, column])
            total = self._add_weighted(total, scores, values, times)
            if second:
                scores = self._accumulate(self._zeros((rows, keys)), queries, right, 1)
                second = self._add_weighted(second, scores, values, times)
        if sums.bound.size:
            self.store(sums)
        for tile in filter(None, [total, second]):
            self._finish(tile)

    def _add_weighted(self, total, scores, values, times):
        dtype, text = values.dtype, f"{scores}.astype(ct.{values.dtype})"
        weights = self._worked(text, scores._replace(dtype=dtype), scores.bound.cast(dtype))
        with self.perhaps_under_a_branch(12):
            return self._accumulate(total, weights, values, times)

    def _mask(self, scores, step):
        rows, keys = scores.shape
        row, key = (
            f"ct.bid(0) * 8 + {along(rows, 0, 2)}",
            f"{step.text} * {keys} + {along(keys, 1, 2)}",
        )
        with self.perhaps_under_a_branch(3):
            self.line(f"{scores} = ct.where({row} >= {key}, {scores}, 0)")

    def _at_greatest(self, scores):
        """A softmax so sharp that each weight is exactly 0 or 1. Its scale may have any sign."""
        scaled = self._worked(f"{scores} * ct.float32((count - 2) * 2**20)", scores, scores.bound)
        text = f"ct.exp({scaled} - ct.max({scaled}, 1, keepdims=True))"
        return self._worked(text, scores, Bound(1))

    def _below_greatest(self, scores, greatest, total):
        """As a running softmax does. The total is rescaled by 1 or -1, which keeps it exact."""
        text = f"ct.maximum({greatest}, ct.max({scores}, 1, keepdims=True))"
        new = self._worked(text, greatest, scores.bound)
        self.line(f"{total} *= ct.where({new} > {greatest}, -1.0, 1.0)")
        self.line(f"{greatest} = {new}")
        bound = scores.bound.plus(scores.bound).rounded("float32")
        return self._worked(f"{scores} - {new}", scores, bound)

    def _finish(self, total):
        if self.sometimes(4):
            shape = self.choose((1, total.shape[1]), (total.shape[0], 1))
            bias = self.load(total.dtype, shape)
            bound = total.bound.plus(bias.bound).rounded(total.dtype)
            total = self._worked(f"{total} + {bias}", total, bound)
        if total.dtype == "float32" and self.sometimes(3):
            dtype = "float16" if total.bound.size < 2**15 else "bfloat16"
            narrow = total._replace(dtype=dtype)
            total = self._worked(f"{total}.astype(ct.{dtype})", narrow, total.bound.cast(dtype))
        if self.sometimes(8):
            flipped = total._replace(shape=total.shape[::-1])
            total = self._worked(f"{total}.transpose()", flipped, total.bound)
        with self.perhaps_under_a_branch(12):
            if total.dtype == "float32" and self.sometimes(8):
                return self._add_to_shared_tile(total)
            self._store_in_grid(total) if self._is_plain() else self.store(total)
