"""Dot-product heads. Arrays are (heads, points, width); logits are always float32."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def split_heads(features: Float[Array, "n all"], width: int) -> Float[Array, "heads n width"]:
    return features.reshape(len(features), -1, width).swapaxes(0, 1)


def merge_heads(heads: Float[Array, "heads n width"]) -> Float[Array, "n all"]:
    return heads.swapaxes(0, 1).reshape(heads.shape[1], -1)


def product(left: Array, right: Array) -> Array:
    """A matrix product in `right`'s precision that accumulates in float32."""
    return jnp.matmul(left.astype(right.dtype), right, preferred_element_type=jnp.float32)


def dot_logits(
    queries: Float[Array, "*heads n width"], keys: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n m"]:
    """Unscaled logits: scale the queries, which are far smaller."""
    return product(queries, keys.swapaxes(-1, -2))


@jax.custom_vjp
def softmax_attention(
    logits: Float[Array, "*heads n m"], values: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n width"]:
    """`softmax(logits) @ values`, normalised after the product."""
    return _attention_forward(logits, values)[0]


def _attention_forward(logits: Array, values: Array) -> tuple[Array, tuple[Array, ...]]:
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    total = weights.sum(-1, keepdims=True)
    weights = weights.astype(values.dtype)
    output = product(weights, values) / total
    return output.astype(values.dtype), (weights, total, values, output)


def _attention_backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array]:
    # The softmax's row sums come from the narrow output, which saves two passes over n × m.
    weights, total, values, output = saved
    scaled = cotangent / total
    row_sums = (scaled * output).sum(-1, keepdims=True)
    scaled = scaled.astype(values.dtype)
    logit_cotangent = weights * (dot_logits(scaled, values) - row_sums)
    value_cotangent = product(scaled.swapaxes(-1, -2), weights).swapaxes(-1, -2)
    return logit_cotangent, value_cotangent.astype(values.dtype)


softmax_attention.defvjp(_attention_forward, _attention_backward)


def by_row_blocks(
    attend: Callable[[Array], Float[Array, "heads block width"]], rows: int, block: int
) -> Float[Array, "heads rows width"]:
    """Call `attend` on one block of row numbers at a time, so that memory is linear in `rows`."""
    blocks = jnp.minimum(jnp.arange(rows + -rows % block), rows - 1).reshape(-1, block)
    outputs = jax.lax.map(jax.checkpoint(attend), blocks).swapaxes(0, 1)
    return outputs.reshape(len(outputs), -1, outputs.shape[-1])[:, :rows]
