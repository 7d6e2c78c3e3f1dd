"""The data term of point-to-plane ICP (Chen and Medioni 1992), in both directions."""

from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.closest import blended, closest_weights
from gauss_jax.geometry.points import dot, row_matrix, search_tree, unit
from gauss_jax.geometry.surface import area_vectors, vertex_normals
from gauss_jax.matching.registration.arap import Arap, DataTerm
from gauss_jax.matching.registration.target import Target
from gauss_jax.runtime import usable_cores

TANGENT_SHARE = 0.03  # The share of a pull that also acts along the surface.
VERTEX_SHARE = 0.5  # Of the vertices' own pulls, beside those of the scan's points.
CANDIDATES = 6


class Iteration(NamedTuple):
    points: float  # Of the scan, those that pull.
    reach: float  # A point further than this from the mesh hardly pulls.
    detail: float  # The mesh follows features that are wider than this.
    normal_length: float  # Opposed normals count as twice this distance.

    def suited_to(self, target: Target) -> Iteration:
        """A sparse or noisy scan has less detail to follow."""
        detail = max(self.detail, 0.12 * float(np.median(target.reach)), 3 * target.noise)
        return self._replace(detail=detail, reach=max(self.reach, 3 * target.noise))


def point_to_plane(
    arap: Arap, positions: np.ndarray, target: Target, iteration: Iteration, shared: np.ndarray
) -> DataTerm:
    """Each scan point pulls its closest triangle, and each vertex seeks its closest scan point.

    The first leaves alone what the scan lacks; the second draws in what sticks out of it. Vertices
    whose `shared` is 0 are of parts that the scan lacks, and must not take hold of others.
    """
    iteration = iteration.suited_to(target)
    faces, count = arap.mesh.faces, len(positions)
    points, normals = (rows[: int(iteration.points)] for rows in (target.points, target.normals))
    corners, facing = positions[faces], unit(area_vectors(positions, faces))
    keys = np.column_stack([corners.mean(1), iteration.normal_length * facing])
    queries = np.column_stack([points, iteration.normal_length * normals])
    found = search_tree(keys).query(queries, eps=0.3, workers=usable_cores())[1]
    shares = closest_weights(points, corners[found])
    gaps = points - blended(shares, corners[found])
    weights = target.areas[: len(points)] * len(target.points) / len(points)
    weights = weights * _robust_weights(gaps, dot(normals, facing[found]), iteration.reach)
    sums = row_matrix(faces[found], shares, count).T @ _moments(
        gaps, normals, weights, TANGENT_SHARE
    )

    own = vertex_normals(positions, faces)
    rows = closest_alike(positions, own, target, iteration.normal_length)
    gaps, normals = target.points[rows] - positions, target.normals[rows]
    weights = VERTEX_SHARE * arap.areas * _robust_weights(gaps, dot(normals, own), iteration.reach)
    # A vertex whose closest point is off to one side lies beyond the edge of the scan.
    aside = (dot(gaps, gaps) - dot(gaps, normals) ** 2) / (0.5 * target.reach[rows]) ** 2
    sums += _moments(gaps, normals, weights / (1 + aside) ** 2, tangent_share=0)

    sums = (sums * ((10 * shared).clip(0, 1) / iteration.detail**2)[:, None]).T
    stiffness = sums[:9].reshape(3, 3, count)
    return DataTerm(stiffness, sums[9:] + np.einsum("abn,nb->an", stiffness, positions))


def closest_alike(
    positions: np.ndarray, normals: np.ndarray, target: Target, normal_length: float
) -> np.ndarray:
    """For each vertex, the scan point that is closest in position and normal together."""
    distances, rows = target.tree.query(positions, CANDIDATES, eps=0.5, workers=usable_cores())
    costs = distances**2 - 2 * normal_length**2 * dot(target.normals[rows], normals[:, None])
    return rows[np.arange(len(rows)), costs.argmin(1)]


def _robust_weights(gaps: np.ndarray, agreement: np.ndarray, reach: float) -> np.ndarray:
    """Geman-McClure weights, which also fall as the two normals disagree."""
    return agreement.clip(0, 1) ** 2 / (1 + dot(gaps, gaps) / reach**2) ** 2


def _moments(
    gaps: np.ndarray, normals: np.ndarray, weights: np.ndarray, tangent_share: float
) -> np.ndarray:
    """Rows of M = w (n nᵀ + tangent_share·I), then of M · gap."""
    stiffness = (
        normals[:, :, None] * normals[:, None] + tangent_share * np.eye(3, dtype=np.float32)
    ).reshape(-1, 9)
    force = normals * dot(normals, gaps)[:, None] + tangent_share * gaps
    return weights[:, None] * np.column_stack([stiffness, force])
