"""Each pass's IR before and after, on a small kernel, as it stands in `golden/<pass>.txt`.

After a deliberate change, write the files again and read their diff:

    pytest tests/passes/test_golden.py --regenerate
"""

import functools
from pathlib import Path

import numpy as np
import pytest

import numba_tile as ct
from numba_tile.ir.printer import Printer, format_program
from numba_tile.passes import pipeline
from numba_tile.passes.schedule import split_functions

pytestmark = pytest.mark.usefixtures("compiler")

GOLDEN = Path(__file__).parent / "golden"
HALVES, FLOATS = np.zeros((256, 256), np.float16), np.zeros((256, 256), np.float32)


@ct.kernel
def repetitive(x, out, n):
    tile = ct.load(x, (0, 0), (4, 32))
    for k in range(n):
        unused = ct.exp(tile)
        ct.store(out, (k * 1, 0), tile.transpose().transpose() * 2 + tile * 2)


@ct.kernel
def slices(x, out):
    rows = ct.load(x, (0, 0), (9, 130))
    ct.store(out, (0, 0), rows[:-1, :-2] + rows[1:, 2:])


@ct.kernel
def halo(x, out):
    rows = ct.load(x, offset=(ct.bid(0) * 8, ct.bid(1) * 128 - 1), shape=(8, 130))
    ct.store(out, offset=(0, 128), tile=rows[:, :-2] + rows[:, 2:])


@ct.kernel
def joining(x, out):
    row = ct.load(x, (0, 0), (1, 64)) + 1
    ct.store(out, (0, 0), ct.cat((row[:, :3], row), 1))


@ct.kernel
def swapping(x, out):
    row = ct.load(x, (0, ct.bid(0)), (1, 96))
    ct.store(out, (0, 0), ct.cat((row[:, 48:], row[:, :48]), 1))


@ct.kernel
def locked(lock):
    while ct.atomic_cas(lock, 0, 0, 1) == 1:
        pass


@ct.kernel
def gathering(x, out):
    columns = ct.bid(0) * 128 + ct.arange(128, dtype=ct.int32)
    ct.store(out, (0,), ct.gather(x, columns, check_bounds=False))


@ct.kernel
def transpose(x, out):
    ct.store(out, (0, 0), ct.load(x, (0, 0), (64, 64)).transpose())


@ct.kernel
def reload(x, out):
    ct.store(x, (0, 0), ct.load(out, (0, 0), (64, 64)))
    ct.store(out, (1, 0), ct.load(x, (0, 0), (1, 64)))


@ct.kernel
def copies(x, out):
    for row in ct.static_iter(range(2)):
        ct.store(out, (row, 0), ct.load(x, (row, 0), (1, 32)))


@ct.kernel
def row_sum(x, out):
    ct.store(out, (0, 0), ct.sum(ct.load(x, (0, 0), (1, 65536)), axis=1, keepdims=True))


@ct.kernel
def streaming(x, out, n):
    for k in range(n):
        ct.store(out, (k, 0), ct.load(x, (k, 0), (128, 64)))


@ct.kernel
def two_passes(x, out, n):
    for k in range(n):
        ct.store(out, (k, 0), ct.load(x, (k, 0), (8, 128)))
    for k in range(n):
        ct.store(out, (k, 1), ct.load(x, (k, 0), (8, 128)))


@ct.kernel
def sums_a_long_row(x, out):
    ct.store(out, (ct.bid(0), 0), ct.sum(ct.load(x, (ct.bid(0), 0), (1, 32768))))


@ct.kernel
def critical(lock, x):
    while ct.atomic_cas(lock, 0, 0, 1) == 1:
        pass
    ct.store(x, (0, 0), ct.load(x, (0, 0), (1, 128)) + 1)


def looping(step, steps=lambda: 4, rows=64, sums=1):
    @ct.kernel
    def kernel(a, b, out):
        totals = tuple(ct.zeros((rows, 64), ct.float32) for _ in ct.static_iter(range(sums)))
        for k in range(steps()):
            totals = step(ct.load(a, (0, k), (rows, 64)), ct.load(b, (k, 0), (64, 64)), *totals)
        ct.store(out, (0, 0), totals[0] if sums == 1 else totals[0] + totals[1])

    return kernel


def once(a, b, total):
    return (ct.mma(a, b, total),)


def rounded(a, b, total):
    return once(a.astype(ct.tfloat32), b.astype(ct.tfloat32), total)


def chained(a, b, total):
    return once(a @ b, b, total)


def chained_in_float8(a, b, total):
    return once((a @ b).astype(ct.float8_e5m2), b.astype(ct.float8_e5m2), total)


def two_chains(a, b, first, second):
    return ct.mma(a @ b, b, first), ct.mma(a @ b.transpose(), b, second)


def selected(a, b, total):
    return once(ct.where(a > 0, a, -a), b, total)


def uneven_steps():
    return ct.bid(0) + 1


@ct.kernel
def matmul(a, b, out):
    i, total = ct.bid(0), ct.zeros((128, 128), ct.float32)
    for k in range(4):
        total = ct.mma(ct.load(a, (i, k), (128, 64)), ct.load(b, (k, 0), (64, 128)), total)
    ct.store(out, (i, 0), total)


@ct.kernel
def rectangle(a, b, out):
    span, total = ct.arange(64, dtype=ct.int32), ct.zeros((64, 64), ct.float32)
    for k in range(4):
        left = ct.gather(a, (span[:, None], 64 * k + span), check_bounds=False)
        total = ct.mma(left, ct.load(b, (k, 0), (64, 64)), total)
    ct.store(out, (0, 0), total)


@ct.kernel
def long_product(a, b, out):
    ct.store(out, (0, 0), ct.load(a, (0, 0), (128, 256)) @ ct.load(b, (0, 0), (256, 128)))


@ct.kernel
def wide_sum(a, b, out):
    total = ct.zeros((256, 128), ct.float32)
    for k in range(4):
        total += ct.load(a, (0, k), (256, 64)) @ ct.load(b, (k, 0), (64, 128))
    ct.store(out, (0, 0), total)


@ct.kernel
def short_steps(a, b, out):
    total = ct.zeros((64, 64), ct.float32)
    for k in range(a.shape[1] // 32):
        total = ct.mma(ct.load(a, (0, k), (64, 32)), ct.load(b, (k, 0), (32, 64)), total)
    ct.store(out, (0, 0), total)


@ct.kernel
def thin_product(a, b, out):
    total = ct.zeros((64, 16), ct.float32)
    for k in range(4):
        total = ct.mma(-ct.load(a, (0, k), (64, 128)), ct.load(b, (k, 0), (128, 16)), total)
    ct.store(out, (0, 0), total)


def scaled_maximum(a, b, total):
    scores = ct.mma(a, b, ct.zeros((64, 64), ct.float32)) * ct.num_blocks(0).astype(ct.float32)
    return (total + ct.max(scores, 1, keepdims=True),)


def exponential(a, b, total):
    return once(ct.exp(a.astype(ct.float32)).astype(ct.float16), b, total)


def product(kernel):
    return kernel, HALVES, HALVES, FLOATS


# Blocks with uneven work are not made persistent, which keeps these listings short.
short = functools.partial(looping, steps=uneven_steps)

EXAMPLES = {
    "simplify": (repetitive, FLOATS, FLOATS, 2),
    "align_offsets": (halo, FLOATS, FLOATS),
    "cut_accesses": (swapping, FLOATS, FLOATS),
    "expand_composites": (joining, FLOATS, FLOATS),
    "start_loads_early": (copies, FLOATS, FLOATS.copy()),
    "share_slices": (slices, FLOATS, FLOATS),
    "arrange_windows": (slices, FLOATS, FLOATS),
    "use_quick_exponentials": product(looping(exponential)),
    "scale_after_maximum": product(looping(scaled_maximum)),
    "split_wide_sums": product(wide_sum),
    "share_depth": product(thin_product),
    "split_long_products": product(long_product),
    "take_double_steps": product(short_steps),
    "use_tiled_accesses": product(rectangle),
    "choose_units": product(looping(chained)),
    "back_off_from_locks": (locked, np.zeros(1, np.int32)),
    "choose_warps": (transpose, FLOATS, FLOATS),
    "analyse": (gathering, FLOATS[0], FLOATS[0]),
    "choose_pipelined_loads": product(matmul),
    "round_while_loading": (looping(rounded), FLOATS, FLOATS.T, FLOATS),
    "swap_operands": product(looping(lambda a, b, total: once(a, -b, total))),
    "reorder_depth": product(looping(chained_in_float8)),
    "start_longest_first": product(short(once)),
    "copy_without_producer": product(short(chained)),
    "form_clusters": product(matmul),
    "make_persistent": product(matmul),
    "add_producer": product(short(once)),
    "assign_layouts": (transpose, FLOATS, FLOATS),
    "use_tma_stores": product(short(once)),
    "insert_conversions": (transpose, FLOATS, FLOATS),
    "copy_invariant_operands": product(short(selected)),
    "order_products": product(short(two_chains, sums=2)),
    "overlap_iterations": product(short(once)),
    "place_waits": product(short(chained)),
    "release_slots": product(short(chained)),
    "allocate_shared_memory": product(short(once)),
    "split_over_cluster": (row_sum, FLOATS, FLOATS),
    "mark_read_only_loads": (transpose, FLOATS, FLOATS),
    "keep_for_second_pass": (two_passes, FLOATS, FLOATS, 2),
    "fetch_ahead": (streaming, FLOATS, FLOATS, 2),
    "prefetch_for_later_blocks": (sums_a_long_row, FLOATS, FLOATS),
    "prefetch_before_locks": (critical, np.zeros(1, np.int32), FLOATS),
    "place_barriers": (reload, FLOATS, FLOATS),
    "ping_pong": product(short(chained, rows=128).replace_hints(num_worker_warps=8)),
    "split_into_functions": (copies, FLOATS, FLOATS),
}


def decisions(name, program, plan):
    """What a pass decides in the plan, which the IR does not show."""
    printer = Printer(program)
    if name == "choose_warps":
        return [f"warps: {plan.warps}"]
    if name == "split_over_cluster":
        return [f"warps: {plan.warps}, in {plan.split} blocks"]
    if name == "mark_read_only_loads":
        return [f"read only: {[access.read_only for access in plan.accesses.values()]}"]
    if name == "analyse":
        tiles = [(value, fact) for value, fact in plan.facts.known.items() if value.is_tile]
        return [f"{printer.name(value)}: {fact}" for value, fact in tiles]
    if name in ("choose_pipelined_loads", "form_clusters"):
        loads = plan.pipelined.items()
        return [f"cluster: {plan.cluster}", *(f"{printer.name(c.result)}: {it}" for c, it in loads)]
    if name == "arrange_windows":
        decided = (*plan.windows.items(), *plan.window_accesses.items())
        return [f"{printer.name(call.result)}: {it}" for call, it in decided]
    if name == "allocate_shared_memory":
        return [f"{plan.shared_bytes} bytes, {plan.blocks_per_sm} blocks, {plan.registers}"]
    return []


def before_and_after(name, monkeypatch):
    texts = []

    def watched(run_pass):
        @functools.wraps(run_pass)
        def run_and_record(program, *plan):
            def record():
                notes = decisions(name, program, *plan) if plan else []
                texts.append(format_program(program) + "".join(f"# {note}\n" for note in notes))

            record()
            run_pass(program, *plan)
            record()

        return run_and_record if run_pass.__name__ == name else run_pass

    monkeypatch.setattr(pipeline, "PASSES", list(map(watched, pipeline.PASSES)))
    monkeypatch.setattr(pipeline, "simplify", watched(pipeline.simplify))
    if name == "split_into_functions":
        monkeypatch.setattr(split_functions, "BRANCHES_IN_A_FUNCTION", 1)
    kernel, *args = EXAMPLES[name]
    kernel.compile(*args, target="sm_80" if name == "copy_without_producer" else "sm_90")
    return texts


@pytest.mark.parametrize("name", ["simplify", *(each.__name__ for each in pipeline.PASSES)])
def test_a_pass_does_what_its_golden_file_shows(name, monkeypatch, request):
    before, after = before_and_after(name, monkeypatch)
    assert before != after, "The pass does nothing to its example"
    text, path = f"=== before {name}\n{before}\n=== after {name}\n{after}", GOLDEN / f"{name}.txt"
    if request.config.getoption("regenerate"):
        path.write_text(text)
    assert text == path.read_text()
