"""Spatial transformer point convolution (Fang et al. 2020); equation numbers are the paper's.

n points each have K neighbours. A dictionary holds M atoms, which are directions in a learnt
space of c dimensions. Each neighbour is shared among the atoms by the direction in which it
lies, and each atom has a filter of its own.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gauss_jax.errors import choose
from gauss_jax.layers.linear import linear

AGGREGATIONS = ("stpc", "unordered", "max", "mean", "sum")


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


def encode_directions(
    directions: Float[Array, "n K c"], atoms: Float[Array, "M c"], sharpness: float, threshold: float
) -> Float[Array, "n K M"]:
    """Eq. 8, with coefficients under the threshold dropped and the rest left as they are."""
    lengths = jax.lax.rsqrt(jnp.square(directions).sum(-1, keepdims=True) + 1e-12)
    # Cosines are at most 1, so the softmax needs no pass for its maximum.
    weights = jnp.exp((directions @ (sharpness * _unit(atoms)).T) * lengths)
    coefficients = weights / weights.sum(-1, keepdims=True)
    return jnp.where(coefficients < threshold, 0, coefficients)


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
        if self.aggregation == "stpc":
            offsets = points[:, None] - gather(points, neighbours)
            hidden = leaky_relu(linear(atoms.shape[1], "direction_0", jnp.float32)(offsets))
            directions = linear(atoms.shape[1], "direction_1", jnp.float32)(hidden)
            coefficients = encode_directions(directions, atoms, self.sharpness, self.threshold)
            self.sow("intermediates", "coefficients", coefficients)
            around = jnp.einsum("nkm,nkc->nmc", coefficients.astype(self.dtype), around)
        elif self.aggregation != "unordered":
            around = getattr(jnp, self.aggregation)(around, axis=1)
        return linear(self.width, "filter", self.dtype, bias=False)(around.reshape(len(points), -1))
