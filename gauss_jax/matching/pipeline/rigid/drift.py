"""Coherent point drift (CPD, Myronenko and Song 2010), which here also compares normals and
curvatures, so that cusps find cusps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.points import unit
from gauss_jax.geometry.rigid import Similarity
from gauss_jax.matching.pipeline.rigid.features import Features, comparable
from gauss_jax.matching.stages import CoherentPointDrift

CONTROL_POINTS = 150
STEP = 0.01  # Of finite differences.
OUTLIER_WEIGHT, HIGHEST_COST = 1e-4, 30


class Drift(NamedTuple):
    move: Callable[[np.ndarray], np.ndarray]  # Any points, from the first's frame to the second's.
    correlation: float  # Of the two shapes' curvatures at matching points; 1 for a cloud.

    def jacobians(self, points: np.ndarray) -> np.ndarray:
        moved = np.stack([self.move(points + step) for step in STEP * np.eye(3)], 1)
        return (moved - self.move(points)[:, None]) / STEP


def drift(a: Features, b: Features, start: Similarity, stage: CoherentPointDrift) -> Drift:
    (points, normals, curvatures), b = comparable(a.moved(start), b)
    basis = _basis(points[:CONTROL_POINTS], stage.widths)
    design, across = basis(points), unit(np.cross(normals, np.float32([0.3, 0.5, 0.8])))
    tangents = np.stack([across, np.cross(normals, across)])
    slopes = np.stack([basis(points + STEP * tangent) - design for tangent in tangents]) / STEP
    weights = np.zeros((design.shape[1], 3), np.float32)
    for sigma in np.geomspace(*stage.sigmas, stage.rounds).tolist():
        own = points + design @ weights, unit(np.cross(*(tangents + slopes @ weights))), curvatures
        scales = 1 / sigma, stage.normal_weight, stage.curvature_weight
        keys = (np.hstack([s * p for s, p in zip(scales, side, strict=True)]) for side in (own, b))
        shares = _gaussian(*keys)
        # Normalising both ways keeps many points from crowding on to a few.
        shares /= shares.sum(0) + OUTLIER_WEIGHT
        shares /= shares.sum(1, keepdims=True) + OUTLIER_WEIGHT
        masses = shares.sum(1, keepdims=True)
        prior = stage.stiffness * sigma**2 * len(points) * np.eye(len(weights))
        pulls = design.T @ (shares @ b.points - masses * points)
        weights = np.linalg.solve(design.T @ (masses * design) + prior, pulls).astype(np.float32)

    def move(given: np.ndarray) -> np.ndarray:
        return start(given) + basis(start(given)) @ weights

    closest = _gaussian(own[0] / sigma, b.points / sigma).argmax(1)
    together = float(np.mean(curvatures * b.curvatures[closest]))
    return Drift(move, together if curvatures.any() else 1.0)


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
