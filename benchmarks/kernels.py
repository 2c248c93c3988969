"""Has every kernel of examples/gallery as an attribute, such as `kernels.matmul`."""

import importlib
import sys
from pathlib import Path

import numba_tile as ct

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.append(str(EXAMPLES))

for path in sorted(EXAMPLES.glob("gallery/*.py")):
    for name, value in vars(importlib.import_module(f"gallery.{path.stem}")).items():
        if isinstance(value, ct.kernel):
            assert name not in globals(), f"Two kernels of the gallery are named {name}"
            globals()[name] = value
