"""The plain matrix-product loop, over dtypes, tile shapes and arrangements in memory."""

import pytest
import torch
from support import arranged, assert_same, blank, integers, launch

import numba_tile as ct
from numba_tile.layout.fragments import operand_maps, outer_and_depth
from numba_tile.layout.linear import span
from numba_tile.layout.shared import plan_transfer
from numba_tile.passes.operations import UnitMma

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
HALF = torch.float16
both_generations = pytest.mark.usefixtures("generation")


@ct.kernel
def matmul(a, b, out, TM: Size, TN: Size, TK: Size):
    i, j = ct.bid(0), ct.bid(1)
    acc = ct.zeros((TM, TN), out.dtype)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (i, k), (TM, TK), padding_mode=ZERO)
        right = ct.load(b, (k, j), (TK, TN), padding_mode=ZERO)
        acc = ct.mma(left, right, acc)
    ct.store(out, (i, j), acc)


def check(a, b, out, tile, kernel=matmul):
    launch(kernel, a, b, out, *tile, grid=(ct.cdiv(len(a), tile[0]), ct.cdiv(b.shape[1], tile[1])))
    assert_same(out, a.double() @ b.double())


def operands(m, n, k, dtype=HALF):
    return integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)


@both_generations
@pytest.mark.parametrize(
    "dtype, total",
    [
        (HALF, HALF),
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.float32),
        (torch.float64, torch.float64),
        (torch.int8, torch.int32),
    ],
    ids=str,
)
def test_dtypes(dtype, total):
    tile = (64, 32, 32) if dtype.itemsize <= 2 else (16, 32, 8)
    check(*operands(80, 48, 80, dtype), blank(80, 48, dtype=total), tile)


@both_generations
def test_signed_times_unsigned_bytes():
    a = integers(64, 64, dtype=torch.int8, low=-128, high=128)
    b = integers(64, 16, dtype=torch.uint8, high=256)
    check(a, b, blank(64, 16, dtype=torch.int32), (64, 16, 32))


@both_generations
@pytest.mark.parametrize("tile", [(1, 1, 1), (2, 64, 4), (16, 8, 16), (64, 8, 16), (128, 128, 64)])
def test_tile_shapes(tile):
    m, n, k = tile[0] + 1, tile[1] + 8, 2 * tile[2] + 8
    check(*operands(m, n, k), blank(m, n), tile)


@both_generations
@pytest.mark.parametrize(
    "tile, dtype",
    [
        ((1, 64, 128), HALF),
        ((3, 40, 72), torch.bfloat16),
        ((8, 8, 256), HALF),
        ((64, 1, 32), HALF),
        ((2, 2, 64), torch.int8),
        ((5, 32, 256), torch.int8),
    ],
    ids=str,
)
def test_products_that_fill_part_of_an_instruction(tile, dtype):
    m, n, k = tile[0] + 1, tile[1] + 16, 2 * tile[2] + 16
    out = blank(m, n, dtype=torch.float32 if dtype.is_floating_point else torch.int32)
    check(*operands(m, n, k, dtype), out, tile)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("tile", [(1, 32, 256), (8, 32, 512), (16, 512, 64), (16, 128, 256)])
def test_few_rows_give_every_warp_its_own_work_on_the_tensor_cores(compiler, target, tile):
    compiled = matmul.compile(*operands(16, 512, 1024), blank(16, 512), *tile, target=target)
    (product,) = compiled._program.calls_of(UnitMma)
    assert product.operation.unit.name != "FMA" and all(product.result.layout.warps)
    assert all(operand.in_shared_memory for operand in product.args[:2] if operand.size > 256)
    assert " 0 bytes spill stores" in compiled.ptxas_log


@pytest.mark.parametrize("left", ["plain", "transposed"])
@pytest.mark.parametrize("right", ["plain", "transposed"])
class TestFloat32:
    @pytest.mark.parametrize("tile", [(128, 256, 8), (48, 40, 20), (32, 64, 6)], ids=str)
    def test_results(self, left, right, tile):
        m, n, k = tile[0] - 4, tile[1] + 4, 2 * tile[2] + 4
        a, b = operands(m, n, k, torch.float32)
        check(arranged(a, left), arranged(b, right), blank(m, n), tile)

    @pytest.mark.parametrize("tile", [(128, 128, 32), (128, 64, 16)], ids=str)
    def test_operands_are_read_in_vectors_with_no_bank_conflicts(self, compiler, left, right, tile):
        a, b = operands(256, 256, 256, torch.float32)
        compiled = matmul.compile(arranged(a, left), arranged(b, right), blank(256, 256), *tile)
        (product,) = compiled._program.calls_of(UnitMma)
        assert product.result.layout.register_count == 64
        shapes = [operand.shape for operand in product.args[:2]]
        for side, to_operand in enumerate(operand_maps(*shapes)):
            shared, depth = product.args[side].layout, outer_and_depth(shapes[side], side)[1]
            layout = product.result.layout.mapped(to_operand).with_registers(depth)
            assert plan_transfer(layout, shared, matrices=False).run_bytes == 16
            # Neighbours share vectors, so 16 lanes are served at once.
            offsets = {shared.offset(index) for index in span(layout.lanes[:4])}
            assert len({offset % 128 for offset in offsets}) == len(offsets) == 4
        assert " 0 bytes spill stores" in compiled.ptxas_log


@pytest.mark.parametrize("tile", [(64, 512, 16), (256, 256, 128)])
def test_tiles_beyond_the_hardware(tile):
    m, n, k = tile[0], tile[1], tile[2] + 8
    check(*operands(m, n, k), blank(m, n), tile)


@both_generations
@pytest.mark.parametrize(
    "left, right, result",
    [
        ("transposed", "transposed", "transposed"),
        ("padded", "padded", "padded"),
        ("offset", "plain", "strided"),
        ("plain", "strided", "offset"),
    ],
)
def test_arrangements(left, right, result):
    sizes = (67, 35, 99) if left == "padded" else (72, 40, 104)
    a, b = operands(*sizes)
    check(arranged(a, left), arranged(b, right), arranged(blank(*sizes[:2]), result), (64, 32, 32))


@both_generations
def test_an_operand_whose_rows_are_all_one_row():
    """TMA can't load that one, and loads the other. The grid is large enough for rings to wrap."""
    a, b = operands(1, 136, 176)
    check(a.expand(200, -1), b, blank(200, 136), (64, 64, 32))


@both_generations
def test_an_empty_inner_dimension_gives_zeros():
    check(*operands(64, 32, 0), blank(64, 32), (64, 32, 32))


@pytest.mark.parametrize("hints", [{"occupancy": 32}, {"num_worker_warps": 8}], ids=str)
def test_hints_change_no_result(hints):
    check(*operands(200, 96, 96), blank(200, 96), (64, 32, 32), matmul.replace_hints(**hints))


@both_generations
@pytest.mark.parametrize("dtype", [ct.bfloat16, ct.tfloat32], ids=str)
def test_operands_that_are_transposed_and_cast(dtype):
    @ct.kernel
    def product(a, b, out):
        acc = ct.zeros((64, 32), ct.float32)
        for k in range(3):
            left = ct.load(a, (0, k), (64, 32), order=(1, 0)).astype(dtype)
            right = ct.load(b, (0, k), (32, 32)).transpose().astype(dtype)
            acc = ct.mma(left, right, acc)
        ct.store(out, (0, 0), acc, order="F")

    a, b, out = integers(96, 64), integers(32, 96), blank(32, 64)
    launch(product, a, b, out)
    assert_same(out, b @ a)


@both_generations
@pytest.mark.parametrize("batches, rows", [((2, 2), 64), ((4, 1), 16), ((1, 2), 64)])
def test_batches(batches, rows):
    @ct.kernel
    def product(a, b, out):
        acc = ct.zeros((max(batches), rows, 16), ct.float32)
        for k in range(3):
            left = ct.load(a, (0, 0, k), (batches[0], rows, 16))
            acc = ct.mma(left, ct.load(b, (0, k, 0), (batches[1], 16, 16)), acc)
        ct.store(out, (0, 0, 0), acc)

    a, b = integers(batches[0], rows, 48, dtype=HALF), integers(batches[1], 48, 16, dtype=HALF)
    out = blank(max(batches), rows, 16)
    launch(product, a, b, out)
    assert_same(out, a.float() @ b.float())


def doubles(*shape):
    """Whole numbers whose products are exact in float64, but not in float32."""
    return integers(*shape, dtype=torch.float64, low=-(2**20), high=2**20)


@both_generations
@pytest.mark.parametrize("tile", [(16, 8, 8), (64, 64, 16), (24, 20, 13), (9, 5, 5), (16, 8, 4)])
def test_float64_tile_shapes(tile):
    m, n, k = tile[0] + 2, tile[1] + 6, 2 * tile[2] + 2
    check(doubles(m, k), doubles(k, n), blank(m, n, dtype=torch.float64), tile)


@both_generations
@pytest.mark.parametrize("how", ["transposed", "offset"])
def test_float64_arrangements(how):
    arrays = doubles(40, 36), doubles(36, 24), blank(40, 24, dtype=torch.float64)
    check(*(arranged(array, how) for array in arrays), (32, 16, 16))


@both_generations
@pytest.mark.parametrize("batches", [(3, 3), (2, 1), (1, 2)])
def test_a_chain_of_float64_batches_ignores_its_padding(batches):
    @ct.kernel
    def product(a, b, c, out):
        x, y, z = (
            ct.load(a, (0, 0, 0), left),
            ct.load(b, (0, 0, 0), right),
            ct.load(c, (0, 0), last),
        )
        ct.store(out, (0, 0, 0), ((x + 1) @ (y + 1) + 1) @ z)

    left, right, last = (batches[0], 20, 11), (batches[1], 11, 14), (14, 8)
    a, b, c = doubles(*left), doubles(*right), integers(*last, dtype=torch.float64)
    out = blank(max(batches), 20, 8, dtype=torch.float64)
    launch(product, a, b, c, out)
    assert_same(out, ((a + 1) @ (b + 1) + 1) @ c)


@pytest.mark.parametrize(
    "target, tile, instruction",
    [
        ("sm_80", (128, 64, 16), "mma.sync.aligned.m8n8k4"),
        ("sm_90", (128, 128, 16), "mma.sync.aligned.m16n8k8"),
        ("sm_89", (32, 32, 16), "fma.rn.f64"),
    ],
)
def test_float64_uses_tensor_cores_where_they_pay(compiler, target, tile, instruction):
    compiled = matmul.compile(*(doubles(256, 256) for _ in range(3)), *tile, target=target)
    assert instruction in compiled.ptx
    assert " 0 bytes spill stores" in compiled.ptxas_log


@pytest.mark.parametrize(
    "dtype, target, tile, reason",
    [
        (torch.float64, "sm_90", (16, 8, 8), None),
        (torch.float64, "sm_90", (16, 8, 4), "they need 32 bytes"),
        (torch.float64, "sm_89", (16, 8, 8), "float32 is multiplied"),
        (torch.float32, "sm_90", (16, 8, 8), "float32 is multiplied"),
        (HALF, "sm_90", (16, 8, 8), "they need 32 bytes"),
    ],
)
def test_the_reason_for_fma_is_the_true_one(compiler, dtype, target, tile, reason):
    arrays = (blank(64, 64, dtype=dtype) for _ in range(3))
    text = str(matmul.explain(*arrays, *tile, target=target))
    if reason:
        assert f"Not on the tensor cores: {reason}" in text
    else:
        assert "by mma.sync.f64" in text
        assert "Not on the tensor cores" not in text


@pytest.mark.parametrize(
    "left, right", [((32,), (32,)), ((32,), (32, 8)), ((2, 4, 32), (32,)), ((64, 16), (16, 16))]
)
def test_the_operator_follows_numpy(left, right):
    @ct.kernel
    def product(a, b, out):
        x, y = ct.load(a, (0,) * a.ndim, left), ct.load(b, (0,) * b.ndim, right)
        ct.store(out, (0,), (x @ y).reshape((-1,)))

    a, b = integers(*left, dtype=HALF), integers(*right, dtype=HALF)
    expected = (a.float() @ b.float()).flatten()
    out = blank(len(expected), dtype=HALF)
    launch(product, a, b, out)
    assert_same(out, expected)


@pytest.mark.parametrize(
    "target, tile, instructions",
    [
        ("sm_80", (128, 128, 32), ["cp.async.cg", "ldmatrix", "mma.sync"]),
        ("sm_80", (128, 256, 64), ["cp.async.cg", "ldmatrix", "mma.sync"]),
        ("sm_86", (64, 64, 32), ["cp.async.cg", "mma.sync"]),
        ("sm_89", (128, 128, 64), ["cp.async.cg", "mma.sync"]),
        ("sm_90", (128, 256, 64), ["cp.async.bulk.tensor", "wgmma.mma_async"]),
        ("sm_100", (128, 128, 64), ["cp.async.bulk.tensor", "mma.sync"]),
        ("sm_120", (128, 64, 64), ["cp.async.bulk.tensor", "mma.sync"]),
    ],
)
def test_each_gpu_gets_its_tensor_cores_and_no_spills(compiler, target, tile, instructions):
    compiled = matmul.compile(*operands(256, 256, 256), blank(256, 256), *tile, target=target)
    assert [name for name in instructions if name not in compiled.ptx] == []
    assert " 0 bytes spill stores" in compiled.ptxas_log
    assert "C75" not in compiled.ptxas_log


def test_a_loop_carries_a_product_of_one_element():
    @ct.kernel
    def dot(x, out):
        total = ct.zeros((1, 1), ct.float32)
        for k in range(2):
            row = ct.load(x, (k, 0), (1, 512))
            total = ct.mma(row, row.transpose(), total)
        ct.store(out, (0, 0), ct.broadcast_to(total, (1, 512)))

    x, out = integers(2, 512), blank(1, 512)
    launch(dot, x, out)
    assert_same(out, (x * x).sum().expand(1, 512))
