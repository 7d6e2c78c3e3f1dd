"""The closest points of triangles."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gauss_jax.geometry.points import dot, row_matrix, search_tree
from gauss_jax.geometry.shape import Shape
from gauss_jax.runtime import usable_cores

MOST_AROUND = 12  # Of the faces around a vertex, those that are searched.


def closest_weights(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Barycentric weights of the point of each (3, 3) triangle that is closest to its point."""
    first, second, offset = (
        array - corners[:, 0] for array in (*corners.swapaxes(0, 1)[1:], points)
    )
    aa, ab, bb = dot(first, first), dot(first, second), dot(second, second)
    ap, bp = dot(first, offset), dot(second, offset)
    with np.errstate(all="ignore"):  # A triangle without area has only its edges to offer.
        inner = np.array([bb * ap - ab * bp, aa * bp - ab * ap]) / (aa * bb - ab * ab)
        edges = np.array([ap / aa, bp / bb, (bp - ap + aa - ab) / (aa - 2 * ab + bb)])
        is_inside = (inner >= 0).all(0) & (inner.sum(0) <= 1)
    along, zero = np.nan_to_num(edges.clip(0, 1)), np.zeros_like(aa)
    u = np.array([along[0], zero, 1 - along[2], np.where(is_inside, inner[0], along[0])])
    v = np.array([zero, along[1], along[2], np.where(is_inside, inner[1], 0)])
    best = (u * (u * aa + 2 * (v * ab - ap)) + v * (v * bb - 2 * bp)).argmin(0), np.arange(len(aa))
    return np.stack([(1 - u[best] - v[best]).clip(0), u[best], v[best]], axis=1)


def blended(weights: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return np.einsum("nk,nkc->nc", weights, corners)


def closest_among(
    points: np.ndarray, mesh: Shape, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Face, weights and distance for each point, given its candidate faces, padded with -1."""
    count = len(points)
    faces, weights, distances = np.full(count, -1), np.zeros((count, 3)), np.full(count, np.inf)
    for column in candidates.T:
        assert mesh.faces is not None
        rows = np.flatnonzero(column >= 0)
        corners = mesh.vertices[mesh.faces[column[rows]]]
        found = closest_weights(points[rows], corners)
        gaps = np.linalg.norm(blended(found, corners) - points[rows], axis=1)
        better = gaps < distances[rows]
        rows = rows[better]
        faces[rows], weights[rows], distances[rows] = column[rows], found[better], gaps[better]
    return faces, weights, distances


def closest_on_mesh(
    points: np.ndarray, mesh: Shape, candidates: int = 8
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same, among the faces whose centres are nearest."""
    assert mesh.faces is not None
    tree = search_tree(mesh.vertices[mesh.faces].mean(1))
    ranks = range(1, min(candidates, len(mesh.faces)) + 1)
    return closest_among(points, mesh, tree.query(points, ranks, workers=usable_cores())[1])


def _faces_around(mesh: Shape, vertices: np.ndarray) -> np.ndarray:
    """For each of these vertices the faces that hold it, padded with -1."""
    assert mesh.faces is not None
    by_vertex = row_matrix(mesh.faces, np.ones(mesh.faces.shape), len(mesh.vertices)).tocsc()
    slots = by_vertex.indptr[vertices, None] + np.arange(MOST_AROUND, dtype=np.int32)
    is_held = slots < by_vertex.indptr[vertices + 1, None]
    return np.where(is_held, by_vertex.indices.take(slots, mode="clip"), -1)


class Landing(NamedTuple):
    """Where some points lie on a shape."""

    faces: np.ndarray  # -1 for a point on none.
    weights: np.ndarray  # Barycentric.
    matrix: csr_array  # From values of the shape's vertices to values of the points.


def land(points: np.ndarray, shape: Shape, near: np.ndarray, is_on: np.ndarray) -> Landing:
    """On the faces around each point's `near` vertex, since others may be of another limb.

    A point without such faces takes the vertex itself, and one that is not on the shape nothing.
    """
    near = near.clip(0)
    around, corners = np.zeros((len(points), 0), int), near[:, None].repeat(3, axis=1)
    if shape.faces is not None:
        around = np.where(is_on[:, None], _faces_around(shape, near), -1)
    faces, weights, _ = closest_among(points, shape, around)
    if shape.faces is not None:
        corners[faces >= 0] = shape.faces[faces[faces >= 0]]
    shares = np.where(faces[:, None] >= 0, weights, (1, 0, 0)) * is_on[:, None]
    matrix = row_matrix(corners, shares, len(shape.vertices))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return Landing(faces, weights, matrix)
