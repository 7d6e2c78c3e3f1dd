"""How the scan's surface pulls on a mesh."""

from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.closest import blended, closest_weights
from gauss_jax.geometry.points import dot, row_matrix, search_tree, unit
from gauss_jax.geometry.surface import area_vectors, vertex_normals
from gauss_jax.matching.registration.elastic import Elastic, Pulls
from gauss_jax.matching.registration.scan import Scan
from gauss_jax.runtime import usable_cores

GRIP = 0.03  # The share of a pull that also acts along the surface.
VERTEX_SHARE = 0.5  # Of the vertices' own pulls, beside those of the scan's points.
CANDIDATES = 6


class Stage(NamedTuple):
    points: int  # Of the scan, those that pull.
    reach: float  # A point further than this from the mesh hardly pulls.
    detail: float  # The mesh follows features that are wider than this.
    normal_length: float  # Opposed normals count as twice this distance.

    def suited_to(self, scan: Scan) -> Stage:
        """A sparse or noisy scan has less detail to follow."""
        detail = max(self.detail, 0.12 * float(np.median(scan.reach)), 3 * scan.noise)
        return self._replace(detail=detail, reach=max(self.reach, 3 * scan.noise))


def attraction(
    elastic: Elastic, positions: np.ndarray, scan: Scan, stage: Stage, shared: np.ndarray
) -> Pulls:
    """Each scan point pulls its closest triangle, and each vertex seeks its closest scan point.

    The first leaves alone what the scan lacks; the second draws in what sticks out of it. Vertices
    whose `shared` is 0 are of parts that the scan lacks, and must not take hold of others.
    """
    stage = stage.suited_to(scan)
    faces, count = elastic.net.faces, len(positions)
    points, normals = scan.points[: stage.points], scan.normals[: stage.points]
    corners, facing = positions[faces], unit(area_vectors(positions, faces))
    keys = np.column_stack([corners.mean(1), stage.normal_length * facing])
    queries = np.column_stack([points, stage.normal_length * normals])
    found = search_tree(keys).query(queries, eps=0.3, workers=usable_cores())[1]
    shares = closest_weights(points, corners[found])
    gaps = points - blended(shares, corners[found])
    weights = scan.areas[: stage.points] * len(scan.points) / len(points)
    weights = weights * _belief(gaps, dot(normals, facing[found]), stage.reach)
    sums = row_matrix(faces[found], shares, count).T @ _moments(gaps, normals, weights, GRIP)

    own = vertex_normals(positions, faces)
    rows = closest_alike(positions, own, scan, stage.normal_length)
    gaps, normals = scan.points[rows] - positions, scan.normals[rows]
    weights = VERTEX_SHARE * elastic.areas * _belief(gaps, dot(normals, own), stage.reach)
    # A vertex whose closest point is off to one side lies beyond the edge of the scan.
    aside = (dot(gaps, gaps) - dot(gaps, normals) ** 2) / (0.5 * scan.reach[rows]) ** 2
    sums += _moments(gaps, normals, weights / (1 + aside) ** 2, grip=0)

    sums = (sums * ((10 * shared).clip(0, 1) / stage.detail**2)[:, None]).T
    stiffness = sums[:9].reshape(3, 3, count)
    return Pulls(stiffness, sums[9:] + np.einsum("abn,nb->an", stiffness, positions))


def closest_alike(
    positions: np.ndarray, normals: np.ndarray, scan: Scan, normal_length: float
) -> np.ndarray:
    """For each vertex, the scan point that is closest in position and normal together."""
    distances, rows = scan.tree.query(positions, CANDIDATES, eps=0.5, workers=usable_cores())
    costs = distances**2 - 2 * normal_length**2 * dot(scan.normals[rows], normals[:, None])
    return rows[np.arange(len(rows)), costs.argmin(1)]


def _belief(gaps: np.ndarray, agreement: np.ndarray, reach: float) -> np.ndarray:
    return agreement.clip(0, 1) ** 2 / (1 + dot(gaps, gaps) / reach**2) ** 2


def _moments(gaps: np.ndarray, normals: np.ndarray, weights: np.ndarray, grip: float) -> np.ndarray:
    """Rows of M = w (n nᵀ + grip·I), then of M · gap."""
    stiffness = (
        normals[:, :, None] * normals[:, None] + grip * np.eye(3, dtype=np.float32)
    ).reshape(-1, 9)
    force = normals * dot(normals, gaps)[:, None] + grip * gaps
    return weights[:, None] * np.column_stack([stiffness, force])
