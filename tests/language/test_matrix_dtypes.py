"""Matrix products of every dtype and of small shapes, and the dtypes that only some GPUs have."""

import os

import ml_dtypes
import numpy as np
import pytest
import torch
from support import DEVICE, launch

import numba_tile as ct


def small_integers(*shape, low=-3):
    """Products of these are exact in every dtype."""
    return torch.randint(low, 4, shape, device=DEVICE).double()


@pytest.fixture
def blackwell(monkeypatch):
    if DEVICE == "cuda" and torch.cuda.get_device_capability() < (10, 0):
        pytest.skip("needs sm_100")
    monkeypatch.setenv("NUMBA_TILE_ARCH", "sm_100")


@pytest.mark.parametrize("batch, m, n, k", [(1, 2, 4, 1), (2, 16, 8, 32), (2, 64, 16, 32)])
@pytest.mark.parametrize(
    "left, right, total",
    [
        (ct.float16, ct.float16, ct.float16),
        (ct.bfloat16, ct.bfloat16, ct.float32),
        (ct.tfloat32, ct.tfloat32, ct.float32),
        (ct.float32, ct.float32, ct.float32),
        (ct.float64, ct.float64, ct.float64),
        (ct.float8_e4m3fn, ct.float8_e4m3fn, ct.float32),
        (ct.float8_e5m2, ct.float8_e5m2, ct.float16),
        (ct.float8_e4m3fn, ct.float8_e5m2, ct.float32),
        (ct.uint8, ct.int8, ct.int32),
    ],
    ids=str,
)
def test_batched_products(left, right, total, batch, m, n, k):
    @ct.kernel
    def multiply(a, b, c):
        x = ct.load(a, (0, 0, 0), (batch, m, k)).astype(left)
        y = ct.load(b, (0, 0), (k, n)).astype(right)
        acc = ct.load(c, (0, 0, 0), (batch, m, n)).astype(total)
        ct.store(c, (0, 0, 0), ct.mma(x, y, acc))

    a, b = small_integers(batch, m, k, low=0), small_integers(k, n)
    c = small_integers(batch, m, n)
    expected = a @ b + c
    launch(multiply, a, b, c)
    assert torch.equal(c, expected)


@pytest.mark.parametrize("dtype, block", [(ct.float8_e4m3fn, 32), (ct.float4_e2m1fn, 16)], ids=str)
def test_scaled_products(blackwell, dtype, block):
    @ct.kernel
    def multiply(a, a_scale, b, b_scale, c):
        x, y = ct.load(a, (0, 0), (16, 64)), ct.load(b, (0, 0), (64, 8))
        x_scale = ct.load(a_scale, (0, 0), (16, 64 // block)).astype(ct.float8_e8m0fnu)
        y_scale = ct.load(b_scale, (0, 0), (64 // block, 8)).astype(ct.float8_e8m0fnu)
        acc = ct.ones((16, 8), ct.float32)
        ct.store(c, (0, 0), ct.mma_scaled(x.astype(dtype), x_scale, y.astype(dtype), y_scale, acc))

    a, b, c = small_integers(16, 64), small_integers(64, 8), small_integers(16, 8)
    a_scale, b_scale = 2 ** small_integers(16, 64 // block), 2 ** small_integers(64 // block, 8)
    launch(multiply, a, a_scale.float(), b, b_scale.float(), c)
    scaled = a * a_scale.repeat_interleave(block, 1), b * b_scale.repeat_interleave(block, 0)
    assert torch.equal(c, scaled[0] @ scaled[1] + 1)


@pytest.mark.parametrize("dtype", [ct.float4_e2m1fn, ct.float8_e8m0fnu], ids=str)
def test_every_narrow_value_unpacks_widens_and_packs_again(blackwell, dtype):
    @ct.kernel
    def round_trip(values, data):
        wide = ct.unpack_from_bytes(ct.arange(256, dtype=ct.uint8), dtype).astype(ct.float32)
        ct.store(values, 0, wide)
        ct.store(data, 0, ct.pack_to_bytes(wide.astype(dtype)))

    codes = np.arange(256, dtype=np.uint8)
    if dtype.bitwidth == 4:
        codes = np.stack([codes % 16, codes // 16], axis=1).flatten()
    values = torch.zeros(len(codes), device=DEVICE)
    data = torch.zeros(256, dtype=torch.uint8, device=DEVICE)
    launch(round_trip, values, data)
    expected = codes.view(getattr(ml_dtypes, str(dtype))).astype(np.float32)
    np.testing.assert_array_equal(values.cpu().numpy(), expected)
    assert data.tolist() == list(range(256))


@pytest.mark.parametrize(
    "use, missing, present, message",
    [
        (lambda x: print(ct.load(x, 0, 4).astype(ct.float8_e5m2)), 86, 89, "float8_e5m2"),
        (lambda x: print(ct.load(x, 0, 4).astype(ct.float4_e2m1fn)), 90, 100, "float4_e2m1fn"),
        (lambda x: print(ct.load(x, 0, 4).astype(ct.float8_e8m0fnu)), 90, 120, "float8_e8m0fnu"),
        (lambda x: ct.atomic_add(x, 0, 1), 80, 90, "bfloat16 is not supported by atomic add"),
        (lambda x: ct.grid_dependency_control_wait(), 89, 90, "dependent launch"),
    ],
)
@pytest.mark.skipif(os.environ.get("NUMBA_ENABLE_CUDASIM") == "1", reason="nothing is compiled")
def test_what_a_gpu_lacks_is_refused_by_name(use, missing, present, message):
    @ct.kernel
    def demanding(x):
        use(x)

    x = torch.zeros(4, dtype=torch.bfloat16, device=DEVICE)
    with pytest.raises(ct.TileUnsupportedFeatureError, match=f"{message}.* on sm_{missing}"):
        demanding.compile(x, target=f"sm_{missing}")
    assert demanding.compile(x, target=f"sm_{present}").cubin
