"""`export_kernel`, and the manifest that tells a launcher how to start what it wrote."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import TileTypeError, TileUnsupportedFeatureError, TileValueError
from ..language.core.base import ArraySpec, TileSpec
from ..language.lists import ListSpec
from ..runtime.kernel import kernel as Kernel
from ..runtime.variants import checked_kernel
from ..target import Target
from .constraints import ArrayConstraint, ListConstraint, walk
from .file_format import File, describe_constraint, write_export
from .signatures import KernelSignature, mangle_kernel_name
from .translation import to_signature

if TYPE_CHECKING:
    from ..compiler.kernel import CompiledKernel


def export_kernel(
    kernel: Kernel,
    signatures: Sequence[KernelSignature],
    output_file: File,
    *,
    gpu_code: str | None = None,
    output_format: str = "cubin",
    bytecode_version: str | None = None,
    debug_info: str = "line",
) -> None:
    """Compiles `kernel` once for each signature, into one file. Needs no GPU.

    `gpu_code` is a name such as "sm_90", and `output_file` a path or an open binary file. The file
    is a cubin, followed by a manifest that says how to launch each kernel: see `read_export`.
    "cubin" is the only `output_format`, and `bytecode_version` is unused.

    With a `debug_info` of "line", the cubin says which line of source each instruction came from.
    "full" also turns ptxas's optimisations off, and "none" leaves out the lines and the paths.
    """
    name = checked_kernel(kernel)._function.__name__
    if output_format != "cubin":
        raise TileUnsupportedFeatureError(f'Only "cubin" can be exported, not {output_format!r}')
    if debug_info not in ("full", "line", "none"):
        raise TileValueError(
            f"Unknown debug_info value {debug_info!r}. It can be 'full', 'line' or 'none'."
        )
    if gpu_code is None:
        raise TileValueError('gpu_code is required: name the GPU, as in gpu_code="sm_90"')
    if not isinstance(signatures, Sequence) or {type(s) for s in signatures} != {KernelSignature}:
        raise TileTypeError("Expected a list of at least one KernelSignature")
    target = dataclasses.replace(
        Target.parse(gpu_code), has_extended_maps=False, can_widen_grid=False
    )
    compiled, entries = {}, []
    for signature in signatures:
        symbol = signature.symbol or mangle_kernel_name(name, signature)
        if symbol in compiled:
            raise TileValueError(f"Two signatures have the symbol {symbol}")
        arguments = to_signature(kernel._parameters, signature.parameters)
        compiled[symbol] = kernel._compile(arguments, target)
        _refuse_overlapping_writes(compiled[symbol], signature)
        entries.append(_entry(symbol, compiled[symbol], signature))
    from ..compiler.kernel import link  # Numba takes a second to import.

    manifest = {"function": name, "gpu_code": str(target), "kernels": entries}
    write_export(output_file, link(compiled, debug_info), manifest)


def _refuse_overlapping_writes(compiled: CompiledKernel, signature: KernelSignature) -> None:
    """The passes assume that a write to one parameter changes no other."""
    constraints = list(walk(signature.parameters))
    arrays = [item for item in constraints if isinstance(item, ArrayConstraint)]
    lists = [item for item in constraints if isinstance(item, ListConstraint)]
    members = Counter(group for array in arrays for group in set(array.alias_groups))
    members.update(group for table in lists for group in set(table.alias_groups))
    for position, name in compiled._written_arrays().items():
        array = arrays[position]
        if array.may_alias_internally or any(members[group] > 1 for group in array.alias_groups):
            raise TileUnsupportedFeatureError(
                f"The kernel writes to `{name}`, which may not overlap itself or another parameter"
            )


def _entry(symbol: str, compiled: CompiledKernel, signature: KernelSignature) -> dict[str, Any]:
    plan = compiled._plan
    return {
        "symbol": symbol,
        "calling_convention": signature.calling_convention.name,
        "constraints": [describe_constraint(parameter) for parameter in signature.parameters],
        "threads": compiled.threads,
        "shared_bytes": compiled.shared_bytes,
        "cluster": plan.cluster,
        "persistent_blocks_per_sm": plan.blocks_per_sm if plan.persistent else None,
        "parameters": list(_machine_parameters(compiled)),
    }


def _machine_parameters(compiled: CompiledKernel) -> Iterator[dict[str, Any]]:
    from ..passes.operations import TensorMapSpec  # It would slow `import numba_tile` by a tenth.

    parameters, given = compiled._program.parameters, len(compiled._source.parameters)
    grid_axes = iter(range(3))
    for position, parameter in enumerate(parameters):
        name, spec = parameter.name, parameter.spec
        if isinstance(spec, ArraySpec):
            yield {"kind": "address", "type": "uint64", "of": name}
            for kind in ("extent", "stride"):
                for axis in range(spec.ndim):
                    yield {"kind": kind, "type": str(spec.index_dtype), "of": name, "axis": axis}
        elif isinstance(spec, ListSpec):
            yield {"kind": "table", "type": "uint64", "of": name}
            yield {"kind": "length", "type": "int32", "of": name}
        elif isinstance(spec, TileSpec) and position < given:
            yield {"kind": "scalar", "type": str(spec.dtype), "of": name}
        elif isinstance(spec, TileSpec):
            yield {"kind": "grid", "type": str(spec.dtype), "axis": next(grid_axes)}
        else:
            assert isinstance(spec, TensorMapSpec)
            yield {
                "kind": "tensor_map",
                "type": "CUtensorMap",
                "of": parameters[spec.array].name,
                "axes": spec.axes,
                "box": spec.box,
                "swizzle": spec.swizzle,
                "rounds": spec.rounds,
            }
