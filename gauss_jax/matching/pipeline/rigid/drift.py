"""Coherent point drift (CPD, Myronenko and Song 2010), which here also compares normals and
curvatures, so that cusps find cusps."""

from collections.abc import Callable

import numpy as np

from gauss_jax.geometry.points import farthest_points, unit
from gauss_jax.geometry.rigid import Similarity, fit_similarity
from gauss_jax.matching.pipeline.rigid.features import Features, comparable, standardised
from gauss_jax.prefetch import prefetched
from gauss_jax.runtime import usable_cores

CONTROL_POINTS = 150
WIDTHS = 0.4, 0.15  # Of the warp's Gaussian kernels.
SIGMAS = np.geomspace(0.08, 0.02, 12).tolist()  # Of the soft matches, round by round.
NORMAL_WEIGHT, CURVATURE_WEIGHT = 1.4, 1.0  # A difference of 1 counts as so many of those sigmas.
MEAN_ROUNDS, MEAN_SIGMA = 2, 0.035
WARP_NOISE = 1e-3
STEP = 0.01  # Of finite differences.
OUTLIER_WEIGHT, HIGHEST_COST = 1e-4, 30

Warp = Callable[[np.ndarray], np.ndarray]


def drift(a: Features, b: Features, start: Similarity, stiffness: float = 0.5) -> Warp:
    """It takes any points from the first's frame to the second's."""
    (points, normals, curvatures), b = comparable(a.moved(start), b)
    basis = _basis(points[:CONTROL_POINTS], WIDTHS)
    design, across = basis(points), unit(np.cross(normals, np.float32([0.3, 0.5, 0.8])))
    tangents = np.stack([across, np.cross(normals, across)])
    slopes = np.stack([basis(points + STEP * tangent) - design for tangent in tangents]) / STEP
    weights = np.zeros((design.shape[1], 3), np.float32)
    for sigma in SIGMAS:
        own = points + design @ weights, unit(np.cross(*(tangents + slopes @ weights))), curvatures
        scales = 1 / sigma, NORMAL_WEIGHT, CURVATURE_WEIGHT
        keys = (np.hstack([s * p for s, p in zip(scales, side, strict=True)]) for side in (own, b))
        shares = _gaussian(*keys)
        # Normalising both ways keeps many points from crowding on to a few.
        shares /= shares.sum(0) + OUTLIER_WEIGHT
        shares /= shares.sum(1, keepdims=True) + OUTLIER_WEIGHT
        masses = shares.sum(1, keepdims=True)
        prior = stiffness * sigma**2 * len(points) * np.eye(len(weights))
        pulls = design.T @ (shares @ b.points - masses * points)
        weights = np.linalg.solve(design.T @ (masses * design) + prior, pulls).astype(np.float32)
    return lambda given: start(given) + basis(start(given)) @ weights


def drift_to_mean(specimens: list[Features], starts: list[Similarity]) -> list[Warp]:
    """Each onto the mean shape of all, which is nearer to most than any one of them is.

    It begins as the first, which must be a mesh, and is renewed from the warps onto it.
    """

    def warps_to(mean: Features) -> list[Warp]:
        pairs = [*zip(specimens, starts, strict=True)]
        return [*prefetched(lambda pair: drift(pair[0], mean, pair[1]), pairs, usable_cores())]

    warps = warps_to(mean := specimens[0].moved(starts[0]))
    for _ in range(MEAN_ROUNDS):
        views = []
        for specimen, start, warp in zip(specimens, starts, warps, strict=True):
            own, warped = specimen.moved(start), warp(specimen.points)
            shares = _gaussian(mean.points / MEAN_SIGMA, warped / MEAN_SIGMA)
            shares /= shares.sum(1, keepdims=True)
            views.append([shares @ part for part in own._replace(points=own.points - warped)])
        shifts, normals, curvatures = (
            np.mean(own, 0, np.float32) for own in zip(*views, strict=True)
        )
        mean = Features(mean.points + shifts, unit(normals), standardised(curvatures))
        warps = warps_to(mean)
    return warps


def smooth_warp(
    points: np.ndarray, targets: np.ndarray, weights: np.ndarray, width: float
) -> np.ndarray:
    """The points, moved towards their targets by Gaussian process regression."""
    points = fit_similarity(points, targets, weights)(points)
    some = points[:: 1 + len(points) // 5000]
    design = _basis(some[farthest_points(some, CONTROL_POINTS // 2)], (width,))(points)
    weighted = design.T * (weights / (weights.sum() + 1e-30))
    prior = WARP_NOISE * np.eye(len(weighted))
    return points + design @ np.linalg.solve(
        weighted @ design + prior, weighted @ (targets - points)
    )


def _gaussian(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """exp(−½ distance²), between all rows of the two."""
    logits = first @ second.T
    logits -= np.square(first).sum(1, keepdims=True) / 2
    logits -= np.square(second).sum(1) / 2
    return np.exp(np.maximum(logits, -HIGHEST_COST, out=logits), out=logits)


def _basis(controls: np.ndarray, widths: tuple[float, ...]) -> Callable[[np.ndarray], np.ndarray]:
    """Nyström features of a Gaussian process, and an affine part. Weights have a unit prior."""

    def kernel(points: np.ndarray) -> np.ndarray:
        return np.sum([_gaussian(points / width, controls / width) for width in widths], 0)

    values, vectors = np.linalg.eigh(kernel(controls.astype(float)))
    whitening = vectors / np.sqrt(values.clip(1e-6))
    return lambda points: np.column_stack(
        [kernel(points) @ whitening, points, np.ones(len(points))]
    ).astype(np.float32)
