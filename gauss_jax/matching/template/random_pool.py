"""Random numbers and exact small products for the scan simulation, on the device."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array


class RandomPool:
    """Slices of one uniform draw: a call to the generator for each would compile slowly."""

    def __init__(self, key: Array, count: int) -> None:
        self._numbers = jax.random.uniform(key, (count,), minval=1e-6, maxval=1 - 1e-6)
        self._used = 0

    def uniform(self, low: float = 0, high: float = 1, shape: tuple[int, ...] = ()) -> Array:
        start, self._used = self._used, self._used + math.prod(shape)
        return low + (high - low) * self._numbers[start : self._used].reshape(shape)

    def normal(self, *shape: int) -> Array:
        return 2**0.5 * jax.lax.erf_inv(self.uniform(-1, 1, shape))

    def chance(self, probability: float) -> Array:
        return self.uniform() < probability

    def sometimes(self, probability: float, low: float, high: float) -> Array:
        return self.chance(probability) * self.uniform(low, high)

    def field(self, points: Array, wavelength: float, channels: int = 1) -> Array:
        """A smooth random function of position, with unit variance."""
        waves = 6
        frequencies = self.normal(3, channels * waves) * (3.6 / wavelength)
        phases = times(points, frequencies) + self.uniform(0, 2 * jnp.pi, (channels * waves,))
        return jnp.sin(phases).reshape(len(points), channels, waves).sum(-1) * (2 / waves) ** 0.5


def times(points: Array, matrix: Array) -> Array:
    return (points[:, :, None] * matrix).sum(1)  # Exact on every device, unlike a product.


def normalised(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-20)
