"""Layer normalisation. Flax's gives the same, but its gradient is slower on a CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_vjp
def _normalise(features: Array, scale: Array, bias: Array) -> Array:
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


_normalise.defvjp(_forward, _backward)


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, features: Float[Array, "n width"]) -> Float[Array, "n width"]:
        scale = self.param("scale", nn.initializers.ones, features.shape[1:])
        bias = self.param("bias", nn.initializers.zeros, features.shape[1:])
        return _normalise(features.astype(jnp.float32), scale, bias)
