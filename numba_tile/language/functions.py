"""The `function` decorator."""

import functools
from typing import Any

from ..errors import TileTypeError
from .machine import current_machine, is_running, refuse_in_static_context, static_context


def function(func: Any = None, /, *, host: bool = False, tile: bool = True) -> Any:
    """Marks a function as tile code. Any function that a kernel calls is that already.

    Unless `host` is set, calling it from ordinary Python is an error. With `tile=False`, calling
    it from a kernel is.
    """
    if func is None:
        return functools.partial(function, host=host, tile=tile)

    @functools.wraps(func)
    def restricted(*args: Any, **kwargs: Any) -> Any:
        if host and (not is_running() or static_context.get()):
            return func(*args, **kwargs)
        machine = current_machine()
        refuse_in_static_context(func.__name__)
        if not tile:
            raise TileTypeError(f"{func.__name__}() can only be called from host code")
        return machine.call(func, *args, **kwargs)

    return restricted
