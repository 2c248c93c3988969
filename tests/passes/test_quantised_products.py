"""Products with few rows, unpacked weights or transposed bytes stay fast on the tensor cores."""

import re

import pytest
import torch
from support import arranged, assert_same, blank, integers, launch

import numba_tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


def nibbles(packed, axis, interleaved):
    halves = (packed & 15, packed >> 4)
    if not interleaved:
        return ct.cat(halves, axis)
    both = ct.cat(
        (ct.expand_dims(halves[0], axis + 1), ct.expand_dims(halves[1], axis + 1)), axis + 1
    )
    return both.reshape((packed.shape[0] * (2 - axis), packed.shape[1] * (1 + axis)))


@ct.kernel
def matmul_int4(x, packed, scales, out, TM: Size, AXIS: Size, INTERLEAVED: ct.Constant[bool]):
    total = ct.zeros((TM, 64), ct.float32)
    for k in range(x.shape[1] // 64):
        left = ct.load(x, (0, k), (TM, 64), padding_mode=ZERO)
        codes = nibbles(ct.load(packed, (k, 0), (32 << AXIS, 64 >> AXIS)), AXIS, INTERLEAVED)
        total = ct.mma(left, (codes.astype(x.dtype) - 8) * ct.load(scales, (k, 0), (1, 64)), total)
    ct.store(out, (0, 0), total)


def int4_problem(rows, axis, interleaved, how, dtype=torch.bfloat16):
    x, scales = integers(rows, 192, dtype=dtype), integers(3, 64, dtype=dtype)
    codes = integers(3, 64, 64, dtype=torch.uint8, high=16)
    pairs = codes.unflatten(axis + 1, (32, 2) if interleaved else (2, 32))
    low, high = pairs.unbind(axis + 1 + interleaved)
    packed = arranged((low | high << 4).flatten(0, 1), how)
    expected = x.float() @ ((codes.float() - 8) * scales[:, None]).flatten(0, 1)
    return (x, packed, scales, blank(rows, 64), max(rows, 8), axis, interleaved), expected


@pytest.mark.parametrize("rows, dtype", [(1, torch.bfloat16), (64, torch.float16)], ids=str)
@pytest.mark.parametrize("how", ["plain", "transposed"])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_int4_weights(axis, interleaved, how, rows, dtype, tile_mode):
    args, expected = int4_problem(rows, axis, interleaved, how, dtype)
    launch(matmul_int4, *args)
    assert_same(args[3], expected)
    if tile_mode != "simulator":
        listing = matmul_int4.compile(*args, target="sm_90").scheduled_ir
        assert "wgmma" in listing and not re.search("to_shared|convert_layout", listing)


@pytest.mark.usefixtures("generation")
def test_int4_weights_with_interleaved_rows():
    args, expected = int4_problem(32, 0, True, "plain")
    launch(matmul_int4, *args)
    assert_same(args[3], expected)


@pytest.mark.usefixtures("compiler")
def test_bytes_that_are_contiguous_along_n_are_read_as_matrices():
    ptx = matmul_int4.compile(*int4_problem(16, 0, True, "plain")[0], target="sm_90").ptx
    assert re.search(r"ldmatrix\S*trans", ptx) and "ld.shared.u8" not in ptx
    assert not re.search(r"cvt\.\S*f(16|32)", ptx)


@ct.kernel
def matmul(a, b, out, TM: Size, TN: Size):
    total = ct.zeros((TM, TN), out.dtype)
    for k in range(3):
        left = ct.load(a, (0, k), (TM, 64), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, 0), (64, TN), padding_mode=ZERO), total)
    ct.store(out, (0, 0), total)


@pytest.mark.parametrize("tile", [(128, 128), (24, 80)], ids=str)
@pytest.mark.parametrize("how", ["plain", "transposed"])
@pytest.mark.parametrize(
    "left, right", [(torch.int8, torch.int8), (torch.float8_e4m3fn, torch.float8_e5m2)], ids=str
)
def test_bytes_by_a_row_major_matrix(left, right, how, tile, tile_mode):
    a = arranged(integers(128, 192, dtype=left), how)[: tile[0]]
    b = integers(192, tile[1], dtype=right)
    out = blank(*tile, dtype=torch.int32 if left is torch.int8 else torch.float32)
    launch(matmul, a, b, out, *tile)
    assert_same(out, a.float() @ b.float())
    if tile_mode != "simulator" and tile == (128, 128):
        compiled = matmul.compile(a, b, out, *tile, target="sm_90")
        assert ("to_shared" in compiled.scheduled_ir) == (how == "transposed")
        assert not re.search(r"(ld|st)\.shared\.u8", compiled.ptx)


@pytest.mark.parametrize("rows, keys", [(64, 128), (128, 32), (72, 96), (16, 64)])
@pytest.mark.parametrize("dtype", [ct.float8_e4m3fn, ct.tfloat32], ids=str)
def test_a_result_times_a_row_major_matrix(dtype, rows, keys, tile_mode):
    @ct.kernel
    def chain(q, k, v, out):
        total = ct.zeros((rows, 64), ct.float32)
        for j in range(2):
            right = ct.load(k, (j, 0), (keys, 64)).transpose()
            scores = ct.mma(
                ct.load(q, (0, 0), (rows, 64)), right, ct.zeros((rows, keys), ct.float32)
            )
            values = ct.load(v, (j, 0), (keys, 64)).astype(dtype)
            total = ct.mma((scores % 4).astype(dtype), values, total)
        ct.store(out, (0, 0), total)

    q, k = integers(rows, 64, dtype=torch.float16), integers(2 * keys, 64, dtype=torch.float16)
    v = integers(2 * keys, 64, dtype=torch.float32 if dtype is ct.tfloat32 else torch.float8_e4m3fn)
    out = blank(rows, 64)
    launch(chain, q, k, v, out)
    assert_same(out, (q.float() @ k.float().T % 4) @ v.float())
    if tile_mode != "simulator" and rows >= 64:
        compiled = chain.compile(q, k, v, out, target="sm_90")
        assert compiled.scheduled_ir.count("to_shared") == 1
        assert compiled.ptx.count("shfl") == 1  # Every pipelined kernel starts with one.


def test_swapped_sums_in_nested_loops_and_under_a_branch():
    @ct.kernel
    def nested(a, b, out):
        total = ct.zeros((16, 64), ct.float32)
        for i in range(2):
            for k in range(2):
                total = ct.mma(ct.load(a, (i, k), (16, 32)), ct.load(b, (k, 0), (32, 64)), total)
        for k in range(2):
            if k == 1:
                total = ct.mma(ct.load(a, (0, k), (16, 32)), ct.load(b, (k, 0), (32, 64)), total)
        ct.store(out, (0, 0), total)

    a, b = integers(32, 64, dtype=torch.float16), integers(64, 64, dtype=torch.float16)
    launch(nested, a, b, out := blank(16, 64))
    a, b = a.float(), b.float()
    assert_same(out, (a[:16] + a[16:]) @ b + a[:16, 32:] @ b[32:])


@ct.kernel
def deep_and_thin(x, packed, out, AXIS: Size, INTERLEAVED: ct.Constant[bool]):
    total = ct.full((16, 64), 3, ct.float32)
    for k in range(x.shape[1] // 256):
        codes = nibbles(ct.load(packed, (k, 0), (128 << AXIS, 64 >> AXIS)), AXIS, INTERLEAVED)
        total = ct.mma(ct.load(x, (0, k), (16, 256)), codes.astype(x.dtype), total)
    ct.store(out, (0, 0), total)


@pytest.mark.parametrize("how", ["plain", "transposed"])
@pytest.mark.parametrize("axis, interleaved", [(0, False), (0, True), (1, True)])
def test_two_warpgroups_share_the_depth_of_a_thin_product(axis, interleaved, how, tile_mode):
    x, codes = integers(16, 768, dtype=torch.half), integers(3, 256, 64, dtype=torch.uint8, high=16)
    pairs = codes.unflatten(axis + 1, (-1, 2) if interleaved else (2, -1))
    low, high = pairs.unbind(axis + 1 + interleaved)
    args = x, arranged((low | high << 4).flatten(0, 1), how), blank(16, 64), axis, interleaved
    launch(deep_and_thin, *args)
    assert_same(args[2], x.float() @ codes.flatten(0, 1).float() + 3)
    if tile_mode != "simulator":
        listing = deep_and_thin.compile(*args, target="sm_90").scheduled_ir
        assert re.search(r"float32\[2, 64, 16\] = wgmma", listing)
