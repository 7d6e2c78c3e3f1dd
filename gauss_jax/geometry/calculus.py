"""Gradients, blurring and curvature on a mesh."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import SuperLU, splu

from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.points import dot, row_matrix, unit
from gauss_jax.geometry.surface import area_vectors, vertex_areas, vertex_normals

LEAST_WEIGHT = 0.02  # Of any edge, so that links between pieces count and slivers do no harm.
SLIVER = 0.01  # Of the mean area, added to each.

Blur = Callable[[np.ndarray], np.ndarray]


class Solver(NamedTuple):
    factors: SuperLU
    order: np.ndarray

    def solve(self, values: np.ndarray) -> np.ndarray:
        found = np.empty(values.shape)
        found[self.order] = self.factors.solve(values[self.order])
        return found


def factorised(matrix: sparse.sparray) -> Solver:
    """Of a symmetric, positive definite matrix.

    SciPy frees its memory only in the thread that made it, so keep it to one call.
    """
    # Minimum degree ordering breaks ties by number, and is slow on that of a subdivided mesh.
    order = csgraph.reverse_cuthill_mckee(matrix := matrix.tocsr(), symmetric_mode=True)
    banded, options = matrix[order][:, order].tocsc(), {"SymmetricMode": True}
    return Solver(splu(banded, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options), order)


class Calculus:
    """Values are (vertices, channels)."""

    def __init__(self, mesh: MeshGraph) -> None:
        vertices, faces, count = mesh.vertices, mesh.faces, len(mesh.vertices)
        self.vertices, self.normals = vertices, vertex_normals(vertices, faces)
        areas = vertex_areas(vertices, faces)
        self.areas = areas + SLIVER * areas.mean()

        corners, facing = vertices[faces], area_vectors(vertices, faces)
        after, before = (np.roll(corners, shift, axis=1) - corners for shift in (-1, 1))
        cotangents = dot(after, before) / (2 * np.linalg.norm(facing, axis=1)[:, None] + 1e-12)
        ends = tuple(np.roll(faces, shift, axis=1).ravel() for shift in (-1, 1))
        weights = sparse.csr_array((cotangents.clip(-1, 10).ravel() / 2, ends), (count, count))
        weights = (weights + weights.T).maximum(LEAST_WEIGHT * (mesh.graph + mesh.graph.T > 0))
        self.laplacian = sparse.diags_array(weights.sum(1)) - weights

        # Each corner's slope times its face's area, shared among the face's vertices.
        slopes = np.cross(unit(facing)[:, None], before - after) / 2
        sharing = row_matrix(faces, 1 / (3 * self.areas[faces]), count).T
        self._gradient = sparse.vstack(
            [sharing @ row_matrix(faces, slopes[..., axis], count) for axis in range(3)], "csr"
        )

    def gradient(self, values: np.ndarray) -> np.ndarray:
        """(vertices, 3, channels)."""
        return (self._gradient @ values).reshape(3, *values.shape).swapaxes(0, 1)

    def roughness(self, radius: float) -> sparse.sparray:
        """The matrix of ∫ f² + radius² |∇f|²."""
        return sparse.diags_array(self.areas) + radius**2 * self.laplacian

    def blur(self, radius: float) -> Blur:
        solver = factorised(self.roughness(radius))
        return lambda values: solver.solve(self.areas[:, None] * values)

    def curvatures(self, radius: float) -> np.ndarray:
        """The larger and the smaller principal curvature, where convex is positive."""
        turning = self.blur(radius)(self.gradient(self.normals).reshape(-1, 9)).reshape(-1, 3, 3)
        total = np.einsum("naa->n", turning)
        squares = np.square(turning + turning.swapaxes(1, 2)).sum((1, 2)) / 4
        difference = np.sqrt(np.maximum(2 * squares - total**2, 0))
        return np.column_stack([total + difference, total - difference]) / 2
