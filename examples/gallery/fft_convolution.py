"""The circular convolution of each row with one long filter, which is given as its spectrum.

The transform, the product and the inverse are one kernel, so a row is read once and written once.
"""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def fft_convolution(x, spectrum, out, ROWS: Size, N: Size):
    i = ct.bid(0)
    product = np.fft.fft(ct.load(x, (i, 0), (ROWS, N))) * ct.load(spectrum, (0,), (N,))
    ct.store(out, (i, 0), np.fft.ifft(product))


@ct.kernel
def real_fft_convolution(x, spectrum, out, PAIRS: Size, N: Size):
    """A real filter keeps real and imaginary parts apart, so two real rows share one transform."""
    i = ct.bid(0)
    rows = ct.load(x, (i, 0), (2 * PAIRS, N), padding_mode=ct.PaddingMode.ZERO)
    product = np.fft.fft(complex(rows[::2], rows[1::2])) * ct.load(spectrum, (0,), (N,))
    both = np.fft.ifft(product)
    ct.store(out, (i, 0), np.stack((both.real, both.imag), 1).reshape(rows.shape))


def main():
    random = np.random.default_rng(0)
    x, taps = random.normal(size=(5, 128)).astype(np.float32), random.normal(size=128)
    spectrum = np.fft.fft(taps).astype(np.complex64)
    expected = sum(tap * np.roll(x, delay, 1) for delay, tap in enumerate(taps))

    out = np.zeros(x.shape, np.complex64)
    fft_convolution[ct.cdiv(5, 4)](x * (1 + 2j), spectrum, out, 4, 128)
    np.testing.assert_allclose(out, expected * (1 + 2j), atol=1e-4)

    out = np.zeros_like(x)
    real_fft_convolution[ct.cdiv(5, 4)](x, spectrum, out, 2, 128)
    np.testing.assert_allclose(out, expected, atol=1e-4)


if __name__ == "__main__":
    main()
