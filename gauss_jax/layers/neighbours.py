"""Reading each point's neighbours."""

from typing import Any

import jax
from jaxtyping import Array, Float, Int

from gauss_jax.layers.kernels import neighbours as kernels
from gauss_jax.layers.kernels.neighbours import Convolution, gather


def max_pool(
    features: Float[Array, "n width"], members: Int[Array, "m K"]
) -> Float[Array, "m width"]:
    return kernels.gathered_max(features, members)


def convolve(
    function: Convolution, weights: Any, offsets: Array, features: Array, neighbours: Array
) -> Float[Array, "n width"]:
    """On a CPU, this works in blocks that fit the cache, and repeats them for the gradient."""
    if jax.default_backend() != "cpu" or len(offsets) < 2 * kernels.BLOCK_POINTS:
        return function(weights, offsets, gather(features, neighbours))
    return kernels.in_blocks(function, weights, offsets, features, neighbours)
