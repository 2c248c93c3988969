"""What tests share. The same test runs on a GPU, in the emulator and in the simulator."""

import os

import numba_tile as ct

ON_CPU = any(os.environ.get(name) == "1" for name in ("NUMBA_TILE_EMULATE", "NUMBA_ENABLE_CUDASIM"))
DEVICE = "cpu" if ON_CPU else "cuda"


def launch(kernel, *args, grid=(1,)):
    ct.launch(None, grid, kernel, args)
