"""Shows what the compiler made of each line of a kernel. It reads decisions, and makes none."""

from .explanation import Explanation

__all__ = ["Explanation"]
