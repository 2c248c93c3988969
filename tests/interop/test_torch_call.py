"""`numba_tile.torch.call`: a launch that PyTorch can differentiate, compile and capture."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from support import DEVICE, ON_CPU, assert_same, integers
from torch.autograd import forward_ad

import numba_tile as ct
from numba_tile.interop import torch_tasks
from numba_tile.torch import OutputPlaceholder, call

BACKEND = "aot_eager" if ON_CPU else "inductor"
ZERO = ct.PaddingMode.ZERO


def load(array, size=16):
    return ct.load(array, (ct.bid(0),), (size,), padding_mode=ZERO)


@ct.kernel
def multiply(x, y, out, factor=1):
    ct.store(out, (ct.bid(0),), load(x) * load(y) * factor)


def like(x):
    return OutputPlaceholder(x.shape, x.dtype)


def times(x, y, *factor):
    return call((ct.cdiv(x.shape[0], 16),), multiply, (x, y, like(x), *factor))


def leaves(count, size=20, dtype=torch.float32):
    return [integers(size, dtype=dtype).requires_grad_() for _ in range(count)]


@pytest.fixture
def dirty_memory():
    """In this mode, PyTorch fills each new tensor with NaN."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def compiled():
    torch.compiler.reset()
    return lambda function, **options: torch.compile(
        function, fullgraph=True, **{"backend": BACKEND, **options}
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradcheck(dtype):
    inputs = [torch.randn(3, dtype=dtype, device=DEVICE, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(
        lambda x, y: times(x, y, 0.5),
        inputs,
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
    )


def test_lazily_conjugated_tensors():
    x, y, v = (integers(20) + 1j * integers(20) for _ in range(3))
    (gradient,) = torch.autograd.grad(times(x.requires_grad_(), y.conj()), x, v.conj())
    assert_same(gradient, v.conj() * y)


def test_the_transforms_of_torch_func():
    x, y, v = (integers(20) for _ in range(3))
    assert_same(torch.func.grad(lambda x: times(x, y).sum())(x), y)
    assert_same(torch.func.vjp(times, x, y)[1](v)[1], x * v)
    assert_same(torch.func.jvp(lambda x: times(x, x), (x,), (v,))[1], 2 * x * v)
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert_same(jacobian(times)(x, y), torch.diag(y))
    rows = integers(20, 3)
    assert_same(torch.vmap(times, (1, None))(rows, y), rows.T * y)
    assert_same(torch.vmap(torch.func.grad(lambda x: times(x, x).sum()), 1)(rows), 2 * rows.T)
    assert torch.vmap(times, (1, None))(rows[:, :0], y).shape == (0, *y.shape)


def test_dual_tensors():
    (x, y), v = leaves(2), integers(20)
    with forward_ad.dual_level():
        out, tangent = forward_ad.unpack_dual(times(forward_ad.make_dual(x, v), y))
    assert_same(out, x * y)
    assert_same(tangent, v * y)


def double_backward(f, x):
    (gradient,) = torch.autograd.grad(f(x.requires_grad_()), x, create_graph=True)
    return torch.autograd.grad(gradient.sum() + x.sum(), x)


def dual_through_backward(f, x):
    with forward_ad.dual_level():
        return torch.autograd.grad(f(forward_ad.make_dual(x.requires_grad_(), x.detach())), x)


def backward_through_dual(f, x):
    with forward_ad.dual_level():
        out = f(forward_ad.make_dual(x.requires_grad_(), torch.ones_like(x)))
        (forward_ad.unpack_dual(out).tangent + x.sum()).backward()


def along_ones(f):
    return lambda x: torch.func.jvp(f, (x,), (torch.ones_like(x),))[1]


@pytest.mark.parametrize(
    "second",
    [
        double_backward,
        dual_through_backward,
        backward_through_dual,
        lambda f, x: along_ones(along_ones(f))(x),
        lambda f, x: along_ones(torch.func.grad(f))(x),
        lambda f, x: torch.func.grad(along_ones(f))(x),
        lambda f, x: torch.func.jacrev(torch.func.grad(f))(x),
        lambda f, x: torch.func.hessian(f)(x),
        torch.autograd.functional.hessian,
    ],
)
def test_a_second_derivative_is_refused(second):
    with pytest.raises(ct.TileUnsupportedFeatureError, match="no second derivatives"):
        second(lambda x: times(x, x).sum(), integers(20))


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Scaled:
    array: torch.Tensor
    factor: float


@ct.kernel
def mix(pair, arrays, scaled, outputs, nothing, DTYPE: ct.Constant, MODE: ct.Constant, flag):
    total = ct.load(pair.first, (0,), (16,), padding_mode=MODE) * pair.second
    for i in range(len(arrays)):
        total += load(arrays[i])
    if nothing is None and flag:
        total += load(scaled.array) * scaled.factor
    ct.store(outputs[0], (0,), total.astype(DTYPE))
    ct.store(outputs[1], (0,), total)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_every_kind_of_argument(is_compiled, compiled):
    def run(a, b, c):
        outputs = OutputPlaceholder((12,), torch.int32), like(a)
        args = Pair(a, 3), [b, a], Scaled(c, 2.0), outputs, None, ct.int32, ZERO, True
        return call((1,), mix, args)

    a, b, c = leaves(3, 12)
    whole, total = (compiled(run) if is_compiled else run)(a, b, c)
    assert_same(total, 4 * a + b + 2 * c)
    assert_same(whole, total)
    assert not whole.requires_grad
    weights = integers(12)
    for gradient, factor in zip(torch.autograd.grad(total, (a, b, c), weights), (4, 1, 2)):
        assert_same(gradient, factor * weights)


def test_more_tensors_than_an_operator_has_parameters():
    @ct.kernel
    def add_all(arrays, out):
        total = ct.zeros((16,), ct.float32)
        for i in range(len(arrays)):
            total += load(arrays[i]) * i
        ct.store(out, (0,), total)

    arrays = leaves(70, 4)
    call((1,), add_all, (arrays, like(arrays[0]))).sum().backward()
    assert_same(torch.stack([x.grad[0] for x in arrays]), torch.arange(70))


def test_no_inputs_and_unusual_numbers():
    @ct.kernel
    def fill(out, seed: ct.Constant[int], z, n):
        ct.store(out, (0,), ct.full((4,), seed % 10 + n, ct.float32) * z)

    out = call((np.int64(1),), fill, (OutputPlaceholder((4,), torch.cfloat), 2**63, 2j, np.int8(1)))
    assert_same(out, [18j] * 4)


@ct.kernel
def spread(x, stored, added, untouched):
    ct.store(stored, (ct.bid(0),), 2 * load(x))
    ct.atomic_add(added, ct.arange(16, dtype=ct.int32) % 2, load(x))


def test_what_the_kernel_leaves_is_zero(dirty_memory):
    def run(x):
        return call((1,), spread, (x, like(x), OutputPlaceholder((3,), x.dtype), like(x)))

    def expected(x):
        added = torch.stack([x[:16:2].sum(), x[1:16:2].sum(), 0 * x[0]])
        return torch.cat([2 * x[:16], 0 * x[16:]]), added, 0 * x

    x, v, weights = integers(20), integers(20), (integers(20), integers(3), integers(20))
    for transform in (
        lambda f: torch.func.jvp(f, (x,), (v,)),
        lambda f: torch.func.vjp(f, x)[1](weights),
        lambda f: torch.func.grad(lambda x: f(x)[2].sum())(x),
    ):
        torch.testing.assert_close(transform(run), transform(expected), rtol=0, atol=0)


def test_an_output_is_cleared_only_if_the_launch_does_not_fill_it(monkeypatch, dirty_memory):
    cleared, zero = [], torch.Tensor.zero_
    monkeypatch.setattr(torch.Tensor, "zero_", lambda x: cleared.append(len(x)) or zero(x))
    x = integers(40)
    for blocks, size in [(3, 40), (2, 32), (2, 33), (0, 5), (0, 0)]:
        out = call((blocks,), multiply, (x, x, OutputPlaceholder((size,), x.dtype)))
        assert_same(out, (x * x * (torch.arange(40, device=DEVICE) < 16 * blocks))[:size])
    assert cleared == [33, 5]


def test_a_shared_16_bit_gradient_is_summed_in_memory_from_pytorch(monkeypatch):
    @ct.kernel
    def weigh(x, weights, out):
        ct.store(out, (ct.bid(0),), load(x) * ct.load(weights, (0,), (16,)))

    x = torch.ones(16 * 9, dtype=torch.bfloat16, device=DEVICE)
    x[:16] = 256  # In bfloat16, 256 + 1 is 256.
    (weights,) = leaves(1, 16, torch.bfloat16)
    out, dtypes, empty = call((9,), weigh, (x, weights, like(x))), [], torch.empty
    monkeypatch.setattr(torch, "empty", lambda *a, **k: dtypes.append(k["dtype"]) or empty(*a, **k))
    out.sum().backward()
    assert_same(weights.grad, [264] * 16)
    assert torch.uint8 in dtypes


def test_raw_memory_with_gaps():
    @ct.kernel
    def double(x, out):
        offsets = ct.arange(8, dtype=ct.int32) * x.strides[0]
        ct.store(out, (0,), 2 * x.get_raw_memory().load_offset(offsets))

    def run(x):
        return call((1,), double, (x, like(x)))

    x, v = integers(16)[::2], integers(8)
    assert_same(torch.func.vjp(run, x)[1](v)[0], 2 * v)
    assert_same(torch.func.jacfwd(run)(x), 2 * torch.eye(8))


def test_a_changed_output_is_noticed():
    out = times(*leaves(2))
    out += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@ct.kernel
def square_each(inputs, outputs):
    ct.store(outputs[ct.bid(0)], (0,), ct.load(inputs[ct.bid(0)], (0,), (8,)) ** 2)


@pytest.mark.parametrize("size", [5, 0])
def test_a_list_of_which_only_part_has_derivatives(size):
    def squares(*items):
        return call((2,), square_each, (list(items), list(map(like, items))))

    x, frozen = leaves(1, 6)[0], integers(size)
    squares(x, frozen)[0].sum().backward()
    assert_same(x.grad, 2 * x)
    _, (first, second) = torch.func.jvp(lambda x: squares(x, frozen), (x,), (x,))
    assert_same(first, 2 * x * x)
    assert_same(second, 0 * frozen)


def test_a_branch_may_choose_between_a_parameter_and_a_frozen_tensor():
    @ct.kernel
    def join(first, second, out):
        ct.store(out, (ct.bid(0),), ct.load(second if ct.bid(0) else first, (0,), (4,)) * 3)

    (x,) = leaves(1, 4)
    call((2,), join, (integers(4), x, OutputPlaceholder((8,), x.dtype))).sum().backward()
    assert_same(x.grad, torch.full((4,), 3))


def test_two_stores_to_an_output_of_rank_zero():
    @ct.kernel
    def twice(x, out):
        ct.store(out, (), 0.0)
        ct.store(out, (), ct.load(x, (), ()) * 2)

    x = torch.tensor(1.5, device=DEVICE)
    assert call((1,), twice, (x, like(x))).item() == 3


def test_a_sparse_gradient():
    x, y = leaves(2)
    times(x, y).gather(0, torch.tensor([3, 3], device=DEVICE), sparse_grad=True).sum().backward()
    assert_same(x.grad, 2 * y * (torch.arange(20, device=DEVICE) == 3))


def test_an_exported_program_runs_but_refuses_a_backward_pass():
    class Model(torch.nn.Module):
        def forward(self, x, y):
            return times(x, y) + x

    x, y = leaves(2)
    out = torch.export.export(Model(), (x, y)).module()(x, y)
    assert_same(out, x * y + x)
    with pytest.raises(ct.TileUnsupportedFeatureError, match="exported program"):
        out.sum().backward()


def test_one_compiled_graph_serves_every_size(compiled):
    run = compiled(lambda x, y, n: times(x + 1, y, n + x.shape[0]).sum(), dynamic=True)
    for size, n, stance in [(20, 3, "default"), (50, 7, "fail_on_recompile")]:
        x, y = leaves(2, size)
        with torch.compiler.set_stance(stance):
            loss = run(x, y, n)
        loss.backward()
        assert_same(loss, ((x + 1) * y).sum() * (n + size))
        assert_same(x.grad, y * (n + size))
        assert_same(y.grad, (x + 1) * (n + size))


def test_a_float_that_changes_under_compile(compiled):
    run, (x, y) = compiled(times), leaves(2)
    for factor in (0.5, 1.5, 2.5):
        assert_same(torch.autograd.grad(run(x, y, factor).sum(), x)[0], y * factor)


def test_torch_func_inside_compile(compiled):
    x = integers(20)
    assert_same(compiled(along_ones(lambda x: times(x, x)))(x), 2 * x)
    assert_same(compiled(torch.func.grad(lambda x: times(x, x).sum()))(x), 2 * x)


def scaler(factor):
    @ct.kernel
    def scale(x, out):
        ct.store(out, (0,), load(x) * factor)

    return scale


def test_kernels_from_one_definition_stay_apart_under_compile(compiled):
    run, x = compiled(lambda kernel, x: call((1,), kernel, (x, like(x)))), integers(16)
    for factor in (2, 3):
        assert_same(run(scaler(factor), x), factor * x)


def test_functions_from_one_definition_stay_apart_under_compile(compiled):
    @ct.kernel
    def apply(x, out, function: ct.Constant):
        ct.store(out, (0,), function(load(x)))

    def multiplier(factor):
        return lambda tile: tile * factor

    run, x = compiled(lambda f, x: call((1,), apply, (x, like(x), f))), integers(16)
    for factor in (2, 3):
        assert_same(run(multiplier(factor), x), factor * x)
    assert_same(compiled(lambda x: call((1,), apply, (x, like(x), lambda tile: -tile)))(x), -x)


def test_a_graph_on_disk_runs_the_edited_kernel(compiled, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    (counts := torch._dynamo.utils.counters).clear()
    for factor in (2, 3):
        # This much of a new process is enough for the edited kernel to get the old one's name.
        monkeypatch.setattr(torch_tasks, "_times_named", collections.Counter())
        torch.compiler.reset()
        kernel, (x,), v = scaler(factor), leaves(1, 16), integers(16)
        out = compiled(lambda x: call((1,), kernel, (x, like(x))), backend="inductor")(x)
        assert_same(out, factor * x)
        assert_same(torch.autograd.grad(out, x, v)[0], factor * v)
    assert counts["inductor"]["fxgraph_cache_hit"] > 0, counts


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_tuned_kernel(is_compiled, compiled, dirty_memory):
    @ct.autotune(TILE=(16, 32))
    @ct.kernel
    def square(x, TILE: ct.Constant[int], out):
        ct.store(out, (ct.bid(0),), load(x, TILE) * load(x, TILE))

    def run(x):
        return call(lambda config: (ct.cdiv(x.shape[0], config["TILE"]),), square, (x, like(x)))

    (x,) = leaves(1, 70)
    out = (compiled(run, dynamic=True) if is_compiled else run)(x)
    assert_same(out, x * x)
    assert_same(torch.autograd.grad(out.sum(), x)[0], 2 * x)
    assert len(square.results) == 1


def test_misuse():
    x = integers(16)
    before = x.clone()
    for grid, kernel, args, error, message in [
        ((1,), multiply, (x, like(x), x), ct.TileValueError, "writes to `out`, which is an input"),
        ((1,), multiply, (x, x, x), ct.TileValueError, "needs an OutputPlaceholder"),
        ((1,), multiply, (x, np.ones(16), like(x)), ct.TileTypeError, "must be PyTorch's"),
        (
            (1,),
            multiply,
            (x, x, OutputPlaceholder(16, x.dtype)),
            ct.TileTypeError,
            "tuple of sizes",
        ),
        ((1,), multiply, (x, like(x)), ct.TileTypeError, "expects 4 arguments"),
        ((1,), multiply, x, ct.TileTypeError, "must be a tuple"),
        ((1,), times, (x, like(x)), ct.TileTypeError, "under @ct.kernel"),
        (1, multiply, (x, x, like(x)), ct.TileTypeError, "grid must be a tuple"),
        ((-1,), multiply, (x, x, like(x)), ct.TileValueError, "must not be negative"),
    ]:
        with pytest.raises(error, match=message):
            call(grid, kernel, args)
    assert_same(x, before)


@pytest.mark.gpu
def test_forward_and_backward_in_a_cuda_graph():
    def run():
        out = times(x, y)
        return out.detach(), torch.autograd.grad(out.sum(), x)[0]

    x, y = leaves(2)
    (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        out, gradient = run()
    for _ in range(2):
        y.detach().copy_(integers(20))
        graph.replay()
        assert_same(out, x * y)
        assert_same(gradient, y)


@pytest.mark.gpu
def test_in_the_cuda_graphs_of_compile(compiled):
    run = compiled(lambda x, y: times(x, y).sum(), mode="reduce-overhead")
    for _ in range(4):
        x, y = leaves(2)
        run(x, y).backward()
        assert_same(x.grad, y)
        assert_same(y.grad, x)
