"""The Fourier transform of each row of a complex matrix. A tile holds one or several whole rows."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def fft(x, out, ROWS: Size, N: Size):
    i = ct.bid(0)
    ct.store(out, (i, 0), np.fft.fft(ct.load(x, (i, 0), (ROWS, N))))


def main():
    x = np.random.default_rng(0).normal(size=(10, 512)).astype(np.float32).view(np.complex64)
    out = np.zeros_like(x)
    fft[ct.cdiv(10, 8)](x, out, 8, 256)
    np.testing.assert_allclose(out, np.fft.fft(x), atol=1e-4)


if __name__ == "__main__":
    main()
