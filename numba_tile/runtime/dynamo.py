"""Keeps `torch.compile` from tracing a launch, and with it our whole compiler.

Only code that is being traced imports this.
"""

from collections.abc import Callable
from typing import Any

import torch

_REASON = "To launch a tile kernel within the graph, wrap the launch in numba_tile.torch.custom_op."


@torch.compiler.disable(reason=_REASON)
def outside_the_graph(function: Callable[..., None], /, *args: Any, **keywords: Any) -> None:
    function(*args, **keywords)
