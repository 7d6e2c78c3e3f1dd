"""The standardising of rows, with a gradient whose sums are products."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from gauss_jax.layers.kernels.manual_axes import custom_vjp


@custom_vjp
def normalise(features: Array, scale: Array, bias: Array) -> Array:
    """`(features − mean) / deviation · scale + bias`, row by row."""
    return _forward(features, scale, bias)[0]


def _forward(features: Array, scale: Array, bias: Array) -> tuple[Array, tuple[Array, ...]]:
    centred = features - features.mean(1, keepdims=True)
    inverse_deviation = jax.lax.rsqrt(jnp.square(centred).mean(1, keepdims=True) + 1e-5)
    standard = centred * inverse_deviation
    return standard * scale + bias, (standard, inverse_deviation, scale)


def _backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array, Array]:
    standard, inverse_deviation, scale = saved
    along, ones, shares = cotangent * standard, jnp.ones(len(standard)), scale / len(scale)
    with jax.default_matmul_precision("highest"):  # Sums, written as products.
        projection = (cotangent @ shares)[:, None] + standard * (along @ shares)[:, None]
        return inverse_deviation * (cotangent * scale - projection), ones @ along, ones @ cotangent


normalise.defvjp(_forward, _backward)
