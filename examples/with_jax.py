"""A kernel inside `jax.jit`, with a second kernel for its gradient."""

import jax
import jax.numpy as jnp
import numpy as np

import numba_tile as ct
from numba_tile.jax import OutputPlaceholder, cutile_call

TILE = 1024


def load_row(array, padding_mode):
    return ct.load(array, (ct.bid(0), 0), (1, TILE), padding_mode=padding_mode)


@ct.kernel
def softmax_kernel(x, out):
    row = load_row(x, ct.PaddingMode.NEG_INF)
    weights = ct.exp(row - ct.max(row))
    ct.store(out, (ct.bid(0), 0), weights / ct.sum(weights))


@ct.kernel
def softmax_backward_kernel(out, grad_out, grad_x):
    weights, grad = load_row(out, ct.PaddingMode.ZERO), load_row(grad_out, ct.PaddingMode.ZERO)
    ct.store(grad_x, (ct.bid(0), 0), weights * (grad - ct.sum(weights * grad)))


def by_rows(kernel, x, *others):
    assert x.shape[1] <= TILE
    return cutile_call((len(x),), kernel, (x, *others, OutputPlaceholder(x.shape, x.dtype)))


@jax.custom_vjp
def softmax(x):
    return by_rows(softmax_kernel, x)


softmax.defvjp(
    lambda x: (softmax(x),) * 2,
    lambda out, grad_out: (by_rows(softmax_backward_kernel, out, grad_out),),
)


def loss_and_gradient(softmax):
    return jax.jit(jax.value_and_grad(lambda x: jnp.sum(softmax(2 * x) ** 2)))


def main():
    x = jax.random.normal(jax.random.key(0), (32, 1000))
    loss, gradient = loss_and_gradient(softmax)(x)
    expected_loss, expected_gradient = loss_and_gradient(jax.nn.softmax)(x)
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-5)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-4, atol=1e-6)
    print(f"On {x.device}, the loss is {loss:.4f}, and it and its gradient agree with JAX's")


if __name__ == "__main__":
    main()
