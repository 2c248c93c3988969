"""Writes reference.md from the docstrings. Run it after changing one."""

import ast
import builtins
import cmath
import enum
import inspect
import math
import typing
from collections import defaultdict
from pathlib import Path
from types import ModuleType, UnionType

import numpy as np

import numba_tile as ct
from numba_tile import extending
from numba_tile.numpy_overloads import registry

PAGE = Path(__file__).with_name("reference.md")

# The sections in order, each with the ends of the names of the modules that it covers.
SECTIONS = {
    "Kernels and launches": "kernel launch hints timeout functions alias",
    "Annotations": "annotations",
    "Values and dtypes": "values dtypes modes types",
    "The grid": "arrays",
    "Memory": "tiled_access tiled_views indexed_access advanced_indexing atomics",
    "Making and reshaping tiles": "creation shapes pieces casts packing",
    "Element-wise operations": "arithmetic maths",
    "Reductions, scans and products": "reductions matrices",
    "Sorting": "sorting",
    "Gradients": "derivatives dual gradients",
    "Compile time": "static",
    "Printing and checking": "printing",
    "Thread code": "mixing numba_cuda",
    "Errors": "errors",
}


class Undocumented(Exception):
    pass


def docstring(name, value):
    if isinstance(value, ct.DType):
        return f"A `DType` of {value.bitwidth} bits."
    if isinstance(value, UnionType):
        return "Any of " + ", ".join(f"`{kind.__name__}`" for kind in value.__args__) + "."
    text = alias_docstring(name, value) if typing.get_origin(value) else value.__doc__
    # A dataclass with no docstring is given its signature as one.
    if not text or text.startswith(f"{name.rpartition('.')[2]}("):
        raise Undocumented(name)
    return inspect.cleandoc(text)


def alias_docstring(name, alias):
    """A type alias can't hold a docstring, so it is the string that follows its assignment."""
    body = ast.parse(inspect.getsource(inspect.getmodule(alias.__metadata__[0]))).body
    for statement, following in zip(body, body[1:]):
        if isinstance(statement, ast.Assign) and name.endswith(f".{statement.targets[0].id}"):
            return isinstance(following, ast.Expr) and following.value.value
    return None


class Shown(str):
    __repr__ = str.__str__


def parameters(value):
    is_made = isinstance(value, type) and not issubclass(value, enum.Enum | Exception)
    if value in (ct.Tile, ct.Array, ct.DType, ct.TiledView):  # Users never construct these.
        return ""
    if not (is_made or inspect.isfunction(value)):
        return ""
    shown = []
    for parameter in inspect.signature(value).parameters.values():
        default = parameter.default
        if isinstance(default, enum.Enum | ct.DType):
            default = Shown(default)
        if parameter.name != "self":
            shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown))


def entry(name, value):
    lines = [f"### `{name}{parameters(value)}`", "", docstring(name, value), ""]
    if isinstance(value, enum.EnumType):
        lines += ["Members: " + ", ".join(f"`{member.name}`" for member in value) + ".", ""]
    elif isinstance(value, type):
        members = [
            f"- `{key}{parameters(getattr(value, key))}`: {' '.join(member.__doc__.split())}"
            for key, member in vars(value).items()
            if isinstance(member, property | staticmethod) or inspect.isfunction(member)
            if not key.startswith("_") and member.__doc__
        ]
        lines += members + [""] * bool(members)
    return "\n".join(lines)


def section_of(value):
    home = value.__metadata__[0] if hasattr(value, "__metadata__") else value
    module = "types" if isinstance(value, UnionType) else home.__module__.rpartition(".")[2]
    return next((title for title, ends in SECTIONS.items() if module in ends.split()), "Other")


def names_in(module):
    """Those by which the module has a function that is registered for tiles."""
    registered = set(registry.FUNCTIONS)
    members = ((name, vars(module).get(name)) for name in getattr(module, "__all__", dir(module)))
    return sorted({name for name, value in members if callable(value) and value in registered})


def numpy_table():
    """It is read from what is registered, and so can't fall behind."""
    modules = {"np": np, "np.linalg": np.linalg, "np.fft": np.fft, "math": math, "cmath": cmath}
    rows = {f"`{name}`": names_in(module) for name, module in modules.items()}
    of_ufuncs = [
        it for it in registry.FUNCTIONS if isinstance(getattr(it, "__self__", 0), np.ufunc)
    ]
    rows["Methods of ufuncs"] = sorted(f"{it.__self__.__name__}.{it.__name__}" for it in of_ufuncs)
    rows["Python's own"] = names_in(builtins)
    rows["Methods"], rows["Attributes"] = sorted(registry.METHODS), sorted(registry.ATTRIBUTES)
    lines = [f"| {title} | {', '.join(f'`{n}`' for n in names)} |" for title, names in rows.items()]
    return [
        "These work on tiles, by the rules of [NumPy on tiles](numpy.md).\n",
        "\n".join(["| From | Names |", "| --- | --- |", *lines]) + "\n",
    ]


def render():
    sections = defaultdict(list, {title: [] for title in SECTIONS})
    for name in sorted(ct.__all__):
        value = getattr(ct, name)
        if isinstance(value, ModuleType):
            inner = [entry(f"ct.{name}.{key}", getattr(value, key)) for key in value.__all__]
            sections[f"`ct.{name}`"] = [docstring(name, value) + "\n", *inner]
        else:
            sections[section_of(value)].append(entry(f"ct.{name}", value))
    inner = [
        entry(f"numba_tile.extending.{it}", getattr(extending, it)) for it in extending.__all__
    ]
    sections["`numba_tile.extending`"] = [docstring("extending", extending) + "\n", *inner]
    sections["NumPy, `math` and `cmath`"] = numpy_table()
    parts = [
        "# API reference\n",
        "Every public name, with `import numba_tile as ct`."
        " `python docs/make_reference.py` writes this page from the docstrings.\n",
    ]
    for title, entries in sections.items():
        parts += [f"## {title}\n", *entries] if entries else []
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
