"""The 4-bit integers."""

import ml_dtypes
import numpy as np
import pytest

import numba_tile as ct

pytestmark = pytest.mark.parametrize("dtype, least", [(ct.int4, -8), (ct.uint4, 0)], ids=str)


@pytest.mark.parametrize("wide", [ct.int32, ct.bfloat16, ct.float64], ids=str)
def test_every_byte_unpacks_widens_and_packs_again(dtype, least, wide):
    @ct.kernel
    def round_trip(data, values):
        numbers = ct.unpack_from_bytes(ct.load(data, 0, 256), dtype).astype(wide)
        ct.store(values, 0, numbers)
        ct.store(data, 1, ct.pack_to_bytes(numbers.astype(dtype)))

    data, values = np.arange(256, dtype=np.uint8).repeat(2), np.zeros(512, wide.numpy)
    data[:256] = codes = np.arange(256)
    round_trip[1](data, values)
    halves = np.stack([codes % 16, codes // 16], axis=1).flatten()
    assert values.tolist() == ((halves - least) % 16 + least).tolist()
    assert data[256:].tolist() == codes.tolist()


def test_integers_wrap_and_floats_saturate(dtype, least):
    @ct.kernel
    def narrow(x, out):
        ct.store(out, 0, ct.load(x, 0, 8).astype(dtype).astype(ct.int32))

    out = np.zeros(8, np.int32)
    narrow[1](integers := np.int32([-1000, -9, -8, -1, 7, 8, 16, 300]), out)
    assert out.tolist() == ((integers - least) % 16 + least).tolist()
    narrow[1](floats := np.float32([-1e9, -8.9, -0.9, np.nan, 7.9, 8, 15.5, np.inf]), out)
    assert out.tolist() == np.nan_to_num(floats).clip(least, least + 15).astype(int).tolist()


def test_an_array_has_one_in_each_byte(dtype, least):
    @ct.kernel
    def reverse_order(x, out):
        ct.store(out, 0, ct.sort(ct.load(x, 0, 16), descending=True).astype(ct.int32))

    numbers, out = np.arange(least, least + 16), np.zeros(16, np.int32)
    reverse_order[1](numbers.astype(getattr(ml_dtypes, str(dtype))), out)
    assert out.tolist() == numbers[::-1].tolist()


@pytest.mark.parametrize("use", [lambda x: x + x, lambda x: x < 1, lambda x: x * 0.5, ct.sum])
def test_there_is_no_arithmetic(dtype, least, use):
    @ct.kernel
    def compute(out):
        ct.store(out, 0, use(ct.zeros((4,), dtype)).astype(ct.float32))

    with pytest.raises(ct.TileTypeError, match="arithmetic"):
        compute[1](np.zeros(4, np.float32))
