"""Compares the simulator with the GPU, or under NUMBA_TILE_EMULATE=1 with the emulator.

With --gradients it checks derivatives instead, on the GPU or in the emulator.
"""

import argparse
import collections
import functools
import gc
import multiprocessing
import pickle
import tempfile
import time
from pathlib import Path

import torch
from derivatives import simulated

from . import planted
from .compare import check, survey
from .gradients import search as gradients
from .reach import FEATURES
from .search import Search


def _work(options, number, folder):
    torch.set_num_threads(1)
    gc.set_threshold(100_000)  # By default, a tenth of the time goes to looking for garbage.

    def check_and_leave_trace(text):
        (folder / f"{number}.py").write_text(text)
        (folder / f"{number}.state").write_bytes(pickle.dumps(_state(search)))
        return _checker(options)(text)

    search = Search(options.shrink_seconds, check_and_leave_trace)
    if options.gradients is not None:
        kinds = options.gradients or list(gradients.WRITERS)
        search = gradients.GradientSearch(options.shrink_seconds, check_and_leave_trace, kinds)
    share = -(-options.programs // options.processes)
    search.run(share, f"{options.seed} {number}", seconds=options.seconds)
    (folder / f"{number}.state").write_bytes(pickle.dumps(_state(search)))


def _checker(options):
    if options.gradients is None:
        return survey if options.survey else check
    return simulated()(gradients.check) if options.simulate else gradients.check


def _state(search):
    return search.tried, search.failures, search.examples


def _gather(options, folder):
    """Runs the workers, and adds up what they found, even if one crashed or hung."""
    start = functools.partial(multiprocessing.get_context("spawn").Process, target=_work)
    workers = [start(args=(options, number, folder)) for number in range(options.processes)]
    for worker in workers:
        worker.start()
    total, end = Search(), time.monotonic() + options.seconds + options.shrink_seconds + 30
    for number, worker in enumerate(workers):
        worker.join(max(end - time.monotonic(), 0))
        worker.kill()
        worker.join()
        tried, failures, examples = pickle.loads((folder / f"{number}.state").read_bytes())
        if worker.exitcode:
            kind = f"A process crashed or hung (exit code {worker.exitcode})"
            examples[kind], failures[kind] = ((folder / f"{number}.py").read_text(), ""), 1
        total.tried |= tried
        total.failures += collections.Counter(failures)
        for kind, example in examples.items():
            known = total.examples.get(kind, example)
            total.examples[kind] = min(known, example, key=lambda found: len(found[0]))
    return total


def _hunt_planted(seed):
    for bug in planted.BUGS:
        search = planted.hunt(bug, seed)
        outcome = next(iter(search.failures), "not found")
        print(f"{bug.__name__}, after {len(search.tried)} programs: {outcome}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--seconds", type=float, default=86400, help="start nothing after this")
    parser.add_argument("--shrink-seconds", type=float, default=20, help="for each failure")
    parser.add_argument("--replay", type=Path, help="check one saved program")
    parser.add_argument("--planted", action="store_true", help="look for the planted bugs")
    parser.add_argument("--survey", action="store_true", help="only count what is reached")
    parser.add_argument(
        "--gradients",
        nargs="*",
        choices=list(gradients.WRITERS),
        help="check derivatives, in these kinds of program or in all",
    )
    parser.add_argument("--simulate", action="store_true", help="check those in the simulator")
    options = parser.parse_args()
    if options.planted:
        return _hunt_planted(options.seed)
    if options.replay:
        return print(*sorted(_checker(options)(options.replay.read_text())), sep="\n")
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        total = _gather(options, Path(folder))
    reached = total.reached()
    print("Programs that reached each, and passed:")
    for name in FEATURES if options.gradients is None else sorted(reached):
        print(f"{reached[name]:6} {name}")
    print(total.report())
    for kind, count in total.failures.most_common():
        print(f"{count:6} {kind}")
    failed, seconds = total.failures.total(), time.monotonic() - start
    print(f"{len(total.tried)} distinct programs in {seconds:.0f} s: {failed} failed")
    return 1 if failed else 0
