"""Scans of generated bodies, made independently of the training's simulation."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import vertex_normals
from gauss_jax.matching.data.collection import generated_members

A, B = (generated_members(name, 2, coarse=False)[0].shape for name in "ab")


def cloud_of(shape, count, seed=0):
    return trimesh.sample.sample_surface(trimesh.Trimesh(*shape, process=False), count, seed=seed)[
        0
    ]


def visible(shape, direction):
    """The vertices that a far camera sees."""
    direction = np.divide(direction, np.linalg.norm(direction))
    across = np.linalg.svd([direction])[2][1:].T
    points = np.vstack([shape.vertices, cloud_of(shape, 60_000)])
    pixels = np.unique(points @ across // 0.012 @ (1, 1e4), return_inverse=True)[1]
    nearest = np.full(len(points), -np.inf)
    np.maximum.at(nearest, pixels, points @ direction)
    is_front = (points @ direction > nearest[pixels] - 0.03)[: len(shape.vertices)]
    return is_front & (vertex_normals(*shape) @ direction > 0.1)


def part_of(shape, is_kept):
    faces = shape.faces[is_kept[shape.faces].all(1)]
    return Shape(shape.vertices[is_kept], (np.cumsum(is_kept) - 1)[faces])


def chair():
    parts = [((0.45, 0.05, 0.45), (0, 0.45, 0)), ((0.45, 0.5, 0.04), (0, 0.7, -0.2))]
    parts += [((0.04, 0.45, 0.04), (x, 0.22, z)) for x in (-0.2, 0.2) for z in (-0.2, 0.2)]
    boxes = [trimesh.creation.box(size).apply_translation(centre) for size, centre in parts]
    return trimesh.util.concatenate(boxes).subdivide().subdivide()


def specimen(seed, symmetric=False, mirrored=False):
    """A stout lump with six cusps, meshed and placed in a way of its own; and the cusps' tips."""
    rng, kind = np.random.default_rng(seed), np.random.default_rng(7)
    cusps, heights = kind.normal(size=(6, 3)), kind.uniform(0.25, 0.6, 6)
    cusps = cusps / np.linalg.norm(cusps, axis=1, keepdims=True) + rng.normal(0, 0.07, (6, 3))
    cusps /= np.linalg.norm(cusps, axis=1, keepdims=True)
    heights *= rng.uniform(0.8, 1.2, 6)
    if symmetric:
        cusps[3:], heights[3:] = cusps[:3] * (-1, 1, 1), heights[:3]
    sphere = trimesh.creation.icosphere(4)
    rays = np.vstack([Rotation.random(rng=rng).apply(np.array(sphere.vertices)), cusps])
    points = rays * (1 + np.exp(14 * (rays @ cusps.T - 1)) @ heights)[:, None]
    points *= (1, 1.25, 0.85) * rng.uniform(0.93, 1.07, 3) * (-1 if mirrored else 1, 1, 1)
    points = Rotation.random(rng=rng).apply(points) * rng.uniform(2, 9) + rng.normal(0, 20, 3)
    shape = Shape(points[:-6], np.array(sphere.faces)[:, :: -1 if mirrored else 1])
    return shape.shuffled(rng), points[-6:]
