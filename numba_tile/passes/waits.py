"""Waits for each `wgmma` at its result's first use, and frees each slot after its last reader."""

from __future__ import annotations

from collections.abc import Collection

from ..frontend.program import BasicBlock, Call, Program, Variable
from .liveness import SharedLiveness
from .operations import Await, FinishReads, Release, Ring, Take
from .overlap import OverlappedLoop, is_wgmma


def place_waits(program: Program, overlapped: list[OverlappedLoop]) -> None:
    """What runs on between iterations has been seen to already."""
    for block in program.blocks.values():
        _wait_at_first_use(program, block, {call for loop in overlapped for call in loop.running})
    _release_when_dead(program, {take for loop in overlapped for take in loop.takes})
    rings = _rings_read_by_threads(program)
    _finish_reads_before_releases(program, {ring for ring in rings if ring.by_tma})
    # One lane could speak for its warp, but compute-sanitizer would report the others' reads.
    for ring in rings:
        ring.freed_by_every_lane = not ring.by_tma


def _wait_at_first_use(program: Program, block: BasicBlock, runs_on: Collection[Call]) -> None:
    calls: list[Call] = []
    issued: list[Call] = []
    results: dict[Call, Variable] = {}

    def wait_for(product: Call) -> None:
        later = len(issued) - 1 - issued.index(product)
        args = [product.target, *product.args[:2]]
        calls.append(Call(results.pop(product), Await(later), args, product.location))

    for call in block.calls:
        for product in [product for product, result in results.items() if result in call.args]:
            wait_for(product)
        calls.append(call)
        if is_wgmma(call):
            issued.append(call)
        if is_wgmma(call) and call not in runs_on:
            results[call] = call.target
            call.target = program.variable(call.target.spec, call.target.layout)
    for product in list(results):
        wait_for(product)
    block.calls = calls


def _release_when_dead(program: Program, held: set[Call]) -> None:
    liveness = SharedLiveness(program)

    def releases(dead: frozenset[Call]) -> list[Call]:
        takes = [call for call in dead - held if isinstance(call.operation, Take)]
        takes.sort(key=lambda take: take.operation.ring.number)
        return [program.call(Release(take.operation.ring), [], take.location) for take in takes]

    for label, block in program.blocks.items():
        calls = []
        for call, before, after in reversed(list(liveness.backwards(label))):
            calls += [call, *releases((before | {call}) - after)]
        block.calls = calls
    for label in program.blocks:
        for other in program.successors(label):
            dead = liveness.live_out(label) - liveness.live_in[other]
            program.blocks[other].body[:0] = releases(dead)


def _rings_read_by_threads(program: Program) -> set[Ring]:
    liveness = SharedLiveness(program)
    return {
        owner.operation.ring
        for call in program.calls()
        if not (is_wgmma(call) or isinstance(call.operation, Await) or call.target.in_shared_memory)
        for owner in liveness.used_by(call)
        if isinstance(owner.operation, Take)
    }


def _finish_reads_before_releases(program: Program, rings: set[Ring]) -> None:
    """A wait ends the reads of `wgmma`, but TMA overtakes ordinary loads unless they are fenced."""
    for block in program.blocks.values():
        calls, finished = [], False
        for call in block.calls:
            if not isinstance(call.operation, Release):
                finished = False
            elif call.operation.ring in rings and not finished:
                calls.append(program.call(FinishReads(), [], call.location))
                finished = True
            calls.append(call)
        block.calls = calls
