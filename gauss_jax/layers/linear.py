"""A linear layer initialised as PyTorch does it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Linear(nn.Module):
    """Weights and biases start uniform in ±1/√fan_in."""

    width: int
    use_bias: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, features: Float[Array, "... inputs"]) -> Float[Array, "... width"]:
        fan_in = features.shape[-1]

        def uniform(key: Array, shape: tuple[int, ...]) -> Array:
            return jax.random.uniform(key, shape, minval=-1.0) * fan_in**-0.5

        kernel = self.param("kernel", uniform, (fan_in, self.width))
        output = features.astype(self.dtype) @ kernel.astype(self.dtype)
        if self.use_bias:
            output += self.param("bias", uniform, (self.width,)).astype(self.dtype)
        return output


def linear(width: int, name: str | None, dtype: Any, bias: bool = True) -> Linear:
    return Linear(width, bias, dtype, name=name)
