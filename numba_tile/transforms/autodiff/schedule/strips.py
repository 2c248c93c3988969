"""Works through a product's epilogue in strips, when the product itself is no longer made.

A tile of 128 x 256 suits a matmul. But if the backward kernel only reads the stored sum and applies
GELU's slope, a tile that large would fill the registers, and leave nothing to hide its loads
behind.

    add_to_tile(staged, i, j, f(load(x, i, j)))    ->    for s in range(0, 8, 1):
                                                             add_to_tile(staged, 8 * i + s, j, ...)
"""

import contextlib

from ....ir.builder import Builder
from ....ir.program import Call, Program, Value, is_call
from ....ir.queries import behind
from ....language.casts import as_tile
from ....language.core.collective import Field, Mma, Reduce
from ....language.core.memory import Access
from ....language.core.views import Permute, Reshape
from ....language.values import Tile
from ..additions import additions_in
from ..building import inside, long_axes, repeat
from ..operations import AddToTile
from ..rules.tangents import combining_function
from .rebuilding import CannotResize, Rebuilder, Role, Roles
from .sinking import sink_additions

_STRIP_ELEMENTS = 4096


def work_in_strips(program: Program) -> None:
    calls, additions = program.calls(), additions_in(program)
    largest = max((call.result for call in calls), key=lambda tile: tile.size, default=None)
    if not largest or len(calls) < len(program.walk()) or program.calls_of(Mma):
        return
    count, strips = largest.padded_size // _STRIP_ELEMENTS, Program(program.name)
    if count < 4 or any(call.operation.has_effect and call not in additions for call in calls):
        return

    def strip(part: Tile, state: list[Tile]) -> list[Tile]:
        rebuilder = Rebuilder(builder, None, count, {}, lambda tile: None, part)
        for addition in additions:
            _add_strip(rebuilder, addition)
        return state

    with contextlib.suppress(CannotResize), inside(builder := Builder(), strips):
        repeat(builder, as_tile(count), [], strip)
        program.take_all()
        program.append(*strips.take_all())
        sink_additions(additions_in(program))


def _add_strip(rebuilder: Rebuilder, addition: Call[Access]) -> None:
    """A sum over the rows, such as a bias's gradient, becomes a sum over each strip's."""
    tile, builder = addition.args[-1], rebuilder.builder
    if not isinstance(addition.operation, AddToTile):
        raise CannotResize
    core = behind(tile, Reshape | Permute)
    roles: Roles = (None,) * len(tile.shape)
    if isinstance(core.operation, Field) and is_call(total := core.sources[0].definition, Reduce):
        rows = _by_rows(total.args[0], rebuilder.factor)
        if combining_function(total.operation) != "add" or not rows[total.operation.axis]:
            raise CannotResize
        # The rebuilder must not know of this partial sum, since other additions need the whole.
        partial = builder.emit(total.operation, rebuilder.value(total.args[0], rows))
        value = _viewed_as(tile, builder.emit(core.operation, partial), builder)
    else:
        roles = _by_rows(tile, rebuilder.factor)
        value = rebuilder.value(tile, roles)
    access, args = rebuilder.access(addition, tile.shape, roles)
    builder.location = addition.location
    builder.emit(access, *args, value)


def _viewed_as(view: Value, tile: Value, builder: Builder) -> Value:
    """Applies to `tile` the reshapes and transposes that `view` was made by."""
    if not isinstance(view.operation, Reshape | Permute):
        return tile
    return builder.emit(view.operation, _viewed_as(view.sources[0], tile, builder))


def _by_rows(tile: Value, count: int) -> Roles:
    axes = long_axes(tile.shape)
    if len(axes) != 2 or tile.shape[axes[0]] % (2 * count):
        raise CannotResize
    return tuple(Role.PART if axis == axes[0] else None for axis in range(len(tile.shape)))
