"""What the match and the user's landmarks say about where each vertex belongs."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.matching.registration.arap import DataTerm

LANDMARK_SIGMA = 0.1  # Along the surface, how far a landmark corrects the match.
PIN = 30.0  # The weight of a landmark, beside about 6 for a vertex's edges.
OUTLIER_DISTANCE = 0.04  # A match that is further off than this is doubted.


class MatchPrior(NamedTuple):
    targets: np.ndarray
    confidence: np.ndarray
    is_shared: np.ndarray  # Whether the scan has that part.
    pinned: np.ndarray = np.zeros(0, int)  # Vertices, and
    pins: np.ndarray = np.zeros((0, 3))  # where they must go.

    def with_landmarks(self, mesh: MeshGraph, pinned: np.ndarray, pins: np.ndarray) -> MatchPrior:
        """A landmark takes its surroundings along; alone, its vertex would make a spike."""
        distances, _, sources = csgraph.dijkstra(mesh.graph, False, pinned, True, min_only=True)
        near = np.exp(-0.5 * np.square(distances / LANDMARK_SIGMA))
        corrections = np.zeros_like(self.targets)
        corrections[pinned] = pins - self.targets[pinned]
        targets = self.targets + near[:, None] * corrections[sources]
        confidence = np.maximum(self.confidence, near**4)
        return MatchPrior(targets, confidence, self.is_shared | (near > 0.9), pinned, pins)

    def restricted(self, rows: np.ndarray, cells: np.ndarray) -> MatchPrior:
        """For the coarser mesh of these rows, given the cell of each vertex."""
        pinned = cells[self.pinned]
        pins = self.pins + self.targets[rows[pinned]] - self.targets[self.pinned]
        return MatchPrior(
            self.targets[rows], self.confidence[rows], self.is_shared[rows], pinned, pins
        )

    def pinning(self) -> DataTerm:
        targets, weights = np.zeros_like(self.targets), np.zeros(len(self.targets))
        targets[self.pinned], weights[self.pinned] = self.pins, PIN
        return DataTerm.towards(targets, weights)

    def data_term(self, positions: np.ndarray, weights: np.ndarray) -> DataTerm:
        misses = np.square(self.targets - positions).sum(1) / OUTLIER_DISTANCE**2
        weights = weights * self.confidence**2 / (1 + misses)
        return DataTerm.towards(self.targets, weights).plus(self.pinning())
