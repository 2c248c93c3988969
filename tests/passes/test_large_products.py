"""Products that are split or reordered, and what is fetched beside them. Each checks the result."""

import pytest
import torch
from support import DEVICE, arranged, assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile.language.core.elementwise import Elementwise
from numba_tile.passes import operations as ops

ZERO, HALF = ct.PaddingMode.ZERO, torch.float16
pytestmark = pytest.mark.usefixtures("compiler")


@pytest.mark.parametrize("tile", [(128, 128, 256), (64, 16, 1024), (16, 128, 512), (64, 64, 768)])
def test_a_long_inner_dimension_is_taken_in_pieces(tile):
    rows, columns, depth = tile

    @ct.kernel
    def kernel(a, b, out):
        i, total = ct.bid(0), ct.zeros((rows, columns), ct.float32)
        for k in range(ct.cdiv(a.shape[1], depth)):
            left = ct.load(a, (i, k), (rows, depth), padding_mode=ZERO)
            right = ct.load(b, (0, 0, k), (1, columns, depth), padding_mode=ZERO)
            total = ct.mma(left, right.reshape((columns, depth)).transpose(), total)
        ct.store(out, (i, 0), total)

    a, b = integers(5 * rows, 1104, dtype=HALF), integers(1, columns, 1104, dtype=HALF)
    out = blank(5 * rows, columns)
    rings = kernel.compile(a, b, out, target="sm_90")._plan.rings
    assert depth == 768 or (len(rings) == 2 and max(ring.loads for ring in rings) > 1)
    launch(kernel, a, b, out, grid=(5,))
    assert_same(out, a.float() @ b[0].float().T)


@pytest.mark.parametrize("steps", [-1, 0, 1, 4, 5])
@pytest.mark.parametrize("arrangement", ["plain", "transposed"])
def test_short_steps_are_taken_two_at_a_time(steps, arrangement):
    @ct.kernel
    def kernel(a, b, out, steps):
        i, j, total = ct.bid(0), ct.bid(1), ct.zeros((64, 64), ct.float32)
        for k in range(steps):
            total = ct.mma(ct.load(a, (i, k), (64, 32)), ct.load(b, (k, j), (32, 64)), total)
        ct.store(out, (i, j), total)

    a, b = integers(192, 192, dtype=HALF), arranged(integers(192, 128, dtype=HALF), arrangement)
    depth, out = 32 * max(steps, 0), blank(192, 128)
    a[:, depth:], b[depth:] = torch.nan, torch.nan
    rings = kernel.compile(a, b, out, steps, target="sm_90")._plan.rings
    assert [ring.spec.shape for ring in rings] == [(64, 64)] * 2
    launch(kernel, a, b, out, steps, grid=(3, 2))
    assert_same(out, a[:, :depth].float() @ b[:depth].float())


@pytest.mark.parametrize("rows, columns", [(256, 128), (128, 256)])
def test_a_wide_product_joins_its_total_in_halves(rows, columns):
    @ct.kernel
    def kernel(a, b, scales, out):
        total = ct.zeros((rows, columns), ct.float32)
        for k in range(2):
            left, right = ct.load(a, (0, k), (rows, 32)), ct.load(b, (k, 0), (32, columns))
            scale = ct.load(scales, (0, k), (rows, 1)) * ct.load(scales, (k, 0), (1, columns))
            total += ct.mma(left, right, ct.zeros((rows, columns), ct.float32)) * scale
        ct.store(out, (0, 0), total)

    a, b = integers(rows, 64, dtype=HALF), integers(64, columns, dtype=HALF)
    scales, out = integers(256, 256), blank(rows, columns)
    args = a, b, scales, out
    products = kernel.compile(*args, target="sm_90")._program.calls_of(ops.UnitMma)
    assert [call.result.shape for call in products] == [(128, 128)] * 2
    launch(kernel, *args)
    parts = a.float().view(rows, 2, 32).transpose(0, 1) @ b.float().view(2, 32, columns)
    assert_same(out, sum(parts[k] * scales[:rows, k, None] * scales[k, :columns] for k in (0, 1)))


def test_an_index_from_a_scan_and_an_early_return_keep_the_pipeline():
    @ct.kernel
    def kernel(a, b, counts, out):
        ends = ct.cumsum(ct.load(counts, (0,), (256,)))
        group = ct.sum((ends <= ct.bid(0)).astype(ct.int32))
        if group == 256:
            return
        total = ct.zeros((64, 64), ct.float32)
        for k in range(2):
            right = ct.load(b, (2 * (group % 3) + k, 0), (64, 64))
            total = ct.mma(ct.load(a, (ct.bid(0), k), (64, 64)), right, total)
        ct.store(out, (ct.bid(0), 0), total)

    counts = torch.zeros(256, dtype=torch.int32, device=DEVICE)
    counts[[4, 101, 255]] = torch.tensor([2, 1, 3], dtype=torch.int32, device=DEVICE)
    a, b, out = integers(576, 128, dtype=HALF), integers(384, 64, dtype=HALF), blank(576, 64)
    plan = kernel.compile(a, b, counts, out, target="sm_90")._plan
    assert plan.persistent and [ring.by_tma for ring in plan.rings] == [True, True]
    launch(kernel, a, b, counts, out, grid=(9,))
    rights = b.float().view(3, 128, 64)[[1, 1, 2, 0, 0, 0]]
    assert_same(out[:384], (a[:384].float().view(6, 64, 128) @ rights).view(384, 64))
    assert_same(out[384:], blank(192, 64))


def test_the_producer_can_take_elements_of_a_tile_for_an_index():
    @ct.kernel
    def kernel(a, counts, out):
        ends = ct.cumsum(ct.load(counts, (0,), (64,)))
        rows = a.slice(0, ends[ct.bid(0)], ends[ct.bid(0) + 1])
        total = ct.zeros((64, 64), ct.float32)
        for k in range(2):
            tile = ct.load(rows, (0, k), (64, 64), padding_mode=ZERO)
            total = ct.mma(tile, tile.transpose(), total)
        ct.store(out, (ct.bid(0), 0), total)

    counts = torch.full((64,), 30, dtype=torch.int32, device=DEVICE)
    a, out = integers(210, 128, dtype=HALF), blank(384, 64)
    assert kernel.compile(a, counts, out, target="sm_90")._program.calls_of(ops.FillByTma)
    launch(kernel, a, counts, out, grid=(6,))
    groups = torch.nn.functional.pad(a[30:].float().view(6, 30, 128), (0, 0, 0, 34))
    assert_same(out, (groups @ groups.mT).view(384, 64))


def test_products_share_one_copy_of_a_tile_that_they_slice():
    @ct.kernel
    def kernel(a, out):
        total = ct.zeros((128, 16), ct.float32)
        for k in range(2):
            tile = ct.load(a, (0, k), (128, 128))
            thin = tile @ ct.load(a, (0, k), (128, 16))
            total = ct.mma(tile[:, 64:], thin[64:], ct.mma(tile[:, :64], thin[:64], total))
        ct.store(out, (0, 0), total)

    a, out = integers(128, 256, dtype=HALF), blank(128, 16)
    assert len(kernel.compile(a, out, target="sm_90")._program.calls_of(ops.ToShared)) == 1
    launch(kernel, a, out)
    tiles, thin = a.float().split(128, 1), a.float().split(16, 1)
    assert_same(out, sum(tile @ tile @ right for tile, right in zip(tiles, thin)))


@pytest.mark.parametrize(
    "operand, is_quick",
    [
        (lambda x: ct.exp(x).astype(ct.float16), True),
        (lambda x: ct.where(x < 0, 3 * ct.exp(x), 0).astype(ct.bfloat16), True),
        (lambda x: (ct.exp(x) - 1).astype(ct.float16), False),
        (lambda x: ct.exp(x, rounding_mode=ct.RoundingMode.FULL).astype(ct.float16), False),
        (lambda x: ct.exp(x), False),
    ],
)
def test_an_exponential_is_quick_only_if_a_product_takes_it_rounded(operand, is_quick):
    @ct.kernel
    def kernel(x, out):
        left = operand(ct.load(x, (0, 0), (64, 64)))
        ct.store(out, (0, 0), ct.mma(left, left, ct.zeros((64, 64), ct.float32)))

    program = kernel.compile(blank(64, 64), blank(64, 64))._program
    functions = {call.operation.function for call in program.calls_of(Elementwise)}
    assert functions & {"exp", "exp2"} == {"exp2" if is_quick else "exp"}


def test_an_exponential_that_is_truncated_to_an_integer_stays_exact():
    @ct.kernel
    def kernel(x, out):
        weights = (ct.exp(ct.load(x, (0, 0), (64, 64))) * 127).astype(ct.int8)
        ct.store(out, (0, 0), ct.mma(weights, weights, ct.zeros((64, 64), ct.int32)))

    program = kernel.compile(blank(64, 64), blank(64, 64, dtype=torch.int32))._program
    functions = {call.operation.function for call in program.calls_of(Elementwise)}
    assert functions & {"exp", "exp2"} == {"exp"}


def test_the_quick_exponential_is_as_exact_as_its_documents_say():
    @ct.kernel
    def kernel(x, powers, out):
        tile = ct.exp(ct.load(x, (0, 0), (64, 64)))
        ct.store(powers, (0, 0), tile)
        ct.store(out, (0, 0), tile.astype(ct.bfloat16) @ ct.ones((64, 64), ct.bfloat16))

    x, powers = torch.linspace(-87, 88, 4096, device=DEVICE).view(64, 64), blank(64, 64)
    x[0, :3] = torch.tensor([-torch.inf, torch.inf, torch.nan])
    launch(kernel, x, powers, blank(64, 64))
    exact = x.double().exp()
    torch.testing.assert_close(powers.double(), exact, rtol=2**-16, atol=0, equal_nan=True)
