"""A point cloud or triangle mesh."""

from typing import Any, NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError


class Shape(NamedTuple):
    vertices: np.ndarray  # (n, 3) float64
    faces: np.ndarray | None = None  # (f, 3), 0-based

    def turned(self, rotation: np.ndarray) -> Shape:
        return Shape(self.vertices @ rotation, self.faces)

    def mirrored(self) -> Shape:
        """In x, with its faces still wound outwards."""
        return Shape(
            self.vertices * (-1, 1, 1), None if self.faces is None else self.faces[:, ::-1]
        )

    def shuffled(self, rng: np.random.Generator) -> Shape:
        return self.reordered(rng.permutation(len(self.vertices)))

    def reordered(self, order: np.ndarray) -> Shape:
        faces = None if self.faces is None else np.argsort(order)[self.faces]
        return Shape(self.vertices[order], faces)


def checked_points(points: Any, name: object, allow_missing: bool = False) -> np.ndarray:
    """Finite float64 coordinates of shape (n, 3), or a refusal. A missing point is all NaN."""
    try:
        points = np.asarray(points, np.float64)
    except (TypeError, ValueError) as error:
        raise GaussJaxError(f"{name}: is not an array of numbers") from error
    if points.size == 0:
        raise GaussJaxError(f"{name}: is empty; it holds no points")
    if points.ndim != 2 or points.shape[1] != 3:
        raise GaussJaxError(f"{name}: has shape {points.shape}, where (n, 3) is needed")
    if not (np.abs(points) < 1e30).all():
        is_known = (np.abs(points) < 1e30).all(1)
        if allow_missing and is_known.any():
            return np.where(is_known[:, None], points, np.nan)
        row = is_known.argmin()
        raise GaussJaxError(f"{name}: has a NaN, infinite or missing coordinate: {points[row]}")
    return points


def checked_shape(vertices: Any, faces: Any, name: object, allow_missing: bool = False) -> Shape:
    vertices = checked_points(vertices, name, allow_missing)
    if not (np.nanmax(vertices, axis=0) > np.nanmin(vertices, axis=0)).any():
        raise GaussJaxError(f"{name}: all points are equal")
    if faces is None or np.size(faces) == 0:
        return Shape(vertices)
    faces = np.asarray(faces)
    if faces.ndim != 2 or faces.shape[1] < 3 or faces.dtype.kind not in "iuf" or (faces % 1).any():
        raise GaussJaxError(f"{name}: faces must be whole numbers of shape (f, 3)")
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise GaussJaxError(
            f"{name}: its faces name vertices {faces.min()} to {faces.max()}, counted from 0, "
            f"but it has {len(vertices)} vertices"
        )
    sizes = np.full(len(faces), faces.shape[1])
    return Shape(vertices, triangulate(faces.astype(np.int64).ravel(), sizes))


def finite_part(shape: Shape) -> tuple[Shape, np.ndarray]:
    """Without its missing points and their faces; and the rows that remain."""
    is_known, faces = ~np.isnan(shape.vertices[:, 0]), shape.faces
    if not is_known.all():
        faces = faces if faces is None else (np.cumsum(is_known) - 1)[faces[is_known[faces].all(1)]]
        shape = Shape(shape.vertices[is_known], faces if faces is not None and len(faces) else None)
    return shape, np.flatnonzero(is_known)


def triangulate(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Fans of triangles for polygons whose corners are listed one polygon after another."""
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    triangles = np.maximum(sizes - 2, 0)
    first = np.repeat(np.cumsum(sizes) - sizes, triangles)
    turn = np.arange(triangles.sum()) - np.repeat(np.cumsum(triangles) - triangles, triangles)
    return corners[np.stack([first, first + turn + 1, first + turn + 2], axis=1)]


def proper_faces(faces: np.ndarray) -> np.ndarray:
    """Those with three different corners."""
    return faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
