"""Why a pass could not take the faster way. It records these in the plan, for `explain`."""

from enum import Enum, auto


class Obstacle(Enum):
    pass


def first_of(present: dict[Obstacle, object]) -> Obstacle | None:
    """The first obstacle whose condition is true."""
    return next((obstacle for obstacle, is_there in present.items() if is_there), None)


class NoVector(Obstacle):
    """Why each thread moves fewer than 16 bytes at once."""

    ORDERED = auto()
    SCALAR_ATOMIC = auto()
    NARROW_ATOMIC = auto()
    STRIDED = auto()
    SCATTERED = auto()
    SHORT_ROWS = auto()
    MISALIGNED_START = auto()
    MISALIGNED_ROWS = auto()
    MISALIGNED_TILES = auto()
    MISALIGNED_INDICES = auto()
    SMALL_TILE = auto()
    LAYOUT = auto()


class NoPipeline(Obstacle):
    """Why the warps that compute make a load themselves."""

    NO_PRODUCT = auto()
    INDIRECT = auto()
    ORDERED = auto()
    WRITTEN = auto()
    INDEX_WRITTEN = auto()
    INDEX_COMPUTED = auto()
    AFTER_ACQUIRE = auto()
    SMALL_TILE = auto()
    NO_LOOP = auto()
    THREAD_CODE = auto()
    NO_ROOM = auto()


class NoFetchAhead(Obstacle):
    """Why a load in a loop, which no producer has taken, is not made an iteration early."""

    ORDERED = auto()
    WRITTEN = auto()
    INDEX_WRITTEN = auto()
    INDEX_COMPUTED = auto()
    GUARDED = auto()
    NO_ROOM = auto()


class NoKeeping(Obstacle):
    """Why a loop loads tiles again that an earlier loop had, with none kept in shared memory."""

    NO_ROOM = auto()


class NoSplit(Obstacle):
    """Why a very large tile, or one with the hint `num_ctas`, is not spread over a cluster."""

    OLD_GPU = auto()
    EXPORTED = auto()
    SMALL_TILE = auto()
    ORDER_SHOWS = auto()
    MOVES_TILES = auto()


class NoPersistence(Obstacle):
    """Why a pipelined kernel runs one block for each point of its grid, with no multicast."""

    ORDER_SHOWS = auto()
    UNEQUAL_WORK = auto()


class NoOwnCopies(Obstacle):
    """Why a kernel has a producer, on a GPU with no TMA, though it has a use for its registers."""

    IRREGULAR_LOOP = auto()
    NOT_BY_CP_ASYNC = auto()


class NoMulticast(Obstacle):
    """Why the blocks of a persistent kernel form no clusters."""

    IDLE_BLOCKS = auto()
    NO_TMA = auto()
    READS_ITS_OUTPUT = auto()
    THIN_PRODUCT = auto()
    GATHERS = auto()


class NoCluster(Obstacle):
    """Why the hint `num_ctas` was not obeyed."""

    NO_MULTICAST = auto()
    SIZE = auto()


class NoStages(Obstacle):
    """Why the hint `num_stages` was not obeyed."""

    NO_PIPELINE = auto()
    NO_ROOM = auto()


class NoTma(Obstacle):
    OLD_GPU = auto()
    INDEXED = auto()
    FORBIDDEN = auto()
    ORDERED = auto()
    VIEW = auto()
    RAGGED_VIEW = auto()
    EXPORTED = auto()
    IRREGULAR = auto()
    RANK = auto()
    WIDE_INDICES = auto()
    STRIDED = auto()
    MISALIGNED = auto()
    SHORT_ROWS = auto()
    MISALIGNED_TILES = auto()
    PADDING = auto()
    # The rest are for stores.
    ORDERED_ATOMIC = auto()
    MISALIGNED_BOXES = auto()
    RELEASES = auto()
    OTHER_ACCESSES = auto()
    RAGGED_ROWS = auto()
    LAYOUT = auto()


class NoAsyncCopy(Obstacle):
    """Why the producer takes a tile through its registers, and not by `cp.async`."""

    PADDING = auto()
    NARROW = auto()
    RAGGED = auto()


class NoWindow(Obstacle):
    """Why each unaligned slice of a tile makes a trip of its own through shared memory."""

    NO_ROOM = auto()


class NoDirectCopy(Obstacle):
    """Why a tile that is loaded only to be sliced passes through registers to its window."""

    WRITTEN = auto()
    ORDERED = auto()


class NoTensorCores(Obstacle):
    DTYPE = auto()
    SMALL_TILE = auto()


class NoWgmma(Obstacle):
    """Why a product uses `mma.sync` on a GPU that has `wgmma`."""

    FEW_ROWS = auto()
    FEW_COLUMNS = auto()
    RAGGED_DEPTH = auto()
