"""Gaussian and RoPE heads for unordered points, to use inside any Flax model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.errors import one_cloud
from gauss_jax.layers import attention, rope
from gauss_jax.layers.gaussian import gaussian_kernel
from gauss_jax.layers.linear import linear


class Neighbourhood(NamedTuple):
    """The geometry that attention needs. Compute it once and share it between layers."""

    queries: Float[Array, "n 3"]
    keys: Float[Array, "m 3"]
    kernel: Float[Array, "gaussian_heads n m"]
    mass: Float[Array, "gaussian_heads n 1"]

    @classmethod
    def of(
        cls,
        points: Array,
        sigmas: Sequence[float] | Array,
        context: Array | None = None,
        dtype: Any = jnp.float32,
    ) -> "Neighbourhood":
        """One Gaussian head per σ, from `points` to `context` (by default, to themselves)."""
        keys = points if context is None else context
        one_cloud("Neighbourhood.of", points=points, context=keys)
        kernel = gaussian_kernel(points, keys, jnp.asarray(sigmas))
        return cls(points, keys, kernel.astype(dtype), kernel.sum(-1, keepdims=True))

    def average(self, values: Float[Array, "gaussian_heads m width"]) -> Array:
        """Normalised after the product, which saves a pass over n × m."""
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
            values = project("dot_value", context, self.dot_heads)
            heads.append(attention.softmax_attention(logits, values))
        merged = attention.merge_heads(jnp.concatenate(heads))
        return linear(features.shape[-1], "output", self.dtype, bias=False)(merged)
