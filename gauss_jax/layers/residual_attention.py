"""The attention of Riva et al. over a joined pair of shapes: rows of X, then SEP, then rows of Y.

Eq. 1 and 3 are in `attention`, Eq. 1's rotation in `rope`, and Eq. 2 in `gaussian`.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers import attention, rope
from gauss_jax.layers.head_groups import HeadGroup, Pair
from gauss_jax.layers.linear import linear


class ResidualAttention(nn.Module):
    """One layer's heads; the last `gaussian_heads` of them have no queries or keys."""

    heads: int
    head_width: int
    gaussian_heads: int
    rotate_keys_only: bool = False
    blockwise: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "rows width"],
        pair: Pair,
        groups: list[HeadGroup],
        masked: Array | None = None,
    ) -> tuple[Float[Array, "rows width"], list[HeadGroup]]:
        """Heads flagged in `masked` attend uniformly, but pass their logits on."""
        angles = rope.row_angles(len(features), self.head_width)
        dot_heads = self.heads - self.gaussian_heads

        def project(name: str, heads: int) -> Array:
            layer = linear(heads * self.head_width, name, self.dtype, bias=False)
            split = attention.split_heads(layer(features), self.head_width)
            return split if self.rotate_keys_only and name != "key" else rope.rotate(split, angles)

        values = project("value", self.heads)
        if dot_heads:
            queries = attention.scaled(project("query", dot_heads))
            keys = project("key", dot_heads)
        groups = [
            group.with_dot_product(queries, keys, self.blockwise)
            if group.heads.start < dot_heads
            else group._replace(gaussian_layers=group.gaussian_layers + 1)
            for group in groups
        ]
        heads = jnp.concatenate([group.attend(values, pair, self.blockwise) for group in groups])
        if masked is not None:
            heads = jnp.where(masked[:, None, None], values.mean(1, keepdims=True), heads)
        output = linear(features.shape[-1], "output", self.dtype, bias=False)
        return output(attention.merge_heads(heads)), groups
