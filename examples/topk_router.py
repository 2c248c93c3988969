"""The router of a mixture of experts: it scores each token, and picks its best few experts."""

import numpy as np

import numba_tile as ct

EXPERTS, CHOSEN, TOKENS, DEPTH = 60, 6, 64, 64
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def route(tokens, gate, weights, experts):
    i = ct.bid(0)
    scores = ct.zeros((TOKENS, EXPERTS), ct.float32)
    for k in range(ct.cdiv(tokens.shape[1], DEPTH)):
        left = ct.load(tokens, (i, k), (TOKENS, DEPTH), padding_mode=ZERO)
        right = ct.load(gate, (0, k), (EXPERTS, DEPTH), padding_mode=ZERO)
        scores = ct.mma(left, right.transpose(), scores)
    best, chosen = ct.topk(scores, CHOSEN)
    shares = ct.exp(best - best[:, :1])
    ct.store(weights, (i, 0), shares / ct.sum(shares, axis=1, keepdims=True))
    ct.store(experts, (i, 0), chosen)


def main():
    # In quarters, the scores are exact, so NumPy sees the same ties.
    rng = np.random.default_rng(0)
    tokens, gate = (rng.integers(-2, 3, (n, 256)).astype(np.float16) / 4 for n in (200, EXPERTS))
    weights, experts = np.zeros((200, CHOSEN), np.float32), np.zeros((200, CHOSEN), np.int64)
    route[ct.cdiv(len(tokens), TOKENS)](tokens, gate, weights, experts)

    scores = tokens.astype(np.float32) @ gate.T.astype(np.float32)
    np.testing.assert_array_equal(experts, np.argsort(-scores, kind="stable")[:, :CHOSEN])
    shares = np.exp(np.take_along_axis(scores, experts, axis=1))
    np.testing.assert_allclose(weights, shares / shares.sum(axis=1, keepdims=True), rtol=1e-5)
    print(f"The busiest expert has {np.bincount(experts.ravel()).max()} of {len(tokens)} tokens")


if __name__ == "__main__":
    main()
