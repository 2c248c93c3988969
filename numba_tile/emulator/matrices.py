"""Twins of `ldmatrix` and `stmatrix`.

A matrix has 8 rows of 16 bytes. Lane 4 r + c holds word c of row r, and has one register for
each matrix. The accesses count as those of the whole warp.
"""

import numpy as np

from .fibers import LANES
from .history import READS, SHARED, WRITES
from .machine import Call


def _transpose(matrices: np.ndarray) -> np.ndarray:
    halves = matrices.view(np.uint16).reshape(-1, 8, 8)
    return np.ascontiguousarray(halves.swapaxes(1, 2))


def load_matrices(call: Call) -> None:
    rows = call.operands[: 8 * call.site.result_count, 0]
    call.access(SHARED, READS, rows)
    matrices = call.warp.block.read_lines(rows)
    if call.site.options["transposed"]:
        matrices = _transpose(matrices)
    call.set_results(matrices.view(np.uint32).reshape(-1, LANES).T)


def store_matrices(call: Call) -> None:
    matrices = np.ascontiguousarray(call.words[:, 1:].T)
    rows = call.operands[: 8 * len(matrices), 0]
    call.access(SHARED, WRITES, rows)
    if call.site.options["transposed"]:
        matrices = _transpose(matrices)
    call.warp.block.write_lines(rows, matrices.view(np.uint8).reshape(len(rows), -1))
