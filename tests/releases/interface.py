"""Describes the public interface as JSON, and finds what a later description breaks."""

import dataclasses
import enum
import importlib
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path
from types import ModuleType, UnionType
from unittest import mock

import numpy as np

import numba_tile as ct
from numba_tile import pytest_plugin
from numba_tile.compiler.hints import KernelHints
from numba_tile.language.raw_memory import RawArrayMemory

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
NAMED = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")

# Users get these from the package, and never construct them.
NEVER_CONSTRUCTED = (ct.Array, ct.DType, ct.Tile, ct.TiledView, ct.tune.TunedKernel)
# These special methods say how a class is built or shown, and not what users can do with it.
MACHINERY = {"init", "new", "post_init", "setattr", "delattr", "replace", "reduce", "repr", "str"}


def describe_interface():
    """What is promised of each public name. An empty dict promises only that it exists."""
    found = {}
    for module in ("numba_tile", "numba_tile.extending", "numba_tile.jax", "numba_tile.torch"):
        found |= _describe(module.replace("numba_tile", "ct"), importlib.import_module(module))
    found |= _members("RawArrayMemory", RawArrayMemory)
    for name, instance in _instances().items():
        found |= _members(name, type(instance))
        found |= {f"{name}.{key}": {} for key in vars(instance) if not key.startswith("_")}
    hints = [f"ct.kernel({hint}=)" for hint in vars(KernelHints())]
    return found | dict.fromkeys([*hints, *_environment_variables(), *_command_line()], {})


def _describe(name, value):
    if isinstance(value, ModuleType):
        inner = [_describe(f"{name}.{key}", getattr(value, key)) for key in value.__all__]
        return {name: {}} | {key: each[key] for each in inner for key in each}
    if isinstance(value, enum.EnumType):
        return {name: {}} | {f"{name}.{m.name}": {"value": repr(m.value)} for m in value}
    if isinstance(value, type):
        return {name: _describe_class(value)} | _members(name, value)
    if isinstance(value, UnionType):
        return {name: {"includes": [kind.__name__ for kind in typing.get_args(value)]}}
    if isinstance(value, ct.DType):
        return {name: {"value": f"{value.name}, {value.bitwidth} bits"}}
    return {name: {"parameters": _parameters(value)} if inspect.isfunction(value) else {}}


def _describe_class(kind):
    described = {}
    if issubclass(kind, BaseException):
        described["includes"] = [base.__name__ for base in kind.__mro__[1:-1]]
    if kind not in NEVER_CONSTRUCTED and inspect.isfunction(kind.__init__):
        described["parameters"] = _parameters(kind.__init__)[1:]
    return described


def _members(name, kind):
    found = {}
    if dataclasses.is_dataclass(kind) and kind not in NEVER_CONSTRUCTED:
        fields = [field.name for field in dataclasses.fields(kind)]
        found = {f"{name}.{key}": {} for key in fields if not key.startswith("_")}
    for key, member in inspect.getmembers(kind):
        if key.startswith("__"):
            if inspect.isfunction(member) and key.strip("_") not in MACHINERY:
                found[f"{name}.{key}"] = {}
        elif not key.startswith("_") and not hasattr(Exception, key):
            found |= _describe(f"{name}.{key}", member if inspect.isfunction(member) else None)
    return found


def _instances():
    """Objects that public functions return, and those whose attributes their class lacks."""

    @ct.kernel
    def fill(x, N: ct.Constant[int]):
        ct.store(x, (0,), N)

    return {
        "CompiledKernel": fill.compile(np.zeros(1), 1),
        "Explanation": fill.explain(np.zeros(1), 1),
        "ct.DType": ct.float32,
        "ct.TileError": ct.TileError("message"),
        "ct.tune.TunedKernel": ct.autotune(N=(1, 2))(fill),
    }


def _parameters(function):
    """The name, the kind and the default of each. A required parameter has a default of None."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else _text(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _text(default):
    return re.sub(r" at 0x\w+", "", repr(default))


def _environment_variables():
    sources = (path.read_text() for path in Path(ct.__file__).parent.rglob("*.py"))
    pattern = r'"((?:NUMBA|XDG)_[A-Z_]+)"'
    return {f"${name}" for source in sources for name in re.findall(pattern, source)}


def _command_line():
    usage = subprocess.check_output([sys.executable, "-m", "numba_tile", "--help"], text=True)
    for flag in re.findall(r"(?<= )--?[a-z][\w-]*", usage.partition("options:")[2]):
        yield f"python -m numba_tile {flag}"
    parser = mock.Mock()
    pytest_plugin.pytest_addoption(parser)
    for call in parser.addoption.call_args_list:
        for choice in call.kwargs.get("choices", [""]):
            yield f"pytest {call.args[0]} {choice}".strip()


def breaks(released, current):
    """A line for each way in which a program written for `released` could fail on `current`."""
    for name, old in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        new = current[name]
        if "value" in old and old["value"] != new.get("value"):
            yield f"{name} was {old['value']}"
        for kind in old.get("includes", []):
            if kind not in new.get("includes", []):
                yield f"{name} has lost {kind}"
        if "parameters" in old and "parameters" not in new:
            yield f"{name} can't be called"
        elif "parameters" in old:
            for problem in _broken_calls(old["parameters"], new["parameters"]):
                yield f"{name}: {problem}"


def _broken_calls(old, new):
    by_position = [each for each in new if each[1] in POSITIONAL]
    by_name = {each[0]: each for each in new if each[1] in NAMED}
    kept = []
    for position, (name, kind, default) in enumerate(old):
        if kind in VARIADIC:
            if kind not in [each[1] for each in new]:
                yield f"`{name}` is gone"
            continue
        # What a call that passes this parameter now reaches, in each way that it could be passed.
        reached = []
        if kind in POSITIONAL:
            reached.append(by_position[position] if position < len(by_position) else None)
        if kind in NAMED:
            reached.append(by_name.get(name))
        if None in reached or reached[0] != reached[-1]:
            yield f"`{name}` can't be passed as before"
        elif default is not None and reached[0][2] != default:
            yield f"`{name}` had the default {default}"
        kept += reached
    for parameter in new:
        if parameter not in kept and parameter[1] not in VARIADIC and parameter[2] is None:
            yield f"`{parameter[0]}` is new and has no default"
