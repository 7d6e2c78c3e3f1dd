"""Dot-product heads. Arrays are (heads, points, width); logits are always float32."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers.products import product, transposed_times_narrow


def split_heads(features: Float[Array, "n all"], width: int) -> Float[Array, "heads n width"]:
    return features.reshape(len(features), -1, width).swapaxes(0, 1)


def merge_heads(heads: Float[Array, "heads n width"]) -> Float[Array, "n all"]:
    return heads.swapaxes(0, 1).reshape(heads.shape[1], -1)


@jax.custom_vjp
def weighted_sum(
    weights: Float[Array, "*heads n m"], values: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n width"]:
    return product(weights, values)


def _sum_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    weights, values = saved
    cotangent = cotangent.astype(values.dtype)
    return dot_logits(cotangent, values).astype(weights.dtype), transposed_times_narrow(
        weights, cotangent
    )


weighted_sum.defvjp(lambda *inputs: (weighted_sum(*inputs), inputs), _sum_backward)


@jax.custom_vjp
def dot_logits(
    queries: Float[Array, "*heads n width"], keys: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n m"]:
    """Unscaled logits: scale the queries, which are far smaller."""
    return product(queries, keys.swapaxes(-1, -2))


def _logits_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    queries, keys = saved
    return product(cotangent, keys).astype(queries.dtype), transposed_times_narrow(
        cotangent, queries
    )


dot_logits.defvjp(lambda *inputs: (dot_logits(*inputs), inputs), _logits_backward)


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
    return logit_cotangent, transposed_times_narrow(weights, scaled)


softmax_attention.defvjp(_attention_forward, _attention_backward)


def by_row_blocks(
    attend: Callable[[Array], Float[Array, "heads block width"]], rows: int, block: int
) -> Float[Array, "heads rows width"]:
    """Call `attend` on one block of row numbers at a time, so that memory is linear in `rows`."""
    blocks = jnp.minimum(jnp.arange(rows + -rows % block), rows - 1).reshape(-1, block)
    outputs = jax.lax.map(jax.checkpoint(attend), blocks).swapaxes(0, 1)
    return outputs.reshape(len(outputs), -1, outputs.shape[-1])[:, :rows]
