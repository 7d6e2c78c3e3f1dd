"""Gaussian and RoPE heads for unordered points, to use inside any Flax model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gauss_jax.errors import GaussJaxError, one_cloud
from gauss_jax.layers import attention, rope
from gauss_jax.layers.gaussian import GAUSSIAN, Kernel
from gauss_jax.layers.linear import linear


class Neighbourhood(NamedTuple):
    """The geometry that attention needs. Compute it once and share it between layers."""

    queries: Float[Array, "n 3"]
    keys: Float[Array, "m 3"]
    kernel: Float[Array, "gaussian_heads n m"]
    mass: Float[Array, "gaussian_heads n 1"]
    query_mask: Bool[Array, " n"] | None = None
    key_mask: Bool[Array, " m"] | None = None

    @classmethod
    def of(
        cls,
        points: Array,
        sigmas: Sequence[float] | Array,
        context: Array | None = None,
        dtype: Any = jnp.float32,
        *,
        mask: Array | None = None,
        context_mask: Array | None = None,
        kernel: Kernel = GAUSSIAN,
    ) -> Neighbourhood:
        """One head per σ, from `points` to `context` (by default, to themselves).

        The masks are False for the rows of each that are padding.
        """
        keys, key_mask = (points, mask) if context is None else (context, context_mask)
        one_cloud("Neighbourhood.of", points=points, context=keys)
        for name, own, rows in (("mask", mask, points), ("context_mask", context_mask, keys)):
            if own is not None and own.shape != rows.shape[:1]:
                raise GaussJaxError(
                    f"Neighbourhood.of: {name} has shape {own.shape}, but needs {rows.shape[:1]}"
                )
        points, keys = attention.zeroed(points, mask), attention.zeroed(keys, key_mask)
        weights = kernel(points, keys, jnp.asarray(sigmas))
        weights = weights if key_mask is None else jnp.where(key_mask, weights, 0)
        mass = weights.sum(-1, keepdims=True)
        if mask is not None:  # The gradient squares the mass, and that of padding may be tiny.
            mass = jnp.where(mask[:, None], mass, 1)
        return cls(
            points, keys, weights.astype(dtype), jnp.where(mass > 0, mass, 1), mask, key_mask
        )

    def average(self, values: Float[Array, "gaussian_heads m width"]) -> Array:
        """Normalised after the product, which saves a pass over n × m."""
        values = attention.zeroed(values, self.key_mask)
        return (attention.weighted_sum(self.kernel, values) / self.mass).astype(values.dtype)


class GaussianAttention(nn.Module):
    """Gaussian heads whose weights are the normalised kernel, and `dot_heads` with spatial RoPE."""

    dot_heads: int = 0
    head_width: int = 32
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "n width"],
        neighbourhood: Neighbourhood,
        context: Float[Array, "m context_width"] | None = None,
    ) -> Float[Array, "n width"]:
        context = features if context is None else context
        one_cloud("GaussianAttention", features=features, context=context)
        features = attention.zeroed(features, neighbourhood.query_mask)
        context = attention.zeroed(context, neighbourhood.key_mask)

        def project(name: str, source: Array, heads: int) -> Array:
            layer = linear(heads * self.head_width, name, self.dtype, bias=False)
            return attention.split_heads(layer(source), self.head_width)

        def placed(name: str, source: Array, points: Array) -> Array:
            angles = rope.spatial_angles(points, self.head_width)
            return rope.rotate(project(name, source, self.dot_heads), angles)

        values = project("value", context, len(neighbourhood.kernel))
        heads = [neighbourhood.average(values)]
        if self.dot_heads:
            queries = attention.scaled(placed("query", features, neighbourhood.queries))
            logits = attention.dot_logits(queries, placed("key", context, neighbourhood.keys))
            logits = attention.without_padding(logits, neighbourhood.key_mask)
            values = project("dot_value", context, self.dot_heads)
            heads.append(attention.softmax_attention(logits, values))
        merged = attention.merge_heads(jnp.concatenate(heads))
        merged = attention.zeroed(merged, neighbourhood.query_mask)
        return linear(features.shape[-1], "output", self.dtype, bias=False)(merged)
