"""Choose between a sample's two modes, where two parts of a shape touch."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from gauss_jax.geometry.local_affine import fit_local_affine
from gauss_jax.matching.stages import Contact

MOST_RIVALS = 400
RIDGE = 1e-5**0.5


def resolve_contacts(
    points: np.ndarray, embedding: np.ndarray, masses: np.ndarray, stage: Contact
) -> np.ndarray:
    """0 or 1 for each point, given its two modes, (2, n, channels), and their probabilities.

    Each part is a smooth patch: position is locally linear in the embedding. Expectation-
    maximisation fits those patches, and gives each point to the one that passes nearer to it.
    """
    odds = np.log(masses[1] + 1e-12) - np.log(masses[0] + 1e-12)
    order = np.argsort(-odds)
    count = min(int((odds > np.log(stage.least_odds)).sum()), MOST_RIVALS)
    torn, sure = order[:count], order[count:]
    candidates = np.concatenate([embedding[0, torn], embedding[1, torn], embedding[0, sure]])
    positions = points[np.concatenate([torn, torn, sure])]
    rivals = slice(2 * count)

    kernel = (
        np.exp(cdist(candidates[rivals], candidates, "sqeuclidean") / (-2 * stage.patch_sigma**2))
        + 1e-12
    )
    np.fill_diagonal(kernel, 0)  # A point must not vouch for itself.
    second = expit(odds[torn])
    for _ in range(stage.rounds):
        shares = np.concatenate([1 - second, second, np.ones(len(sure))])
        fits = fit_local_affine(candidates[:, :3], positions, shares, kernel, RIDGE)
        misses = fits.values - positions[rivals]
        costs = 3 * np.log1p(np.square(misses).sum(1) / (3 * stage.misfit**2))  # Student's t.
        second = expit(odds[torn] + costs[:count] - costs[count:])
    choices = np.zeros(len(points), int)
    choices[torn] = second > 0.5
    return choices
