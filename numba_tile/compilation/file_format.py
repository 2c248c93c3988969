"""The file that `export_kernel` writes: a cubin, then a manifest in JSON, then a footer.

Users keep these files, so every later release must read them. A new key in the manifest that a
launcher may ignore needs no new version. Any other change does, and the old reader stays.
"""

from __future__ import annotations

import dataclasses
import enum
import json
import os
import struct
from pathlib import Path
from typing import IO, Any

from ..errors import TileUnsupportedFeatureError, TileValueError
from ..language.dtypes import DType
from .constraints import ConstantConstraint, ParameterConstraint

FORMAT_VERSION = 1

File = IO[bytes] | str | bytes | os.PathLike

_MAGIC = b"NUMBTILE"
_FOOTER = struct.Struct("<II8s")  # the manifest's size, the format's version, and the magic


def write_export(file: Any, cubin: bytes, manifest: dict[str, Any]) -> None:
    text = json.dumps(manifest).encode()
    content = cubin + text + _FOOTER.pack(len(text), FORMAT_VERSION, _MAGIC)
    if hasattr(file, "write"):
        file.write(content)
    else:
        Path(os.fsdecode(file)).write_bytes(content)


def read_export(file: File) -> tuple[bytes, dict[str, Any]]:
    """The cubin and the manifest in a file from `export_kernel`, given by its path or open."""
    content = file.read() if hasattr(file, "read") else Path(os.fsdecode(file)).read_bytes()
    if len(content) < _FOOTER.size or not content.endswith(_MAGIC):
        raise TileValueError("The file was not written by export_kernel(), or it is cut short")
    end = len(content) - _FOOTER.size
    size, version, _ = _FOOTER.unpack_from(content, end)
    if version > FORMAT_VERSION:
        raise TileUnsupportedFeatureError(
            f"The file has format version {version}, and this release of numba-tile reads"
            f" versions up to {FORMAT_VERSION}"
        )
    try:
        return content[: end - size], json.loads(content[end - size : end])
    except ValueError as error:
        raise TileValueError(f"The file's manifest is damaged: {error}") from None


def describe_constraint(value: Any) -> Any:
    """A constraint, or one of its fields, as JSON."""
    if isinstance(value, ConstantConstraint):
        constant = value.value
        return {"kind": "constant", "type": type(constant).__name__, "value": _text(constant)}
    if isinstance(value, ParameterConstraint):
        kind = type(value).__name__.removesuffix("Constraint").lower()
        names = (field.name for field in dataclasses.fields(value))
        return {"kind": kind} | {name: describe_constraint(getattr(value, name)) for name in names}
    if isinstance(value, tuple):
        return list(map(describe_constraint, value))
    return _text(value) if isinstance(value, DType | type) else value


def _text(value: Any) -> str:
    """Constants are written as text, since JSON has no infinity and no exact large integers."""
    return value.name if isinstance(value, enum.Enum) else getattr(value, "__name__", str(value))
