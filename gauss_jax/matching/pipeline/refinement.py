"""Non-rigid ICP on the samples: smooth deformations of each shape onto the other."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from gauss_jax.geometry.local_affine import LocalAffine, fit_local_affine
from gauss_jax.geometry.points import row_matrix
from gauss_jax.matching.pipeline.encoding import Encoding

LEAST_SHARE = 1e-3


def deform(
    a: Encoding, b: Encoding, shared: tuple[np.ndarray, np.ndarray], refine: bool
) -> tuple[LocalAffine, LocalAffine]:
    """A onto B and B onto A. Each round fits local affine maps to the matches, then renews them.

    `shared` says for the samples of each whether the other has that part.
    """
    keys, stage = (a.embedding.values, b.embedding.values), a.stages.non_rigid_icp
    weight = stage.embedding_weight
    a_share, b_share = (np.maximum(share, LEAST_SHARE) for share in shared)
    a, b = replace(a, trust=a.trust * a_share), replace(b, trust=b.trust * b_share)
    for sigma in stage.sigmas if refine and stage.enabled else stage.sigmas[-1:]:
        # Each side's matches also constrain the other's fit, which spreads them over the surface.
        forward, backward = KDTree(keys[1]).query(keys[0]), KDTree(keys[0]).query(keys[1])
        a_on_b, b_on_a = _fit(a, b, forward, backward, sigma), _fit(b, a, backward, forward, sigma)
        keys = (
            np.column_stack([a.samples.points, a_on_b.values, weight * a.embedding.values]),
            np.column_stack([b_on_a.values, b.samples.points, weight * b.embedding.values]),
        )
    return a_on_b, b_on_a


def _fit(
    source: Encoding,
    target: Encoding,
    own: tuple[np.ndarray, np.ndarray],
    reverse: tuple[np.ndarray, np.ndarray],
    sigma: float,
) -> LocalAffine:
    """`own` and `reverse` are (distances, indices) of the matches from and to the source."""
    count = len(source.trust)
    rows = np.concatenate([np.arange(count), reverse[1]])
    matches = np.concatenate([own[1], np.arange(len(target.trust))])
    misfit = np.concatenate([own[0], reverse[0]]) / source.stages.non_rigid_icp.outlier_distance
    weights = source.trust[rows] * target.trust[matches] / (1 + misfit**2)
    weights[count:] *= count / len(target.trust)
    trust = np.bincount(rows, weights)
    sums = [np.bincount(rows, weights * axis[matches]) for axis in target.samples.points.T]
    sigma = max(sigma, 0.8 * source.spacing)  # A sparse scan needs wider fits.
    kernel = row_matrix(source.neighbours, np.exp(np.square(source.distances) / (-2 * sigma**2)))
    targets = np.stack(sums, axis=1) / trust[:, None]
    return fit_local_affine(source.samples.points, targets, trust, kernel, sigma / 10)
