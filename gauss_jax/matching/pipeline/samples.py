"""Reduce any scan or mesh to a few thousand even, clean points of standard size."""

from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.cleaning import find_floor, object_areas
from gauss_jax.geometry.points import (
    distinct_rows,
    rms_radius,
    spatial_order,
    systematic_sample,
    unit,
)
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import (
    is_mesh,
    outward_faces,
    sample_surface,
    vertex_normals,
)
from gauss_jax.matching.stages import Cleaning, Stages

RADIUS = 0.5  # The RMS radius of a shape of standard size: about that of an adult, in metres.
LEAST_POINTS = 20
MOST_CANDIDATES = 16_384
MOST_PLANES = 3  # A floor and two walls.
AREA_POWER = 0.5  # Of the density. Below 1, finely meshed parts such as hands keep more samples.


class Samples(NamedTuple):
    """Points in spatial order. Subtracting `centre` and multiplying by `scale` gave them."""

    points: np.ndarray
    normals: np.ndarray  # Outward, or zero where unknown.
    centre: np.ndarray
    scale: float
    shape: Shape
    vertex_normals: np.ndarray | None

    def standard_vertices(self) -> np.ndarray:
        return self.standard(self.shape.vertices)

    def standard(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) * self.scale

    def original(self, points: np.ndarray) -> np.ndarray:
        return points.astype(np.float64) / self.scale + self.centre

    def scaled(self, factor: float) -> Samples:
        return self._replace(points=factor * self.points, scale=factor * self.scale)


def draw_samples(
    shape: Shape, count: int, name: object, cleaning: Cleaning = Stages.cleaning
) -> list[Samples]:
    """At most `count` points: one set, and another without each floor or wall that it may have."""
    rng, debris_gap = np.random.default_rng(0), cleaning.debris_gap if cleaning.enabled else np.inf
    points, normals, all_normals = _candidates(shape, count, rng)

    def require_enough(found: int) -> None:
        if found < LEAST_POINTS:
            raise GaussJaxError(f"{name}: has {found} usable points; matching needs {LEAST_POINTS}")

    def thinned(points: np.ndarray, normals: np.ndarray, areas: np.ndarray) -> Samples:
        kept = np.flatnonzero(areas)
        kept = kept[spatial_order(points[kept])]
        if len(kept) > count:
            kept = kept[np.unique(systematic_sample(areas[kept] ** AREA_POWER, count))]
        centre, scale = points[kept].mean(0), RADIUS / rms_radius(points[kept])
        return Samples(
            (points[kept] - centre) * scale, normals[kept], centre, scale, shape, all_normals
        )

    require_enough(len(points))
    areas = object_areas(points, debris_gap)
    require_enough(len(areas[areas > 0]))
    options = [thinned(points, normals, areas)]
    for _ in range(MOST_PLANES * cleaning.enabled):
        if (is_floor := find_floor(points, areas, rng)) is None:
            break
        points, normals = points[~is_floor], normals[~is_floor]
        options.append(thinned(points, normals, areas := object_areas(points, debris_gap)))
    return options


def _candidates(
    shape: Shape, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Distinct points, their normals, and the normals of all vertices."""
    vertices, faces = shape
    if faces is not None and is_mesh(shape):
        sample = sample_surface(
            vertices,
            faces,
            int(np.clip(len(vertices), 2 * count, MOST_CANDIDATES)),
            rng,
            AREA_POWER,
        )
        outward = outward_faces(vertices, faces)
        normals = None if outward is None else vertex_normals(vertices, outward)
        points = sample @ vertices
        return points, 0 * points if normals is None else unit(sample @ normals), normals
    rows = distinct_rows(vertices)
    points = vertices[
        rng.choice(rows, MOST_CANDIDATES, replace=False) if len(rows) > MOST_CANDIDATES else rows
    ]
    return points, 0 * points, None
