"""What differentiation hands to the runtime: temporary arrays, and the steps of a launch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ...errors import Location
from ...ir.program import Program, Value
from ...language.dtypes import DType
from .analysis.host_values import Size, Sizes

# The integer parameters that a derived program may have, which the runtime fills in.
# No name that comes from a kernel has a colon, though `launch.x` could be a dataclass's field.
GRID_SIZES = ("launch:x", "launch:y", "launch:z")
_TAPE = "tape:"

T = TypeVar("T")


def gradient_name(name: str) -> str:
    return f"{name}.gradient"


def tape_name(number: int) -> str:
    return f"{_TAPE}{number}"


def is_a_tape(array: Value) -> bool:
    return array.name.startswith(_TAPE)


class Gradient(NamedTuple):
    """What a launch says about the gradient of one parameter."""

    dtype: DType
    accumulates: bool = True  # If not, what it holds is to be ignored and replaced.
    is_shared: bool = False  # whether some of its elements are also others', or another gradient's


class Buffer(NamedTuple):
    """A temporary array. It has a `shape` of its own, or else that of the parameter `like`."""

    name: str
    dtype: DType
    shape: Callable[[Sizes], tuple[int, ...]] | None = None
    like: str = ""


class Note(NamedTuple):
    """A line of `explain()`. One with `advice` is about a slow path."""

    topic: str
    text: str
    location: Location | None = None
    advice: str = ""


class Clear(NamedTuple):
    """Fills an array with zeros, unless the next launch is going to write all of it."""

    array: str
    unless: Callable[[Sizes], bool] | None = None


class Transfer(NamedTuple):
    """Converts one array into another of its shape or, with `adds`, adds it to that."""

    source: str
    target: str
    adds: bool


@dataclass
class Launch:
    program: Program
    grid: Callable[[Sizes], tuple[int, ...]] = lambda sizes: sizes.grid
    axes: frozenset[int] = frozenset()  # those along which its grid may have several blocks
    rows_of_tapes: Size | None = None  # If it has tapes, it needs exactly this many workers.
    has_workers: bool = False  # whether its blocks loop over the ids of the forward grid
    notes: list[Note] = field(default_factory=list)


Step = Clear | Transfer | Launch


@dataclass
class Plan:
    """It is made for the `sizes` of one launch, but suits any that answers its questions alike."""

    sizes: Sizes
    answers: list[tuple[Callable[[Sizes], Any], Any]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    # The names of the parameters that the forward kernel reads, and of those that it writes.
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    # Those that it addresses as raw memory, whose gradients must have the same strides.
    raw: set[str] = field(default_factory=set)
    # The buffers in which one launch leaves cotangents for another.
    staged: list[Buffer] = field(default_factory=list)

    def ask(self, question: Callable[[Sizes], T]) -> T:
        """Such as whether a tape would fit in memory. Each different answer costs a new plan."""
        self.answers.append((question, answer := question(self.sizes)))
        return answer

    def ask_of_the_grid(self, question: Callable[[Sizes], T], usual: T) -> T:
        """`usual` is the answer for a grid that is not known."""
        return self.ask(lambda sizes: question(sizes) if sizes.knows_grid else usual)

    def suits(self, sizes: Sizes) -> bool:
        return all(question(sizes) == answer for question, answer in self.answers)
