"""Sixteen processes fill one cache, and every fourth is killed in the middle of a write."""

import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np

import numba_tile as ct

VALUES = (1, 2, 3)


@ct.kernel
def fill(out, VALUE: ct.Constant[int]):
    ct.store(out, (0,), ct.full((4,), VALUE, ct.int32))


def cubin(value):
    return fill.compile(np.zeros(4, np.int32), value).cubin


def die_while_writing(path, content):
    with path.open("wb") as file:
        file.write(content[: len(content) // 2])
    os.kill(os.getpid(), signal.SIGKILL)


def work(number, start, expected):
    start.wait()
    if number % 4 == 0:
        Path.write_bytes = die_while_writing
        Path.read_bytes = lambda path: b""
    for value in np.roll(VALUES, number).tolist() * 2:
        assert cubin(value) == expected[value]


def main():
    cubin(0)
    os.environ["NUMBA_TILE_CACHE_MB"] = "0"
    expected = {value: cubin(value) for value in VALUES}
    assert len(set(expected.values())) == len(VALUES)
    del os.environ["NUMBA_TILE_CACHE_MB"]
    context = multiprocessing.get_context("fork")
    start = context.Barrier(16)
    workers = [context.Process(target=work, args=(i, start, expected)) for i in range(16)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [-signal.SIGKILL, 0, 0, 0] * 4
    assert {value: cubin(value) for value in VALUES} == expected


if __name__ == "__main__":
    main()
