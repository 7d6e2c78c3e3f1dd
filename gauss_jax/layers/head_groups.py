"""How `residual_attention` runs Eq. 1 to 3 of Riva et al. without a dense tensor of all logits.

The sum that a head carries from layer to layer is kept as terms, `Σ q·kᵀ + count·G`, each in the
form that suits it. So a head that has only ever been Gaussian never forms that sum.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gauss_jax.layers import attention
from gauss_jax.layers.gaussian import Kernel, joined_kernel
from gauss_jax.layers.kernels.attention import by_row_blocks, exponentiated_attention

BLOCK_ROWS = 512
CACHE_ROWS = 1000  # Beyond this, several heads' logits no longer fit a CPU's cache together.


class Pair(NamedTuple):
    """What the heads know of the input, besides its features."""

    x: Float[Array, "nx 3"]
    y: Float[Array, "ny 3"]
    mask: Bool[Array, " rows"] | None = None  # Over X, SEP and Y; False for padding.

    @classmethod
    def of(cls, x: Array, y: Array, x_mask: Array | None, y_mask: Array | None) -> Pair:
        x, y = attention.zeroed(jnp.asarray(x), x_mask), attention.zeroed(jnp.asarray(y), y_mask)
        if x_mask is None and y_mask is None:
            return cls(x, y)
        parts = (len(x), x_mask), (1, None), (len(y), y_mask)
        return cls(x, y, jnp.concatenate([jnp.ones(n, bool) if m is None else m for n, m in parts]))

    @property
    def rows(self) -> int:
        return len(self.x) + 1 + len(self.y)

    def mean(self, values: Float[Array, "heads rows width"]) -> Float[Array, "heads 1 width"]:
        """What uniform attention gives."""
        return values.mean(
            1, keepdims=True, where=None if self.mask is None else self.mask[:, None]
        )


@dataclass(frozen=True)
class Term:
    """A part of some heads' accumulated logits. Terms of one type add up to one term."""

    def __add__(self, other: Self) -> Self:
        raise NotImplementedError

    def logits(self, rows: Array, pair: Pair) -> Float[Array, "heads rows all"]:
        raise NotImplementedError


@dataclass(frozen=True)
class DenseProducts(Term):
    """Σ q·kᵀ as one array, so `rows` must be all of them."""

    total: Array

    def __add__(self, other: Self) -> Self:
        return replace(self, total=attention.with_residual(other.total, self.total))

    def logits(self, rows: Array, pair: Pair) -> Array:
        return self.total


@dataclass(frozen=True)
class FactoredProducts(Term):
    """Σ q·kᵀ in linear memory: a sum of products is one product of the concatenations."""

    queries: Array
    keys: Array

    def __add__(self, other: Self) -> Self:
        queries = jnp.concatenate([self.queries, other.queries], -1)
        return replace(self, queries=queries, keys=jnp.concatenate([self.keys, other.keys], -1))

    def logits(self, rows: Array, pair: Pair) -> Array:
        return attention.dot_logits(self.queries[:, rows], self.keys)


@dataclass(frozen=True)
class KernelLayers(Term):
    """count·G, for a kernel G that is the same in each of `count` layers."""

    kernel: Kernel
    sigmas: Array
    count: int = 1

    def __add__(self, other: Self) -> Self:
        return replace(self, count=self.count + other.count)

    def logits(self, rows: Array, pair: Pair) -> Array:
        return self.count * joined_kernel(self.kernel, pair.x, pair.y, rows, self.sigmas)

    def attend(self, values: Array, pair: Pair, blockwise: bool) -> Array:
        """If this is the only term, the logits across shapes are zero and need no products."""
        if pair.mask is not None:
            values = jnp.where(pair.mask[:, None], values, 0)
        real_rows = pair.rows if pair.mask is None else pair.mask.sum()

        def within(points: Array, own: slice) -> Array:
            def attend(rows: Array) -> Array:
                excess = jnp.exp(self.count * self.kernel(points[rows], points, self.sigmas)) - 1
                excess = excess if pair.mask is None else jnp.where(pair.mask[own], excess, 0)
                return exponentiated_attention(excess, values[:, own], values, real_rows)

            return _over_rows(attend, len(points), blockwise)

        x_rows, y_rows = slice(len(pair.x)), slice(len(pair.x) + 1, None)
        parts = within(pair.x, x_rows), pair.mean(values), within(pair.y, y_rows)
        return jnp.concatenate(parts, 1)


class HeadGroup(NamedTuple):
    """Heads that are computed together, and the logits that they have accumulated."""

    heads: slice
    terms: tuple[Term, ...] = ()

    def plus(self, term: Term) -> HeadGroup:
        alike = [own for own in self.terms if type(own) is type(term)]
        others = [own for own in self.terms if type(own) is not type(term)]
        return self._replace(terms=(*others, alike[0] + term if alike else term))

    def logits(self, rows: Array, pair: Pair) -> Float[Array, "heads rows all"]:
        total = functools.reduce(jnp.add, [term.logits(rows, pair) for term in self.terms])
        return attention.without_padding(total, pair.mask)

    def attend(
        self, values: Array, pair: Pair, blockwise: bool
    ) -> Float[Array, "heads rows width"]:
        values, (first, *others) = values[self.heads], self.terms
        if isinstance(first, KernelLayers) and not others:
            return first.attend(values, pair, blockwise)
        return _over_rows(
            lambda rows: attention.softmax_attention(self.logits(rows, pair), values),
            pair.rows,
            blockwise,
        )


def _over_rows(attend: Callable[[Array], Array], rows: int, blockwise: bool) -> Array:
    return by_row_blocks(attend, rows, BLOCK_ROWS) if blockwise else attend(jnp.arange(rows))


def head_groups(heads: int, gaussian_heads: int, rows: int) -> list[HeadGroup]:
    """The last heads are the Gaussian ones. No group holds both kinds."""
    one_by_one = rows > CACHE_ROWS and jax.default_backend() == "cpu"
    bounds = range(heads + 1) if one_by_one else sorted({0, heads - gaussian_heads, heads})
    return [HeadGroup(slice(start, stop)) for start, stop in itertools.pairwise(bounds)]
