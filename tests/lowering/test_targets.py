"""What differs between GPUs and between drivers. None of this needs either."""

import ctypes
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cuda import pathfinder

import numba_tile as ct
from numba_tile.compiler import linker
from numba_tile.primitives.tensor_map import TensorMap
from numba_tile.runtime import driver
from numba_tile.runtime.switches import is_simulating
from numba_tile.target import Target

pytestmark = pytest.mark.skipif(is_simulating(), reason="the simulator compiles nothing")

MATRIX = np.zeros((256, 256), np.float16)


@ct.kernel
def matmul(a, b, out):
    i, j, total = ct.bid(0), ct.bid(1), ct.zeros((64, 64), ct.float16)
    for k in range(ct.cdiv(a.shape[1], 64)):
        total = ct.mma(ct.load(a, (i, k), (64, 64)), ct.load(b, (k, j), (64, 64)), total)
    ct.store(out, (i, j), total)


def test_tma_is_not_a_call_on_sm_120():
    compiled = matmul.compile(MATRIX, MATRIX, MATRIX.copy(), target="sm_120")
    assert "cp.async.bulk.tensor.2d.shared::cta.global" in compiled.ptx
    assert b"__cuda_syscall" not in compiled.cubin


def test_capacities_are_those_in_nvidia_s_headers():
    folder = pathfinder.find_nvidia_header_directory("cccl") or ""
    header = Path(folder, "cuda/__device/arch_traits.h")
    if not header.exists() or "sm_107" not in header.read_text():
        pytest.skip("needs a CCCL that knows sm_107")
    stated = {}
    for number, body in re.findall(r"sm_(\d+)>\(\) noexcept\n{(.*?)\n}", header.read_text(), re.S):
        base = re.search(r"arch_traits<arch_id::sm_(\d+)>", body)
        fields = re.findall(r"max_(\w+)_per_multiprocessor += (\d+)", body)
        stated[number] = (stated[base[1]] if base else {}) | {k: int(v) for k, v in fields}
    expected = {
        int(number): (each["shared_memory"] - 1, each["threads"], each["blocks"])
        for number, each in stated.items()
        if int(number) >= 80
    }
    assert len(expected) >= 8
    assert {number: Target(number).capacity for number in expected} == expected


@pytest.mark.parametrize("target, blocks", [("sm_80", 24), ("sm_86", 16), ("sm_107", 16)])
def test_no_more_blocks_are_planned_than_a_multiprocessor_holds(target, blocks):
    @ct.kernel(occupancy=24)
    def fill(x):
        ct.store(x, (0,), ct.ones((32,), x.dtype))

    assert fill.compile(MATRIX[0], target=target)._plan.blocks_per_sm == blocks


def all_bits_but_85():
    return (2**1024 - 1 - 2**85).to_bytes(128, "little")


@pytest.mark.parametrize(
    "version, rows, is_mended", [(13010, 511, True), (13010, 512, False), (13020, 511, False)]
)
def test_bit_85_of_a_small_tensor_map_is_cleared(monkeypatch, version, rows, is_mended):
    made = ctypes.create_string_buffer(b"\xff" * 128)
    result = SimpleNamespace(getPtr=lambda: ctypes.addressof(made))
    monkeypatch.setattr(driver.driver, "cuTensorMapEncodeTiled", lambda *_: (0, result))
    monkeypatch.setattr(driver.driver, "cuDriverGetVersion", lambda: (0, version))
    encoded = driver.encode.__wrapped__(TensorMap(1024, 2, (128, rows), (256,), (64, 64), 128))
    assert encoded == (all_bits_but_85() if is_mended else b"\xff" * 128)


@pytest.mark.parametrize("rows, is_mended", [(511, True), (512, False)])
def test_the_native_launcher_clears_it_too(rows, is_mended):
    from numba_tile.primitives.assembly import I64
    from numba_tile.runtime.native.arguments import Tensor
    from numba_tile.runtime.native.driver_calls import _correct_small_map
    from numba_tile.runtime.native.guarded_function import GuardedFunction

    made, code = ctypes.create_string_buffer(b"\xff" * 128, 128), GuardedFunction(0)
    tensor = Tensor(None, I64(0), [I64(rows), I64(128)], [I64(128), I64(1)], 2)
    _correct_small_map(code, I64(ctypes.addressof(made)), tensor)
    assert code.finish()()
    assert made.raw == (all_bits_but_85() if is_mended else b"\xff" * 128)


def test_missing_compilers_name_the_extra_to_install(monkeypatch):
    def not_found(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(linker.pathfinder, "load_nvidia_dynamic_lib", not_found)
    with pytest.raises(ct.TileUnsupportedFeatureError, match=r"nvvm.*numba-tile\[cu13\].*cu12"):
        matmul.compile(MATRIX, MATRIX, MATRIX.copy()).cubin
