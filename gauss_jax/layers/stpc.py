"""Spatial transformer point convolution (Fang et al. 2020); equation numbers are the paper's.

n points each have K neighbours. A dictionary holds M atoms, which are directions in a learnt
space of c dimensions. Each neighbour is shared among the atoms by the direction in which it
lies, and each atom has a filter of its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gauss_jax.errors import choose
from gauss_jax.layers.attention import weighted_sum
from gauss_jax.layers.linear import linear

AGGREGATIONS = ("stpc", "unordered", "max", "mean", "sum")
BLOCK_POINTS = 1024


def leaky_relu(features: Array) -> Array:
    return nn.leaky_relu(features, 0.2)


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-12)


def gather(rows: Array, indices: Array) -> Array:
    return jnp.asarray(rows).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


class DirectionDictionary(nn.Module):
    """Eq. 4: the atoms of each of `layers` layers, every set made from the last by an MLP."""

    layers: int = 1
    atoms: int = 25
    atom_width: int = 16

    @nn.compact
    def __call__(self) -> Float[Array, "layers M c"]:
        atoms = self.param("atoms", nn.initializers.normal(1.0), (self.atoms, self.atom_width))
        states = []
        for layer in range(self.layers):
            hidden = leaky_relu(linear(self.atom_width, f"hidden_{layer}", jnp.float32)(atoms))
            # Without the skip, a few MLPs in a row would map all atoms to one direction.
            atoms += linear(self.atom_width, f"update_{layer}", jnp.float32)(hidden)
            states.append(atoms)
        return jnp.stack(states)


def atom_correlation(atoms: Float[Array, "*layers M c"], squared: bool = False) -> Array:
    """Eq. 5: the cosines of all ordered pairs of different atoms, summed."""
    units = _unit(atoms)
    cosines = jnp.where(jnp.eye(atoms.shape[-2]), 0, units @ units.swapaxes(-1, -2))
    return (jnp.square(cosines) if squared else cosines).sum()


def _narrow_product(left: Array, right: Array) -> Array:
    """A matrix product with a side of a few channels. A GPU's library would pad that side to its
    tiles; spelt out, a training step is four times faster there."""
    if jax.default_backend() == "gpu":
        return (left[..., None] * right[..., None, :, :]).sum(-2)
    return weighted_sum(left, right)


def _column_sums(matrix: Array) -> Array:
    # Row by row: a reduction would keep XLA from fusing what surrounds it.
    return functools.reduce(jnp.add, matrix)


def encode_directions(
    directions: Float[Array, "c pairs"],
    atoms: Float[Array, "M c"],
    sharpness: float,
    threshold: float,
) -> Float[Array, "M pairs"]:
    """Eq. 8, with coefficients under the threshold dropped and the rest left as they are."""
    units = directions * jax.lax.rsqrt(_column_sums(jnp.square(directions)) + 1e-12)
    # Cosines are at most 1, so the softmax needs no pass for its maximum.
    weights = jnp.exp(_narrow_product(sharpness * _unit(atoms), units))
    coefficients = weights / _column_sums(weights)
    return jnp.where(coefficients < threshold, 0, coefficients)


def _in_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """On a CPU, apply a row-wise function to blocks whose intermediate results fit the cache."""
    rows = len(arrays[0])
    if jax.default_backend() != "cpu" or rows < 2 * BLOCK_POINTS or rows % BLOCK_POINTS:
        return function(*arrays)
    blocks = [array.reshape(-1, BLOCK_POINTS, *array.shape[1:]) for array in arrays]
    return jax.lax.map(lambda block: function(*block), blocks).reshape(rows, -1)


class STPC(nn.Module):
    """Eq. 7 to 10. `features` are the output of Eq. 9's MLP, which is applied once per point."""

    width: int
    sharpness: float = 1.0
    threshold: float = 0.01
    aggregation: str = "stpc"
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        points: Float[Array, "n 3"],
        features: Float[Array, "n channels"],
        neighbours: Int[Array, "n K"],
        atoms: Float[Array, "M c"],
    ) -> Float[Array, "n width"]:
        choose("model.aggregation", self.aggregation, AGGREGATIONS)
        around = gather(features.astype(self.dtype), neighbours)
        filters = linear(self.width, "filter", self.dtype, bias=False)
        if self.aggregation != "stpc":
            if self.aggregation != "unordered":
                around = getattr(jnp, self.aggregation)(around, axis=1)
            return filters(around.reshape(len(points), -1))

        (count, width), channels = atoms.shape, features.shape[1]
        kernel_0, bias_0 = linear(width, "direction_0", jnp.float32).weights(3)
        kernel_1, bias_1 = linear(width, "direction_1", jnp.float32).weights(width)
        filter_kernel = filters.weights(count * channels)[0].astype(self.dtype)

        def coefficients(offsets: Array) -> Float[Array, "n M K"]:
            # Channels come first: they are too few to fill a vector register.
            hidden = leaky_relu(
                _narrow_product(kernel_0.T, offsets.reshape(-1, 3).T) + bias_0[:, None]
            )
            directions = _narrow_product(kernel_1.T, hidden) + bias_1[:, None]
            encoded = encode_directions(directions, atoms, self.sharpness, self.threshold)
            return jax.lax.optimization_barrier(
                encoded.reshape(count, *offsets.shape[:2]).swapaxes(0, 1)
            )

        def convolve(offsets: Array, around: Array) -> Array:
            by_atom = _narrow_product(coefficients(offsets), around).astype(self.dtype)
            return by_atom.reshape(len(around), -1) @ filter_kernel

        offsets = points[:, None] - gather(points, neighbours)
        if self.is_mutable_collection("intermediates") and not self.is_initializing():
            self.sow("intermediates", "coefficients", coefficients(offsets))
        return _in_blocks(convolve, offsets, around)
