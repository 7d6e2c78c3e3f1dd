"""Each vertex's match, as the nearest in keys that corresponding points have in common."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
lazy from scipy.optimize import linear_sum_assignment

from gauss_jax.geometry.points import search_tree
from gauss_jax.runtime import usable_cores

EXACT_SEARCH_POINTS = 30_000
MOST_ASSIGNED = 2500
LEAST_MUTUAL = 0.7  # Independent samples of a surface have about half their matches in common.
FAR, DETOUR = 0.1, 0.04


class Matches(NamedTuple):
    misfit: np.ndarray
    rows: np.ndarray


def nearest_keys(queries: np.ndarray, keys: np.ndarray, risks: np.ndarray) -> Matches:
    """A point that may be of another limb is passed over for a safe one beside it."""
    if risks.any():
        queries, keys = np.pad(queries, ((0, 0), (0, 1))), np.column_stack([keys, risks])
    # On a dense scan an exact search would sift thousands of points that are equally good.
    slack = 0 if len(keys) < EXACT_SEARCH_POINTS else 3
    workers = usable_cores() if len(queries) > 3000 else 1
    return Matches(*search_tree(keys).query(queries, eps=slack, workers=workers))


def one_to_one(
    keys: tuple[np.ndarray, np.ndarray],
    risks: tuple[np.ndarray, ...],
    found: tuple[Matches, Matches],
) -> tuple[Matches, Matches]:
    """Two meshes that seem to have the same vertices, in whatever order, use each of them once."""
    count, (forward, backward) = len(keys[0]), (matches.rows for matches in found)
    is_small_pair = count == len(keys[1]) <= MOST_ASSIGNED
    if not is_small_pair or np.mean(backward[forward] == np.arange(count)) < LEAST_MUTUAL:
        return found
    distances = cdist(*keys)
    assigned = linear_sum_assignment(np.log1p(np.square(distances / FAR)))[1]
    gaps, back = distances[np.arange(count), assigned], np.argsort(assigned)

    def better(nearest: Matches, misfit: np.ndarray, rows: np.ndarray) -> Matches:
        is_near = misfit < nearest.misfit + DETOUR  # Leftovers may be paired from afar.
        return Matches(
            np.where(is_near, misfit, nearest.misfit), np.where(is_near, rows, nearest.rows)
        )

    return (
        better(found[0], np.hypot(gaps, risks[1][assigned]), assigned),
        better(found[1], np.hypot(gaps, risks[0])[back], back),
    )
