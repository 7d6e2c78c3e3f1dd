"""How far to trust each match, and the pair as a whole."""

import numpy as np

from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.result import LOW_CONFIDENCE

HALF_CONFIDENCE_DOUBT = 0.16


def point_confidence(
    source: Encoding,
    target: Encoding,
    matches: np.ndarray,
    misfit: np.ndarray,
    place_gaps: np.ndarray,
) -> np.ndarray:
    """Falls with the network's spread at both ends, and with how badly the two ends fit."""
    spread = np.square(source.spread[source.owners]) + np.square(
        target.spread[target.owners[matches]]
    )
    doubt = spread / 2 + np.square(misfit) + np.einsum("ij,ij->i", place_gaps, place_gaps)
    trust = np.sqrt(source.trust[source.owners] * target.trust[target.owners[matches]])
    return (trust / (1 + (doubt / HALF_CONFIDENCE_DOUBT**2) ** 2)).astype(np.float32)


def pair_confidence(
    a: Encoding,
    b: Encoding,
    confidence_a: np.ndarray,
    confidence_b: np.ndarray,
    names: tuple[str, str],
) -> tuple[float, list[str]]:
    """From 0 to 1, and the reasons if it is low."""
    warnings = [
        f"{name}: {side.doubt}"
        for name, side in zip(names, (a, b), strict=True)
        if side.confidence < LOW_CONFIDENCE
    ]
    typical = float(min(np.quantile(confidence_a, 0.75), np.quantile(confidence_b, 0.75)))
    overall = min(a.confidence, b.confidence, typical)
    if typical < LOW_CONFIDENCE and not warnings:
        warnings = ["the model is unsure of most points"]
    return overall, warnings
