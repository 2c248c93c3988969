"""Prints what the compiler makes of a case's kernels, with no GPU.

python benchmarks/show.py CASE [--setting N] [--stage scheduled_ir] [--cubins FOLDER]

The case is built from PyTorch's "meta" tensors, which have shapes and strides but no data, and
each launch is compiled in place of being run.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import cases
import torch
from race import OURS
from torch.overrides import TorchFunctionMode

import numba_tile as ct


class WithoutData(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None):
        kwargs = dict(kwargs or {})
        if kwargs.get("device") == "cuda":
            kwargs["device"] = "meta"
        return function(*args, **kwargs)


def on_cpu(value: Any) -> Any:
    """The tensor's pages are never touched, so it takes no memory."""
    if isinstance(value, ct.Dual):
        return replace(value, array=on_cpu(value.array), gradient=on_cpu(value.gradient))
    if not isinstance(value, torch.Tensor):
        return value
    room = torch.empty(value.untyped_storage().nbytes() // value.itemsize, dtype=value.dtype)
    return room.as_strided(value.shape, value.stride(), value.storage_offset())


def launches(name: str, setting: int) -> list[tuple[ct.kernel, list[Any]]]:
    """The kernels that one of our settings launches, each with its arguments."""
    no_gpu = mock.patch.multiple(
        torch.cuda, current_stream=mock.DEFAULT, get_device_properties=mock.DEFAULT
    )
    with WithoutData(), no_gpu, mock.patch.object(ct, "launch") as launch:
        runs = cases.every_case()[name]().contenders[OURS]
        launch.reset_mock()
        list(runs.values())[setting]()
    return [(call.args[2], list(map(on_cpu, call.args[3]))) for call in launch.call_args_list]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=cases.every_case(), metavar="CASE")
    parser.add_argument("--setting", type=int, default=0, help="its position among our settings")
    stages = "explain", "tile_ir", "scheduled_ir", "llvm_ir", "ptx", "ptxas_log"
    parser.add_argument("--stage", choices=stages, default="explain")
    parser.add_argument("--cubins", type=Path, help="a folder to write each kernel's cubin to")
    options = parser.parse_args()
    for kernel, args in launches(options.case, options.setting):
        if options.stage == "explain":
            print(kernel.explain(*args))
        compiled = kernel.compile(*args)  # A derived kernel may be several.
        for number, each in enumerate(compiled if isinstance(compiled, list) else [compiled]):
            if options.stage != "explain":
                print(getattr(each, options.stage))
            if options.cubins:
                (options.cubins / f"{each.symbol}_{number}.cubin").write_bytes(each.cubin)


if __name__ == "__main__":
    main()
