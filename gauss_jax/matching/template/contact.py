"""Decide between two places for the points where two parts of a shape touch."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from gauss_jax.geometry.local_affine import fit_local_affine

RIVAL_SHARE = 0.02  # A second place is weighed if it is at least this likely, against the first.
MOST_RIVALS = 400
PATCH_SIGMA = 0.07
MISFIT = 0.018
RIDGE = 1e-5**0.5
ROUNDS = 8


def choose_places(points: np.ndarray, places: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """0 or 1 for each point, given its (2, n, embedding) places and their (2, n) probabilities.

    Each part is a smooth patch: position is locally linear in place. Expectation-maximisation
    fits those patches, and gives each point to the one that passes nearer to it.
    """
    odds = np.log(masses[1] + 1e-12) - np.log(masses[0] + 1e-12)
    order = np.argsort(-odds)
    count = min(int((odds > np.log(RIVAL_SHARE)).sum()), MOST_RIVALS)
    torn, sure = order[:count], order[count:]
    candidates = np.concatenate([places[0, torn], places[1, torn], places[0, sure]])
    positions = points[np.concatenate([torn, torn, sure])]
    rivals = slice(2 * count)

    kernel = (
        np.exp(cdist(candidates[rivals], candidates, "sqeuclidean") / (-2 * PATCH_SIGMA**2)) + 1e-12
    )
    np.fill_diagonal(kernel, 0)  # A point must not vouch for itself.
    second = expit(odds[torn])
    for _ in range(ROUNDS):
        shares = np.concatenate([1 - second, second, np.ones(len(sure))])
        fits = fit_local_affine(candidates[:, :3], positions, shares, kernel, RIDGE)
        misses = fits.values - positions[rivals]
        costs = 3 * np.log1p(np.square(misses).sum(1) / (3 * MISFIT**2))  # Student's t.
        second = expit(odds[torn] + costs[:count] - costs[count:])
    choices = np.zeros(len(points), int)
    choices[torn] = second > 0.5
    return choices
