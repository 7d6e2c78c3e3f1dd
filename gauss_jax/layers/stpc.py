"""Spatial transformer point convolution (Fang et al. 2020); equation numbers are the paper's.

n points each have K neighbours. A dictionary holds M atoms, which are directions in a learnt
space of c dimensions. Each neighbour is shared among the atoms by the direction in which it
lies, and each atom has a filter of its own. Offsets and directions are columns, one for each of the
n·K pairs, and `inner(a, b)` is aᵀ·b.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from gauss_jax.errors import GaussJaxError, choose, one_cloud
from gauss_jax.layers.kernels.attention import times
from gauss_jax.layers.kernels.products import inner, transposed
from gauss_jax.layers.linear import linear
from gauss_jax.layers.neighbours import are_present, convolve, gather

HIGHEST_SHARPNESS = 80  # Beyond this, exp overflows float32.
LANES = 16  # A small product is twice as fast if its last axis is a multiple of this.
AGGREGATIONS = ("stpc", "unordered", "max", "mean", "sum")


def leaky_relu(features: Array) -> Array:
    return nn.leaky_relu(features, 0.2)


def _unit(vectors: Array, axis: int = -1) -> Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(axis, keepdims=True) + 1e-12)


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


def atom_cosines(atoms: Float[Array, "*layers M c"]) -> Float[Array, "*layers M M"]:
    """Eq. 6: S(a, b) = a·b / (‖a‖ ‖b‖)."""
    units = _unit(atoms)
    return units @ units.swapaxes(-1, -2)


def atom_correlation(atoms: Float[Array, "*layers M c"], squared: bool = False) -> Array:
    """Eq. 5: the cosines of all ordered pairs of different atoms, summed."""
    cosines = jnp.where(jnp.eye(atoms.shape[-2]), 0, atom_cosines(atoms))
    return (jnp.square(cosines) if squared else cosines).sum()


def directions(mlp: Any, offsets: Float[Array, "3 pairs"]) -> Float[Array, "c pairs"]:
    """Eq. 7: dₖ = F_s(pᵢ − pₖ), where F_s has two layers."""
    (kernel_0, bias_0), (kernel_1, bias_1) = mlp
    hidden = leaky_relu(inner(kernel_0, offsets) + bias_0[:, None])
    return inner(kernel_1, hidden) + bias_1[:, None]


def coefficients(
    directions: Float[Array, "c pairs"], atoms: Float[Array, "c M"], threshold: float
) -> Float[Array, "pairs M"]:
    """Eq. 8: αₖₘ = softmaxₘ S(dₖ, aₘ), and 0 under τ. The atoms are as long as the sharpness."""
    # At most exp(sharpness), so it needs no maximum.
    weights = jnp.exp(inner(atoms, _unit(directions, axis=0)))
    shares = weights * (1 / weights.sum(0))
    return jnp.where(shares < threshold, 0, shares).T


def features_by_atom(
    alphas: Float[Array, "n K M"], around: Float[Array, "n K channels"], atoms_last: bool = True
) -> Float[Array, "n channels M"]:
    """Eq. 9: x̃ₘ = Σₖ αₖₘ F_f(pₖ, xₖ). Without `atoms_last`, the last two axes change places."""
    if atoms_last:  # The barrier makes a real copy, as `transposed` does.
        return inner(around, jax.lax.optimization_barrier(alphas))
    return inner(alphas, around)


def filtered(
    by_atom: Float[Array, "n channels M"], filters: Float[Array, "channels*M width"]
) -> Float[Array, "n width"]:
    """Eq. 10: Σₘ wₘ ∗ x̃ₘ."""
    return times(by_atom.reshape(len(by_atom), -1), filters).astype(filters.dtype)


def _alphas(
    encoder: Any, offsets: Float[Array, "n K 3"], threshold: float
) -> Float[Array, "n K M"]:
    *mlp, atoms = encoder
    found = directions(mlp, transposed(offsets.reshape(-1, 3)))
    return coefficients(found, atoms.T, threshold).reshape(*offsets.shape[:2], -1)


def _convolution(
    weights: Any, offsets: Array, around: Array, threshold: float, atoms_last: bool
) -> Array:
    encoder, filters = weights
    alphas = _alphas(encoder, offsets, threshold)
    return filtered(features_by_atom(alphas, around, atoms_last), filters)


def _pooled(
    aggregation: str, around: Float[Array, "n K channels"], present: Bool[Array, "n K"]
) -> Array:
    """The paper's ablations of Eq. 7 to 9. Absent neighbours have features of zero."""
    if aggregation == "unordered":
        return around.reshape(len(around), -1)
    count = present.sum(1, keepdims=True, dtype=around.dtype)
    if aggregation == "max":
        return jnp.where(count > 0, jnp.where(present[..., None], around, -jnp.inf).max(1), 0)
    return around.sum(1) / (jnp.maximum(count, 1) if aggregation == "mean" else 1)


class STPC(nn.Module):
    """Eq. 7 to 10. `features` are the output of Eq. 9's MLP, which is applied once per point.

    A neighbour of −1 or n is absent.
    """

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
        one_cloud("STPC", points=points, features=features, neighbours=neighbours, atoms=atoms)
        if abs(self.sharpness) > HIGHEST_SHARPNESS:
            raise GaussJaxError(f"model.sharpness must be at most {HIGHEST_SHARPNESS}")
        # An absent neighbour reads an added row of zeros, so it adds nothing to any sum.
        present = are_present(neighbours, len(points))
        neighbours = jnp.where(present, neighbours, len(points))
        features = jnp.pad(features.astype(self.dtype), ((0, 1), (0, 0)))
        filters = linear(self.width, "filter", self.dtype, bias=False)
        if self.aggregation != "stpc":
            return filters(_pooled(self.aggregation, gather(features, neighbours), present))

        (count, width), channels = atoms.shape, features.shape[1]
        encoder = (
            linear(width, "direction_0", jnp.float32).weights(3),
            linear(width, "direction_1", jnp.float32).weights(width),
            self.sharpness * _unit(atoms),
        )
        kernel = filters.weights(count * channels)[0].astype(self.dtype)
        if atoms_last := count % LANES == 0:  # It is stored atom by atom.
            kernel = kernel.reshape(count, channels, -1).swapaxes(0, 1).reshape(kernel.shape)
        offsets = points[:, None] - gather(points, jnp.minimum(neighbours, len(points) - 1))
        offsets = jnp.where(present[..., None], offsets, 0)
        if self.is_mutable_collection("intermediates") and not self.is_initializing():
            self.sow("intermediates", "coefficients", _alphas(encoder, offsets, self.threshold))
        function = functools.partial(_convolution, threshold=self.threshold, atoms_last=atoms_last)
        return convolve(function, (encoder, kernel), offsets, features, neighbours)
