"""What `launch` accepts and refuses, and what `compile` shows with no GPU."""

import re

import numpy as np
import pytest
import torch
from support import DEVICE, ON_CPU, assert_same, blank, integers, launch

import numba_tile as ct


@ct.kernel
def scale(x, out, factor, TILE: ct.Constant[int]):
    ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (TILE,)) * factor)


class ByDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class ByInterface:
    def __init__(self, interface):
        self.__cuda_array_interface__ = interface


def refused(kind, words, *args, grid=(1,)):
    with pytest.raises(ct.TileError, match=words) as caught:
        launch(scale, *args, grid=grid)
    assert isinstance(caught.value, kind)


@pytest.mark.parametrize(
    "rest, words",
    [((2,), "4"), ((2, 8, 8), "5"), (("two", 8), "str"), ((2, torch.ones(1)), "TILE")],
)
def test_wrong_arguments_are_refused_before_anything_runs(rest, words):
    out = blank(8)
    refused(TypeError, words, integers(8), out, *rest)
    assert_same(out, blank(8))


@pytest.mark.parametrize(
    "grid, kind",
    [
        (1, TypeError),
        ((1.0,), TypeError),
        ((1, 1, 1, 1), ValueError),
        ((-1,), ValueError),
        ((2**31,), ValueError),
        ((1, 65536), ValueError),
    ],
)
def test_a_bad_grid_is_refused(grid, kind):
    refused(kind, "(?i)grid", blank(8), blank(8), 2, 8, grid=grid)


def test_an_array_on_the_wrong_device_is_refused():
    on_gpu = ByInterface({"typestr": "<f4", "shape": (8,), "data": (256, False), "version": 3})
    refused(ValueError, "CPU", on_gpu if ON_CPU else torch.ones(8), blank(8), 2, 8)
    refused(ValueError, "meta", torch.ones(8, device="meta"), blank(8), 2, 8)


def test_arrays_and_numbers_that_a_kernel_cannot_hold_are_refused():
    refused(TypeError, "complex", blank(8, dtype=torch.complex32), blank(8), 2, 8)
    refused(Exception, "factor", blank(8), blank(8), 2**70, 8)


@pytest.mark.skipif(not ON_CPU, reason="NumPy's arrays are on the CPU")
def test_a_read_only_array_is_only_read():
    frozen, out = np.broadcast_to(np.float32(3), (8,)), blank(8)
    launch(scale, frozen, out, 2, 8)
    assert out.tolist() == [6] * 8
    refused(ValueError, "`out`.*read-only", out, frozen, 2, 8)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_with_no_gpu_and_no_switch_nothing_falls_back(monkeypatch):
    monkeypatch.delenv("NUMBA_TILE_EMULATE")
    refused(ct.TileUnsupportedFeatureError, "NUMBA_TILE_EMULATE", blank(8), blank(8), 2, 8)


def test_an_empty_grid_and_empty_arrays_write_nothing():
    out = blank(8)
    launch(scale, integers(8), out, 2, 8, grid=(0,))
    launch(scale, out[:0], out[4:4], 2, 8)
    assert_same(out, blank(8))


@pytest.mark.parametrize("factor", [True, -(2**31), 0.1, np.float32(0.5), np.int64(-3)], ids=repr)
def test_scalar_arguments(factor):
    x, out = integers(8), blank(8)
    launch(scale, x, out, factor, 8)
    assert_same(out, x * float(factor))


@pytest.mark.parametrize(
    "wrap",
    [
        ByDLPack,
        pytest.param(lambda x: ByInterface(x.__cuda_array_interface__), marks=pytest.mark.gpu),
    ],
)
def test_foreign_arrays_keep_their_offset_and_strides(wrap):
    x, out = integers(64, dtype=torch.float16)[3::2], blank(31, dtype=torch.float16)
    launch(scale, wrap(x), wrap(out), 3, 32)
    assert_same(out, x * 3)


def test_the_cuda_array_interface_describes_an_array_as_a_tensor_does():
    x = torch.ones(64, dtype=torch.float64)[1::2]
    foreign = ByInterface(x.numpy().__array_interface__)
    assert scale.compile(foreign, foreign, 2, 32).ptx == scale.compile(x, x, 2, 32).ptx


def test_hints_by_target():
    hinted = scale.replace_hints(num_worker_warps=ct.ByTarget(sm_80=4, default=8), opt_level=1)
    x, out = integers(100), blank(100)
    threads = [hinted.compile(x, out, 2, 64, target=name).threads for name in ("sm_80", "sm_90")]
    assert threads == [128, 256]
    launch(hinted, x, out, 2, 64, grid=(2,))
    assert_same(out, x * 2)


@pytest.mark.parametrize(
    "hints, kind",
    [
        ({"speed": 1}, TypeError),
        ({"occupancy": "2"}, TypeError),
        ({"occupancy": 0}, ValueError),
        ({"num_ctas": ct.ByTarget(sm_100=3)}, ValueError),
    ],
)
def test_a_bad_hint_is_refused(hints, kind):
    with pytest.raises(kind, match=next(iter(hints))):
        ct.kernel(**hints)


def test_a_kernel_compiles_to_tile_ir_ptx_and_a_cubin():
    compiled = scale.compile(torch.ones(8), torch.ones(8), 2.0, 1024, target="sm_80")
    assert re.search(r"load\(x.*mul\(.*store\(out", compiled.tile_ir, re.DOTALL)
    assert ".target sm_80" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")


def test_only_aligned_arrays_get_accesses_of_16_bytes():
    @ct.kernel
    def gathered(x, out, factor, TILE: ct.Constant[int]):
        indices = ct.bid(0) * TILE + ct.arange(TILE, dtype=ct.int32)
        ct.scatter(out, indices, ct.gather(x, indices) * factor)

    x = torch.ones(4096, device=DEVICE)
    for kernel in (scale, gathered):
        for array, expected in [(x, {"ld", "st"}), (x[1:], set())]:
            ptx = kernel.compile(array, array, 2.0, 1024).ptx
            assert set(re.findall(r"(ld|st)\.global\S*\.(?:v4\.\w32|v2\.\w64)", ptx)) == expected


@pytest.mark.parametrize("function", [ct.sum, ct.cumsum])
def test_rows_that_fit_a_warp_are_combined_by_shuffles_alone(function):
    @ct.kernel
    def rows(x):
        tile = ct.load(x, (0, 0), (8, 128))
        ct.store(x, (0, 0), tile - function(tile, 1).reshape((8, -1)))

    compiled = rows.compile(blank(8, 128))
    assert "shfl.sync" in compiled.ptx
    assert compiled.shared_bytes == 0


@pytest.mark.parametrize("checked", [True, False])
def test_only_a_checked_gather_or_scatter_has_a_mask(checked):
    @ct.kernel
    def move(x, out):
        indices = ct.arange(128, dtype=ct.int32)
        ct.scatter(out, indices, ct.gather(x, indices, check_bounds=checked), check_bounds=checked)

    compiled = move.compile(blank(128), blank(128))
    for name in ("gather", "scatter"):
        (line,) = re.findall(rf"\b{name}\(.*", compiled.tile_ir)
        assert ("mask=" in line) == checked
    assert ("setp" in compiled.ptx) == checked
