"""Rotations and similarities that fit best."""

from typing import NamedTuple

import numpy as np

POLAR_ROUNDS = 6


class Similarity(NamedTuple):
    rotation: np.ndarray  # Multiplies rows from the right. It may include a reflection.
    scale: float
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ (self.scale * self.rotation) + self.shift

    @property
    def inverse(self) -> Similarity:
        back = self.rotation.T
        return Similarity(back, 1 / self.scale, -self.shift @ back / self.scale)

    @property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(self.rotation) < 0)

    def then(self, other: Similarity) -> Similarity:
        return Similarity(
            self.rotation @ other.rotation, self.scale * other.scale, other(self.shift)
        )


def fit_similarity(
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    mirrored: bool = False,
) -> Similarity:
    """Umeyama's least-squares solution."""
    weights = np.ones(len(points)) if weights is None else weights + 1e-12
    own, theirs = (weights @ array / weights.sum() for array in (points, targets))
    weighted = weights[:, None] * (points - own)
    rotation = best_rotations(products := weighted.T @ (targets - theirs), mirrored)
    scale = np.vdot(rotation, products) / max(np.vdot(weighted, points - own), 1e-300)
    return Similarity(rotation, float(scale), theirs - scale * own @ rotation)


def best_rotations(products: np.ndarray, mirrored: bool = False) -> np.ndarray:
    """For (..., 3, 3) sums of pointᵀ · target (Kabsch 1976). If `mirrored`, each reflects too."""
    left, _, right = np.linalg.svd(products)
    left[..., 2] *= np.linalg.det(left @ right)[..., None] * (-1 if mirrored else 1)
    return left @ right


def nearest_rotations(matrices: np.ndarray) -> np.ndarray:
    """For (3, 3, n) matrices of rank 2 or 3; many times faster than an SVD of each.

    Adding its cofactors to a matrix keeps its singular vectors and evens out its singular values.
    """
    current = matrices + np.eye(3, dtype=matrices.dtype)[..., None] * 1e-12
    for step in range(POLAR_ROUNDS + 1):
        current /= np.sqrt(np.einsum("abn,abn->n", current, current) / 3)
        if step < POLAR_ROUNDS:
            current += cofactors(current)
    return current


def cofactors(matrices: np.ndarray) -> np.ndarray:
    """Of (3, 3, n) matrices."""
    found = np.empty_like(matrices)
    for row, column in np.ndindex(3, 3):
        first, second = matrices[row - 2], matrices[row - 1]
        found[row, column] = (
            first[column - 2] * second[column - 1] - first[column - 1] * second[column - 2]
        )
    return found
