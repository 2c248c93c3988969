"""Functions that launch kernels, as PyTorch operators."""

import collections
import re
from pathlib import Path

import pytest
import torch
from support import DEVICE, ON_CPU, assert_same, integers, load_module
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import numba_tile as ct
from numba_tile.torch import custom_op

BACKEND = "aot_eager" if ON_CPU else "inductor"


@ct.kernel
def multiply(x, y, out, factor):
    i = ct.bid(0)
    ct.store(out, (i,), ct.load(x, (i,), (64,)) * ct.load(y, (i,), (64,)) * factor)


def product(x: Tensor, y: Tensor, factor: float = 1.0) -> Tensor:
    out = torch.empty_like(x)
    ct.launch(None, (ct.cdiv(x.shape[0], 64),), multiply, (x, y, out, factor))
    return out


times = custom_op(product)


@times.backward
def times_backward(grad_out: Tensor, factor: float, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return product(y, grad_out, factor), product(x, grad_out, factor)


@custom_op(mutates_args=("out",))
def square_into(x: "Tensor", out: "Tensor") -> None:
    multiply[ct.cdiv(x.shape[0], 64)](x, x, out, 1.0)


@custom_op(outputs=("out", "square"))
def cube(x: Tensor, unused: Tensor | None = None, *, factor: float = 1.0) -> tuple[Tensor, Tensor]:
    square = product(x, x, factor)
    return product(square, x), square


@cube.backward
def cube_backward(grad_out: Tensor, square: Tensor) -> Tensor:
    return product(square, grad_out, 3.0)


def leaves(count, size=100):
    return [integers(size).requires_grad_() for _ in range(count)]


def test_opcheck():
    torch.library.opcheck(times, (*leaves(2), 3.0))
    torch.library.opcheck(cube, tuple(leaves(1)), {"factor": 2.0})
    torch.library.opcheck(square_into, (integers(100), integers(100)))


def test_opcheck_finds_a_write_that_was_not_declared():
    @custom_op
    def clobber(x: Tensor) -> Tensor:
        ct.launch(None, (1,), multiply, (x.clone(), x.clone(), x, 5.0))
        return x.clone()

    with pytest.raises(Exception, match="not defined as mutable"):
        torch.library.opcheck(clobber, (integers(64),), test_utils="test_schema")


def test_one_compiled_graph_serves_every_size():
    compiled = torch.compile(
        lambda x, y: times(x + 1, y).sum(), fullgraph=True, dynamic=True, backend=BACKEND
    )
    for size, stance in [(100, "default"), (300, "fail_on_recompile")]:
        x, y = leaves(2, size)
        with torch.compiler.set_stance(stance):
            loss = compiled(x, y)
        loss.backward()
        assert_same(loss, ((x + 1) * y).sum())
        assert_same(x.grad, y)
        assert_same(y.grad, x + 1)


def test_a_write_under_compile():
    @torch.compile(fullgraph=True, backend=BACKEND)
    def run(x, out):
        before = out + 1
        square_into(x, out)
        return before + out

    x, out = integers(100), torch.ones(100, device=DEVICE)
    assert_same(run(x, out), x * x + 2)
    assert_same(out, x * x)


def test_only_what_the_backward_names_is_saved_or_differentiable():
    (x,) = leaves(1)
    out, square = cube(x, factor=2.0)
    assert not square.requires_grad
    assert [saved.data_ptr() for saved in out.grad_fn.saved_tensors] == [square.data_ptr()]
    out.sum().backward()
    assert_same(x.grad, 6 * x * x)


def test_a_gradient_for_only_one_of_two_results():
    @custom_op(outputs=("a", "b"))
    def both(x: Tensor) -> tuple[Tensor, Tensor]:
        return product(x, x), 3 * x

    @both.backward
    def both_backward(grad_a: Tensor, grad_b: Tensor, x: Tensor) -> Tensor:
        return product(x, grad_a, 2.0) + 3 * grad_b

    (x,) = leaves(1)
    assert_same(torch.autograd.grad(both(x)[0].sum(), x)[0], 2 * x)
    assert_same(torch.autograd.grad(both(x)[1].sum(), x)[0], torch.full((100,), 3))


def test_forward_mode_is_refused_where_it_would_give_zeros():
    x, y = integers(100), integers(100)
    for function in (
        lambda x: times(x, y),
        lambda x: getattr(torch.ops.numba_tile, times._name)(x, y),
        lambda x: square_into(x, out := torch.empty_like(x)) or out,
        lambda x: torch.func.jvp(lambda z: z * times(x, y), (y,), (y,))[1],
    ):
        with pytest.raises(ct.TileUnsupportedFeatureError, match="no derivative in forward mode"):
            torch.func.jvp(function, (x,), (y,))
    with forward_ad.dual_level(), pytest.raises(ct.TileUnsupportedFeatureError):
        times(forward_ad.make_dual(x, y), y)


def test_forward_mode_passes_an_operator_that_needs_no_tangent():
    @custom_op
    def signs(x: Tensor) -> Tensor:
        return product(x, torch.ones_like(x)).sign().int()

    class Square(torch.autograd.Function):
        forward = staticmethod(lambda x: times(x, x))
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_forward(*inputs))
        jvp = staticmethod(lambda ctx, tangent: times(*ctx.saved_tensors, tangent, 2.0))

    def run(x):
        return x * times(x.detach(), y) + x * signs(x) + Square.apply(x)

    x, y, v = (integers(100) for _ in range(3))
    assert_same(torch.func.jvp(run, (x,), (v,))[1], v * (x * y + x.sign() + 2 * x))


def test_a_tuned_kernel_is_not_tuned_while_tracing():
    @ct.autotune(TILE=(32, 64))
    @ct.kernel
    def negate(x, out, TILE: ct.Constant[int]):
        ct.store(out, (ct.bid(0),), -ct.load(x, (ct.bid(0),), (TILE,)))

    @custom_op
    def negated(x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        ct.launch(None, lambda config: (ct.cdiv(len(x), config["TILE"]),), negate, (x, out))
        return out

    assert negated(torch.empty(100, device="meta")).shape == (100,)
    assert not negate.results
    x = integers(100)
    assert_same(torch.compile(negated, fullgraph=True, backend=BACKEND)(x), -x)


def test_a_gradient_that_is_needed_but_missing():
    with pytest.raises(ct.TileValueError, match="gradients for x, unused, .* it returns 1"):
        cube(*leaves(2))[0].sum().backward()


def test_operators_from_one_definition_stay_apart():
    def scaler(factor):
        @custom_op
        def scale(x: Tensor) -> Tensor:
            return product(x, torch.ones_like(x), factor)

        return scale

    x, twice, thrice = integers(64), scaler(2.0), scaler(3.0)
    assert_same(twice(x), 2 * x)
    assert_same(thrice(x), 3 * x)


def test_a_chosen_name():
    custom_op(product, name="tile_tests::product")
    x = integers(64)
    assert_same(torch.ops.tile_tests.product(x, x), x * x)


EDITED = """
from torch import Tensor
from numba_tile.torch import custom_op

def double(x: Tensor) -> Tensor:
    return 2 * x

def gradient({}: Tensor, {}: Tensor) -> Tensor:
    return 2 * grad_out

forward = custom_op(double, name={name!r})
backward = forward.backward(gradient)
"""


@pytest.mark.parametrize("name, which", [(None, "forward"), ("tile_tests::double", "backward")])
def test_an_edit_changes_the_names_that_compile_keeps_graphs_by(tmp_path, monkeypatch, name, which):
    def name_in_a_new_process(*parameters):
        monkeypatch.setattr("numba_tile.interop.torch._times_named", collections.Counter())
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        return repr(getattr(load_module(folder, EDITED.format(*parameters, name=name)), which))

    first = name_in_a_new_process("grad_out", "x")
    assert name_in_a_new_process("grad_out", "x") == first
    assert name_in_a_new_process("x", "grad_out") != first


@pytest.mark.parametrize("by_brackets", [False, True])
def test_a_launch_outside_an_operator_breaks_the_graph(by_brackets):
    kernel = multiply.replace_hints()  # so that it is first compiled under torch.compile

    def run(x):
        out = torch.empty_like(x)
        if by_brackets:
            kernel[2](x + 1, x, out, 2.0)
        else:
            ct.launch(None, (2,), kernel, (x + 1, x, out, 2.0))
        return out + 1

    x = integers(100)
    torch.compiler.reset()
    with pytest.raises(Exception, match="wrap the launch in numba_tile.torch.custom_op"):
        torch.compile(run, fullgraph=True, backend=BACKEND)(x)
    assert_same(torch.compile(run, backend=BACKEND)(x), 2 * (x + 1) * x + 1)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_tensors_with_no_memory_are_refused():
    freed = integers(100)
    view = freed[4:]
    for _ in range(10):  # On a GPU, this gives the kernel a native launcher.
        ct.launch(None, (1,), multiply, (view, view, integers(100), 1.0))
    freed.untyped_storage().resize_(0)
    for x in (freed, view, FakeTensorMode().from_tensor(integers(100))):
        with pytest.raises(ct.TileValueError, match="Tensor has no memory"):
            ct.launch(None, (1,), multiply, (x, x, integers(100), 1.0))
    with pytest.raises(ct.TileValueError, match="Tensor has no memory"):
        torch.vmap(lambda x: product(x, x))(integers(2, 64))
    assert product(integers(0), integers(0)).shape == (0,)


def test_launches_run_again_after_an_error_while_tracing():
    @custom_op
    def broken(x: Tensor) -> Tensor:
        raise KeyError

    with pytest.raises(KeyError):
        broken(torch.empty(4, device="meta"))
    x = integers(64)
    assert_same(product(x, x), x * x)


def test_misuse():
    def gradient(grad: Tensor) -> Tensor: ...
    def no_gradient(out: Tensor) -> Tensor: ...
    def stack(xs: list[Tensor]) -> Tensor: ...
    def stack_backward(grad_out: Tensor) -> Tensor: ...

    with pytest.raises(ct.TileTypeError, match="function that launches kernels"):
        custom_op(multiply)
    with pytest.raises(ct.TileTypeError, match="asks for `grad`, .* grad_out, out, x, y, factor"):
        custom_op(product).backward(gradient)
    with pytest.raises(ct.TileTypeError, match="must ask for grad_out"):
        custom_op(product).backward(no_gradient)
    with pytest.raises(ct.TileValueError, match="must all differ"):
        custom_op(product, outputs=("x",)).backward(gradient)
    with pytest.raises(ct.TileTypeError, match="a list such as `xs`"):
        custom_op(stack).backward(stack_backward)


@pytest.mark.gpu
def test_in_a_cuda_graph():
    x, y = integers(100), integers(100)
    times(x, y)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = times(x + 1, y)
    for _ in range(2):
        x.copy_(integers(100))
        graph.replay()
        assert_same(out, (x + 1) * y)


@pytest.mark.gpu
def test_in_the_cuda_graphs_of_compile():
    compiled = torch.compile(lambda x, y: times(x, y).sum(), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x, y = leaves(2)
        compiled(x, y).backward()
        assert_same(x.grad, y)
        assert_same(y.grad, x)


def test_the_manual(tmp_path):
    page = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.S)
    source = "".join(block for block in blocks if "jax" not in block)
    source = source.replace('"cuda"', repr(DEVICE))
    load_module(tmp_path, source.replace("fullgraph", f"backend={BACKEND!r}, fullgraph"))
