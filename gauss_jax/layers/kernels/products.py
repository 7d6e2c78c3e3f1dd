"""Matrix products in the forms that XLA runs fast."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers.kernels.manual_axes import custom_vjp


def product(left: Array, right: Array) -> Array:
    """A matrix product in `right`'s precision that accumulates in float32."""
    return jnp.matmul(left.astype(right.dtype), right, preferred_element_type=jnp.float32)


def transposed(matrices: Array) -> Array:
    """A real copy. XLA would fold the transpose into the next product, and on a CPU such
    products of stacked matrices fall back to a routine that is several times slower."""
    return jax.lax.optimization_barrier(matrices.swapaxes(-1, -2))


def transposed_times_narrow(square: Array, narrow: Array) -> Array:
    """`squareᵀ @ narrow`, copying only narrow arrays."""
    flipped = product(transposed(narrow), square.astype(narrow.dtype))
    return jax.lax.optimization_barrier(flipped).swapaxes(-1, -2).astype(narrow.dtype)


def inner(left: Float[Array, "... k a"], right: Float[Array, "... k b"]) -> Array:
    """`leftᵀ @ right`: the inner products of their columns, which have only a few entries. A GPU's
    library would pad those to its tiles; spelt out, a training step is four times faster there."""
    if jax.default_backend() == "gpu":
        return (left[..., None] * right[..., None, :]).sum(-3)
    return product(transposed(left), right)


@custom_vjp
def rounded_product(features: Array, kernel: Array) -> Array:
    """Only the operands are bfloat16. On a CPU that doubles a product's speed, provided that
    neither is transposed, whereas all other arithmetic is slower in bfloat16."""
    return product(features, kernel.astype(jnp.bfloat16))


def _rounded_forward(features: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    rounded = features.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return product(*rounded), rounded


def _flat_transposed(matrix: Array) -> Array:
    """A flat copy, because XLA takes any trace of a transpose as a reason to use float32."""
    return jax.lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.shape[::-1])


def _rounded_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    features, kernel = saved
    cotangent = cotangent.astype(jnp.bfloat16)
    inputs, outputs = (array.reshape(-1, array.shape[-1]) for array in (features, cotangent))
    # Only the narrower is copied. Merged with the sum over a batch, this would run in float32.
    if inputs.shape[1] <= outputs.shape[1]:
        for_kernel = jax.lax.optimization_barrier(product(_flat_transposed(inputs), outputs))
    else:
        for_kernel = jax.lax.optimization_barrier(product(_flat_transposed(outputs), inputs)).T
    return product(cotangent, _flat_transposed(kernel)), for_kernel


rounded_product.defvjp(_rounded_forward, _rounded_backward)
