"""Neighbours, frames and subsets of point sets."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from gauss_jax.runtime import usable_cores


def search_tree(points: np.ndarray) -> KDTree:
    """A tree that builds sooner than SciPy's default and answers as quickly."""
    return KDTree(points, leafsize=16, balanced_tree=False)


def nearest(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each query, the index of the nearest point."""
    return KDTree(points).query(queries, workers=usable_cores() if len(queries) > 20_000 else 1)[1]


def row_matrix(columns: np.ndarray, weights: np.ndarray, count: int | None = None) -> csr_array:
    """Row i has `weights[i, k]` in column `columns[i, k]`. It is square unless `count` is given."""
    rows, width = columns.shape
    starts = np.arange(rows + 1) * width
    return csr_array((weights.flatten(), columns.flatten(), starts), (rows, count or rows))


def spatial_order(points: np.ndarray) -> np.ndarray:
    """An order in which every run of points is compact, so that every k-th is spread evenly."""
    return KDTree(points, leafsize=1).indices


def distinct_rows(points: np.ndarray) -> np.ndarray:
    """One row for each distinct point, in an order that does not depend on theirs."""
    direction = np.array([1, np.sqrt(2), np.pi])
    return np.unique((points - points.min(0)) @ direction, return_index=True)[1]


def systematic_sample(
    weights: np.ndarray, count: int, offset: float | np.ndarray = 0.5
) -> np.ndarray:
    """Indices at equal steps of accumulated weight. Random offsets make the sample stratified."""
    accumulated = np.cumsum(weights)
    return np.searchsorted(accumulated, (np.arange(count) + offset) / count * accumulated[-1])


def even_choice[T](items: list[T], most: int) -> list[T]:
    return [items[k] for k in np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    chosen = np.zeros(count, int)
    distances = np.full(len(points), np.inf)
    for index in range(1, count):
        distances = np.minimum(distances, np.square(points - points[chosen[index - 1]]).sum(1))
        chosen[index] = distances.argmax()
    return chosen


def centre_by_density(points: np.ndarray, radius: float = 0.05) -> np.ndarray:
    """Subtract the mean, with each point weighted by 1 / (points within `radius` of it)."""
    close = search_tree(points).query_pairs(radius, output_type="ndarray")
    counts = 1 + np.bincount(close.ravel(), minlength=len(points))
    return points - np.average(points, axis=0, weights=1 / counts)


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...c,...c->...", first, second)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors scaled to length 1; zero vectors stay zero."""
    return vectors / np.maximum(np.sqrt(dot(vectors, vectors)), 1e-30)[..., None]


def rms_radius(points: np.ndarray) -> float:
    return float(np.sqrt(points.var(0).sum()))


def longest_axis_up(points: np.ndarray) -> np.ndarray:
    """The rotation of rows that makes the longest of the points' axes y, and the shortest z."""
    depth, _, up = np.eye(3)[np.argsort(points.std(0))]
    return np.stack([np.cross(up, depth), up, depth], 1)


def turn_about_z(angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], np.float32)


def rotation_about(axis: Any, radians: Any) -> Any:
    """Rodrigues' formula, for one unit axis or one per angle, from NumPy or JAX arrays alike."""
    xp, angle = axis.__array_namespace__(), radians[..., None, None]
    cross = xp.cross(xp.eye(3), axis[..., None, :])
    squared = (cross[..., None] * cross[..., None, :, :]).sum(-2)  # Exact on every device.
    return xp.eye(3) + xp.sin(angle) * cross + (1 - xp.cos(angle)) * squared
