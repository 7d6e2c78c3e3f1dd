"""Even points of a specimen, with what its surface is like at each."""

from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.coarsening import coarsened
from gauss_jax.geometry.points import farthest_points
from gauss_jax.geometry.rigid import Similarity
from gauss_jax.matching.pipeline.surface_flow import CurvatureImage

POINTS = 1000


class Features(NamedTuple):
    """At standard size. The first few points are spread evenly too."""

    points: np.ndarray
    normals: np.ndarray  # Outward. They are zero for a cloud, as are
    curvatures: np.ndarray  # the two principal ones, each standardised over the shape.

    @classmethod
    def of_mesh(cls, image: CurvatureImage) -> Features:
        rows = coarsened(image.mesh, POINTS)[1]
        curvatures = standardised(image.curvatures[rows])
        return cls(image.mesh.vertices[rows], image.surface.normals[rows], curvatures)._ordered()

    @classmethod
    def of_cloud(cls, points: np.ndarray) -> Features:
        return cls(points, 0 * points, 0 * points[:, :2])._ordered()

    def _ordered(self) -> Features:
        order = farthest_points(self.points, min(POINTS, len(self.points)))
        return Features._make(part[order].astype(np.float32) for part in self)

    def only(self, rows: np.ndarray | slice) -> Features:
        return Features._make(part[rows] for part in self)

    def moved(self, motion: Similarity) -> Features:
        parts = motion(self.points), self.normals @ motion.rotation, self.curvatures
        return Features._make(part.astype(np.float32) for part in parts)


def standardised(curvatures: np.ndarray) -> np.ndarray:
    return (curvatures - curvatures.mean(0)) / (curvatures.std(0) + 1e-3)


def comparable(a: Features, b: Features) -> tuple[Features, Features]:
    """Beside a cloud, a mesh has only its positions."""
    if a.normals.any() and b.normals.any():
        return a, b
    first, second = (Features(own.points, 0 * own.normals, 0 * own.curvatures) for own in (a, b))
    return first, second
