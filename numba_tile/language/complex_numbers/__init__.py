"""What the API's functions do with complex tiles, arrays and constants.

`machine.builtin` sends a call that has a complex argument to that function's rule, and refuses it
if there is none. Each rule is written in real tiles. Importing this package registers them all.
"""

from . import algebra, memory, structure, views  # noqa: F401
from .algebra import make_complex
from .parts import conjugate, from_parts, parts_of

__all__ = ["conjugate", "from_parts", "make_complex", "parts_of"]
