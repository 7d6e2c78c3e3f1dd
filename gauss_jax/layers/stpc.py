"""Spatial transformer point convolution (Fang et al. 2020); equation numbers are the paper's.

n points each have K neighbours. A dictionary holds M atoms, which are directions in a learnt
space of c dimensions. Each neighbour is shared among the atoms by the direction in which it
lies, and each atom has a filter of its own.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gauss_jax.errors import GaussJaxError, choose, one_cloud
from gauss_jax.layers.attention import weighted_sum
from gauss_jax.layers.linear import linear
from gauss_jax.layers.neighbours import convolve, gather
from gauss_jax.layers.products import narrow_product, transposed

HIGHEST_SHARPNESS = 80  # Beyond this, exp overflows float32.
AGGREGATIONS = ("stpc", "unordered", "max", "mean", "sum")


def leaky_relu(features: Array) -> Array:
    return nn.leaky_relu(features, 0.2)


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-12)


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


@jax.custom_vjp
def _unit_columns(vectors: Float[Array, "c pairs"]) -> Float[Array, "c pairs"]:
    return _unit_forward(vectors)[0]


def _unit_forward(vectors: Array) -> tuple[Array, tuple[Array, Array]]:
    # Summed row by row: a reduction would keep XLA from fusing what surrounds it.
    scale = jax.lax.rsqrt(functools.reduce(jnp.add, jnp.square(vectors)) + 1e-12)
    units = vectors * scale
    return units, (units, scale)


def _unit_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    units, scale = saved
    along = narrow_product(jnp.ones((len(units), 1)), units * cotangent)
    return (scale * (cotangent - units * along),)


_unit_columns.defvjp(_unit_forward, _unit_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _sparse_softmax(logits: Float[Array, "pairs M"], threshold: float) -> Float[Array, "pairs M"]:
    """Coefficients under the threshold are dropped, and the rest left as they are."""
    return _softmax_forward(logits, threshold)[0]


def _softmax_forward(logits: Array, threshold: float) -> tuple[Array, tuple[Array, Array]]:
    weights = jnp.exp(logits)  # At most exp(sharpness), so no pass for the maximum is needed.
    shares = weights * (1 / weights.sum(1, keepdims=True))
    coefficients = jnp.where(shares < threshold, 0, shares)
    return coefficients, (shares, coefficients)


def _softmax_backward(_: float, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    shares, coefficients = saved
    kept = coefficients * cotangent
    return (kept - shares * kept.sum(1, keepdims=True),)


_sparse_softmax.defvjp(_softmax_forward, _softmax_backward)


def _coefficients(encoder: Any, offsets: Array, threshold: float) -> Float[Array, "n K M"]:
    """Eq. 7 and 8. The MLP has its channels first: they are too few to fill a vector register."""
    (kernel_0, bias_0), (kernel_1, bias_1), atoms = encoder
    hidden = narrow_product(kernel_0, transposed(offsets.reshape(-1, 3))) + bias_0[:, None]
    directions = narrow_product(kernel_1, leaky_relu(hidden)) + bias_1[:, None]
    logits = narrow_product(_unit_columns(directions), transposed(atoms))
    return _sparse_softmax(logits, threshold).reshape(*offsets.shape[:2], -1)


def _filtered(weights: Any, offsets: Array, around: Array, threshold: float) -> Array:
    """Eq. 9 and 10."""
    encoder, kernel = weights
    by_atom = narrow_product(around, _coefficients(encoder, offsets, threshold))
    return weighted_sum(by_atom.reshape(len(around), -1), kernel).astype(kernel.dtype)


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
        one_cloud("STPC", points=points, features=features, neighbours=neighbours, atoms=atoms)
        if abs(self.sharpness) > HIGHEST_SHARPNESS:
            raise GaussJaxError(f"model.sharpness must be at most {HIGHEST_SHARPNESS}")
        features = features.astype(self.dtype)
        filters = linear(self.width, "filter", self.dtype, bias=False)
        if self.aggregation == "unordered":
            return filters(gather(features, neighbours).reshape(len(points), -1))
        if self.aggregation != "stpc":
            return filters(getattr(jnp, self.aggregation)(gather(features, neighbours), axis=1))

        (count, width), channels = atoms.shape, features.shape[1]
        encoder = (
            linear(width, "direction_0", jnp.float32).weights(3),
            linear(width, "direction_1", jnp.float32).weights(width),
            self.sharpness * _unit(atoms),
        )
        # Stored atom by atom, applied channel by channel.
        kernel = filters.weights(count * channels)[0].reshape(count, channels, -1).swapaxes(0, 1)
        weights = encoder, kernel.reshape(count * channels, -1).astype(self.dtype)
        offsets = points[:, None] - gather(points, neighbours)
        if self.is_mutable_collection("intermediates") and not self.is_initializing():
            self.sow(
                "intermediates", "coefficients", _coefficients(encoder, offsets, self.threshold)
            )
        function = functools.partial(_filtered, threshold=self.threshold)
        return convolve(function, weights, offsets, features, neighbours)
