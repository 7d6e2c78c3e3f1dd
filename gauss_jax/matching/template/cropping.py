"""What a partial scan leaves of a surface: one camera's view, a cut, or a lost or lone part."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gauss_jax.matching.template.random_pool import RandomPool, normalised, times

PIXELS, PIXEL = 128, 0.022  # Of the depth buffer, which must be no finer than the patches.
DEPTH_SLACK = 0.05  # A slanted surface spans this much within a pixel.
CAP_DEPTH = 0.03
LEAST_SHARE = 0.04  # Of the surface. Less is not worth an example.
# Ranges of one uniform draw, so a view may also be cut. What is left over is a lone part.
VIEW, CUT, LOST_ENDS = (0, 0.67), (0.35, 0.85), (0.89, 1)
LEVEL_CAMERA, SENSOR_FAULTS, BACKDROP = 0.7, 0.55, 0.2  # The chance of each, in a view.
UP = np.array([0.0, 1, 0])  # That of generated bodies. Other shapes lie anyhow.


class Crop(NamedTuple):
    points: Float[Array, "patches 3"]
    normals: Float[Array, "patches 3"]
    density: Float[Array, " patches"]  # A factor; 0 where the scan has nothing.
    is_stray: Bool[Array, " patches"]  # On a floor, a wall, or the flat lid that closes a cut.


def crop(key: Array, points: Array, normals: Array, areas: Array, embedding: Array) -> Crop:
    pool = RandomPool(key, 8 * len(points) + 300)
    kind = pool.uniform()
    has_view, has_cut, lacks_ends = ((kind > a) & (kind <= b) for a, b in (VIEW, CUT, LOST_ENDS))
    length = normalised(points[jnp.square(points).sum(1).argmax()]) * jnp.sign(pool.normal())
    is_level = has_view & pool.chance(LEVEL_CAMERA)
    length = jnp.where(is_level, normalised(0.1 * pool.normal(3) - UP), length)
    back = normalised(pool.normal(3))
    back = normalised(back - pool.uniform(0.4, 1.1) * (back * length).sum() * length)
    seen, density = _view(pool, points, normals, back)
    density = jnp.where(has_view, density, 1.0)
    density *= ~lacks_ends | _without_ends(pool, embedding)
    density *= has_view | has_cut | lacks_ends | _around_a_point(pool, embedding)

    # Many cuts run across the shape's length, as the lower edge of a portrait does.
    is_across = jnp.where(is_level, pool.chance(0.85), pool.chance(0.4))
    across = normalised(pool.normal(3) + jnp.where(is_level, 12, 6) * is_across * length)
    heights = (points * across).sum(1)
    waist = 1.45 * pool.uniform() ** 2 - 0.8  # From the chest to the knees, and mostly high.
    spread = jnp.sqrt(jnp.average(heights**2, weights=areas))
    heights -= jnp.where(is_level & is_across, waist, pool.uniform(-0.8, 1.2)) * spread
    is_beyond = has_cut & (heights > 0)
    is_cap = is_beyond & ~has_view & pool.chance(0.2) & (heights < CAP_DEPTH)
    inward = points - normals * pool.uniform(0, 0.08, (len(points), 1))
    lid = inward - (heights + ((inward - points) * across).sum(1))[:, None] * across
    density *= ~is_beyond | is_cap
    is_enough = jnp.average(density > 0, weights=areas) > LEAST_SHARE
    is_cap &= is_enough
    found = Crop(
        jnp.where(is_cap[:, None], lid, jnp.where(has_view & is_enough, seen, points)),
        jnp.where(is_cap[:, None], across, normals),
        jnp.where(is_enough, density, 1),
        is_cap,
    )
    facing = jnp.where(has_cut | pool.chance(0.3), back, UP)
    return _with_backdrop(pool, found, facing, has_view & pool.chance(BACKDROP))


def _view(pool: RandomPool, points: Array, normals: Array, back: Array) -> tuple[Array, Array]:
    """Where a depth camera in the direction `back` puts each patch, and its density there."""
    right = normalised(jnp.cross(back, pool.normal(3)))
    seen = times(points, jnp.column_stack([right, jnp.cross(back, right), back]))
    distance = 1 + 1 / pool.uniform(0.05, 1) ** 1.5
    pixels = (seen[:, :2] / (1 - seen[:, 2:] / distance) / PIXEL + PIXELS / 2).astype(int)
    rows, columns = pixels.clip(0, PIXELS - 1).T
    nearest = jnp.full((PIXELS, PIXELS), -jnp.inf).at[rows, columns].max(seen[:, 2])
    rays = normalised(distance * back - points)
    facing, is_faulty = (normals * rays).sum(1), pool.chance(SENSOR_FAULTS)
    ragged = is_faulty * pool.uniform(0, 0.25) * (1 + 0.7 * pool.field(points, 0.15)[:, 0])
    is_seen = facing > pool.uniform(0, 0.25) + ragged.clip(0)
    is_seen &= seen[:, 2] > nearest[rows, columns] - DEPTH_SLACK

    # Flying pixels trail behind the outline, and all depths are noisy and come in steps.
    trail = pool.sometimes(0.5, 0, 0.2) * pool.uniform(shape=facing.shape) ** 4 * (facing < 0.4)
    depths = seen[:, 2] - trail + pool.uniform(0, 0.005) * pool.normal(len(points))
    step = 1e-4 + pool.sometimes(0.5, 0, 0.03)
    errors = is_faulty * (jnp.round(depths / step) * step - seen[:, 2])
    density = jnp.where(is_seen, jnp.abs(facing) ** pool.uniform(0, 1.3), 0)
    return points + errors[:, None] * rays, density


def _with_backdrop(pool: RandomPool, scan: Crop, facing: Array, is_wanted: Array) -> Crop:
    """Some unseen patches become a scrap of floor or wall, as cleaning may leave."""
    count, heights = len(scan.points), (scan.points * facing).sum(1)
    foot = scan.points[jnp.where(scan.density > 0, heights, jnp.inf).argmin()]
    offsets = pool.uniform(-1, 1, (count, 3)) * pool.uniform(0.12, 0.45, (3,))
    offsets -= ((offsets * facing).sum(1, keepdims=True) + pool.uniform(0, 0.03)) * facing
    share = is_wanted * pool.uniform(0.02, 0.2) * scan.density.mean()
    is_moved = (scan.density == 0) & (pool.uniform(shape=(count,)) < share)
    return Crop(
        jnp.where(is_moved[:, None], foot + offsets, scan.points),
        jnp.where(is_moved[:, None], facing, scan.normals),
        jnp.where(is_moved, 1, scan.density),
        scan.is_stray | is_moved,
    )


def _without_ends(pool: RandomPool, embedding: Array) -> Array:
    """The template's furthest point in any direction is a tip, such as a hand or a tail."""
    tips = embedding[times(embedding[:, :3], pool.normal(3, 3)).argmax(0)]
    reach = pool.uniform(0.15, 0.65, (3,)) * (pool.uniform(shape=(3,)) < jnp.array([1, 0.4, 0.2]))
    return (jnp.linalg.norm(embedding[:, None] - tips, axis=-1) >= reach).all(1)


def _around_a_point(pool: RandomPool, embedding: Array) -> Array:
    centre = embedding[pool.uniform(0, len(embedding) - 1).astype(int)]
    return jnp.linalg.norm(embedding - centre, axis=1) < pool.uniform(0.4, 1)
