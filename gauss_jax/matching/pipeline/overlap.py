"""Which parts of a shape the other shape has too."""

import numpy as np
from scipy.spatial import KDTree

from gauss_jax.matching.pipeline.encoding import SPACING_RANK, Encoding
from gauss_jax.matching.result import LOW_CONFIDENCE

TRUSTED = 0.2
# A point has a counterpart within this length plus this share of the other's spacing.
REACH, REACH_PER_SPACING = 0.012, 0.4
WHOLE_REACH = 0.03  # Plus a whole spacing, for a shape that seems to lack nothing.
VOTERS = 12
STRAY_SPACINGS = 3  # A vertex further than this from its sample was left out as floor or debris.


def spacing(side: Encoding) -> float:
    return float(np.median(side.distances[:, SPACING_RANK]))


def shared_samples(side: Encoding, other: Encoding) -> np.ndarray:
    """From 0 to 1, for each sample: whether the other shape has a sample of the same place."""
    if other.verdict.confidence < LOW_CONFIDENCE and not other.verdict.is_partial:
        return np.ones(len(side.trust))  # Its places say nothing of what it lacks.
    places, reach = other.places.values, WHOLE_REACH + spacing(other)
    if other.verdict.is_partial:
        places = places[other.trust >= min(TRUSTED, other.trust.max())]
        reach = REACH + REACH_PER_SPACING * spacing(other)
    gaps = KDTree(places).query(side.places.values)[0]
    near = 1 / (1 + (gaps / reach) ** 8)
    return near[side.neighbours[:, :VOTERS]].mean(1)


def shared_vertices(side: Encoding, shared: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """`shared` is from `shared_samples`, and `vertices` are of standard size."""
    offsets = vertices - side.samples.points[side.owners]
    is_near = np.linalg.norm(offsets, axis=1) < STRAY_SPACINGS * spacing(side)
    return is_near & (shared[side.owners] > 0.5)
