"""The generated launcher must do what Python would, or else decline."""

import ctypes
import itertools
import struct
import sys
from types import SimpleNamespace

import pytest
import torch
from support import DEVICE, launch

import numba_tile as ct
from numba_tile.arguments.binding import Arguments
from numba_tile.language.core.base import TileSpec
from numba_tile.passes.operations import TensorMapSpec
from numba_tile.runtime.native.arguments import can_launch_natively
from numba_tile.runtime.native.driver_calls import DriverCalls
from numba_tile.runtime.native_launch import native_launcher

CONTEXT, FUNCTION = 0x1000, 0x2000
POINTER, INT = ctypes.c_void_p, ctypes.c_int


@ct.kernel
def scale(x, out, factor, shift, negate, TILE: ct.Constant[int]):
    tile = ct.load(x, (ct.bid(0), 0), (1, TILE)) * factor + shift
    ct.store(out, (ct.bid(0), 0), -tile if negate else tile)


class FakeDriver:
    """Stands in for the CUDA driver, and keeps what it was asked to launch."""

    def __init__(self, args, factor=ct.float32, tensor_maps=()):
        self.launches, self.context, self.status = [], CONTEXT, 0
        self.capturing, arguments = 0, Arguments(scale._parameters, args)
        assert can_launch_natively(args, arguments.signature)
        self.callbacks = [
            ctypes.CFUNCTYPE(INT, POINTER, ctypes.POINTER(POINTER))(self.get_context_id),
            ctypes.CFUNCTYPE(INT, POINTER, ctypes.POINTER(INT))(self.is_capturing),
            ctypes.CFUNCTYPE(INT, POINTER)(self.encode_tensor_map),
            ctypes.CFUNCTYPE(INT, POINTER, *[INT] * 7, POINTER, ctypes.POINTER(POINTER), POINTER)(
                self.record
            ),
        ]
        *questions, encode, record = (ctypes.cast(each, POINTER).value for each in self.callbacks)
        plan = SimpleNamespace(persistent=False, split=1, threads=128, shared_bytes=16)
        scalars = [SimpleNamespace(spec=TileSpec(each)) for each in (factor, ct.int32, ct.bool_)]
        self.codes = "Qqqqq" * 2 + ("fq?" if factor is ct.float32 else "dq?")
        self.codes = [*self.codes, *["128s"] * len(tensor_maps)]
        calls = DriverCalls(*questions, encode, record, 0, CONTEXT, lambda *_: (0,), None, True)
        executable = SimpleNamespace(
            plan=plan, tensor_maps=tensor_maps, parameters=scalars, written={1: "out"}
        )
        executable.kernel = SimpleNamespace(function=FUNCTION)
        self.launch = native_launcher(executable, calls, [2**31 - 1], args, arguments)

    def is_capturing(self, stream, result):
        result[0] = self.capturing
        return 0

    def get_context_id(self, context, result):
        result[0] = self.context
        return 0

    def encode_tensor_map(self, result):
        ctypes.memset(result, 0xFF, 128)
        return 0

    def record(self, function, *rest):
        *sizes, stream, pointers, _ = rest
        values = [
            struct.unpack(code, ctypes.string_at(pointers[i], struct.calcsize(code)))[0]
            for i, code in enumerate(self.codes)
        ]
        self.launches.append((function, sizes, stream, values))
        return self.status


def example():
    return (torch.zeros(4, 64), torch.zeros(4, 64), 0.5, 3, True, 64)


def test_it_passes_what_python_would():
    driver = FakeDriver(example())
    args = (torch.zeros(9, 128)[2:, 4:], torch.zeros(7, 8), -2.25, -7, False, 64)
    assert driver.launch(77, (5,), args)
    expected = Arguments(scale._parameters, args).values
    assert driver.launches == [(FUNCTION, [5, 1, 1, 128, 1, 1, 16], 77, expected)]


@pytest.mark.parametrize("rows, bit", [(511, 0), (512, 1)])
def test_an_old_driver_s_faulty_bit_is_cleared_for_arrays_under_128_kib(rows, bit):
    spec = TensorMapSpec(0, (1, 0), (64, 1), 0, element_type="", windowed=())
    driver = FakeDriver(example(), tensor_maps=[(0, spec)])
    assert driver.launch(0, (1,), (torch.zeros(rows, 64), *example()[1:]))
    tensor_map = driver.launches[0][-1][-1]
    assert int.from_bytes(tensor_map, "little") >> 84 & 0b111 == 0b101 | bit << 1


def test_a_float_that_meets_float64_is_passed_whole():
    driver, (x, out, _, *rest) = FakeDriver(example(), ct.float64), example()
    assert driver.launch(0, (1,), (x, out, 0.1, *rest))
    assert driver.launches[0][-1][-3:] == [0.1, 3, True]


def views():
    room = torch.zeros(4096)
    sizes, strides = (0, 1, 3, 8), (0, 1, 2, 8)
    for offset, *shape, outer, inner in itertools.product((0, 1), sizes, sizes, strides, strides):
        yield room.as_strided(shape, (outer, inner), offset)


@pytest.mark.parametrize("first", [torch.zeros(4, 64), torch.zeros(5, 7)[1:], torch.zeros(8, 1)])
def test_it_accepts_only_arrays_that_choose_the_same_variant(first):
    args = (first, *example()[1:])
    driver, signature = FakeDriver(args), Arguments(scale._parameters, args).signature
    accepted = [view for view in (first, *views()) if driver.launch(0, (1,), (view, *args[1:]))]
    assert accepted
    for view in accepted:
        assert Arguments(scale._parameters, (view, *args[1:])).signature == signature


@pytest.mark.parametrize(
    "position, value",
    [
        (0, torch.zeros(4, 64, dtype=torch.int32)),
        (0, torch.zeros(256)),
        (0, torch.zeros(4, 64).numpy()),
        (0, torch.zeros(4, 64).to_sparse()),
        (0, torch.zeros(4, 64, device="meta")),
        (0, None),
        (2, 1),
        (3, 2**31),
        (3, 2**70),
        (3, True),
        (4, 1),
        (5, 32),
        (5, 64.0),
    ],
)
def test_it_declines_other_arguments(position, value):
    args, driver = list(example()), FakeDriver(example())
    args[position] = value
    assert not driver.launch(0, (1,), tuple(args))
    assert not driver.launches


def test_it_declines_a_view_that_is_lazily_negated():
    numbers, rest = torch.zeros(4, dtype=torch.complex64), example()[1:]
    plain, negated = numbers.imag[:, None], numbers.conj().imag[:, None]
    driver = FakeDriver((plain, *rest))
    assert driver.launch(0, (1,), (plain, *rest))
    assert not driver.launch(0, (1,), (negated, *rest))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_it_passes_a_complex_tensor_as_floats_unless_it_is_lazily_conjugated(dtype):
    room, rest = torch.zeros(16, 16, dtype=dtype), example()[1:]
    driver = FakeDriver((room[:4, :8], *rest))
    signature = Arguments(scale._parameters, (room[:4, :8], *rest)).signature
    for view in (room[2:, 4:], room[:, :7], room[:, 1:9], room.T, room[::2], room[:, ::2]):
        arguments = Arguments(scale._parameters, (view, *rest))
        assert driver.launch(0, (1,), (view, *rest)) == (arguments.signature == signature)
        assert arguments.signature != signature or driver.launches[-1][-1] == arguments.values
    assert not driver.launch(0, (1,), (room.conj(), *rest))


def test_it_declines_an_output_that_overlaps_unless_the_example_s_did():
    room, rest = torch.zeros(12, 64), example()[2:]
    apart, in_place = FakeDriver(example()), FakeDriver((room[:4], room[:4], *rest))
    for first in range(9):
        args = (room[first : first + 4], room[4:8], *rest)
        assert apart.launch(0, (1,), args) == (first in (0, 8))
        assert in_place.launch(0, (1,), args)


def test_it_bumps_the_version_of_what_is_written():
    driver, args = FakeDriver(example()), example()
    references = sys.getrefcount(args[1])
    assert driver.launch(0, (1,), args)
    assert (args[0]._version, args[1]._version) == (0, 1)
    references -= sys.getrefcount(args[1])
    assert references == 0
    with torch.inference_mode():
        args = example()
    assert driver.launch(0, (1,), args)


def test_it_declines_a_tensor_whose_memory_was_freed():
    args = example()
    args[0].untyped_storage().resize_(0)
    assert not FakeDriver(example()).launch(0, (1,), args)


@pytest.mark.parametrize("grid", [(0,), (-1,), (2**31,), (1, 1), [1], 1, (1.0,)])
def test_it_declines_other_grids(grid):
    assert not FakeDriver(example()).launch(0, grid, example())


def test_it_declines_in_other_surroundings(monkeypatch):
    driver = FakeDriver(example())
    assert not driver.launch(0, (1,), example()[:-1])
    driver.context = CONTEXT + 1
    assert not driver.launch(0, (1,), example())
    driver.context, driver.status = CONTEXT, 1
    assert not driver.launch(0, (1,), example())
    driver.status, driver.capturing = 0, 1
    assert not driver.launch(0, (1,), example())
    driver.capturing = 0
    monkeypatch.setenv("NUMBA_TILE_ARCH", "sm_86")
    assert not driver.launch(0, (1,), example())


@ct.kernel
def matmul(a, b, out):
    i, j, acc = ct.bid(0), ct.bid(1), ct.zeros((64, 64), ct.float32)
    for k in range(ct.cdiv(a.shape[1], 32)):
        left = ct.load(a, (i, k), (64, 32), padding_mode=ct.PaddingMode.ZERO)
        acc = ct.mma(left, ct.load(b, (k, j), (32, 64), padding_mode=ct.PaddingMode.ZERO), acc)
    ct.store(out, (i, j), acc)


@pytest.mark.gpu
def test_repeated_launches_stay_right():
    for rows in range(2, 1500, 47):
        x, out = torch.randint(9, (2, rows, 64), device=DEVICE).float()
        launch(scale, x, out, 0.5, rows, rows % 2 == 0, 64, grid=(rows,))
        assert torch.equal(out, (x * 0.5 + rows) * (1 if rows % 2 else -1))
        b = torch.randint(9, (64, rows // 8 * 8 + 8), device=DEVICE).half()
        product = torch.empty(rows, b.shape[1], device=DEVICE)
        launch(matmul, x.half(), b, product, grid=(ct.cdiv(rows, 64), ct.cdiv(b.shape[1], 64)))
        assert torch.equal(product, x @ b.float())
    assert DEVICE == "cpu" or (scale._native_launchers and matmul._native_launchers)
