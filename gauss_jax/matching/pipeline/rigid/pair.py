"""Two nearly rigid shapes. The network says how they lie, and CPD finds their correspondence."""

import numpy as np

from gauss_jax.geometry.local_affine import LocalAffine
from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.rigid import Similarity, fit_similarity
from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.pipeline.refinement import deform
from gauss_jax.matching.pipeline.rigid.alignment import align, improved
from gauss_jax.matching.pipeline.rigid.drift import drift
from gauss_jax.matching.pipeline.rigid.features import Features

LEAST_SHARED = 50  # Points.
ALIKE = 0.3, 0.7  # Confidence runs from 0 to 1 over these correlations of the curvatures,
RIVAL = 0.7, 1.0  # and over these ratios of another alignment's cost to that of the network's.
SAME_ALIGNMENT = 0.15  # The RMS distance by which two differ.


def drifted(
    a: Encoding, b: Encoding, shared: tuple[np.ndarray, np.ndarray]
) -> tuple[Encoding, Encoding]:
    """Each with its points' positions on B as its embedding, and with any doubt about that."""
    own, theirs = a.samples.points, b.samples.points
    mirrored = a.quality.is_mirrored != b.quality.is_mirrored
    matches = nearest(a.embedding.values, b.embedding.values)
    start = fit_similarity(own, theirs[matches], a.trust * b.trust[matches] * shared[0], mirrored)
    doubts = []
    if a.quality.is_partial or b.quality.is_partial:
        first, second = map(_shared_features, (a, b), shared, strict=True)
    else:
        first, second = a.features, b.features
        start, cost = improved(first, second, start.rotation[None], start.shift[None])
        rival = _rival_cost(first, second, start, a.quality.may_be_mirrored)
        doubts.append(
            (np.interp(rival / (cost + 1e-12), RIVAL, (0, 1)), "it fits better another way round")
        )
    warp = drift(first, second, start, a.stages.coherent_point_drift)
    doubts.append((np.interp(warp.correlation, ALIKE, (0, 1)), "its relief is unlike the other's"))
    confidence, doubt = min((b.quality.confidence, b.quality.doubt), *doubts)
    quality = b.quality._replace(confidence=float(confidence), doubt=doubt)
    same = LocalAffine(theirs, theirs, np.broadcast_to(np.eye(3), (len(theirs), 3, 3)))
    moved = LocalAffine(own, warp.move(own), warp.jacobians(own))
    share = a.stages.coherent_point_drift.network_share
    learnt = deform(a, b, shared, refine=True)[0]
    moved = LocalAffine._make(p + share * (q - p) for p, q in zip(moved, learnt, strict=True))
    return a.embedded(moved, a.quality), b.embedded(same, quality)


def _shared_features(side: Encoding, shared: np.ndarray) -> Features:
    is_shared = shared[nearest(side.features.points, side.samples.points)] > 0.5
    return side.features.only(is_shared | (is_shared.sum() < LEAST_SHARED))


def _rival_cost(a: Features, b: Features, found: Similarity, mirrors: bool) -> float:
    """Of the best alignment that a search finds, unless it is the same as the one `found`."""
    costs = [np.inf]
    for motion, cost in (align(a, b, mirrored) for mirrored in {False, mirrors}):
        if np.square(motion(a.points) - found(a.points)).sum(1).mean() > SAME_ALIGNMENT**2:
            costs.append(cost)
    return min(costs)
