"""What can't be differentiated is refused at its line, but only if a gradient would pass there."""

import pytest
import torch
from derivatives import Constant, Out, check_derivatives, normal
from numba import cuda
from support import DEVICE

import numba_tile as ct


def get(array):
    return ct.load(array, (0,), (8,))


def put(array, tile):
    ct.store(array, (0,), tile)


@cuda.jit(device=True)
def cube(x):
    return x * x * x


@cuda.jit(device=True)
def double_all(tile):
    if cuda.threadIdx.x < tile.size:
        tile[cuda.threadIdx.x] *= 2


def maps(x, spare, out):
    put(out, ct.map(cube, get(x)))  # refused


def runs_threads(x, spare, out):
    (doubled,) = ct.simt(double_all, get(x))  # refused
    put(out, doubled)


def lets_threads_write(x, spare, out):
    ct.simt(double_all, out)  # refused


def reduces_by_thread_code(x, spare, out):
    put(out, ct.scan(get(x), 0, lambda a, b: a + cube(b), 0.0))  # refused


def goes_through_bits(x, spare, out):
    bits = ct.bitcast(get(x), ct.int64)  # refused
    put(out, ct.bitcast(bits + 1, ct.float64))


def sorts_bits(x, spare, out):
    bits = ct.bitcast(get(x), ct.int64)  # refused
    put(out, ct.bitcast(ct.topk(bits, 8)[0], ct.float64))


def takes_an_atomic_maximum(x, spare, out):
    ct.atomic_max(out, ct.arange(8), get(x))  # refused


def uses_an_atomic_s_result(x, spare, out):
    put(out, ct.atomic_add(spare, ct.arange(8), get(x)))  # refused


def reads_and_resets(x, spare, out):
    put(out, ct.atomic_xchg(x, ct.arange(8), 0.0))  # refused


def updates_in_place(x, spare, out):
    tile = ct.load(out, (0,), (8,))  # refused
    put(out, tile * get(x))


def goes_through_memory(x, spare, out):
    put(spare, get(x))
    put(out, ct.load(spare, (0,), (8,)))  # refused


def stores_and_adds(x, spare, out):
    put(out, get(x))
    ct.atomic_add(out, ct.arange(8), get(x))  # refused


def chooses_a_constant_array(x, spare, out):
    put(out, ct.load(x if ct.bid(0) == 0 else spare, (0,), (8,)))  # refused


REFUSED = {
    maps: "thread code(?s:.*)custom_vjp",
    runs_threads: "thread code(?s:.*)custom_vjp",
    lets_threads_write: "thread code that may write to `out`",
    reduces_by_thread_code: "thread code",
    goes_through_bits: "read as bits",
    sorts_bits: "read as bits",
    takes_an_atomic_maximum: "atomic_max",
    uses_an_atomic_s_result: "the value that atomic_add",
    reads_and_resets: "the value that atomic_exch",
    updates_in_place: "`out`, which is both read and written",
    goes_through_memory: "`spare`, which is both read and written",
    stores_and_adds: "both stores to and adds to `out`",
    chooses_a_constant_array: "chosen at run time",
}


def duals(count):
    return [ct.Dual(normal(8), normal(8)) for _ in range(count)]


@pytest.mark.parametrize("derive", [ct.vjp, ct.jvp])
@pytest.mark.parametrize("function", REFUSED, ids=lambda function: function.__name__)
def test_refused_at_its_line(function, derive):
    x, out = duals(2)
    with pytest.raises(ct.TileUnsupportedFeatureError, match=REFUSED[function]) as caught:
        derive(ct.kernel(function))[1](x, normal(8), out)
    assert "# refused" in str(caught.value.location)


def test_an_atomic_maximum_of_constants_may_go_to_a_dual():
    @ct.kernel
    def with_a_peak(x, out, peak):
        put(out, get(x) ** 2)
        ct.atomic_max(peak, 0, ct.stop_gradient(ct.max(get(x))))

    x = normal(8).abs()
    dx, out, d_out, peak, d_peak = (torch.ones_like(each) for each in (x, x, x, x[:1], x[:1]))
    duals = ct.Dual(x, dx), ct.Dual(out, d_out), ct.Dual(peak, d_peak, accumulate=False)
    ct.jvp(with_a_peak)[1](*duals)
    assert (peak.item(), d_peak.item()) == (max(x.max().item(), 1), 0)
    ct.vjp(with_a_peak)[1](*duals)
    torch.testing.assert_close(dx, 1 + 4 * x * x)


def test_what_no_gradient_passes_through_is_allowed():
    @ct.kernel
    def busy(x, y, largest, count, out):
        tile = get(x)
        ct.atomic_max(largest, 0, ct.max(tile))
        ct.atomic_add(count, 0, 1)
        put(out, ct.where(ct.map(cube, tile) > 0, tile, 0) * ct.map(cube, get(y)))

    count = torch.zeros(1, dtype=torch.int32, device=DEVICE)
    check_derivatives(busy, normal(8), Constant(normal(8)), Constant(normal(1)), count, Out(8))
    assert count.item() == 4  # by three forward launches and `jvp`, and not by `vjp`


def test_a_slope_that_the_kernel_overwrites():
    @ct.kernel
    def forgets(x, state, out):
        put(out, get(x) * get(state))
        put(state, ct.zeros(8, ct.float64))

    x, out = duals(2)
    with pytest.raises(ct.TileUnsupportedFeatureError, match="`state`, which it also writes"):
        ct.vjp(forgets)[1](x, normal(8), out)


@ct.kernel
def squares(x, out):
    put(out, get(x) * get(x))


def test_arrays_that_share_memory():
    x, out = duals(2)
    with pytest.raises(ct.TileValueError, match="`out`, which shares memory with `x`"):
        ct.vjp(squares)[1](x, ct.Dual(x.array, out.gradient))
    with pytest.raises(ct.TileValueError, match="`x.gradient`, which shares memory with `out.gra"):
        ct.vjp(squares)[1](x, ct.Dual(out.array, x.gradient))
    with pytest.raises(ct.TileValueError, match="`out`, which shares memory with `x.gradient`"):
        ct.jvp(squares)[1](x, ct.Dual(x.gradient, out.gradient))
    columns = normal(8, 4)
    ct.jvp(squares)[1](ct.Dual(*columns.T[:2]), ct.Dual(*columns.T[2:]))
    torch.testing.assert_close(columns[:, 3], 2 * columns[:, 0] * columns[:, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ct.Dual(normal(8), normal(9)), r"shape \(8,\), but its gradient has \(9,\)"),
        (lambda: ct.Dual(normal(8).int(), normal(8)), "int32 has no gradient"),
        (lambda: ct.Dual(normal(8), normal(8).int()), "can't have a gradient of int32"),
        (lambda: ct.Dual(2.0, 1.0), "put it in an array"),
        (lambda: normal(8), "at least one argument that is a ct.Dual"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ct.TileError, match=message):
        ct.vjp(squares)[1](make(), normal(8))


def test_a_dual_in_the_wrong_place():
    (x,) = duals(1)
    with pytest.raises(ct.TileTypeError, match="Only ct.vjp.* take a Dual"):
        squares[1](x, normal(8))
    with pytest.warns(UserWarning, match="No array that squares.. writes is a ct.Dual"):
        ct.vjp(squares)[1](x, normal(8))


def test_only_a_kernel_is_differentiated_and_only_once():
    with pytest.raises(ct.TileTypeError, match="under @ct.kernel"):
        ct.vjp(maps)
    with pytest.raises(ct.TileUnsupportedFeatureError, match="a second time"):
        ct.jvp(ct.vjp(squares))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_narrow_gradient_of_a_float64_output_is_not_refused(dtype):
    x, out = (
        ct.Dual(normal(8), normal(8), accumulate=False),
        ct.Dual(normal(8), normal(8).to(dtype)),
    )
    ct.vjp(squares)[1](x, out)
    torch.testing.assert_close(x.gradient, 2 * x.array * out.gradient)
