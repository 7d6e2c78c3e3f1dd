"""The products of attention, with gradients that copy only narrow arrays."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers.kernels.manual_axes import custom_vjp
from gauss_jax.layers.kernels.products import product, transposed_times_narrow


@custom_vjp
def times(
    weights: Float[Array, "*heads n m"], values: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n width"]:
    """`weights @ values`."""
    return product(weights, values)


def _sum_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    weights, values = saved
    cotangent = cotangent.astype(values.dtype)
    return times_transposed(cotangent, values).astype(weights.dtype), transposed_times_narrow(
        weights, cotangent
    )


times.defvjp(lambda *inputs: (times(*inputs), inputs), _sum_backward)


@custom_vjp
def times_transposed(
    queries: Float[Array, "*heads n width"], keys: Float[Array, "*heads m width"]
) -> Float[Array, "*heads n m"]:
    """`queries @ keysᵀ`."""
    return product(queries, keys.swapaxes(-1, -2))


def _logits_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    queries, keys = saved
    return product(cotangent, keys).astype(queries.dtype), transposed_times_narrow(
        cotangent, queries
    )


times_transposed.defvjp(lambda *inputs: (times_transposed(*inputs), inputs), _logits_backward)


@custom_vjp
def softmax_times(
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
    logit_cotangent = weights * (times_transposed(scaled, values) - row_sums)
    return logit_cotangent, transposed_times_narrow(weights, scaled)


softmax_times.defvjp(_attention_forward, _attention_backward)


def by_row_blocks(
    attend: Callable[[Array], Float[Array, "heads block width"]], rows: int, block: int
) -> Float[Array, "heads rows width"]:
    """Call `attend` on one block of row numbers at a time, so that memory is linear in `rows`."""
    blocks = jnp.minimum(jnp.arange(rows + -rows % block), rows - 1).reshape(-1, block)
    outputs = jax.lax.map(jax.checkpoint(attend), blocks).swapaxes(0, 1)
    return outputs.reshape(len(outputs), -1, outputs.shape[-1])[:, :rows]


def exponentiated_attention(
    excess: Float[Array, "*heads n m"],
    own_values: Float[Array, "*heads m width"],
    all_values: Float[Array, "*heads rows width"],
    rows: Array | int,
) -> Float[Array, "*heads n width"]:
    """Softmax attention whose logits are zero outside the query's own shape.

    Every row then has weight 1, and the m rows of the own shape `excess = expm1(logit)` more.
    So the output is `(excess·V + ΣV) / (excess·1 + rows)`, with half the products and no max.
    Padding has no excess and no value, and `rows` leaves it out.
    """
    weighted = times(excess, own_values) + all_values.sum(-2, keepdims=True, dtype=jnp.float32)
    total = excess.sum(-1, keepdims=True) + rows
    return (weighted / total).astype(own_values.dtype)
