"""What a partial scan leaves of a surface: one camera's view, a cut, or a lost or lone part."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gauss_jax.matching.template.random_pool import RandomPool, normalised, times

PIXELS, PIXEL = 128, 0.022  # Of the depth buffer, which must be no finer than the patches.
DEPTH_SLACK = 0.05  # A slanted surface spans this much within a pixel.
CAP_DEPTH = 0.03


class Crop(NamedTuple):
    points: Float[Array, "patches 3"]
    normals: Float[Array, "patches 3"]
    density: Float[Array, " patches"]  # A factor; 0 where the scan has nothing.
    is_cap: Bool[Array, " patches"]  # On the flat lid with which some tools close a cut.


def crop(key: Array, points: Array, normals: Array, areas: Array, embedding: Array) -> Crop:
    pool = RandomPool(key, len(points) + 200)
    kind = pool.uniform()
    has_view, has_cut, lacks_ends = kind < 0.58, (kind > 0.5) & (kind < 0.82), kind > 0.87
    density = jnp.where(has_view, _view(pool, points, normals), 1.0)
    density *= ~lacks_ends | _without_ends(pool, embedding)
    density *= has_view | has_cut | lacks_ends | _around_a_point(pool, embedding)

    # Half of the cuts run across the shape's length, as a bust's does.
    length = points[jnp.square(points).sum(1).argmax()] * jnp.sign(pool.normal())
    across = normalised(pool.normal(3) + 6 * pool.chance(0.4) * normalised(length))
    heights = (points * across).sum(1)
    spread = jnp.sqrt(jnp.average(heights**2, weights=areas))
    heights -= jnp.where(has_view, pool.uniform(-0.2, 1.2), pool.uniform(-0.8, 1.2)) * spread
    is_beyond = has_cut & (heights > 0)
    is_cap = is_beyond & ~has_view & pool.chance(0.2) & (heights < CAP_DEPTH)
    inward = points - normals * pool.uniform(0, 0.08, (len(points), 1))
    lid = inward - (heights + ((inward - points) * across).sum(1))[:, None] * across
    density *= ~is_beyond | is_cap
    # Too little to recognise is not worth an example.
    is_enough = jnp.average(density > 0, weights=areas) > 0.08
    is_cap &= is_enough
    return Crop(
        jnp.where(is_cap[:, None], lid, points),
        jnp.where(is_cap[:, None], across, normals),
        jnp.where(is_enough, density, 1),
        is_cap,
    )


def _view(pool: RandomPool, points: Array, normals: Array) -> Array:
    """A camera samples a surface more sparsely the more it is slanted."""
    back = normalised(pool.normal(3))
    length = normalised(points[jnp.square(points).sum(1).argmax()])
    back = normalised(back - pool.uniform(0.3, 1) * (back * length).sum() * length)
    right = normalised(jnp.cross(back, pool.normal(3)))
    seen = times(points, jnp.column_stack([right, jnp.cross(back, right), back]))
    distance = 2 / pool.uniform(0.05, 1)
    pixels = (seen[:, :2] / (1 - seen[:, 2:] / distance) / PIXEL + PIXELS / 2).astype(int)
    rows, columns = pixels.clip(0, PIXELS - 1).T
    nearest = jnp.full((PIXELS, PIXELS), -jnp.inf).at[rows, columns].max(seen[:, 2])
    facing = (normals * normalised(distance * back - points)).sum(1)
    is_seen = (facing > pool.uniform(0, 0.25)) & (seen[:, 2] > nearest[rows, columns] - DEPTH_SLACK)
    return jnp.where(is_seen, jnp.abs(facing) ** pool.uniform(0, 1.3), 0)


def _without_ends(pool: RandomPool, embedding: Array) -> Array:
    """The template's furthest point in any direction is a tip, such as a hand or a tail."""
    tips = embedding[times(embedding[:, :3], pool.normal(3, 3)).argmax(0)]
    reach = pool.uniform(0.15, 0.65, (3,)) * (pool.uniform(shape=(3,)) < jnp.array([1, 0.4, 0.2]))
    return (jnp.linalg.norm(embedding[:, None] - tips, axis=-1) >= reach).all(1)


def _around_a_point(pool: RandomPool, embedding: Array) -> Array:
    centre = embedding[pool.uniform(0, len(embedding) - 1).astype(int)]
    return jnp.linalg.norm(embedding - centre, axis=1) < pool.uniform(0.4, 1)
