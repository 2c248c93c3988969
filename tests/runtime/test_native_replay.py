"""The generated launcher of a derived kernel must queue what Python would, or else decline."""

import ctypes
import struct
from types import SimpleNamespace

import pytest
import torch
from support import DEVICE

import numba_tile as ct
from numba_tile.arguments.dual_binding import DualArguments
from numba_tile.language.machine import setting
from numba_tile.primitives.tensor_map import TensorMap
from numba_tile.runtime import scratch
from numba_tile.runtime.executable import EmulatedExecutable, GpuExecutable
from numba_tile.runtime.native.driver_calls import DriverCalls
from numba_tile.runtime.native_replay import can_replay_natively, native_replay
from numba_tile.runtime.replays import PreparedLaunch
from numba_tile.runtime.switches import is_simulating

POINTER, INT, ZERO = ctypes.c_void_p, ctypes.c_int, ct.PaddingMode.ZERO
CONTEXT, STREAM, TEMPORARY = 0x1000, 77, 1 << 40


@ct.kernel
def iterates(x, w, out, steps, scale, seed, TILE: ct.Constant[int] = 8):
    state = ct.load(x, (ct.bid(0), 0), (1, TILE))
    for _ in range(steps):
        state = ct.sin(state * ct.load(w, (0,), (TILE,)))
    ct.store(out, (ct.bid(0), 0), (state * scale * (seed % 3)).astype(out.dtype))


@ct.kernel
def dense(a, b, out):
    i, j, acc = ct.bid(0), ct.bid(1), ct.zeros((64, 64), ct.float32)
    for k in range(ct.cdiv(a.shape[1], 64)):
        left = ct.load(a, (i, k), (64, 64), padding_mode=ZERO)
        acc = ct.mma(left, ct.load(b, (k, j), (64, 64), padding_mode=ZERO), acc)
    ct.store(out, (i, j), ct.tanh(acc).astype(out.dtype))


@ct.kernel
def squares(x, out):
    tile = ct.load(x, (ct.bid(0),), (8,))
    ct.store(out, (ct.bid(0),), tile * tile)


def dual(*shape, dtype=torch.float32, accumulate=False):
    array, gradient = (torch.randn(shape, dtype=dtype, device=DEVICE) / 4 for _ in range(2))
    return ct.Dual(array, gradient, accumulate=accumulate)


def for_iterates(dtype=torch.float32, scale=1.5, seed=1):
    arrays = (dual(*shape, dtype=dtype) for shape in ((5, 7), (7,), (5, 7)))
    return iterates, (5,), (*arrays, 3, scale, seed)


def for_dense():
    shapes = ((128, 64), (64, 192), (128, 192))
    return dense, (2, 3), tuple(dual(*shape, dtype=torch.float16) for shape in shapes)


def for_squares():
    return squares, (2,), tuple(dual(13, dtype=torch.complex64) for _ in range(2))


EXAMPLES = [for_iterates, lambda: for_iterates(torch.bfloat16), for_dense, for_squares]


def answering(value):
    def query(subject, result):
        result[0] = value
        return 0

    return query


class FakeDriver:
    """Keeps what is queued, in one form whether it comes from Python or from the launcher."""

    def __init__(self, monkeypatch, derive, kernel, grid, args):
        self.queued, self.status, self.derived = [], 0, derive(kernel)
        monkeypatch.setattr(EmulatedExecutable, "run", lambda *args: self.run(*args))
        monkeypatch.setattr(scratch.Scratch, "clear", lambda _, *args: self.queued.append(args))
        arguments = DualArguments(kernel._parameters, args)
        assert can_replay_natively(grid, args, arguments)
        replay = self.derived._replay_for(kernel, (*grid, 1, 1)[:3], arguments, None)
        self.executables = [s.executable for s in replay.steps if isinstance(s, PreparedLaunch)]
        for number, executable in enumerate(self.executables):
            monkeypatch.setattr(executable, "kernel", SimpleNamespace(function=number))
        pointers = ctypes.POINTER(POINTER)
        self.callbacks = [
            ctypes.CFUNCTYPE(INT, POINTER, pointers)(answering(CONTEXT)),
            ctypes.CFUNCTYPE(INT, POINTER, ctypes.POINTER(INT))(answering(0)),
            ctypes.CFUNCTYPE(INT, pointers, INT, INT, POINTER)(self.encode_tensor_map),
            ctypes.CFUNCTYPE(INT, ctypes.c_size_t, *[INT] * 7, POINTER, pointers)(self.launch),
            ctypes.CFUNCTYPE(INT, POINTER, ctypes.c_uint8, ctypes.c_size_t, POINTER)(self.clear),
        ]
        addresses = (ctypes.cast(each, POINTER).value for each in self.callbacks)
        calls = DriverCalls(*addresses, CONTEXT, lambda *_: (0,), self.raise_error)
        self.launcher = native_replay(replay, calls, None, grid, args, arguments)

    def run(self, executable, grid, values, arguments):
        """A tensor map is represented by its address."""
        numbers = [each.address if isinstance(each, TensorMap) else each for each in values]
        self.queued.append(
            (executable, grid, list(map(struct.pack, codes_of(executable), numbers)))
        )

    def launch(self, function, *rest):
        *sizes, stream, pointers = rest
        executable = self.executables[function]
        widths = (struct.calcsize(code) for code in codes_of(executable))
        values = [ctypes.string_at(pointers[i], width) for i, width in enumerate(widths)]
        self.queued.append((executable, tuple(sizes[:3]), values) if stream == STREAM else None)
        return self.status

    def clear(self, address, byte, size, stream):
        self.queued.append((address, size) if (byte, stream) == (0, STREAM) else None)
        return self.status

    def encode_tensor_map(self, result, kind, rank, address):
        result[0] = address
        return 0

    def raise_error(self, status):
        raise ct.TileError(f"status {status}")

    def natively(self, grid, args):
        """None if the launcher declines."""
        self.queued = []
        with setting(scratch.allocator, lambda size: (None, TEMPORARY)):
            launched = self.launcher(STREAM, grid, args)
        assert launched or not self.queued
        return self.queued if launched else None

    def from_python(self, grid, args):
        self.queued = []
        with setting(scratch.allocator, lambda size: (None, TEMPORARY)):
            ct.launch(STREAM, grid, self.derived, args)
        return self.queued


def codes_of(executable):
    return [{"map": "Q", "f4x": "f"}.get(code, code) for code in GpuExecutable._formats(executable)]


@pytest.fixture
def fake(monkeypatch):
    if DEVICE != "cpu" or is_simulating():
        pytest.skip("The fake driver stands in for the emulator")
    return lambda *example, derive=ct.vjp: FakeDriver(monkeypatch, derive, *example)


@pytest.mark.parametrize("derive", [ct.vjp, ct.jvp])
@pytest.mark.parametrize("example", EXAMPLES)
def test_it_queues_what_python_would(fake, example, derive):
    driver, (_, grid, args) = fake(*example(), derive=derive), example()
    expected = driver.from_python(grid, args)
    tensors = [x for arg in args if isinstance(arg, ct.Dual) for x in (arg.array, arg.gradient)]
    written = [tensor._version for tensor in tensors]
    assert expected and driver.natively(grid, args) == expected
    assert [x._version > before for x, before in zip(tensors, written)] == list(map(bool, written))


def test_numbers_that_the_plan_does_not_depend_on_may_differ(fake):
    driver, (_, grid, args) = fake(*for_iterates()), for_iterates(scale=-0.1, seed=-9)
    assert driver.natively(grid, args) == driver.from_python(grid, args)


@pytest.mark.parametrize(
    "position, make",
    [
        (0, lambda args: dual(4, 7)),
        (0, lambda args: dual(5, 7, dtype=torch.float64)),
        (0, lambda args: dual(5, 7, accumulate=True)),
        (0, lambda args: args[0].array),
        (0, lambda args: ct.Dual(args[0].array._neg_view(), args[0].gradient, accumulate=False)),
        (0, lambda args: ct.Dual(args[0].array, torch.zeros(7, 5).T, accumulate=False)),
        (0, lambda args: ct.Dual(args[0].array, torch.zeros(36)[1:].view(5, 7), accumulate=False)),
        (0, lambda args: ct.Dual(args[0].array, args[2].gradient, accumulate=False)),
        (0, lambda args: ct.Dual(args[0].array, None, accumulate=False)),
        (3, lambda args: 4),  # It chose the length of a tape.
        (4, lambda args: 2),
        (5, lambda args: 2**31),
    ],
)
def test_it_declines_other_arguments(fake, position, make):
    driver, (_, grid, args) = fake(*for_iterates()), for_iterates()
    assert driver.natively(grid, (*args[:position], make(args), *args[position + 1 :])) is None


@pytest.mark.parametrize("grid", [(4,), (5, 2), [5], (5.0,)])
def test_it_declines_other_grids(fake, grid):
    assert fake(*for_iterates()).natively(grid, for_iterates()[2]) is None


def test_arrays_that_overlapped_must_keep_their_distance(fake):
    def args_with(distance):
        room, (x, w, *rest) = torch.zeros(64), for_iterates()[2]
        x = ct.Dual(x.array, room[:35].view(5, 7))
        return x, ct.Dual(w.array, room[distance : distance + 7]), *rest

    driver = fake(iterates, (5,), args_with(4))
    accepted = [
        distance for distance in (0, 4, 8, 40) if driver.natively((5,), args_with(distance))
    ]
    assert accepted == [4]


def test_a_failed_step_is_raised_and_not_tried_again(fake):
    driver = fake(*for_iterates())
    driver.status = 700
    with pytest.raises(ct.TileError, match="status 700"):
        driver.natively(*for_iterates()[1:])
    assert len(driver.queued) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("example", EXAMPLES)
def test_repeated_launches_stay_right(example):
    for _ in range(16):
        kernel, grid, args = example()
        duals = [arg for arg in args if isinstance(arg, ct.Dual)]
        ct.launch(None, grid, kernel, (*(each.array for each in duals), *args[len(duals) :]))
        ct.launch(None, list(grid), ct.vjp(kernel), args)  # Only Python takes a list for a grid.
        expected = [each.gradient.clone() for each in duals[:-1]]
        found = [each.gradient.fill_(77) for each in duals[:-1]]
        ct.launch(None, grid, ct.vjp(kernel), args)
        torch.testing.assert_close(found, expected)
    launchers = ct.vjp(kernel)._native_replays.get(kernel, ())
    assert DEVICE == "cpu" or any(launcher(0, grid, args) for launcher in launchers)
