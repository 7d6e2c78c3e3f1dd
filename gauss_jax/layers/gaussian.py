"""Gaussian heads: attention weights from distances alone.

With d the distance between two points, a head's kernel is G = exp(−d² / 2σ²). Riva et al. use
G as a logit (`residual_attention`); the ready-to-use matcher uses it as the weight itself
(`local_attention`).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float


@dataclass(frozen=True)
class Kernel:
    """A head's function of two positions; as it stands, Eq. 2's Gaussian.

    For another function of the distance, override `profile`; for any other, `__call__`. Keep its
    values at most about 1: they are summed over the layers and exponentiated as they are.
    """

    city_block: bool = False  # How the authors' code measures the distance.

    def profile(self, squared: Array) -> Array:
        """The kernel at (d / σ)²."""
        # The floor keeps results out of the subnormal range, and far points' rows summing above 0.
        return jnp.exp(jnp.maximum(-0.5 * squared, -60.0))

    def __call__(
        self,
        queries: Float[Array, "n dims"],
        keys: Float[Array, "m dims"],
        sigmas: Float[Array, "*heads"],
    ) -> Float[Array, "*heads n m"]:
        # One axis at a time: XLA fuses this, and it has no cancellation for near points.
        offsets = [queries[:, axis, None] - keys[:, axis] for axis in range(queries.shape[1])]
        squared = (
            sum(map(jnp.abs, offsets)) ** 2 if self.city_block else sum(map(jnp.square, offsets))
        )
        return self.profile(squared * (1 / sigmas[..., None, None] ** 2))


GAUSSIAN = Kernel()


def gaussian_kernel(
    queries: Float[Array, "n dims"],
    keys: Float[Array, "m dims"],
    sigmas: Float[Array, "*heads"],
    city_block: bool = False,
) -> Float[Array, "*heads n m"]:
    """Eq. 2's exp(−E² / 2σ²)."""
    return Kernel(city_block)(queries, keys, sigmas)


def joined_kernel(
    kernel: Kernel, x: Float[Array, "nx 3"], y: Float[Array, "ny 3"], rows: Array, sigmas: Array
) -> Float[Array, "heads rows all"]:
    """Some rows of Eq. 2's kernel over X, SEP and Y: zero across shapes and for SEP."""
    points = jnp.concatenate([x, jnp.zeros((1, 3)), y])
    side = jnp.sign(jnp.arange(len(points)) - len(x))
    return jnp.where(side[rows, None] * side > 0, kernel(points[rows], points, sigmas), 0)


def local_moments(
    points: Float[Array, "n 3"], kernel: Float[Array, "heads n n"], sigmas: Sequence[float]
) -> Float[Array, "n features"]:
    """Each kernel's mean offset, covariance and log mass around each point, in units of σ."""
    rows, columns = jnp.triu_indices(3)
    powers = [jnp.ones_like(points[:, :1]), points, points[:, rows] * points[:, columns]]
    # The covariance is a small difference of large terms, which TF32 or bfloat16 would drown.
    sums = jnp.matmul(kernel, jnp.concatenate(powers, -1), precision="highest")
    mass, mean, second = (
        sums[..., :1],
        sums[..., 1:4] / sums[..., :1],
        sums[..., 4:] / sums[..., :1],
    )
    scale = jnp.asarray(sigmas)[:, None, None]
    covariance = (second - mean[..., rows] * mean[..., columns]) / scale**2
    moments = [2 * (mean - points) / scale, 2 * covariance, jnp.log(mass) / 3]
    return jnp.concatenate(moments, -1).swapaxes(0, 1).reshape(len(points), -1)
