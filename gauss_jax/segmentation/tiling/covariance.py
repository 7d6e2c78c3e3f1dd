"""Covariance features: whether the points around a cell form a line, a plane or a volume.

They are the eigenvalues of Weinmann et al. (2015), as logarithms, and the normal's verticality.
Raw points count, not centroids, so they keep the roughness that the grid would average away.
"""

import numpy as np

from gauss_jax.geometry.points import row_matrix, search_tree

FEATURES_PER_SCALE = 4
NOISE = 0.02  # In cells. Spreads much smaller than this all look alike.
USUAL_LOGS = (-2.1, -0.6, 0.4)  # Of the three spreads, in cells.


def covariance_features(
    centroids: np.ndarray, counts: np.ndarray, moments: np.ndarray, scales: tuple[int, ...]
) -> np.ndarray:
    """(cells, 4 × scales). A scale is the count of nearest cells whose points are pooled.

    Lengths are in cells, and `moments` are the sums of p·pᵀ over each cell's points, flattened.
    """
    ranks = np.arange(min(max(scales), len(centroids))) + 1
    nearest = search_tree(centroids).query(centroids, ranks.tolist())[1]
    sums = np.column_stack([counts, counts[:, None] * centroids, moments])
    features = []
    for scale in scales:
        pooled = row_matrix(nearest[:, :scale], np.ones(nearest[:, :scale].shape)) @ sums
        mean, second = np.split(pooled[:, 1:] / pooled[:, :1], [3], axis=1)
        variances, axes = np.linalg.eigh(second.reshape(-1, 3, 3) - mean[..., None] * mean[:, None])
        spreads = np.log(np.sqrt(variances.clip(0)) + NOISE) - USUAL_LOGS
        features += [spreads, np.log(1.001 - np.abs(axes[:, 2, :1])) / 3 + 1]
    return np.hstack(features)
