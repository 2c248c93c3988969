"""SwiGLU, the gate of many transformers' MLPs: `silu(gate) * up`."""

import numpy as np

import numba_tile as ct


@ct.kernel
def swiglu(gate, up, out, TILE: ct.Constant[int]):
    index = (ct.bid(0),)
    g = ct.load(gate, index, (TILE,)).astype(ct.float32)
    silu = g / (1 + ct.exp(-g))
    ct.store(out, index, (silu * ct.load(up, index, (TILE,))).astype(out.dtype))


def main():
    gate, up = np.random.default_rng(0).standard_normal((2, 5000), np.float32)
    out = np.zeros_like(gate)
    swiglu[ct.cdiv(5000, 1024)](gate, up, out, 1024)
    np.testing.assert_allclose(out, gate / (1 + np.exp(-gate)) * up, rtol=1e-5)


if __name__ == "__main__":
    main()
