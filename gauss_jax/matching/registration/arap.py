"""As-rigid-as-possible deformation (ARAP, Sorkine and Alexa 2007), with a bounded local scale.

With rest positions t, it minimises over positions x, and a rotation R and scale s for each vertex,

    ½ Σᵢ Σⱼ wᵢⱼ |xᵢ − xⱼ − sᵢ Rᵢ (tᵢ − tⱼ)|²  +  Σᵢ (xᵢᵀ Mᵢ xᵢ − 2 fᵢ · xᵢ)

where j runs over i's neighbours. The data term, M and f, changes as the fit goes on, and differs by
direction. ADMM keeps it out of the sparse system, so that one factorisation serves throughout.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gauss_jax.geometry.calculus import SLIVER, factorised
from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.points import dot
from gauss_jax.geometry.rigid import cofactors, nearest_rotations
from gauss_jax.geometry.surface import neighbour_means, vertex_areas

LARGEST_SCALE = 1.35
WEIGHTS = 0.05, 1  # The least and the most.


class DataTerm(NamedTuple):
    stiffness: np.ndarray  # M, (3, 3, n)
    force: np.ndarray  # f, (3, n)

    @classmethod
    def towards(cls, targets: np.ndarray, weights: np.ndarray) -> DataTerm:
        return cls(np.eye(3)[..., None] * weights, targets.T * weights)

    def plus(self, other: DataTerm) -> DataTerm:
        return DataTerm(self.stiffness + other.stiffness, self.force + other.force)


class Arap:
    """`stride` is about how far along the surface a pull spreads in one step."""

    def __init__(self, mesh: MeshGraph, stride: float) -> None:
        self.mesh, count = mesh, len(mesh.vertices)
        starts, ends = (mesh.graph + mesh.graph.T).nonzero()
        edges, areas = mesh.vertices[starts] - mesh.vertices[ends], vertex_areas(*mesh[:2])
        self.areas = areas + SLIVER * areas.mean()
        # An edge of an equilateral mesh weighs 1. Long thin faces would otherwise be rigid.
        shares, squares = self.areas / np.bincount(starts), dot(edges, edges)
        weights = (12**0.5 * (shares[starts] + shares[ends]) / (squares + 1e-20)).clip(*WEIGHTS)

        def laplacian(values: np.ndarray) -> sparse.csr_array:
            links = sparse.csr_array((weights * values, (starts, ends)), (count, count))
            return sparse.diags_array(links.sum(1)) - links

        # Times positions, it gives the covariance of each vertex's edges with those at rest.
        self._covariances = sparse.vstack([*map(laplacian, edges.T)], "csr", np.float32)
        self._divergence = self._covariances.T.tocsr() / 2
        self._sizes = np.bincount(starts, weights * squares, count).astype(np.float32)
        self._averaging = neighbour_means(mesh.graph)
        self._penalty = (self.areas / stride**2).astype(np.float32)
        system = laplacian(np.ones(len(starts))) + sparse.diags_array(self._penalty)
        self._solver = factorised(system)
        self._dual = np.zeros((3, count), np.float32)

    def smoothed(self, values: np.ndarray, rounds: int) -> np.ndarray:
        for _ in range(rounds):
            values = self._averaging @ values
        return values

    def frames(
        self, positions: np.ndarray, rings: int, freedom: np.ndarray | float = 1
    ) -> np.ndarray:
        """s·R as (n, 3, 3), for rows. Wider `rings` resist bending; `freedom` 0 fixes s at 1."""
        own = (self._covariances @ positions.astype(np.float32)).reshape(3, -1, 3).swapaxes(0, 1)
        sums = self.smoothed(np.column_stack([own.reshape(-1, 9), self._sizes]), rings)
        covariances = np.ascontiguousarray((sums[:, :9] / sums[:, 9:]).T).reshape(3, 3, -1)
        rotations = nearest_rotations(covariances)
        scales = np.einsum("abn,abn->n", rotations, covariances).clip(
            1 / LARGEST_SCALE, LARGEST_SCALE
        )
        return (rotations * (1 + freedom * (scales - 1))).transpose(2, 0, 1)

    def relax(
        self, positions: np.ndarray, frames: np.ndarray, data_term: DataTerm, steps: int
    ) -> np.ndarray:
        """Steps towards the best positions for these frames and this data term."""
        shaping = (self._divergence @ frames.swapaxes(0, 1).reshape(-1, 3)).T
        stiffness = data_term.stiffness + np.eye(3)[..., None] * self._penalty
        adjugate = cofactors(stiffness)
        inverse = (adjugate / np.einsum("an,an->n", adjugate[0], stiffness[0])).astype(np.float32)
        free, force = positions.T.astype(np.float32), data_term.force.astype(np.float32)
        for _ in range(steps):
            pulled = np.einsum("abn,bn->an", inverse, force + self._penalty * (free + self._dual))
            self._dual += free - pulled
            load = shaping + self._penalty * (pulled - self._dual)
            free = self._solver.solve(load.T).T.astype(np.float32)
        return np.einsum("abn,bn->na", inverse, force + self._penalty * (free + self._dual))
