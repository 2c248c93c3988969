"""Operations that reach beyond the kernel's arrays: to the console, and to other launches."""

from dataclasses import dataclass
from typing import ClassVar

from .base import Effect


@dataclass(frozen=True)
class Print(Effect):
    """Writes `texts` with an operand between each two, once for the block.

    A tile is written as nested lists, `[[1, 2], [3, 4]]`. Each element is converted by its
    operand's entry in `formats`, which both C and Python understand, such as "%8.3f". An entry
    may also be a tuple of texts. Its operand is then an int32 scalar that picks the one to write.
    """

    takes_whole_tiles: ClassVar[bool] = True

    texts: tuple[str, ...]
    formats: tuple[str | tuple[str, ...], ...]


@dataclass(frozen=True)
class Assert(Effect):
    """Stops the kernel unless its operand is true. One that a GPU skips may take a tile."""

    message: str
    on_gpu: bool = True  # False for a check that only the emulator and the simulator make

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        """A check that is no instruction must not hold back a schedule. It is never dead code."""
        return self.on_gpu


@dataclass(frozen=True)
class WaitForEarlierGrid(Effect):
    @property
    def acquires(self) -> bool:
        return True


@dataclass(frozen=True)
class LetLaterGridStart(Effect):
    pass
