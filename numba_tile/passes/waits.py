"""Decides when to wait for each `wgmma`, and when each slot of a ring is free again."""

from __future__ import annotations

from typing import Any

from ..frontend.program import BasicBlock, Call, Copy, Program, Variable
from .liveness import SharedLiveness
from .operations import Await, Product, Release, Take, Unit


def _is_wgmma(call: Call) -> bool:
    return isinstance(call.operation, Product) and call.operation.unit is Unit.WGMMA


def place_waits(program: Program) -> None:
    in_flight: set[Call] = set()
    held: set[Call] = set()
    for loop in program.cfg().loops().values():
        if products := _overlappable_products(program, loop):
            in_flight.update(products)
            held.update(_overlap_iterations(program, loop, products))
    for block in program.blocks.values():
        _wait_at_first_use(program, block, in_flight)
    _release_when_dead(program, held)


def _overlappable_products(program: Program, loop: Any) -> list[Call]:
    """The loop's products, if each only adds tiles from rings to a sum that the loop carries."""
    labels, users, definitions = program.labels(), program.users(), program.definitions()
    products = [
        call
        for label in sorted(loop.body)
        for call in program.blocks[label].calls
        if _is_wgmma(call)
    ]
    homes = {labels[call] for call in products}
    if len(homes) != 1 or len(loop.exits) != 1 or loop.exits - {*program.successors(loop.header)}:
        return []
    liveness = SharedLiveness(program)

    def only_carried(call: Call) -> bool:
        if not call.operation.accumulates:
            return False
        carried = definitions[call.args[2]][0]
        if not (isinstance(carried.operation, Copy) and labels[carried] == loop.header):
            return False
        handed_back = [c for c in definitions[carried.args[0]] if labels[c] in loop.body]
        readers = [c for c in users[carried.target] if labels[c] in loop.body]
        return len(handed_back) == 1 and users[call.target] == handed_back and readers == [call]

    def from_ring(operand: Variable) -> bool:
        # A tile from before the loop stays put, so the last iteration's product may go on reading.
        owner = liveness.owners.get(operand)
        return (
            owner is not None
            and isinstance(owner.operation, Take)
            and labels[owner] in homes
            and all(owner not in liveness.live_out(label) for label in homes)
        )

    simple = all(only_carried(call) and all(map(from_ring, call.args[:2])) for call in products)
    return products if simple else []


def _overlap_iterations(program: Program, loop: Any, products: list[Call]) -> list[Call]:
    """Leaves each iteration's products running, and frees the slots of the iteration before."""
    liveness, labels = SharedLiveness(program), program.labels()
    body, (exit_label,) = program.blocks[labels[products[0]]], loop.exits
    takes = [call for call in body.calls if any(call in liveness.used_by(p) for p in products)]
    location, after = products[-1].location, []
    body.body[-1:-1] = [
        program.call(Await(len(products)), [], location),
        *(program.call(Release(take.operation.ring, keep=1), [], location) for take in takes),
    ]
    for call in products:
        running = call.args[2]
        after.append(program.call(Await(0), [running], location, running.layout))
        for user in program.users()[running]:
            if labels.get(user) not in loop.body:
                user.args = [after[-1].target if arg is running else arg for arg in user.args]
    after += [program.call(Release(take.operation.ring), [], location) for take in takes]
    program.blocks[exit_label].body[:0] = after
    return takes


def _wait_at_first_use(program: Program, block: BasicBlock, in_flight: set[Call]) -> None:
    calls: list[Call] = []
    running: list[tuple[Call, Variable]] = []

    def wait_for(count: int) -> None:
        for _ in range(count):
            product, result = running.pop(0)
            calls.append(
                Call(
                    result,
                    Await(len(running)),
                    [product.target, *product.args[:2]],
                    product.location,
                )
            )

    for call in block.calls:
        wait_for(
            max((i + 1 for i, (_, done) in enumerate(running) if done in call.args), default=0)
        )
        calls.append(call)
        if _is_wgmma(call) and call not in in_flight:
            running.append((call, call.target))
            call.target = program.variable(call.target.spec, call.target.layout)
    wait_for(len(running))
    block.calls = calls


def _release_when_dead(program: Program, held: set[Call]) -> None:
    liveness = SharedLiveness(program)

    def releases(dead: frozenset[Call]) -> list[Call]:
        takes = [call for call in dead - held if isinstance(call.operation, Take)]
        return [
            program.call(Release(take.operation.ring), [], take.location)
            for take in sorted(takes, key=lambda take: take.operation.ring.number)
        ]

    for label, block in program.blocks.items():
        steps = list(liveness.backwards(label))[::-1]
        block.calls = [
            part
            for call, before, after in steps
            for part in (call, *releases((before | {call}) - after))
        ]
    for label in program.blocks:
        for other in program.successors(label):
            program.blocks[other].body[:0] = releases(
                liveness.live_out(label) - liveness.live_in[other]
            )
