"""The text that `explain()` prints for each obstacle: why a faster way was not taken."""

from typing import NamedTuple

from ..passes.obstacles import (
    NoAsyncCopy,
    NoCluster,
    NoDirectCopy,
    NoFetchAhead,
    NoKeeping,
    NoMulticast,
    NoOwnCopies,
    NoPersistence,
    NoPipeline,
    NoSplit,
    NoStages,
    NoTensorCores,
    NoTma,
    NoVector,
    NoWgmma,
    NoWindow,
    Obstacle,
)


class Remark(NamedTuple):
    topic: str
    reason: str
    advice: str = ""  # empty if there is nothing that is worth changing


TOPICS = {
    NoVector: "Not fully vectorised",
    NoPipeline: "Not pipelined",
    NoFetchAhead: "Not fetched ahead",
    NoKeeping: "Loaded again from global memory",
    NoSplit: "Not spread over a cluster",
    NoPersistence: "Not persistent, so with no multicast",
    NoOwnCopies: "The warps that load hold registers that the products could use",
    NoMulticast: "No multicast",
    NoCluster: "num_ctas is not obeyed",
    NoStages: "num_stages is not obeyed",
    NoTma: "Not by TMA",
    NoAsyncCopy: "Not by cp.async",
    NoWindow: "Slices do not share a window",
    NoDirectCopy: "Not copied straight to its window",
    NoTensorCores: "Not on the tensor cores",
    NoWgmma: "Not by wgmma",
}

_STRIDED = ("no axis of the array has a stride of 1", "Pass a contiguous copy of the array.")
_SHORT_ROWS = (
    "the tile spans under 16 bytes of the array's contiguous axis",
    "Make the tile longer along that axis, or transpose the array.",
)
_MISALIGNED_TILES = (
    "tiles start at steps that are not multiples of 16 bytes",
    "Along the contiguous axis, choose a tile size, or a step, that is one."
    " If an offset is one, say so with ct.assume_divisible_by.",
)
_SHORTER_ROWS = "Loop over tiles of up to 16,384 elements, and leave out num_ctas."
_ORDERED = ("it has a memory order", "")
_PADDING = (
    "that can only pad with zeros",
    "Pad with zeros, and use ct.where afterwards if another value is needed. In place of EDGE,"
    " WRAP or REFLECT, pad the array before the launch.",
)

_WORDS: dict[Obstacle, tuple[str, str]] = {
    NoVector.ORDERED: _ORDERED,
    NoVector.SCALAR_ATOMIC: ("the only atomics with vectors add float16, bfloat16 or float32", ""),
    NoVector.NARROW_ATOMIC: (
        "an atomic add moves at most 4 bytes before sm_90, and in a cooperative function",
        "",
    ),
    NoVector.STRIDED: _STRIDED,
    NoVector.SCATTERED: (
        "too few neighbouring elements are known to have consecutive indices",
        "If they do, write the index of the contiguous axis as a scalar plus ct.arange.",
    ),
    NoVector.SHORT_ROWS: _SHORT_ROWS,
    NoVector.MISALIGNED_START: (
        "the array is not known to start on a 16-byte boundary",
        "Pass an aligned copy. For a slice made in the kernel, use ct.assume_divisible_by on its"
        " start.",
    ),
    NoVector.MISALIGNED_ROWS: (
        "the array's rows are not a multiple of 16 bytes apart",
        "Allocate it with rows padded to 16 bytes, and pass a view of the part in use.",
    ),
    NoVector.MISALIGNED_TILES: _MISALIGNED_TILES,
    NoVector.MISALIGNED_INDICES: (
        "a run of indices is not known to start at a multiple of 16 bytes",
        "If it does, say so with ct.assume_divisible_by on the offset.",
    ),
    NoVector.SMALL_TILE: ("each thread has under 16 bytes of this tile", ""),
    NoVector.LAYOUT: ("the tile stays in the layout that it is computed in, to save a move", ""),
    NoPipeline.NO_PRODUCT: (
        "it is no direct operand of a product, nor a tile for TMA in an innermost loop of products",
        "",
    ),
    NoPipeline.INDIRECT: (
        "it reaches its product through a slice, a branch, a scan, thread code or the like",
        "Load each operand by itself, with offset= in place of a slice, and keep to element-wise"
        " work between the load and the product.",
    ),
    NoPipeline.ORDERED: _ORDERED,
    NoPipeline.WRITTEN: (
        "the kernel may also write this array, so the load can't run ahead",
        "Write the results to another array.",
    ),
    NoPipeline.INDEX_WRITTEN: (
        "its index, or a branch that leads to it, depends on an array that the kernel may write",
        "Keep indices in an array that the kernel only reads.",
    ),
    NoPipeline.INDEX_COMPUTED: (
        "its index, or a branch that leads to it, depends on a product, an ordered access,"
        " thread code, or a scan or reduction of over 2,048 elements",
        "Compute that in an earlier kernel, and load it here.",
    ),
    NoPipeline.AFTER_ACQUIRE: (
        "it may follow an acquire, or a wait for another grid, and must not move above that",
        "If this data does not depend on the wait, move the wait below the loop.",
    ),
    NoPipeline.SMALL_TILE: (
        "the tile is too small to be worth a ring buffer",
        "Use a larger tile.",
    ),
    NoPipeline.NO_LOOP: ("no load that could be pipelined is in a loop", ""),
    NoPipeline.THREAD_CODE: (
        "linked CUDA C++ may have barriers, which would wait for the producer's warps",
        "Write that device function in Python, or call it from another kernel.",
    ),
    NoPipeline.NO_ROOM: (
        "shared memory has no room for two slots in each ring buffer",
        "Use smaller tiles, starting with the product's inner dimension.",
    ),
    NoFetchAhead.ORDERED: _ORDERED,
    NoFetchAhead.WRITTEN: (
        "an earlier iteration may write what it reads",
        "Write the results to another array. To update one in place, use ct.load and ct.store on"
        " the same whole argument and at the same index, with the loop's variable as one of its"
        " parts, and with no EDGE, WRAP or REFLECT.",
    ),
    NoFetchAhead.INDEX_WRITTEN: (
        "its index, or a branch that leads to it, depends on an array that the loop may write",
        "Keep indices in an array that the loop only reads.",
    ),
    NoFetchAhead.INDEX_COMPUTED: (
        "where it reads next, or whether it does, depends on its own result, on a branch's or an"
        " inner loop's, on a product, on thread code, or on elements that other warps hold",
        "If you can, compute that before the loop.",
    ),
    NoFetchAhead.GUARDED: (
        "the loop has an acquire, an assertion or thread code, which it must not move above",
        "If you can, move that out of the loop.",
    ),
    NoFetchAhead.NO_ROOM: ("the registers have no room for another tile", "Use smaller tiles."),
    NoKeeping.NO_ROOM: (
        "shared memory has no room for one of the earlier loop's tiles",
        "Use smaller tiles.",
    ),
    NoSplit.OLD_GPU: ("this GPU has no clusters of that size", _SHORTER_ROWS),
    NoSplit.EXPORTED: ("an export has one block for each point of its grid", _SHORTER_ROWS),
    NoSplit.SMALL_TILE: ("the tiles are too small for that many blocks", "Remove num_ctas."),
    NoSplit.ORDER_SHOWS: (
        "the kernel prints, has thread code, or may wait for another block",
        _SHORTER_ROWS,
    ),
    NoSplit.MOVES_TILES: (
        "a scan, a histogram or a move of a whole tile would pass too much between the blocks",
        _SHORTER_ROWS,
    ),
    NoPersistence.ORDER_SHOWS: (
        "blocks could tell in which order they ran: by an atomic's result, an ordered load,"
        " printing or thread code",
        "If you can, move that to another kernel. An atomic whose result is unused does no harm.",
    ),
    NoPersistence.UNEQUAL_WORK: (
        "a loop's length depends on ct.bid, or a branch around its loads depends on two axes of"
        " the grid or on a remainder. So the GPU deals out the blocks, which evens out their work",
        "",
    ),
    NoMulticast.IDLE_BLOCKS: (
        "some blocks skip the loads, as by an early return, and a cluster must stay in step",
        "Give the grid a second axis that the return does not depend on.",
    ),
    NoOwnCopies.IRREGULAR_LOOP: (
        "the warps that compute can load ahead only by the counter of an innermost range()",
        "Compute each load's index from that counter, and make the load in every iteration.",
    ),
    NoOwnCopies.NOT_BY_CP_ASYNC: (
        "the warps that compute can load ahead only by cp.async",
        "Align the arrays' rows to 16 bytes, and pad with zeros.",
    ),
    NoMulticast.NO_TMA: ("no tile of 2 KiB or more is loaded by TMA in a loop", ""),
    NoMulticast.THIN_PRODUCT: ("a small product with swapped operands does not wait on L2", ""),
    NoMulticast.GATHERS: ("an operand is gathered, and two blocks in step would wait for both", ""),
    NoMulticast.READS_ITS_OUTPUT: (
        "the kernel reads an array that it also writes",
        "Write the results to another array.",
    ),
    NoCluster.NO_MULTICAST: (
        "with products, clusters serve only to multicast loads",
        "Remove the hint.",
    ),
    NoCluster.SIZE: (
        "a cluster has 2 blocks, or 4 if they share one load along each of two axes of the grid",
        "Ask for 2.",
    ),
    NoStages.NO_PIPELINE: ("no load is pipelined", "Remove the hint."),
    NoStages.NO_ROOM: (
        "shared memory has no room for that many slots",
        "Ask for fewer, or use smaller tiles.",
    ),
    NoTma.OLD_GPU: ("this GPU has none", ""),
    NoTma.INDEXED: (
        "it moves only rectangles, masked by nothing but the array's bounds",
        "If the elements make one, write each index as a scalar plus ct.arange. In place of a mask,"
        " use ct.load or ct.store on a slice of the array.",
    ),
    NoTma.FORBIDDEN: ("the call has allow_tma=False", "Remove that argument."),
    NoTma.ORDERED: _ORDERED,
    NoTma.VIEW: (
        "the array is an item of a list, a choice between arrays, a constant table, or a view with"
        " a step or a new axis",
        "Put the arrays one after another in a single argument, and slice that.",
    ),
    NoTma.RAGGED_VIEW: (
        "a tile may cross an edge of the slice, at which TMA could not stop",
        "If the slice is a whole number of tiles, say so with ct.assume_divisible_by on its bounds,"
        " or pass check_bounds=False.",
    ),
    NoTma.EXPORTED: ("that needs a kind of tensor map that an exported kernel can't have", ""),
    NoTma.ORDERED_ATOMIC: (
        "it adds only with a relaxed order, within one GPU",
        "If the sums are read only after the kernel, pass memory_order=ct.MemoryOrder.RELAXED.",
    ),
    NoTma.MISALIGNED_BOXES: (
        "the tile is not known to start at a multiple of its boxes' size",
        "If it does, say so with ct.assume_divisible_by on the offsets.",
    ),
    NoTma.IRREGULAR: (
        "the array is empty, or has a stride that is zero, negative or huge",
        "Pass a contiguous copy of the array.",
    ),
    NoTma.RANK: ("it takes arrays of one to five axes", "Merge some axes before the launch."),
    NoTma.WIDE_INDICES: (
        "the array has 64-bit indices",
        "Remove ct.IndexedWithInt64, if every size and stride fits in 32 bits.",
    ),
    NoTma.STRIDED: _STRIDED,
    NoTma.MISALIGNED: (
        "the array's start, or the distance between its rows, is not a multiple of 16 bytes",
        "Pass an aligned array, with its rows padded to 16 bytes.",
    ),
    NoTma.SHORT_ROWS: _SHORT_ROWS,
    NoTma.MISALIGNED_TILES: _MISALIGNED_TILES,
    NoTma.PADDING: _PADDING,
    NoTma.RELEASES: ("the kernel has a release, which would not order TMA's writes", ""),
    NoTma.OTHER_ACCESSES: (
        "another access may touch the same elements, and barriers don't order TMA's writes",
        "Give the result an array of its own, and store to it in one place.",
    ),
    NoTma.RAGGED_ROWS: (
        "the array's rows end inside a 16-byte chunk, all of which TMA would write",
        "Make the rows a multiple of 16 bytes long.",
    ),
    NoTma.LAYOUT: ("the tile does not fall into boxes that each belong to one warp", ""),
    NoAsyncCopy.PADDING: _PADDING,
    NoAsyncCopy.NARROW: ("that needs aligned runs of at least 4 bytes", ""),
    NoAsyncCopy.RAGGED: (
        "a vector may be partly out of bounds or masked",
        "Make the array's rows, and the tile's, a multiple of 16 bytes long.",
    ),
    NoWindow.NO_ROOM: (
        "shared memory has no room for the whole tile, so each slice makes trips of its own",
        "Slice a smaller tile.",
    ),
    NoDirectCopy.WRITTEN: (
        "the kernel, or the caller of a cooperative function, may write this array",
        "",
    ),
    NoDirectCopy.ORDERED: ("the load has a memory order, or the kernel acquires or releases", ""),
    NoTensorCores.DTYPE: (
        "float32 is multiplied exactly, by FMA, and so is float64 except on sm_80 and sm_90",
        "If less precision will do, cast the operands to ct.tfloat32, ct.bfloat16 or ct.float16.",
    ),
    NoTensorCores.SMALL_TILE: (
        "they need 32 bytes of the inner dimension, and a result of more than one element. In"
        " float64 they need 16 rows, 8 columns and an inner dimension of 8",
        "Use larger tiles.",
    ),
    NoWgmma.FEW_ROWS: (
        "that needs 64 rows or, in a loop, 64 columns and 8 rows",
        "If the matrix has that many, use a larger tile.",
    ),
    NoWgmma.FEW_COLUMNS: ("that needs 8 columns", "If the matrix has that many, use a wider tile."),
    NoWgmma.RAGGED_DEPTH: (
        "that takes the inner dimension in steps of 32 bytes",
        "Make the tile's inner dimension a multiple of that.",
    ),
}


def remark_on(obstacle: Obstacle) -> Remark:
    return Remark(TOPICS[type(obstacle)], *_WORDS[obstacle])
