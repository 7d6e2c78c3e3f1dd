"""Reading each point's neighbours."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from gauss_jax.layers.kernels import neighbours as kernels
from gauss_jax.layers.kernels.neighbours import Convolution, gather


def are_present(neighbours: Int[Array, "m K"], count: int) -> Bool[Array, "m K"]:
    """Libraries mark a missing neighbour with −1 or, like SciPy, with the count of points."""
    return (neighbours >= 0) & (neighbours < count)


def max_pool(
    features: Float[Array, "n width"], members: Int[Array, "m K"]
) -> Float[Array, "m width"]:
    """The maximum over the members that are present, or 0 if none is."""
    present = are_present(members, len(features))
    stand_in = jnp.where(present, members, 0).max(1, keepdims=True)
    pooled = kernels.maximum_of(jnp.asarray(features), jnp.where(present, members, stand_in))
    return jnp.where(present.any(1, keepdims=True), pooled, 0)


def convolve(
    function: Convolution, weights: Any, offsets: Array, features: Array, neighbours: Array
) -> Float[Array, "n width"]:
    """On a CPU, this works in blocks that fit the cache, and repeats them for the gradient."""
    is_small = len(offsets) < kernels.FEWEST_BLOCKS * kernels.BLOCK_POINTS
    if is_small or jax.default_backend() != "cpu":
        return function(weights, offsets, gather(features, neighbours))
    return kernels.in_blocks(function, weights, offsets, features, neighbours)
