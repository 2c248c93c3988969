"""An array together with its gradient."""

import dataclasses
from typing import Any

from ..frontend.trees import node_of


@dataclasses.dataclass(frozen=True, eq=False)
class Dual:
    """An array to be differentiated, with its gradient for `vjp` or its tangent for `jvp`.

    `gradient` has the array's shape, any strides, and any of the usual float or complex dtypes.
    `vjp` adds to the gradient of an array that the kernel reads. With `accumulate=False` it
    replaces what that holds, which is often much faster than clearing it first. `jvp` then also
    clears the tangents of any output elements that the kernel leaves unwritten or only adds to.
    """

    array: Any
    gradient: Any
    accumulate: bool = dataclasses.field(default=True, kw_only=True)


def without_gradients(value: Any) -> Any:
    """The arguments of the forward launch."""
    if isinstance(value, Dual):
        return value.array
    if isinstance(value, list):
        return list(map(without_gradients, value))
    node = node_of(value)
    return node.rebuild(list(map(without_gradients, node.children))) if node else value
