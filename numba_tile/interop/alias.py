"""Lets programs that import `cuda.tile` run on this package, unchanged."""

import importlib
import sys

from ..errors import TileError

_SUBMODULES = ("compilation", "tune")


def install_alias() -> None:
    """Makes `import cuda.tile` give numba-tile in this process, even if cuTile is installed.

    Call it before anything imports `cuda.tile`. The rest of the `cuda` namespace is untouched.
    `python -m numba_tile script.py` calls it and then runs the script.
    """
    package = importlib.import_module("numba_tile")
    if sys.modules.setdefault("cuda.tile", package) is not package:
        raise TileError("cuTile is already imported as cuda.tile. Call install_alias() earlier.")
    vars(importlib.import_module("cuda"))["tile"] = package
    for name in _SUBMODULES:
        sys.modules[f"cuda.tile.{name}"] = getattr(package, name)
