"""Simulated scans of a surface, made on the device from one key per example.

Lengths are in units where the shape's RMS radius is 0.5: about metres for a standing adult.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gauss_jax.geometry.points import rotation_about
from gauss_jax.matching.pipeline.samples import RADIUS
from gauss_jax.matching.template.cropping import Crop, crop
from gauss_jax.matching.template.model import principal_frame
from gauss_jax.matching.template.random_pool import RandomPool, normalised, times


class Surfels(NamedTuple):
    """Several thousand patches, ordered so that each run of them is compact."""

    points: Float[Array, "patches 3"]
    normals: Float[Array, "patches 3"]
    areas: Float[Array, " patches"]
    embedding: Float[Array, "patches embedding"]


class SimulatedScan(NamedTuple):
    points: Float[Array, "n 3"]
    normals: Float[Array, "n 3"]
    embedding: Float[Array, "n embedding"]
    is_stray: Bool[Array, " n"]


def mesh_surfels(key: Array, vertices: Array, faces: Array, embedding: Array) -> Surfels:
    """One random point for each row of `faces`."""
    weights = -jnp.log(jax.random.uniform(key, (len(faces), 3, 1), minval=1e-6))
    weights /= weights.sum(1, keepdims=True)
    corners = vertices[faces]
    normals = jnp.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = jnp.linalg.norm(normals, axis=1)
    return Surfels(
        (weights * corners).sum(1), normalised(normals), areas, (weights * embedding[faces]).sum(1)
    )


def simulate_scan(key: Array, surface: Surfels, count: int, partial: float = 0) -> SimulatedScan:
    """`partial` is the chance that the scan shows only a part of the surface."""
    pool = RandomPool(key, 25 * count + 1000)
    share = surface.areas[:, None] / surface.areas.sum()
    centred = surface.points - (share * surface.points).sum(0)
    dense = centred * RADIUS / jnp.sqrt((share * jnp.square(centred)).sum())

    # A small scan has fewer distinct points than the network reads, and repeats them.
    distinct = jnp.where(pool.chance(0.2), jnp.floor(pool.uniform(0.22, 1) * count), count)
    slots = (jnp.arange(count) * distinct / count).astype(int)
    kept = _kept(key, surface._replace(points=dense), partial)
    density = jnp.maximum(_density(pool, dense, surface.areas) * kept.density, 1e-9)
    picked = _pick(pool, density, count, distinct)
    points, normals = _deform(pool, kept.points[picked], kept.normals[picked])
    points += _noise(pool, count)

    is_stray = pool.uniform(shape=(count,)) < pool.sometimes(0.15, 0, 0.06)
    low, high = (
        bound(dense, 0, where=kept.density[:, None] > 0, initial=start)
        for bound, start in ((jnp.min, jnp.inf), (jnp.max, -jnp.inf))
    )
    box = pool.uniform(-0.1, 1.1, (count, 3)) * (high - low) + low
    points = jnp.where(is_stray[:, None], box, points)
    is_junk = pool.chance(0.02 + 0.03 * partial)
    points, normals = jnp.where(
        is_junk, jnp.stack(_junk(pool, count)), jnp.stack([points, normals])
    )
    is_inverted = pool.uniform(shape=(count, 1)) < pool.sometimes(0.2, 0, 0.1)
    normals = jnp.where(is_inverted, -normals, normals)
    normals = normalised(normals + pool.uniform(0, 0.2) * pool.normal(count, 3)) * pool.chance(0.4)

    points, rotation = principal_frame(points[slots], pool.uniform(0, 4).astype(int))
    wobble = _wobble(pool)
    normals = times(times(normals[slots], rotation), wobble)
    embedding = surface.embedding[picked[slots]]
    is_stray |= is_junk | kept.is_stray[picked]
    return SimulatedScan(times(points, wobble), normals, embedding, is_stray[slots])


def _kept(key: Array, surface: Surfels, partial: float) -> Crop:
    everything = jnp.ones(len(surface.points))
    whole = Crop(surface.points, surface.normals, everything, everything == 0)
    if not partial:
        return whole
    choice_key, crop_key = jax.random.split(jax.random.fold_in(key, 1))
    is_partial = jax.random.uniform(choice_key) < partial
    return jax.tree.map(lambda *both: jnp.where(is_partial, *both), crop(crop_key, *surface), whole)


def _density(pool: RandomPool, points: Array, areas: Array) -> Array:
    """Even by area, or crowded where the mesh is fine; uneven, holed, and now and then cut."""
    weights = (areas / areas.mean()) ** (1 - pool.sometimes(0.5, 0, 1.05))
    weights *= jnp.exp(pool.sometimes(0.45, 0, 0.8) * pool.field(points, 0.55)[:, 0])
    centres = points[pool.uniform(0, len(points) - 1, (4,)).astype(int)]
    radii = pool.chance(0.2) * pool.uniform(0, 0.13, (4,))
    in_hole = (jnp.linalg.norm(points[:, None] - centres, axis=-1) < radii).any(1)
    height = (points * normalised(pool.normal(3))).sum(1)
    is_cut = pool.chance(0.04) & (height > pool.uniform(-0.3, 1.2) * height.std())
    return jnp.where(in_hole | is_cut, 1e-9, weights)


def _pick(pool: RandomPool, weights: Array, count: int, distinct: Array) -> Array:
    """Patches at even, jittered or independent steps of accumulated weight."""
    steps = jnp.arange(count)
    even = (steps + pool.uniform() + pool.uniform() * pool.uniform(-0.5, 0.5, (count,))) / distinct
    gaps = -jnp.log(pool.uniform(shape=(count,)))
    independent = (jnp.cumsum(gaps) - gaps / 2) / jnp.where(steps < distinct, gaps, 0).sum()
    accumulated = jnp.cumsum(weights)
    where = jnp.where(pool.chance(0.25), independent, even) % 1 * accumulated[-1]
    return jnp.searchsorted(accumulated, where, method="scan_unrolled").clip(max=len(weights) - 1)


def _deform(pool: RandomPool, points: Array, normals: Array) -> tuple[Array, Array]:
    """Bumps, clothes, bends and stretches that the training shapes lack."""
    bumps = pool.uniform(0, 0.004) * pool.field(points, 0.15)
    bumps += pool.uniform(0, 0.006) * pool.field(points, 0.4) + pool.uniform(-0.002, 0.004)
    clothes = pool.sometimes(0.15, 0, 0.025) * jnp.maximum(pool.field(points, 0.6), 0)
    bends = pool.uniform(0, 0.02) * pool.field(points, 1.2, channels=3)
    bends += pool.uniform(0, 0.005) * pool.field(points, 0.35, channels=3)
    stretch = jnp.eye(3) + 0.025 * pool.normal(3, 3)
    return times(points + (bumps + clothes) * normals + bends, stretch), normals


def _noise(pool: RandomPool, count: int) -> Array:
    is_outlier = pool.uniform(shape=(count, 1)) < pool.sometimes(0.15, 0.05, 0.5)
    spread = jnp.where(is_outlier, pool.uniform(0.015, 0.045), pool.sometimes(0.4, 0, 0.016))
    return spread * pool.normal(count, 3)


def _junk(pool: RandomPool, count: int) -> tuple[Array, Array]:
    """Heaps of boxes, rods and blobs, from which the network learns to say "not this shape"."""
    parts = 8
    part = (jnp.arange(count) * jnp.floor(pool.uniform(1, parts + 1)) / count).astype(int)
    directions = normalised(pool.normal(count, 3))
    boxes = directions / jnp.abs(directions).max(1, keepdims=True)
    local = jnp.where(pool.uniform(shape=(parts, 1))[part] < 0.5, boxes, directions)
    sizes = jnp.exp(pool.uniform(-3.5, -0.7, (parts, 3)))
    shear = jnp.eye(3) + pool.sometimes(0.5, 0, 0.6) * pool.normal(parts, 3, 3)
    points = ((local * sizes[part])[:, :, None] * shear[part]).sum(1)
    return points + 0.2 * pool.normal(parts, 3)[part], normalised(directions / sizes[part])


def _wobble(pool: RandomPool) -> Array:
    """A small rotation, and sometimes a large one about the main axis."""
    vector = 0.1 * pool.normal(3) + jnp.array([0, 0, 1]) * pool.sometimes(0.15, -jnp.pi, jnp.pi)
    return rotation_about(normalised(vector), jnp.linalg.norm(vector))
