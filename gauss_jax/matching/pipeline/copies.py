"""Rigid ICP, for a shape that is the other moved, turned or rescaled, whole or in part."""

import numpy as np

from gauss_jax.geometry.points import rms_radius, search_tree
from gauss_jax.geometry.rigid import Similarity, fit_similarity
from gauss_jax.matching.stages import RigidIcp

PROBES, ROUNDS, SLOWEST_GAIN = 400, 100, 0.999


def find_copy(
    points: np.ndarray, moved: np.ndarray, targets: np.ndarray, stage: RigidIcp
) -> Similarity | None:
    """The similarity that puts `points` on `targets`, given roughly where they go, if any does."""
    rows = np.random.default_rng(0).permutation(len(points))[:PROBES]
    points, moved = points[rows], moved[rows]
    motion = fit_similarity(points, moved)
    misfit = np.median(np.linalg.norm(motion(points) - moved, axis=1))
    if misfit > stage.largest_misfit * rms_radius(moved):
        return None
    tree, last = search_tree(targets), np.inf
    for _ in range(ROUNDS):
        gaps, found = tree.query(motion(points))
        if (misfit := np.median(gaps) + gaps.mean()) >= SLOWEST_GAIN * last:
            break
        weights = 1 / (1 + (gaps / (3 * np.median(gaps) + 1e-30)) ** 2)
        motion, last = fit_similarity(points, targets[found], weights), misfit
    spacing = tree.query(targets[found], [min(8, len(targets))])[0].mean() / 2
    return motion if np.quantile(gaps, stage.least_copied) < stage.rounding * spacing else None
