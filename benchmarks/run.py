"""Races numba-tile against its peers, and prints a Markdown table.

python benchmarks/run.py [--quick] [--ours] [--settings] [--cutile CHECKOUT] [CASE ...]

A CASE may be a pattern, such as 'matmul_int4*'. This process never touches the GPU. Its children
first compile every setting, many at once, and then one of them times the cases in turn. After a
case that fails or hangs, a new child takes over.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import cases
import cutile_samples
import torch
import triton
from race import FULL, OURS, QUICK, Case, Result, race

# Children inherit the cases and the imported modules, so they start at once.
PROCESSES = multiprocessing.get_context("fork")
CASES: dict[str, Callable[[], Case]] = cases.every_case()


def build(name: str, options: argparse.Namespace) -> Case:
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    case = CASES[name]()
    return replace(case, contenders={OURS: case.contenders[OURS]}) if options.ours else case


def compile_part(name: str, part: int, parts: int, options: argparse.Namespace) -> None:
    """Runs some of a case's settings once, which leaves their kernels in the caches on disk."""
    warnings.simplefilter("ignore")
    with contextlib.suppress(Exception):  # The race will meet the same error, and report it.
        runs = [run for runs in build(name, options).contenders.values() for run in runs.values()]
        for run in runs[part::parts]:
            with contextlib.suppress(Exception):
                run()


def compile_all(names: list[str], options: argparse.Namespace) -> None:
    parts = min(4, max(1, 2 * options.jobs // len(names)))
    tasks = [(name, part, parts, options) for name in names for part in range(parts)]
    with PROCESSES.Pool(min(options.jobs, len(tasks))) as pool:
        pool.starmap_async(compile_part, tasks, chunksize=1).wait(options.timeout)


def race_one(name: str, options: argparse.Namespace) -> tuple[str, Result]:
    result = race(build(name, options), QUICK if options.quick else FULL)
    return torch.cuda.get_device_name(), result


def race_all(names: list[str], options: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    """Each result, with the name of the GPU."""
    waiting = list(names)
    while waiting:
        with PROCESSES.Pool(1) as pool:
            while waiting:
                name = waiting.pop(0)
                try:
                    gpu, result = pool.apply_async(race_one, (name, options)).get(options.timeout)
                except Exception as error:
                    gpu, result = "", Result(name, "", faults=[f"{error!r} {error.__cause__}"])
                yield gpu, result
                if result.faults:  # After a bad address, CUDA refuses all of a process's work.
                    break


def is_complete(result: Result) -> bool:
    return OURS in result.rates and len(result.rates) > 1


def row(result: Result) -> str:
    rates = {who: f"{rate:,.0f}" for who, rate in result.rates.items()}
    ours = rates.pop(OURS)
    peers = "; ".join(f"{who} {rate}" for who, rate in rates.items())
    share = f"{result.share:.2f}" if peers else ""
    cells = [result.name, result.unit, ours, peers, share, result.settings[OURS]]
    return f"| {' | '.join(cells)} |"


def print_header(gpu: str) -> None:
    print(f"{gpu}, PyTorch {torch.__version__}, Triton {triton.__version__}\n")
    print(f"| Kernel | Unit | {OURS} | Peers | Share of best peer | Our tile |")
    print("| --- | --- | ---: | --- | ---: | --- |")


def print_result(result: Result, every_setting: bool) -> None:
    if OURS in result.rates:
        print(row(result), flush=True)
    for who, times in result.times.items() if every_setting else ():
        each = "; ".join(f"{setting} {took * 1000:.1f}" for setting, took in times.items())
        print(f"    {who}, µs: {each}", file=sys.stderr)
    for fault in result.faults:
        print(f"FAILED {result.name}: {fault}", file=sys.stderr)


def print_summary(results: list[Result]) -> None:
    mean = statistics.geometric_mean(result.share for result in results)
    worst = min(results, key=lambda result: result.share)
    print(f"\nThe geometric mean is {mean:.2f}, and the worst is {worst.share:.2f}: {worst.name}.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--cutile", type=Path, help="a checkout of cutile-python, for its samples")
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    parser.add_argument("--settings", action="store_true", help="print every setting's time")
    parser.add_argument("--ours", action="store_true", help="the same, and leave the peers out")
    jobs = min(12, os.cpu_count() or 1)  # Each holds a case's data on the GPU.
    parser.add_argument("--jobs", type=int, default=jobs, help="how many processes compile")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each case")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if options.cutile:
        CASES.update(cutile_samples.cases(options.cutile))
    names = cases.matching(options.cases or ["*"], CASES)
    if options.jobs > 1:
        compile_all(names, options)
    results: list[Result] = []
    for gpu, result in race_all(names, options):
        if not results:
            print_header(gpu)
        print_result(result, options.settings or options.ours)
        results.append(result)
    if complete := list(filter(is_complete, results)):
        print_summary(complete)
    sys.exit(any(result.faults for result in results))


if __name__ == "__main__":
    main()
