"""Dot-product heads; equation numbers are those of Riva et al.

Arrays are (heads, points, width); logits are always float32.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gauss_jax.layers.kernels import attention as kernels


def split_heads(features: Float[Array, "n all"], width: int) -> Float[Array, "heads n width"]:
    return features.reshape(len(features), -1, width).swapaxes(0, 1)


def merge_heads(heads: Float[Array, "heads n width"]) -> Float[Array, "n all"]:
    return heads.swapaxes(0, 1).reshape(heads.shape[1], -1)


def scaled(queries: Float[Array, "*heads n width"]) -> Float[Array, "*heads n width"]:
    """Eq. 1's division by √d̃, applied to the queries, which are far smaller than the logits."""
    return queries * queries.shape[-1] ** -0.5


def dot_logits(
    queries: Float[Array, "*heads n width"], keys: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n m"]:
    """Eq. 1's Q·Kᵀ, of `scaled` queries and of keys that `rope.rotate` has given R."""
    return kernels.times_transposed(queries, keys)


def with_residual(logits: Array, earlier: Array) -> Array:
    """The + ξⱼ₋₁ of Eq. 1 and 2. The authors' code carries it from before the softmax."""
    return earlier + logits


def without_padding(logits: Float[Array, "*heads n m"], mask: Bool[Array, " m"] | None) -> Array:
    """Keys that are padding get no weight. The logit is finite, in case there are no others."""
    return logits if mask is None else jnp.where(mask, logits, -1e30)


def zeroed(rows: Float[Array, "n width"], mask: Bool[Array, " n"] | None) -> Array:
    """Padding may hold anything, even NaN, which a weight of zero would not cancel."""
    return rows if mask is None else jnp.where(mask[:, None], rows, 0)


def weighted_sum(
    weights: Float[Array, "*heads n m"], values: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n width"]:
    """Eq. 3: ξ·V."""
    return kernels.times(weights, values)


def softmax_attention(
    logits: Float[Array, "*heads n m"], values: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n width"]:
    """Eq. 3 with the softmax of Eq. 1 and 2: softmax(logits)·V."""
    return kernels.softmax_times(logits, values)
