"""STPC's two normalisations, over arrays with a column or row for each neighbour of each point."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers.kernels.manual_axes import custom_vjp
from gauss_jax.layers.kernels.products import inner


@custom_vjp
def unit_columns(vectors: Float[Array, "c pairs"]) -> Float[Array, "c pairs"]:
    """`vectors / ‖vectors‖`, column by column."""
    return _unit_forward(vectors)[0]


def _unit_forward(vectors: Array) -> tuple[Array, tuple[Array, Array]]:
    # Summed row by row: a reduction would keep XLA from fusing what surrounds it.
    scale = jax.lax.rsqrt(functools.reduce(jnp.add, jnp.square(vectors)) + 1e-12)
    units = vectors * scale
    return units, (units, scale)


def _unit_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    units, scale = saved
    along = inner(jnp.ones((len(units), 1)), units * cotangent)
    return (scale * (cotangent - units * along),)


unit_columns.defvjp(_unit_forward, _unit_backward)


@functools.partial(custom_vjp, nondiff_argnums=(1,))
def sparse_softmax(logits: Float[Array, "pairs M"], threshold: float) -> Float[Array, "pairs M"]:
    """`softmax(logits)`, with shares under the threshold set to 0 and the rest left as they are."""
    return _softmax_forward(logits, threshold)[0]


def _softmax_forward(logits: Array, threshold: float) -> tuple[Array, tuple[Array, Array]]:
    weights = jnp.exp(logits)  # At most exp(sharpness), so no pass for the maximum is needed.
    shares = weights * (1 / weights.sum(1, keepdims=True))
    coefficients = jnp.where(shares < threshold, 0, shares)
    return coefficients, (shares, coefficients)


def _softmax_backward(_: float, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    shares, coefficients = saved
    kept = coefficients * cotangent
    return (kept - shares * kept.sum(1, keepdims=True),)


sparse_softmax.defvjp(_softmax_forward, _softmax_backward)
