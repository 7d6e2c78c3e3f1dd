"""How `residual_attention` runs Eq. 1 to 3 of Riva et al. without a dense tensor of all logits.

The sum that a head carries from layer to layer is kept in parts, `Σ q·kᵀ + count·G`, so that a
head which has only ever been Gaussian never forms it.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gauss_jax.layers import attention
from gauss_jax.layers.gaussian import gaussian_kernel, joined_kernel
from gauss_jax.layers.kernels.attention import by_row_blocks, exponentiated_attention

BLOCK_ROWS = 512
CACHE_ROWS = 1000  # Beyond this, several heads' logits no longer fit a CPU's cache together.


class Pair(NamedTuple):
    """What Gaussian heads know of the input."""

    x: Float[Array, "nx 3"]
    y: Float[Array, "ny 3"]
    city_block: bool


class HeadGroup(NamedTuple):
    """Heads that are computed together, and the logits that they have accumulated."""

    heads: slice
    sigmas: Array | None  # None for heads that are never Gaussian.
    queries: tuple[Array, ...] = ()
    keys: tuple[Array, ...] = ()
    dot_logits: Array | None = None  # Σ q·kᵀ, in the dense form only.
    gaussian_layers: int = 0

    def with_dot_product(self, queries: Array, keys: Array, blockwise: bool) -> "HeadGroup":
        queries, keys = queries[self.heads], keys[self.heads]
        if blockwise:
            return self._replace(queries=(*self.queries, queries), keys=(*self.keys, keys))
        logits = attention.dot_logits(queries, keys)
        return self._replace(dot_logits=attention.with_residual(logits, self.dot_logits))

    def logits(self, rows: Array, pair: Pair) -> Float[Array, "heads rows all"]:
        """The given rows of the logits; in the dense form, `rows` must be all of them."""
        parts = [] if self.dot_logits is None else [self.dot_logits]
        if self.queries:  # A sum of products is one product of the concatenations.
            queries, keys = jnp.concatenate(self.queries, -1), jnp.concatenate(self.keys, -1)
            parts.append(attention.dot_logits(queries[:, rows], keys))
        if self.sigmas is not None and self.gaussian_layers:
            parts.append(
                self.gaussian_layers
                * joined_kernel(pair.x, pair.y, rows, self.sigmas, pair.city_block)
            )
        return functools.reduce(jnp.add, parts)

    def attend(
        self, values: Array, pair: Pair, blockwise: bool
    ) -> Float[Array, "heads rows width"]:
        values, sigmas = values[self.heads], self.sigmas

        def over_rows(attend: Callable[[Array], Array], rows: int) -> Array:
            if blockwise:
                return by_row_blocks(attend, rows, BLOCK_ROWS)
            return attend(jnp.arange(rows))

        if sigmas is None or self.queries or self.dot_logits is not None:
            return over_rows(
                lambda rows: attention.softmax_attention(self.logits(rows, pair), values),
                values.shape[1],
            )

        def within(points: Array, own_values: Array) -> Array:
            def attend(rows: Array) -> Array:
                kernel = gaussian_kernel(points[rows], points, sigmas, pair.city_block)
                excess = jnp.exp(self.gaussian_layers * kernel) - 1
                return exponentiated_attention(excess, own_values, values)

            return over_rows(attend, len(points))

        x_values, _, y_values = jnp.split(values, [len(pair.x), len(pair.x) + 1], axis=1)
        separator = values.mean(1, keepdims=True)
        return jnp.concatenate([within(pair.x, x_values), separator, within(pair.y, y_values)], 1)


def head_groups(heads: int, sigmas: Array, rows: int) -> list[HeadGroup]:
    """The last heads are the ones with a σ."""
    first = heads - len(sigmas)
    one_by_one = rows > CACHE_ROWS and jax.default_backend() == "cpu"
    bounds = list(range(heads + 1)) if one_by_one else sorted({0, first, heads})
    return [
        HeadGroup(
            slice(start, stop), sigmas[start - first : stop - first] if start >= first else None
        )
        for start, stop in itertools.pairwise(bounds)
    ]
