"""Linear maps over GF(2), including those that describe permuting and broadcasting.

A vector of bits is an int, so adding vectors is `^`. A map is a tuple of columns: the image of
each input bit, lowest first. An element's *index* is its row-major position in its tile, with
sizes rounded up to powers of two, so each bit of the index belongs to one axis. For a 4 x 8 tile,
the bits 1, 2 and 4 are the column and the bits 8 and 16 are the row. Reshaping changes no index.
"""

from collections.abc import Iterable, Sequence

Columns = tuple[int, ...]
Shape = tuple[int, ...]


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def apply(columns: Sequence[int], vector: int) -> int:
    image = 0
    for position, column in enumerate(columns):
        if vector >> position & 1:
            image ^= column
    return image


def span(columns: Sequence[int]) -> list[int]:
    """The images of 0, 1, 2 and so on."""
    images = [0]
    for column in columns:
        images += [image ^ column for image in images]
    return images


def union(columns: Iterable[int]) -> int:
    """Every bit that some image can have."""
    bits = 0
    for column in columns:
        bits |= column
    return bits


def rank(columns: Iterable[int]) -> int:
    basis: list[int] = []
    for column in columns:
        for vector in basis:
            column = min(column, column ^ vector)
        if column:
            basis.append(column)
    return len(basis)


def position_in(columns: Sequence[int], vector: int) -> int:
    """Inverts a map whose columns are single bits or zero. Other bits of `vector` are ignored."""
    return sum(1 << position for position, column in enumerate(columns) if column & vector)


def axis_bits(shape: Shape) -> list[Columns]:
    """For each axis, its bits of the index, lowest first."""
    axes, first = [], 0
    for size in reversed(shape):
        width = (size - 1).bit_length()
        axes.append(tuple(1 << bit for bit in range(first, first + width)))
        first += width
    return axes[::-1]


def index_bits(shape: Shape) -> Columns:
    return tuple(bit for bits in reversed(axis_bits(shape)) for bit in bits)


def unpermuting(shape: Shape, axes: Sequence[int]) -> Columns:
    """From an index of `permute(tile, axes)` to the index in `tile`, which has `shape`."""
    bits = axis_bits(shape)
    return tuple(bit for axis in reversed(axes) for bit in bits[axis])


def projecting(large: Shape, small: Shape) -> Columns:
    """From an index in `large` to one in `small`, by dropping the high bits along each axis.

    That finds the element that was broadcast there, or the position within an aligned slice.
    """
    small = (1,) * (len(large) - len(small)) + small
    pairs = zip(reversed(axis_bits(large)), reversed(axis_bits(small)))
    return tuple(bit for every, kept in pairs for bit in (*kept, *[0] * (len(every) - len(kept))))


def embedding(small: Shape, large: Shape, steps: Shape = ()) -> Columns:
    """From an index in `small` to that of the same position in `large`, which has the same rank.

    With `steps`, which are powers of two, it is to the position times the step.
    """
    axes = zip(axis_bits(large), axis_bits(small), steps or (1,) * len(small))
    kept = [every[log2(step) :][: len(bits)] for every, bits, step in axes]
    return tuple(bit for bits in reversed(kept) for bit in bits)


def index_of(position: Sequence[int], shape: Shape) -> int:
    return sum(map(apply, axis_bits(shape), position))


def inverse(columns: Columns) -> Columns:
    """The inverse of a map that only reorders bits."""
    return tuple(position_in(columns, 1 << bit) for bit in range(len(columns)))
