"""A linear layer initialised as PyTorch does it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers.attention import product


@jax.custom_vjp
def _rounded_product(features: Array, kernel: Array) -> Array:
    """Only the operands are bfloat16. On a CPU that doubles a product's speed, provided that
    neither is transposed, whereas all other arithmetic is slower in bfloat16."""
    return product(features, kernel.astype(jnp.bfloat16))


def _product_forward(features: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    rounded = features.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return product(*rounded), rounded


def _flipped(matrix: Array) -> Array:
    """A flat copy, because XLA takes any trace of a transpose as a reason to use float32."""
    return jax.lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.shape[::-1])


def _product_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    features, kernel = saved
    cotangent = cotangent.astype(jnp.bfloat16)
    inputs, outputs = (array.reshape(-1, array.shape[-1]) for array in (features, cotangent))
    # Only the narrower is copied. Merged with the sum over a batch, this would run in float32.
    if inputs.shape[1] <= outputs.shape[1]:
        for_kernel = jax.lax.optimization_barrier(product(_flipped(inputs), outputs))
    else:
        for_kernel = jax.lax.optimization_barrier(product(_flipped(outputs), inputs)).T
    return product(cotangent, _flipped(kernel)), for_kernel


_rounded_product.defvjp(_product_forward, _product_backward)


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
            return _rounded_product(features.astype(jnp.float32), kernel) + bias
        output = features.astype(self.dtype) @ kernel.astype(self.dtype)
        return output + bias.astype(self.dtype) if self.use_bias else output


def linear(width: int, name: str | None, dtype: Any, bias: bool = True) -> Linear:
    return Linear(width, bias, dtype, name=name)
