"""What the template network trains on: generated bodies, or a folder of the user's shapes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gauss_jax.geometry.points import nearest, spatial_order, unit
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import (
    edge_graph,
    nearest_along,
    outward_faces,
    sample_surface,
    vertex_normals,
)
from gauss_jax.matching.config import GENERATED_BODIES
from gauss_jax.matching.data.body import load_body, skin
from gauss_jax.matching.data.collection import Member, read_collection, split_held_out
from gauss_jax.matching.data.poses import draw_bodies
from gauss_jax.matching.data.scanning import Surface, mesh_surface
from gauss_jax.matching.data.template import build_template
from gauss_jax.training.task import Batch, random_stream

PATCHES = 8192


class Family(NamedTuple):
    name: str
    anchors: np.ndarray
    draw: Callable[[np.random.Generator, int, bool], Batch]  # Stream, count, held out or not.
    surface: Callable[[Array, Batch], Surface]  # On the device, for one example.


def body_family(anchors: int) -> Family:
    body = load_body()
    template = build_template(Shape(body.template.astype(np.float64), body.faces), anchors)

    def draw(rng: np.random.Generator, count: int, held_out: bool) -> Batch:
        return dict(zip(("shapes", "transforms"), draw_bodies(rng, count), strict=True))

    def surface(key: Array, example: Batch) -> Surface:
        with jax.default_matmul_precision("highest"):
            vertices = skin(body, example["shapes"], example["transforms"])
        return mesh_surface(key, vertices, jnp.asarray(body.faces), jnp.asarray(template.places))

    return Family(GENERATED_BODIES, template.anchors, draw, surface)


def folder_family(path: str, anchors: int) -> Family:
    training, validation = split_held_out(read_collection(path))
    template = build_template(training[0].shape, anchors)
    mark_places = template.places[training[0].marks]

    @functools.lru_cache(1024)
    def patches(index: int, held_out: bool) -> Surface:
        member = (validation if held_out else training)[index]
        return _patches(member, mark_places, random_stream(0, "patches", index))

    def draw(rng: np.random.Generator, count: int, held_out: bool) -> Batch:
        indices = rng.integers(len(validation if held_out else training), size=count)
        surfaces = [patches(index, held_out) for index in indices]
        return dict(zip(Surface._fields, map(np.stack, zip(*surfaces, strict=True)), strict=True))

    name = f"{len(training)} shapes from {training[0].name} on, with {len(validation)} held out"
    return Family(name, template.anchors, draw, lambda key, example: Surface(**example))


def _patches(member: Member, mark_places: np.ndarray, rng: np.random.Generator) -> Surface:
    vertices, faces = member.shape
    vertices = (vertices - vertices.mean(0)) / vertices.std(0).max()
    places = mark_places[_nearest_marks(member)]
    if faces is None:
        rows = spatial_order(vertices)[np.arange(PATCHES) * len(vertices) // PATCHES]
        arrays = vertices[rows], np.zeros((PATCHES, 3)), np.ones(PATCHES), places[rows]
    else:
        outward = outward_faces(vertices, faces)
        normals = 0 * vertices if outward is None else vertex_normals(vertices, outward)
        sample = sample_surface(vertices, faces, PATCHES, rng)
        arrays = sample @ vertices, unit(sample @ normals), np.ones(PATCHES), sample @ places
    return Surface._make(array.astype(np.float32) for array in arrays)


def _nearest_marks(member: Member) -> np.ndarray:
    """For each vertex, the template point marked nearest to it along the surface."""
    vertices, marks = member.shape.vertices, nearest_along(edge_graph(member.shape), member.marks)
    marks[marks < 0] = nearest(vertices[marks < 0], vertices[member.marks])
    return marks
