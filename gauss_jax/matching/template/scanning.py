"""Simulated scans of a surface, made on the device from one key per example.

Lengths are in units where the shape's RMS radius is 0.5: about metres for a standing adult.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gauss_jax.geometry.points import rotation_about
from gauss_jax.matching.pipeline.samples import RADIUS
from gauss_jax.matching.template.model import principal_frame


class Surface(NamedTuple):
    """Several thousand patches, ordered so that each run of them is compact."""

    points: Float[Array, "patches 3"]
    normals: Float[Array, "patches 3"]
    areas: Float[Array, " patches"]
    places: Float[Array, "patches embedding"]


class Scan(NamedTuple):
    points: Float[Array, "n 3"]
    normals: Float[Array, "n 3"]
    places: Float[Array, "n embedding"]
    is_stray: Bool[Array, " n"]


class _Dice:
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
        phases = _times(points, frequencies) + self.uniform(0, 2 * jnp.pi, (channels * waves,))
        return jnp.sin(phases).reshape(len(points), channels, waves).sum(-1) * (2 / waves) ** 0.5


def _times(points: Array, matrix: Array) -> Array:
    return (points[:, :, None] * matrix).sum(1)  # Exact on every device, unlike a product.


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-20)


def mesh_surface(key: Array, vertices: Array, faces: Array, places: Array) -> Surface:
    """One random point of each face."""
    weights = -jnp.log(jax.random.uniform(key, (len(faces), 3, 1), minval=1e-6))
    weights /= weights.sum(1, keepdims=True)
    corners = vertices[faces]
    normals = jnp.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = jnp.linalg.norm(normals, axis=1)
    return Surface(
        (weights * corners).sum(1), _unit(normals), areas, (weights * places[faces]).sum(1)
    )


def simulate_scan(key: Array, surface: Surface, count: int) -> Scan:
    dice = _Dice(key, 25 * count + 1000)
    share = surface.areas[:, None] / surface.areas.sum()
    centred = surface.points - (share * surface.points).sum(0)
    dense = centred * RADIUS / jnp.sqrt((share * jnp.square(centred)).sum())

    # A small scan has fewer distinct points than the network reads, and repeats them.
    distinct = jnp.where(dice.chance(0.2), jnp.floor(dice.uniform(0.22, 1) * count), count)
    slots = (jnp.arange(count) * distinct / count).astype(int)
    picked = _pick(dice, _density(dice, dense, surface.areas), count, distinct)
    points, normals = _deform(dice, dense[picked], surface.normals[picked])
    points += _noise(dice, count)

    is_stray = dice.uniform(shape=(count,)) < dice.sometimes(0.15, 0, 0.06)
    box = dice.uniform(-0.1, 1.1, (count, 3)) * jnp.ptp(dense, axis=0) + dense.min(0)
    points = jnp.where(is_stray[:, None], box, points)
    is_junk = dice.chance(0.02)
    points, normals = jnp.where(
        is_junk, jnp.stack(_junk(dice, count)), jnp.stack([points, normals])
    )
    is_inverted = dice.uniform(shape=(count, 1)) < dice.sometimes(0.2, 0, 0.1)
    normals = jnp.where(is_inverted, -normals, normals)
    normals = _unit(normals + dice.uniform(0, 0.2) * dice.normal(count, 3)) * dice.chance(0.4)

    points, rotation = principal_frame(points[slots], dice.uniform(0, 4).astype(int))
    wobble = _wobble(dice)
    normals = _times(_times(normals[slots], rotation), wobble)
    places = surface.places[picked[slots]]
    return Scan(_times(points, wobble), normals, places, (is_stray | is_junk)[slots])


def _density(dice: _Dice, points: Array, areas: Array) -> Array:
    """Even by area, or crowded where the mesh is fine; uneven, holed, and now and then cut."""
    weights = (areas / areas.mean()) ** (1 - dice.sometimes(0.5, 0, 1.05))
    weights *= jnp.exp(dice.sometimes(0.45, 0, 0.8) * dice.field(points, 0.55)[:, 0])
    centres = points[dice.uniform(0, len(points) - 1, (4,)).astype(int)]
    radii = dice.chance(0.2) * dice.uniform(0, 0.13, (4,))
    in_hole = (jnp.linalg.norm(points[:, None] - centres, axis=-1) < radii).any(1)
    height = (points * _unit(dice.normal(3))).sum(1)
    is_cut = dice.chance(0.04) & (height > dice.uniform(-0.3, 1.2) * height.std())
    return jnp.where(in_hole | is_cut, 1e-9, weights)


def _pick(dice: _Dice, weights: Array, count: int, distinct: Array) -> Array:
    """Patches at even, jittered or independent steps of accumulated weight."""
    steps = jnp.arange(count)
    even = (steps + dice.uniform() + dice.uniform() * dice.uniform(-0.5, 0.5, (count,))) / distinct
    gaps = -jnp.log(dice.uniform(shape=(count,)))
    independent = (jnp.cumsum(gaps) - gaps / 2) / jnp.where(steps < distinct, gaps, 0).sum()
    accumulated = jnp.cumsum(weights)
    where = jnp.where(dice.chance(0.25), independent, even) % 1 * accumulated[-1]
    return jnp.searchsorted(accumulated, where, method="scan_unrolled").clip(max=len(weights) - 1)


def _deform(dice: _Dice, points: Array, normals: Array) -> tuple[Array, Array]:
    """Bumps, clothes, bends and stretches that the training shapes lack."""
    bumps = dice.uniform(0, 0.004) * dice.field(points, 0.15)
    bumps += dice.uniform(0, 0.006) * dice.field(points, 0.4) + dice.uniform(-0.002, 0.004)
    clothes = dice.sometimes(0.15, 0, 0.025) * jnp.maximum(dice.field(points, 0.6), 0)
    bends = dice.uniform(0, 0.02) * dice.field(points, 1.2, channels=3)
    bends += dice.uniform(0, 0.005) * dice.field(points, 0.35, channels=3)
    stretch = jnp.eye(3) + 0.025 * dice.normal(3, 3)
    return _times(points + (bumps + clothes) * normals + bends, stretch), normals


def _noise(dice: _Dice, count: int) -> Array:
    is_outlier = dice.uniform(shape=(count, 1)) < dice.sometimes(0.15, 0.05, 0.5)
    spread = jnp.where(is_outlier, dice.uniform(0.015, 0.045), dice.sometimes(0.4, 0, 0.016))
    return spread * dice.normal(count, 3)


def _junk(dice: _Dice, count: int) -> tuple[Array, Array]:
    """Heaps of boxes, rods and blobs, from which the network learns to say "not this shape"."""
    parts = 8
    part = (jnp.arange(count) * jnp.floor(dice.uniform(1, parts + 1)) / count).astype(int)
    directions = _unit(dice.normal(count, 3))
    boxes = directions / jnp.abs(directions).max(1, keepdims=True)
    local = jnp.where(dice.uniform(shape=(parts, 1))[part] < 0.5, boxes, directions)
    sizes = jnp.exp(dice.uniform(-3.5, -0.7, (parts, 3)))
    shear = jnp.eye(3) + dice.sometimes(0.5, 0, 0.6) * dice.normal(parts, 3, 3)
    points = ((local * sizes[part])[:, :, None] * shear[part]).sum(1)
    return points + 0.2 * dice.normal(parts, 3)[part], _unit(directions / sizes[part])


def _wobble(dice: _Dice) -> Array:
    """A small rotation, and sometimes a large one about the main axis."""
    vector = 0.1 * dice.normal(3) + jnp.array([0, 0, 1]) * dice.sometimes(0.15, -jnp.pi, jnp.pi)
    return rotation_about(_unit(vector), jnp.linalg.norm(vector))
