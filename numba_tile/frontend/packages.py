"""Tells whose a function or an object is, without importing the package that it may be from."""

from types import FunctionType
from typing import Any


def package_of(value: Any) -> str:
    """The top-level package that defined it, or else its class: "numpy" for `np.add.reduce`."""
    module = getattr(value, "__module__", None)
    if not module and not isinstance(value, FunctionType):
        module = type(getattr(value, "__self__", value)).__module__
    return str(module).partition(".")[0]
