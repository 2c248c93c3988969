"""What the environment says about where kernels run, and for which GPU they are compiled."""

import os
import sys

from ..target import Target

SIMULATE, EMULATE, ARCHITECTURE = "NUMBA_ENABLE_CUDASIM", "NUMBA_TILE_EMULATE", "NUMBA_TILE_ARCH"

DEFAULT_TARGET = "sm_90"


def _is_on(switch: str) -> bool:
    return os.environ.get(switch, "") not in ("", "0")


def is_simulating() -> bool:
    return _is_on(SIMULATE)


def is_emulating() -> bool:
    return _is_on(EMULATE)


def is_traced() -> bool:
    """Whether `torch.compile` is reading the calling code, in place of Python running it."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def requested_target() -> Target | None:
    name = os.environ.get(ARCHITECTURE)
    return Target.parse(name) if name else None
