"""Times a training step of examples/train_transformer.py beside PyTorch's own compiled model.

python benchmarks/training_step.py [--profile]
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from train_transformer import TOLERANCE, TileLayers, TorchLayers, make_batch, make_step

ROUNDS, STEPS = 5, 10


def milliseconds(step, batch) -> tuple[float, float]:
    """How long a step takes, and how long the host takes to queue one."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    began = time.perf_counter()
    start.record()
    for _ in range(STEPS):
        step(*batch)
    end.record()
    queuing = (time.perf_counter() - began) * 1000
    end.synchronize()
    return start.elapsed_time(end) / STEPS, queuing / STEPS


def print_profile(step, batch) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        milliseconds(step, batch)
    busy = sum(event.device_time_total for event in profile.key_averages()) / STEPS
    print(f"{busy:8.0f} µs in all")
    for event in sorted(profile.key_averages(), key=lambda event: -event.device_time_total)[:24]:
        took, count = event.device_time_total / STEPS, event.count // STEPS
        print(f"{took:8.0f} µs in {count:2} of {event.key[:70]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in dict(depth=2, width=1024, length=2048, batch=16).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--profile", action="store_true", help="list each model's longest kernels")
    options = parser.parse_args()
    model = (options.depth, options.width, options.length, "cuda")
    steps = {
        "numba-tile": make_step(TileLayers(), *model),
        "PyTorch": make_step(TorchLayers(), *model),
    }
    batch = make_batch(options.batch, options.length, "cuda", seed=0)
    for _ in range(3):
        torch.testing.assert_close(*(run(*batch) for run in steps.values()), rtol=TOLERANCE, atol=0)

    # The rounds are interleaved, so that the card's heat and clocks treat both alike.
    rounds = [{who: milliseconds(steps[who], batch) for who in steps} for _ in range(ROUNDS)]
    print(torch.cuda.get_device_name(), f"PyTorch {torch.__version__}", sep=", ")
    print("{depth} layers of width {width}, {batch} x {length} tokens".format(**vars(options)))
    for who, step in steps.items():
        whole, queuing = map(statistics.median, zip(*(times[who] for times in rounds)))
        print(f"{who}: {whole:.2f} ms a step, which the host queues in {queuing:.2f} ms")
        if options.profile:
            print_profile(step, batch)


if __name__ == "__main__":
    main()
