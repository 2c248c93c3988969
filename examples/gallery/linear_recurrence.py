"""`h[t] = decay[t] * h[t - 1] + x[t]` along each row, as in state-space models, by one scan."""

import numpy as np

import numba_tile as ct

ZERO = ct.PaddingMode.ZERO


def one_after_another(first_decay, first_x, second_decay, second_x):
    """Two steps of the recurrence amount to one step, with this decay and this input."""
    return first_decay * second_decay, second_decay * first_x + second_x


@ct.kernel
def linear_recurrence(decay, x, out, TILE: ct.Constant[int]):
    index, shape = (ct.bid(0), 0), (1, TILE)
    steps = (
        ct.load(decay, index, shape, padding_mode=ZERO),
        ct.load(x, index, shape, padding_mode=ZERO),
    )
    _, states = ct.scan(steps, 1, one_after_another, (1.0, 0.0))
    ct.store(out, index, states)


def main():
    decay, x = np.random.default_rng(0).random((2, 5, 1000), np.float32)
    out = np.zeros_like(x)
    linear_recurrence[5](decay, x, out, 1024)
    np.testing.assert_allclose(out[:, 0], x[:, 0])
    np.testing.assert_allclose(out[:, 1:], decay[:, 1:] * out[:, :-1] + x[:, 1:], rtol=1e-5)


if __name__ == "__main__":
    main()
