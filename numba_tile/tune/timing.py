"""Measures how long one launch takes."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..runtime.switches import is_emulating, is_simulating

Stopwatch = Callable[[Callable[[], None]], float]

# Several times any GPU's L2 cache. Filling it also keeps the GPU busy while the launch is queued.
_FLUSH_BYTES = 256 << 20


def _by_the_clock(run: Callable[[], None]) -> float:
    start = time.perf_counter()
    run()
    return 1e6 * (time.perf_counter() - start)


@contextlib.contextmanager
def stopwatch(stream: int, flush_l2: bool) -> Iterator[Stopwatch]:
    """Gives a function that returns the microseconds taken by what `run()` queues on `stream`."""
    if is_emulating() or is_simulating():
        yield _by_the_clock
        return
    from ..runtime import driver

    with contextlib.ExitStack() as stack:
        gpu = driver.current_gpu()
        stack.enter_context(gpu.current())
        filler: Any = flush_l2 and stack.enter_context(gpu.allocation(_FLUSH_BYTES, stream))

        def by_events(run: Callable[[], None]) -> float:
            if flush_l2:
                driver.clear(filler, _FLUSH_BYTES, stream)
            return driver.elapsed_microseconds(run, stream)

        yield by_events
