"""NumPy's functions promote as NumPy does, where the operators promote as cuTile does."""

import numpy as np
import pytest
from against_numpy import assert_as_numpy, assert_refused

X = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize("left, right", ["if", "bB", "??", "eh", "qQ"])
def test_two_tiles(left, right):
    assert_as_numpy(lambda x, y: np.add(x, y.T.T), X.astype(left), X[1].astype(right))


@pytest.mark.parametrize("dtype", "?bef")
def test_a_python_number_is_weak(dtype):
    assert_as_numpy(lambda x: (np.add(x, 1), np.add(0.5, x)), X.astype(dtype))


def test_a_scalar_is_not():
    assert_as_numpy(lambda x, y: np.add(x, y), X.astype(np.float16), np.array(2, np.float32))


def test_a_list_is_a_tuple_to_a_function_or_a_method():
    assert_as_numpy(lambda x: (np.stack([x, x], axis=1), x.take([0, -1], axis=1)), X)


def test_other_arguments_are_refused():
    assert_refused(lambda x: np.add(x, "1"), "Expected a tile", X)
    assert_refused(lambda x: np.add(x), "add.*missing", X)
