"""Pooling and convolution over neighbours that store no (n, K, channels) array."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from gauss_jax.layers.kernels.manual_axes import custom_vjp

# Not a power of two: rows that far apart evict each other from the cache, which costs a quarter.
BLOCK_POINTS = 240
FEWEST_BLOCKS = 9  # A smaller cloud is as fast in one piece, and compiles sooner.

# From weights, offsets (n, K, 3) and the neighbours' features (n, K, channels) to (n, width).
Convolution = Callable[[Any, Array, Array], Array]


def gather(rows: Array, indices: Array) -> Array:
    return jnp.asarray(rows).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_jvp
def maximum_of(rows: Array, members: Array) -> Array:
    """`rows[members].max(1)`. Taken member by member it fuses, and is six times as fast."""
    return functools.reduce(jnp.maximum, [gather(rows, column) for column in members.T])


@maximum_of.defjvp
def _maximum_tangent(inputs: tuple[Array, Array], tangents: Any) -> tuple[Array, Array]:
    """From one row for each maximum, where JAX would go through every member."""
    rows, members = inputs
    first, *others = members.T
    largest = gather(rows, first)
    source = jnp.broadcast_to(first[:, None], largest.shape)
    for column in others:
        own = gather(rows, column)
        source = jnp.where(own > largest, column[:, None], source)
        largest = jnp.maximum(largest, own)
    return largest, jnp.take_along_axis(tangents[0], source, 0, mode="promise_in_bounds")


def _add_at(table: Array, indices: Any, values: Array) -> Array:
    return table.at[indices].add(
        values.astype(table.dtype), mode="promise_in_bounds", wrap_negative_indices=False
    )


def _blocks(*arrays: Array) -> list[Array]:
    """Each array as (blocks, points, ...); zeros fill the last block."""
    extra = -len(arrays[0]) % BLOCK_POINTS
    padded = [jnp.pad(array, [(0, extra)] + [(0, 0)] * (array.ndim - 1)) for array in arrays]
    return [array.reshape(-1, BLOCK_POINTS, *array.shape[1:]) for array in padded]


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def in_blocks(
    function: Convolution, weights: Any, offsets: Array, features: Array, neighbours: Array
) -> Array:
    """`function(weights, offsets, features[neighbours])`, in blocks that fit a CPU's cache."""

    def block(inputs: list[Array]) -> Array:
        return function(weights, inputs[0], gather(features, inputs[1]))

    return jnp.concatenate(jax.lax.map(block, _blocks(offsets, neighbours)))[: len(offsets)]


def _blocks_backward(function: Convolution, saved: Any, cotangent: Array) -> tuple[Any, ...]:
    """By hand, because JAX would clear and add a whole table of features for every block."""
    weights, offsets, features, neighbours = saved

    def block(totals: Any, inputs: list[Array]) -> tuple[Any, Array]:
        own_offsets, members, own_cotangent = inputs
        _, pull_back = jax.vjp(function, weights, own_offsets, gather(features, members))
        for_weights, for_offsets, for_around = pull_back(own_cotangent)
        for_weights = jax.tree.map(jnp.add, totals[0], for_weights)
        return (for_weights, _add_at(totals[1], members, for_around)), for_offsets

    # A long sum in bfloat16 would lose the later blocks.
    zeros = jax.tree.map(lambda array: jnp.zeros_like(array, jnp.float32), (weights, features))
    totals, for_offsets = jax.lax.scan(block, zeros, _blocks(offsets, neighbours, cotangent))
    for_weights, for_features = jax.tree.map(
        lambda total, like: total.astype(like.dtype), totals, (weights, features)
    )
    return for_weights, jnp.concatenate(for_offsets)[: len(offsets)], for_features, None


in_blocks.defvjp(lambda *inputs: (in_blocks(*inputs), inputs[1:]), _blocks_backward)
