"""Times contenders against each other: each at its best setting, and only once it is right."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from triton.runtime.errors import OutOfResources
from triton.testing import do_bench

OURS = "numba-tile"
_FILLER_BYTES, _SPIN_CYCLES = 256 << 20, 3_000_000  # They empty L2, and take about 1.5 ms.

Run = Callable[[], object]


@dataclass
class Case:
    """`work` is bytes moved, or operations done.

    A run writes to `out`, or returns its result: a tensor, a tuple of them to be stacked, or a list
    of them to be flattened and joined.
    """

    name: str
    work: float
    unit: str
    out: torch.Tensor
    expected: torch.Tensor
    tolerance: float
    contenders: dict[str, dict[str, Run]]  # for each, a run for each setting
    error: Callable[[torch.Tensor], float] | None = None  # if not the distance from `expected`
    # For a peer that does the same amount of work on another problem.
    expected_of: dict[str, torch.Tensor] = field(default_factory=dict)
    hides_the_host: bool = False  # for contenders that take the host about as long as the GPU

    def milliseconds(self, run: Run, budget: int, rest: int) -> float:
        return (milliseconds_on_the_gpu if self.hides_the_host else milliseconds)(run, budget, rest)


@dataclass(frozen=True)
class Effort:
    """How long to measure for. The times are in milliseconds."""

    rounds: int
    each_round: int
    each_setting: int
    rest: int  # as a multiple of the time that the next measurement takes


FULL, QUICK = Effort(5, 20, 8, rest=5), Effort(3, 8, 5, rest=3)


@dataclass
class Result:
    name: str
    unit: str
    rates: dict[str, float] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)  # each contender's best
    times: dict[str, dict[str, float]] = field(default_factory=dict)  # of every setting, in ms
    faults: list[str] = field(default_factory=list)  # the settings that failed, and how

    @property
    def share(self) -> float:
        """Our throughput, as a share of the best peer's."""
        return self.rates[OURS] / max(rate for who, rate in self.rates.items() if who != OURS)


def distance(found: torch.Tensor, expected: torch.Tensor) -> float:
    """Each row is judged alone, so that one wrong tile can't hide in a large matrix."""
    return ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()


def check(case: Case, run: Run, who: str) -> None:
    case.out.fill_(float("nan"))
    found = run()
    if type(found) is tuple:
        found = torch.stack(found)
    elif type(found) is list:
        found = torch.cat([tensor.flatten() for tensor in found])
    elif not isinstance(found, torch.Tensor):
        found = case.out
    found = found.to(torch.promote_types(found.dtype, torch.float32))
    expected = case.expected_of.get(who, case.expected)
    error = case.error(found) if case.error else distance(found, expected)
    if not error <= case.tolerance:
        raise AssertionError(f"{case.name}: {who} is wrong, with a relative error of {error:.2e}")


def milliseconds(run: Run, budget: int, rest: int = FULL.rest) -> float:
    # A pause lets the card cool, so that nobody is timed at the clocks that another left behind.
    time.sleep(budget * rest / 1000)
    return do_bench(run, warmup=2, rep=budget, return_mode="median")


def milliseconds_on_the_gpu(run: Run, budget: int, rest: int = FULL.rest) -> float:
    """The GPU spins while the host queues each run, so a slow host adds nothing to the time."""
    time.sleep(budget * rest / 1000)
    filler, times = torch.empty(_FILLER_BYTES, dtype=torch.uint8, device="cuda"), []
    while len(times) < 3 or sum(times) < budget:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(_SPIN_CYCLES)
        filler.zero_()
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def time_settings(case: Case, effort: Effort, result: Result) -> None:
    for who, runs in case.contenders.items():
        for setting, run in runs.items():
            try:
                check(case, run, who)
                took = case.milliseconds(run, effort.each_setting, effort.rest)
                result.times.setdefault(who, {})[setting] = took
            except OutOfResources:  # Triton can't fit every setting that we offer it.
                continue
            except Exception as error:
                result.faults.append(f"{who} {setting}: {type(error).__name__}: {error}")


def race(case: Case, effort: Effort = FULL) -> Result:
    """A setting that fails takes no further part, so the caller must look at `faults`."""
    result = Result(case.name, case.unit)
    time_settings(case, effort, result)
    result.settings = {who: min(times, key=times.get) for who, times in result.times.items()}
    best = {who: case.contenders[who][setting] for who, setting in result.settings.items()}
    # The rounds are interleaved, so that the card's heat and clocks treat everyone alike.
    rounds = [
        {who: case.milliseconds(run, effort.each_round, effort.rest) for who, run in best.items()}
        for _ in range(effort.rounds)
    ]
    scale = 1e6 if case.unit == "GB/s" else 1e9
    for who in best:
        result.rates[who] = case.work / statistics.median(times[who] for times in rounds) / scale
    return result
