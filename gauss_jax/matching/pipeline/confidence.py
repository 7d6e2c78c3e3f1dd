"""How far to trust each match, and the pair as a whole."""

from collections.abc import Sequence

import numpy as np

from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.pipeline.rigid.check import alignment_confidence
from gauss_jax.matching.result import LOW_CONFIDENCE

HALF_CONFIDENCE_DOUBT = 0.16
LEAST_SHARED = 0.1


def point_confidence(
    source: Encoding,
    target: Encoding,
    matches: np.ndarray,
    misfit: np.ndarray,
    embedding_gaps: np.ndarray,
) -> np.ndarray:
    """Falls with the network's spread at both ends, and with how badly the two ends fit."""
    spread = np.square(source.spread[source.owners]) + np.square(
        target.spread[target.owners[matches]]
    )
    doubt = spread / 2 + np.square(misfit) + np.einsum("ij,ij->i", embedding_gaps, embedding_gaps)
    trust = np.sqrt(source.trust[source.owners] * target.trust[target.owners[matches]])
    return (trust / (1 + (doubt / HALF_CONFIDENCE_DOUBT**2) ** 2)).astype(np.float32)


def pair_confidence(
    sides: Sequence[Encoding],
    matched: Sequence[np.ndarray],
    shared: Sequence[np.ndarray],
    names: Sequence[str],
) -> tuple[float, list[str]]:
    """From 0 to 1, and the reasons if it is low.

    For each side, `matched` is the confidence of its points that have a match, and `shared` says
    which of its samples do.
    """
    qualities = [side.quality for side in sides]
    warnings = [
        f"{name}: {quality.doubt}"
        for name, quality in zip(names, qualities, strict=True)
        if quality.confidence < LOW_CONFIDENCE
    ]
    if max(share.mean() for share in shared) < LEAST_SHARED or not all(map(len, matched)):
        return 0.0, warnings or ["the two have almost no part in common"]
    typical = min(float(np.quantile(confidence, 0.75)) for confidence in matched)
    overall = min(typical, *(quality.confidence for quality in qualities))
    if typical < LOW_CONFIDENCE and not warnings:
        warnings = ["the model is unsure of most points"]
    if (aligned := alignment_confidence(*sides)) < LOW_CONFIDENCE:
        warnings.append(f"{names[1]} fits {names[0]} better another way round")
    return float(min(overall, aligned)), warnings
