"""The attention of Riva et al. over a joined pair of shapes: rows of X, then SEP, then rows of Y.

Eq. 1 and 3 are in `attention`, Eq. 1's rotation in `rope`, and Eq. 2 in `gaussian`.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers import attention, rope
from gauss_jax.layers.gaussian import Kernel
from gauss_jax.layers.head_groups import (
    DenseProducts,
    FactoredProducts,
    HeadGroup,
    KernelLayers,
    Pair,
    Term,
)
from gauss_jax.layers.linear import linear


class ResidualAttention(nn.Module):
    """One layer's heads. The last have a σ each, and the kernel in place of queries and keys."""

    heads: int
    kernel: Kernel
    rotate_keys_only: bool = False
    blockwise: bool = False
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "rows width"],
        pair: Pair,
        angles: Float[Array, "rows planes"],
        sigmas: Float[Array, " gaussian_heads"],
        groups: list[HeadGroup],
        masked: Array | None = None,
    ) -> tuple[Float[Array, "rows width"], list[HeadGroup]]:
        """Heads flagged in `masked` attend uniformly, but pass their logits on."""
        dot_heads, head_width = self.heads - len(sigmas), 2 * angles.shape[1]

        def project(name: str, heads: int) -> Array:
            layer = linear(heads * head_width, name, self.dtype, bias=False)
            split = attention.split_heads(layer(features), head_width)
            return split if self.rotate_keys_only and name != "key" else rope.rotate(split, angles)

        values = project("value", self.heads)
        if dot_heads:
            queries = attention.scaled(project("query", dot_heads))
            keys = project("key", dot_heads)

        def term(heads: slice) -> Term:
            if heads.start >= dot_heads:
                own = sigmas[heads.start - dot_heads : heads.stop - dot_heads]
                return KernelLayers(self.kernel, own)
            if self.blockwise:
                return FactoredProducts(queries[heads], keys[heads])
            return DenseProducts(attention.dot_logits(queries[heads], keys[heads]))

        groups = [group.plus(term(group.heads)) for group in groups]
        heads = jnp.concatenate([group.attend(values, pair, self.blockwise) for group in groups])
        if masked is not None:
            heads = jnp.where(masked[:, None, None], pair.mean(values), heads)
        output = linear(features.shape[-1], "output", self.dtype, bias=False)
        return output(attention.merge_heads(heads)), groups
