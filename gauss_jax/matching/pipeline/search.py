"""Each vertex's match, as the nearest in keys that corresponding points have in common."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
lazy from scipy.optimize import linear_sum_assignment

from gauss_jax.geometry.points import search_tree
from gauss_jax.matching.stages import Assignment
from gauss_jax.runtime import usable_cores

EXACT_SEARCH_POINTS = 30_000


class Matches(NamedTuple):
    misfit: np.ndarray
    rows: np.ndarray


def nearest_keys(queries: np.ndarray, keys: np.ndarray, penalties: np.ndarray) -> Matches:
    """A key's penalty counts as a further coordinate, in which all queries are at 0."""
    if penalties.any():
        queries, keys = np.pad(queries, ((0, 0), (0, 1))), np.column_stack([keys, penalties])
    # On a dense scan an exact search would sift thousands of points that are equally good.
    slack = 0 if len(keys) < EXACT_SEARCH_POINTS else 3
    workers = usable_cores() if len(queries) > 3000 else 1
    return Matches(*search_tree(keys).query(queries, eps=slack, workers=workers))


def one_to_one(
    keys: tuple[np.ndarray, np.ndarray],
    penalties: tuple[np.ndarray, ...],
    found: tuple[Matches, Matches],
    stage: Assignment,
) -> tuple[Matches, Matches]:
    """Two meshes that seem to have the same vertices, in whatever order, use each of them once."""
    count, (forward, backward) = len(keys[0]), (matches.rows for matches in found)
    is_small_pair = count == len(keys[1]) <= stage.most_vertices
    if not is_small_pair or np.mean(backward[forward] == np.arange(count)) < stage.least_mutual:
        return found
    distances = cdist(*keys)
    assigned = linear_sum_assignment(np.log1p(np.square(distances / stage.outlier_distance)))[1]
    gaps, back = distances[np.arange(count), assigned], np.argsort(assigned)

    def better(nearest: Matches, misfit: np.ndarray, rows: np.ndarray) -> Matches:
        is_near = misfit < nearest.misfit + stage.longest_detour
        return Matches(
            np.where(is_near, misfit, nearest.misfit), np.where(is_near, rows, nearest.rows)
        )

    return (
        better(found[0], np.hypot(gaps, penalties[1][assigned]), assigned),
        better(found[1], np.hypot(gaps, penalties[0])[back], back),
    )
