"""Lets a loop's last products run on into its next iteration.

A product whose result the loop only carries need not be waited for until that result is used, or
until the next iteration has given the tensor cores more to do. Its slots are freed then, too.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from ..frontend.program import Call, Copy, Program, Variable
from .dead_code import backward_slice
from .liveness import SharedLiveness
from .operations import Await, Product, Release, Take, Unit
from .warps import MOST_TILE_REGISTERS


def is_wgmma(call: Call) -> bool:
    return isinstance(call.operation, Product) and call.operation.unit is Unit.WGMMA


@dataclass
class OverlappedLoop:
    loop: Any  # Numba's description: its header, body, entries and exits
    products: list[Call]
    running: dict[Call, Variable]  # the last products, and their results as the header sees them
    takes: list[Call]  # what those products read from rings


def put_carried_products_last(program: Program) -> None:
    """The tensor cores work in order, so a sum that can wait would hold up one that can't."""
    users = program.users()

    def is_carried(call: Call) -> bool:
        return all(isinstance(user.operation, Copy) for user in users[call.target])

    for block in program.blocks.values():
        products = list(filter(is_wgmma, block.calls))
        # The moved products stay in flight, with their operands, while the others start again.
        if sum(map(_registers_held, products)) > MOST_TILE_REGISTERS:
            continue
        last = list(itertools.takewhile(is_carried, reversed(products)))
        for product in filter(is_carried, products[: -len(last)]):
            block.body.remove(product)
            block.body.insert(block.body.index(last[-1]), product)


def _registers_held(product: Call) -> int:
    tiles = [tile for tile in (product.target, product.args[0]) if tile.in_registers]
    return sum(tile.layout.register_count * tile.spec.dtype.itemsize // 4 for tile in tiles)


def overlap_iterations(program: Program) -> list[OverlappedLoop]:
    loops = list(program.cfg().loops().values())
    overlapped = []
    for loop in loops:
        if not any(is_wgmma(call) for label in loop.body for call in program.blocks[label].calls):
            continue
        innermost = not any(other.body < loop.body for other in loops)
        leaves_at_header = len(loop.exits) == 1 and loop.exits <= {*program.successors(loop.header)}
        if innermost and leaves_at_header and (found := _examine(program, loop)).running:
            _settle_before_loop(program, found)
            _wait_in_next_iteration(program, found)
            _wait_after_loop(program, found)
            overlapped.append(found)
    return overlapped


def _examine(program: Program, loop: Any) -> OverlappedLoop:
    labels, users, definitions = program.labels(), program.users(), program.definitions()
    liveness = SharedLiveness(program)
    calls = [call for label in sorted(loop.body) for call in program.blocks[label].calls]
    found = OverlappedLoop(loop, list(filter(is_wgmma, calls)), {}, [])

    def carried_as(product: Call) -> Variable | None:
        """The result as the header sees it, if all that the loop does with it is to carry it."""
        if len(users[product.target]) != 1:
            return None
        (copy,), header = users[product.target], program.blocks[loop.header]
        if not isinstance(copy.operation, Copy) or labels[copy] not in loop.body:
            return None
        (reader,) = users[copy.target]
        once = [call for call in definitions[copy.target] if labels[call] in loop.body] == [copy]
        unread = not any(reader.target in call.args for call in header.calls)
        return reader.target if once and unread and labels[reader] == loop.header else None

    for product in reversed(found.products):
        result = carried_as(product) if labels[product] == labels[found.products[-1]] else None
        renewed = [owner for owner in liveness.used_by(product) if labels[owner] in loop.body]
        # A staged tile has one buffer, which the next iteration would overwrite too soon.
        # The header runs once more than the body, so a slot taken there would have no release.
        if result is None or not all(
            isinstance(owner.operation, Take) and labels[owner] != loop.header for owner in renewed
        ):
            break
        found.running[product] = result
        found.takes = [call for call in calls if call in renewed or call in found.takes]
    return found


def _rename(calls: list[Call], old: Variable, new: Variable) -> None:
    for call in calls:
        call.args = [new if arg is old else arg for arg in call.args]


def _settle_before_loop(program: Program, found: OverlappedLoop) -> None:
    """Pins the first values of the results, with a wait that has nothing to wait for.

    LLVM would set constant ones again on the path that skips the loop, which ptxas takes for a
    write to a product in flight. It would then run every product alone (C7515).
    """
    definitions, (before,) = program.definitions(), found.loop.entries
    block = program.blocks[before]
    for result in found.running.values():
        merge = definitions[result][0].args[0]
        (first,) = (call for call in block.calls if call.target is merge)
        wait = program.call(Await(0), first.args, first.location, result.layout)
        block.body.insert(block.calls.index(first), wait)
        first.args = [wait.target]


def _wait_in_next_iteration(program: Program, found: OverlappedLoop) -> None:
    loop, results = found.loop, list(found.running.values())
    (first,) = set(program.successors(loop.header)) - loop.exits
    block, location = program.blocks[first], found.products[-1].location
    calls = [call for label in loop.body for call in program.blocks[label].calls]
    readers = [call for call in calls if any(arg in results for arg in call.args)]
    # The tensor cores keep a chain of sums in order themselves.
    chained = (
        all(call in block.calls and call in found.running for call in (*readers, *found.products))
        and all(call.args[2:] == [result] for call, result in found.running.items())
        and not any(arg in results for call in readers for arg in call.args[:2])
    )
    if chained and not any(product.args[0].in_registers for product in found.running):
        position = block.calls.index(found.products[-1]) + 1
        waits = [program.call(Await(len(results)), [], location)]
    else:
        writers = [call for call in _operand_writers(program, found) if call in calls]
        position = _first_chance_to_wait(block.calls, [*readers, *writers, *found.running])
        # Were the new product left running here, ptxas would run every product alone (C7514).
        waits = [program.call(Await(0), [tile], location, tile.layout) for tile in results]
        for wait in waits:
            _rename(readers, wait.args[0], wait.target)
    taken = block.calls[:position]
    releases = [Release(take.operation.ring, keep=int(take in taken)) for take in found.takes]
    block.body[position:position] = waits + [program.call(r, [], location) for r in releases]


def _operand_writers(program: Program, found: OverlappedLoop) -> list[Call]:
    """What may write to the registers that a running product takes its left operand from."""
    return [
        call
        for left in (product.args[0] for product in found.running)
        if left.in_registers
        for call in backward_slice(program.definitions(), [left])
        if call.target.shape
        and getattr(call.target.spec, "dtype", None) is left.spec.dtype
        and call.target.in_registers
    ]


def _first_chance_to_wait(calls: list[Call], dependent: list[Call]) -> int:
    """Just after the first product has started, unless something needs the results before."""
    for position, call in enumerate(calls):
        if call in dependent:
            return position
        if is_wgmma(call):
            return position + 1
    return len(calls)


def _wait_after_loop(program: Program, found: OverlappedLoop) -> None:
    loop, labels, liveness = found.loop, program.labels(), SharedLiveness(program)
    outside = [call for call in program.calls() if labels[call] not in loop.body]
    after = []
    for product, result in found.running.items():
        lasting = [
            arg
            for arg in product.args
            if arg in liveness.owners and labels[liveness.owners[arg]] not in loop.body
        ]
        after.append(program.call(Await(0), [result, *lasting], product.location, result.layout))
        _rename(outside, result, after[-1].target)
    after += [program.call(Release(take.operation.ring), [], take.location) for take in found.takes]
    (exit_label,) = loop.exits
    program.blocks[exit_label].body[:0] = after
