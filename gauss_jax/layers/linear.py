"""A linear layer initialised as PyTorch does it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers.kernels.products import rounded_product


class Linear(nn.Module):
    """Weights and biases start uniform in ±1/√fan_in."""

    width: int
    use_bias: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def weights(self, inputs: int) -> tuple[Array, Array]:
        """The kernel and the bias, for callers that apply them in a layout of their own."""

        def uniform(key: Array, shape: tuple[int, ...]) -> Array:
            return jax.random.uniform(key, shape, minval=-1.0) * inputs**-0.5

        kernel = self.param("kernel", uniform, (inputs, self.width))
        return kernel, self.param("bias", uniform, (self.width,)) if self.use_bias else jnp.zeros(
            ()
        )

    def __call__(self, features: Float[Array, "... inputs"]) -> Float[Array, "... width"]:
        kernel, bias = self.weights(features.shape[-1])
        if jnp.dtype(self.dtype) == jnp.bfloat16 and jax.default_backend() == "cpu":
            return rounded_product(features.astype(jnp.float32), kernel) + bias
        output = features.astype(self.dtype) @ kernel.astype(self.dtype)
        return output + bias.astype(self.dtype) if self.use_bias else output


def linear(width: int, name: str | None, dtype: Any, bias: bool = True) -> Linear:
    return Linear(width, bias, dtype, name=name)
