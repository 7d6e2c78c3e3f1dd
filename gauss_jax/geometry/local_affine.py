"""Smooth fields on a surface, as one affine map around each of a few thousand points."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array


class LocalAffine(NamedTuple):
    points: np.ndarray  # (n, 3)
    values: np.ndarray  # (n, channels)
    gradients: np.ndarray  # (n, 3, channels)

    def at(self, queries: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """The field at each query, by the map of the point `owners[i]`."""
        offsets = (queries - self.points[owners]).astype(np.float32)
        values, gradients = self.values.astype(np.float32), self.gradients.astype(np.float32)
        return values[owners] + sum(
            offsets[:, axis, None] * gradients[owners, axis] for axis in range(3)
        )


def fit_local_affine(
    points: np.ndarray,
    targets: np.ndarray,
    trust: np.ndarray,
    kernel: csr_array | np.ndarray,
    ridge: float,
) -> LocalAffine:
    """Weighted least squares around each point; point j counts `kernel[i, j] · trust[j]` for i.

    `ridge`, a length, keeps the gradient across the surface from fitting noise. A kernel with
    fewer rows than columns fits around the first points only.
    """
    both = np.concatenate([points, targets], axis=1)
    products = (points[:, :, None] * both[:, None]).reshape(len(points), -1)
    sums = kernel @ (trust[:, None] * np.column_stack([np.ones(len(points)), both, products]))
    points = points[: len(sums)]
    means, second = np.split(sums[:, 1:] / sums[:, :1], [both.shape[1]], axis=1)
    covariance = second.reshape(len(points), 3, both.shape[1]) - means[:, :3, None] * means[:, None]
    gradients = np.linalg.solve(covariance[..., :3] + ridge**2 * np.eye(3), covariance[..., 3:])
    values = means[:, 3:] + np.einsum("na,nac->nc", points - means[:, :3], gradients)
    return LocalAffine(points, values, gradients)
