"""Rotary position embedding, which turns each pair (x[i], x[i + D / 2]) by its token's angle."""

import numpy as np

import numba_tile as ct

Size = ct.Constant[int]


@ct.kernel
def rope(x, cos, sin, out, HEADS: Size, D: Size):
    """`x` has the shape (tokens, heads, D), and `cos` and `sin` (tokens, D / 2)."""
    token, group = ct.bid(0), ct.bid(1)
    heads = ct.load(x, (token, group, 0), (1, HEADS, D)).astype(ct.float32)
    c, s = ct.load(cos, (token, 0), (1, D // 2)), ct.load(sin, (token, 0), (1, D // 2))
    low, high = heads[..., : D // 2], heads[..., D // 2 :]
    turned = ct.cat((low * c - high * s, high * c + low * s), axis=2)
    ct.store(out, (token, group, 0), turned.astype(out.dtype))


def main():
    rng = np.random.default_rng(0)
    x, angles = rng.random((5, 12, 128), np.float32), rng.random((5, 64), np.float32)
    out = np.zeros_like(x)
    rope[5, ct.cdiv(12, 8)](x, np.cos(angles), np.sin(angles), out, 8, 128)
    turned = (x[..., :64] + 1j * x[..., 64:]) * np.exp(1j * angles[:, None])
    np.testing.assert_allclose(out, np.concatenate([turned.real, turned.imag], 2), atol=1e-6)


if __name__ == "__main__":
    main()
