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


def transposed(matrices: Array) -> Array:
    """A real copy. XLA would fold the transpose into the next product, and on a CPU such
    products of stacked matrices fall back to a routine that is several times slower."""
    return jax.lax.optimization_barrier(matrices.swapaxes(-1, -2))


def _flipped_product(square: Array, narrow: Array) -> Array:
    """`squareᵀ @ narrow`, copying only narrow arrays."""
    flipped = product(transposed(narrow), square.astype(narrow.dtype))
    return jax.lax.optimization_barrier(flipped).swapaxes(-1, -2).astype(narrow.dtype)


@jax.custom_vjp
def weighted_sum(
    weights: Float[Array, "*heads n m"], values: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n width"]:
    return product(weights, values)


def _sum_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    weights, values = saved
    cotangent = cotangent.astype(values.dtype)
    return dot_logits(cotangent, values).astype(weights.dtype), _flipped_product(weights, cotangent)


weighted_sum.defvjp(lambda *inputs: (weighted_sum(*inputs), inputs), _sum_backward)


@jax.custom_vjp
def dot_logits(
    queries: Float[Array, "*heads n width"], keys: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n m"]:
    """Unscaled logits: scale the queries, which are far smaller."""
    return product(queries, keys.swapaxes(-1, -2))


def _logits_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    queries, keys = saved
    return product(cotangent, keys).astype(queries.dtype), _flipped_product(cotangent, queries)


dot_logits.defvjp(lambda *inputs: (dot_logits(*inputs), inputs), _logits_backward)


@jax.custom_vjp
def transposed_product(
    left: Float[Array, "*stack k a"], right: Float[Array, "*stack k b"]
) -> Float[Array, "*stack a b"]:
    """`leftᵀ @ right`; its gradient needs no copy."""
    return product(transposed(left), right)


def _product_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    left, right = saved
    for_left = product(right, cotangent.swapaxes(-1, -2))
    for_right = jax.lax.optimization_barrier(product(left, cotangent))
    return for_left.astype(left.dtype), for_right.astype(right.dtype)


transposed_product.defvjp(lambda *inputs: (transposed_product(*inputs), inputs), _product_backward)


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
    return logit_cotangent, _flipped_product(weights, scaled)


softmax_attention.defvjp(_attention_forward, _attention_backward)


def by_row_blocks(
    attend: Callable[[Array], Float[Array, "heads block width"]], rows: int, block: int
) -> Float[Array, "heads rows width"]:
    """Call `attend` on one block of row numbers at a time, so that memory is linear in `rows`."""
    blocks = jnp.minimum(jnp.arange(rows + -rows % block), rows - 1).reshape(-1, block)
    outputs = jax.lax.map(jax.checkpoint(attend), blocks).swapaxes(0, 1)
    return outputs.reshape(len(outputs), -1, outputs.shape[-1])[:, :rows]
