"""A second opinion on how two nearly rigid shapes lie, from geometry alone."""

import numpy as np

from gauss_jax.geometry.points import nearest
from gauss_jax.geometry.rigid import fit_similarity
from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.pipeline.rigid.alignment import align, improved

SAME_ALIGNMENT = 0.15  # The RMS distance by which two may differ.


def alignment_confidence(a: Encoding, b: Encoding) -> float:
    """From 0 to 1. It falls if a search finds another alignment that fits better than the
    network's, as the mirrored one does when the network has taken a tooth for its twin."""
    stage, quality = a.stages.alignment_check, a.quality
    if not (stage.enabled and quality.is_rigid) or quality.is_partial or b.quality.is_partial:
        return 1.0
    rows, mirrored = (
        nearest(a.embedding.values, b.embedding.values),
        quality.is_mirrored != b.quality.is_mirrored,
    )
    start = fit_similarity(
        a.samples.points, b.samples.points[rows], a.trust * b.trust[rows], mirrored
    )
    first, second, rival = a.features, b.features, np.inf
    own = improved(first, second, start.rotation[None], start.shift[None])
    for motion, cost in (align(first, second, m) for m in {False, quality.may_be_mirrored}):
        gaps = motion(first.points) - own.motion(first.points)
        if np.square(gaps).sum(1).mean() > SAME_ALIGNMENT**2:
            rival = min(rival, cost)
    return float(np.interp(rival / (own.cost + 1e-12), stage.cost_ratios, (0, 1)))
