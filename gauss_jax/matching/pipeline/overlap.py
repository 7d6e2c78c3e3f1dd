"""Which parts of a shape the other shape has too."""

import numpy as np
from scipy.spatial import KDTree

from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.result import LOW_CONFIDENCE

TRUSTED = 0.2
VOTERS = 12
STRAY_SPACINGS = 3  # A vertex further than this from its sample was left out as floor or debris.


def shared_samples(side: Encoding, other: Encoding) -> np.ndarray:
    """From 0 to 1, for each sample: whether the other shape has one near it in the embedding."""
    stage, quality, embedding = side.stages.overlap, other.quality, other.embedding.values
    if not stage.enabled or (quality.confidence < LOW_CONFIDENCE and not quality.is_partial):
        return np.ones(len(side.trust))  # A shape that was not understood may lack anything.
    if quality.is_partial:
        embedding = embedding[other.trust >= min(TRUSTED, other.trust.max())]
    length, share = stage.partial_reach if quality.is_partial else stage.whole_reach
    reach = length + share * other.spacing
    gaps = KDTree(embedding).query(side.embedding.values)[0]
    near = 1 / (1 + (gaps / reach) ** 8)
    return near[side.neighbours[:, :VOTERS]].mean(1)


def shared_vertices(side: Encoding, shared: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """`shared` is from `shared_samples`, and `vertices` are of standard size."""
    offsets = vertices - side.samples.points[side.owners]
    is_near = np.linalg.norm(offsets, axis=1) < STRAY_SPACINGS * side.spacing
    return is_near & (shared[side.owners] > 0.5)
