"""Uses the library as a stranger would. Run `python -m tile_statistics` from `examples/`."""

import numpy as np

import numba_tile as ct
from tile_statistics import logsumexp


@ct.kernel
def summarise(x, totals, skews, ROWS: ct.Constant[int], WIDTH: ct.Constant[int]):
    rows = ct.load(x, (ct.bid(0), 0), (ROWS, WIDTH))
    ct.store(totals, (ct.bid(0),), logsumexp(rows, axis=1))
    ct.store(skews, (ct.bid(0),), rows.skewness())


x = np.random.default_rng(0).exponential(100, (12, 500)).astype(np.float32)
totals, skews = np.zeros((2, 12), np.float32)
summarise[3](x, totals, skews, 4, 500)
np.testing.assert_allclose(totals, logsumexp(x, axis=1), rtol=1e-5)
scores = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
np.testing.assert_allclose(skews, np.mean(scores**3, 1), rtol=1e-4)
print(f"The mean skewness is {skews.mean():.1f}, and agrees with NumPy's.")
