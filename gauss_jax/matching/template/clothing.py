"""Clothes, shoes and hair on a generated body, made on the device. Lengths are in metres."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gauss_jax.bodies.body import load_body
from gauss_jax.geometry.surface import directed_edges, vertex_normals
from gauss_jax.matching.template.random_pool import RandomPool, normalised

DRAPING_ROUNDS, RING = 24, 6
LONG_SLEEVES, LONG_TROUSERS, FLARED, SHOES, LONG_HAIR = 0.5, 0.75, 0.2, 0.7, 0.25  # Chances.


class _Parts(NamedTuple):
    """From 0 to 1, for each vertex."""

    shirt: np.ndarray
    forearms: np.ndarray
    shorts: np.ndarray
    shins: np.ndarray
    feet: np.ndarray
    scalp: np.ndarray
    nape: np.ndarray


@functools.cache
def _parts() -> _Parts:
    body = load_body()

    def moved_by(*joints: str) -> np.ndarray:
        return body.skinning @ np.array([name.startswith(joints) for name in body.joint_names])

    normals, head, neck = (
        vertex_normals(body.template, body.faces),
        moved_by("head"),
        moved_by("neck"),
    )
    _, y, z = (body.template - np.average(body.template, 0, head)).T
    behind_hairline = np.clip((y - 0.9 * z - 0.01) / 0.03, 0, 1)
    return _Parts(
        shirt=moved_by("spine", "clavicle", "shoulder", "upperarm"),
        forearms=moved_by("lowerarm"),
        shorts=moved_by("root", "upperleg"),
        shins=moved_by("lowerleg"),
        feet=moved_by("foot"),
        scalp=head * behind_hairline,
        nape=(neck + head * (1 - behind_hairline) * (z < -0.02))
        * np.clip(0.6 - normals[:, 2], 0, 1),
    )


@functools.cache
def _rings() -> np.ndarray:
    """Each vertex's neighbours, repeated or thinned to the same count."""
    edges = np.unique(directed_edges(load_body().faces), axis=0)
    counts = np.bincount(edges[:, 0])
    return edges[
        (np.cumsum(counts) - counts)[:, None] + np.arange(RING) * counts[:, None] // RING, 1
    ]


def dressed(key: Array, vertices: Float[Array, "vertices 3"], chance: float) -> Array:
    pool, parts, body = RandomPool(key, 300), _parts(), load_body()
    corners, rest = vertices[body.faces], jnp.asarray(body.template)
    facing = jnp.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals = normalised(jnp.zeros_like(vertices).at[body.faces].add(facing[:, None]))
    top = parts.shirt + pool.chance(LONG_SLEEVES) * parts.forearms
    legs = parts.shorts + pool.chance(LONG_TROUSERS) * parts.shins
    shoes = pool.chance(SHOES) * parts.feet

    # Cloth spans hollows, and never sinks below the skin.
    def drape(_: Array, depths: Array) -> Array:
        around = (vertices + depths * normals)[_rings()].mean(1)
        return ((around - vertices) * normals).sum(1, keepdims=True).clip(0)

    depths = jax.lax.fori_loop(0, DRAPING_ROUNDS, drape, jnp.zeros((len(vertices), 1)))
    depths *= (top + legs + shoes)[:, None]

    below_hips = (body.joints[0, 1] - rest[:, 1]).clip(0, 0.5)
    slack = pool.uniform(0.003, 0.025) * top + pool.uniform(0.003, 0.012) * shoes
    slack += (pool.uniform(0, 0.018) + pool.sometimes(FLARED, 0, 0.15) * below_hips) * legs
    slack += pool.sometimes(0.6, 0, 0.03) * parts.shirt * parts.shorts.clip(0, 0.2) * 5  # A hem.
    slack *= jnp.exp(0.45 * pool.field(rest, 0.45)[:, 0])
    folds = pool.uniform(0, 0.005) * pool.field(rest * jnp.array([1, 0.3, 1]), 0.09)[:, 0]
    hair = pool.uniform(0, 0.035) * parts.scalp + pool.sometimes(LONG_HAIR, 0.01, 0.05) * parts.nape
    hair *= jnp.exp(pool.uniform(0.1, 0.4) * pool.field(rest, 0.1)[:, 0])
    depths += (slack + folds * (top + legs) + hair)[:, None]
    return vertices + pool.chance(chance) * depths * normals
