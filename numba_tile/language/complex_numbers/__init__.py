"""What the API's functions do with complex tiles, arrays and constants.

`machine.builtin` sends a call that has a complex argument to that function's rule, and refuses it
if there is none. Each rule is written in real tiles. Importing this package registers them all.
"""

from . import collective, formulas, structure, views  # noqa: F401
from .algebra import make_complex
from .functions import evaluate
from .memory import interleaved, separated
from .parts import conjugate, from_parts, on_each_part, parts_of

__all__ = [
    "conjugate",
    "evaluate",
    "formulas",
    "from_parts",
    "interleaved",
    "make_complex",
    "on_each_part",
    "parts_of",
    "separated",
]
