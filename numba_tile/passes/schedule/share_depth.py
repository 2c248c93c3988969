"""Shares a thin product between two warpgroups, half of K each, if they compute its left operand.

Such a product has 64 rows and few columns, so it needs only one warpgroup. But that would unpack
the operand and then wait for the tensor cores, with no other warps to fill either pause. As a batch
of two products it takes two warpgroups, whose sums are added after the loop:

    %3 = for k ... carrying (%1 = %0):          %4 = for k ... carrying (%1 = cat(%0, zeros)):
        yield mma(%a, %b, %1)           ->          yield mma(halves(%a), halves(%b), %1)
                                                %3 = sum(%4, axis=0)
"""

from collections.abc import Mapping, Sequence

from ...ir.builder import Builder, building_before, insert_after
from ...ir.program import Call, Carried, Loop, Program, Statement, Value
from ...ir.queries import users
from ...ir.rewriting import replace_uses
from ...language import reductions
from ...language.core.base import TileSpec, padded
from ...language.core.collective import Mma
from ...language.core.elementwise import Elementwise, Select
from ...language.core.numbers import Bitcast, Cast
from ...language.core.views import Broadcast, Permute, Reshape
from ...language.creation import zeros
from ...language.pieces import Concatenate, cat
from ...language.shapes import permute, reshape
from ...layout.fragments import STEP_BYTES, matrix_bits
from ...layout.linear import apply, log2, projecting
from ...target import WARPGROUP
from ..analysis.facts import find_facts, view_map
from ..plan import Plan
from .operands import staged_bytes

_ROWS, _MOST_COLUMNS = 64, 32  # With more columns, the tensor cores or L2 are the limit.
_LEAST_STEPS = 4  # for each warpgroup, in an iteration


def share_depth(program: Program, plan: Plan) -> None:
    products = program.calls_of(Mma)
    if not products or not plan.units[0].is_asynchronous or plan.hints.warps == WARPGROUP:
        return
    loop, total = products[0].parent.owner, products[0].args[2].phi
    if not (isinstance(loop, Loop) and isinstance(total, Carried) and total in loop.phis):
        return
    plan.facts = find_facts(program, plan.traits)
    if not all(_is_thin_and_computed(plan, product) for product in products):
        return
    readers, bits = users(program), [_dividing_bit(product.args[0]) for product in products]
    if all(bits) and _only_add_up(products, total, readers):
        for product, bit in zip(products, bits):
            _make_a_batch(product, bit)
        _carry_two_sums(loop, total, readers[total.result])
        plan.least_warps = 2 * WARPGROUP


def _is_thin_and_computed(plan: Plan, product: Call[Mma]) -> bool:
    left, _, total = (TileSpec(arg.dtype, arg.shape) for arg in product.args)
    if len(total.shape) != 2 or plan.units[0].obstacle(left, total):
        return False
    (rows, depth), columns = left.shape, total.shape[1]
    is_thin = padded((rows, depth)) == (_ROWS, depth) and columns <= _MOST_COLUMNS
    is_deep = depth * left.dtype.itemsize >= 2 * _LEAST_STEPS * STEP_BYTES
    is_one_sided = staged_bytes(plan, product, 0) and not staged_bytes(plan, product, 1)
    return is_thin and is_deep and bool(is_one_sided)


def _only_add_up(
    products: Sequence[Call[Mma]], total: Carried, readers: Mapping[Value, Sequence[Statement]]
) -> bool:
    """Whether each adds to the one before, and nothing else sees the sum until the loop ends."""
    sums = [total.current, *(product.result for product in products)]
    return (
        [product.args[2] for product in products] == sums[:-1]
        and total.next is sums[-1]
        and all(len(readers[each]) == 1 for each in sums)
    )


def _dividing_bit(left: Value) -> int:
    """The highest bit of K that can choose the warpgroup, or 0. It must lie beyond one step."""
    beyond = matrix_bits(left.shape)[2][log2(STEP_BYTES // left.dtype.itemsize) :]
    return next((bit for bit in reversed(beyond) if not _chooses_a_part(left, bit)), 0)


def _chooses_a_part(operand: Value, bit: int) -> bool:
    """Whether the bit tells concatenated tiles apart. Both warpgroups would compute all of them."""
    reached = [(operand, bit)]
    for tile, own in reached:
        for source in tile.sources if tile.call else ():
            if isinstance(tile.operation, Concatenate):
                if not (theirs := apply(projecting(tile.shape, source.shape), own)):
                    return True
            elif isinstance(tile.operation, Reshape | Permute | Broadcast):
                theirs = apply(view_map(tile.operation, source.shape), own)
            else:
                theirs = own * isinstance(tile.operation, Elementwise | Select | Cast | Bitcast)
            if theirs and (source, theirs) not in reached:
                reached.append((source, theirs))
    return False


def _make_a_batch(product: Call[Mma], run: int) -> None:
    """The warpgroups take alternate runs of K, of this length."""
    (rows, depth), columns = product.args[0].shape, product.result.shape[1]
    with building_before(product) as builder, builder.tile_code(*product.args[:2]) as (left, right):
        left = permute(reshape(left, (rows, -1, 2, run)), (2, 0, 1, 3))
        right = permute(reshape(right, (-1, 2, run, columns)), (1, 0, 2, 3))
        halves = reshape(left, (2, rows, depth // 2)), reshape(right, (2, depth // 2, columns))
        product.args[:2] = map(builder.value_of, halves)
    product.result.spec = TileSpec(product.result.dtype, (2, rows, columns))


def _carry_two_sums(loop: Loop, total: Carried, readers: Sequence[Statement]) -> None:
    with building_before(loop) as builder, builder.tile_code(total.initial) as (initial,):
        first = reshape(initial, (1, *initial.shape))
        total.initial = builder.value_of(cat((first, zeros(first.shape, first.dtype)), 0))
    total.current.spec = total.result.spec = total.initial.spec
    builder = Builder(location=loop.location)
    with builder.tile_code(total.result) as (both,):
        replace_uses(readers, {total.result: builder.value_of(reductions.sum(both, 0))})
    insert_after(loop, *builder.region.take_all())
