"""Swaps the operands of products, by (A B)^T = B^T A^T, where that suits an asynchronous unit.

Such a unit treats its operands differently. It needs 64 rows but only 8 columns, so a product with
few rows fits it only when swapped. And it can take its left operand from registers, but its right
one only from shared memory. A right operand that is computed, or that it can't transpose, would
have to be *staged*: written there between two barriers, with which nothing could overlap.

A transpose is only a change of layout, and the loop carries the transposed sum:

    %3 = for k ... carrying (%1 = %0):              %4 = for k ... carrying (%1 = %0^T):
        yield mma(%a, cast(%b), %1)         ->          yield mma(cast(%b)^T, %a^T, %1)
                                                    %3 = %4^T
"""

from collections.abc import Iterable

from ...ir.builder import insert_after, insert_before
from ...ir.program import Call, Carried, Loop, Program, Statement, Value, is_call
from ...ir.queries import backward_slice, loops_around
from ...ir.rewriting import replace_uses
from ...language.core.base import TileSpec
from ...language.core.collective import Mma
from ...language.core.elementwise import Elementwise, Select
from ...language.core.numbers import Cast
from ...language.core.views import Permute
from ...transforms.simplify import simplify
from ..analysis.facts import find_facts
from ..plan import Plan
from .operands import staged_bytes

Group = list[Call[Mma]]


def swap_operands(program: Program, plan: Plan) -> None:
    products = program.calls_of(Mma)
    if not plan.units[0].is_asynchronous or not any(map(_is_in_a_loop, products)):
        return
    plan.facts, chained = find_facts(program, plan.traits), _chained_products(products)
    swapped = [each for group in _groups(program) if _pays(plan, group, chained) for each in group]
    if not swapped:
        return
    plan.swapped.update(product.location for product in swapped)
    results = set(map(_swap, swapped))
    for loop in reversed(program.loops()):
        for phi in loop.phis:
            if phi.next in results:
                results.add(_carry_transposed(loop, phi))
    simplify(program)


def _is_in_a_loop(product: Call[Mma]) -> bool:
    return bool(loops_around(product.parent))


def _groups(program: Program) -> Iterable[Group]:
    """Products whose results are added together share a layout, so all are swapped or none."""
    parents: dict[Value, Value] = {}

    def root(value: Value) -> Value:
        while value in parents:
            value = parents[value]
        return value

    summed: set[Value] = set()
    for statement in program.walk():
        summed.update(statement.results if is_call(statement, Mma) else ())
        for result, sources in _laid_out_alike(statement):
            # Tiles that no product gave, such as the zeros that sums start from, join nothing.
            for source in (each for each in sources if each in summed or each.phi):
                summed.add(result)
                if root(result) is not root(source):
                    parents[root(result)] = root(source)
    groups: dict[Value, Group] = {}
    for product in program.calls_of(Mma):
        groups.setdefault(root(product.result), []).append(product)
    return groups.values()


def _laid_out_alike(statement: Statement) -> list[tuple[Value, list[Value]]]:
    if is_call(statement, Mma):
        return [(statement.result, statement.args[2:])]
    if isinstance(statement, Call) and isinstance(statement.operation, Elementwise | Select | Cast):
        return [(statement.result, statement.args)]
    return [(phi.result, [*phi.values, *phi.incoming]) for phi in statement.phis]


def _pays(plan: Plan, group: Group, chained: set[Call[Mma]]) -> bool:
    unit = plan.units[0]
    if not any(map(_is_in_a_loop, group)):
        return False
    if any(unit.obstacle(_transposed(each.args[1]), _transposed(each.result)) for each in group):
        return False
    if any(unit.obstacle(_spec(each.args[0]), _spec(each.result)) for each in group):
        return True
    left, right = (sum(staged_bytes(plan, each, side) for each in group) for side in (0, 1))
    return left < right and chained.isdisjoint(group)


def _chained_products(products: Group) -> set[Call[Mma]]:
    """Those that pass a result on as a left operand, or take one, which registers can do."""
    chained = set()
    for product in products:
        sources = [value.call for value in backward_slice(product.args[:1])]
        if earlier := [call for call in sources if is_call(call, Mma)]:
            chained.update([product, *earlier])
    return chained


def _transposition(tile: Value) -> Permute:
    *batch, rows, columns = range(len(tile.shape))
    return Permute((*batch, columns, rows))


def _spec(tile: Value) -> TileSpec:
    return TileSpec(tile.dtype, tile.shape)


def _transposed(tile: Value) -> TileSpec:
    return _transposition(tile).result(_spec(tile))


def _transpose_before(user: Statement, tile: Value) -> Value:
    insert_before(user, view := Call(_transposition(tile), [tile], user.location))
    return view.result


def _swap(product: Call[Mma]) -> Value:
    """The call becomes the transpose of a new product. Returns its result."""
    left, right, total = (_transpose_before(product, tile) for tile in product.args)
    insert_before(product, swapped := Call(Mma(), [right, left, total], product.location))
    product.become(_transposition(total), [swapped.result])
    return product.result


def _carry_transposed(loop: Loop, phi: Carried) -> Value:
    """Carries the tile of which `phi.next` is the transpose. Returns the view of the result."""
    phi.initial, (phi.next,) = _transpose_before(loop, phi.initial), phi.next.sources
    phi.current.spec = phi.result.spec = phi.initial.spec

    def view_for(readers: list[Statement], tile: Value) -> Call[Permute]:
        view = Call(_transposition(tile), [tile], loop.location)
        replace_uses(readers, {tile: view.result})
        return view

    for region in loop.regions:
        region.insert(0, view_for([*region.walk(), *[loop] * (region is loop.body)], phi.current))
    around = loop.parent.owner
    view = view_for([*loop.parent.walk(), *([around] if around else [])], phi.result)
    insert_after(loop, view)
    return view.result
