"""Emits LLVM IR for a scheduled program. It follows the passes' decisions, and makes none.

`kernel.py` drives Numba, which calls the function that `@lowers` has registered for each operation.
That function writes the code of one thread, and sees a tile as that thread's list of registers.
"""

# Importing a module registers its templates.
from . import (  # noqa: F401
    collective,
    effects,
    elementwise,
    global_access,
    lists,
    moves,
    own_copies,
    ping_pong,
    products,
    rearranging,
    rings,
    roles,
    rows,
    scalars,
    shelves,
    tally,
    thread_code,
    tma_stores,
    window_copies,
    windows,
)
