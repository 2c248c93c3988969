"""Makes `torch.compile` tell apart functions of one `def`. Only traced code imports this."""

from types import FunctionType

import torch


def identity_of(function: FunctionType) -> str | None:
    """The tracer reuses a graph for any function with the same code, whatever its closure holds.

    It does check each attribute that was read, so the function gets one that no other has.
    """
    _label(function)
    return getattr(function, "_numba_tile_identity", None)


@torch.compiler.assume_constant_result
def _label(function: FunctionType) -> None:
    vars(function)["_numba_tile_identity"] = hex(id(function))
