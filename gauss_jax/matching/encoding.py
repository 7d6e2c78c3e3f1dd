"""A shape's samples, each with a "place": a vector that corresponding points have in common."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gauss_jax.geometry.local_affine import LocalAffine, fit_local_affine, neighbour_matrix
from gauss_jax.geometry.points import nearest
from gauss_jax.matching.samples import Samples

NORMAL_LENGTH = 0.025  # Opposed normals keep touching surfaces twice this far apart.
SAME_PART = 0.1  # Places much further apart than this are on different parts.
SURFACE_NEIGHBOURS = 96


class Encoding(NamedTuple):
    samples: Samples
    places: LocalAffine
    spread: np.ndarray  # Of each sample's place, as a length.
    trust: np.ndarray  # 0 to 1.
    neighbours: np.ndarray  # Of each sample along the surface, and
    distances: np.ndarray  # how far they are.
    owners: np.ndarray  # The sample that speaks for each vertex.
    confidence: float  # That the whole shape was understood.
    doubt: str  # In words, why it may not have been.


def build_encoding(
    samples: Samples,
    places: np.ndarray,
    spread: np.ndarray,
    trust: np.ndarray,
    confidence: float,
    doubt: str,
) -> Encoding:
    points, trust = samples.points, np.maximum(trust, 1e-4)
    oriented = np.column_stack([points, NORMAL_LENGTH * samples.normals])
    distances, close = KDTree(oriented).query(oriented, 16)
    spacing = np.median(distances[:, 4])
    same_part = np.square(places[close] - places[:, None]).sum(-1) / (SAME_PART + spacing) ** 2
    kernel = neighbour_matrix(close, np.exp(-np.square(distances / spacing) - same_part))
    field = fit_local_affine(points, places, trust, kernel, spacing / 6)

    # Neighbours in space and in place at once are neighbours along the surface.
    joint = np.column_stack([0.8 * points, 0.6 * field.values]).astype(np.float32)
    distances, neighbours = KDTree(joint).query(joint, min(SURFACE_NEIGHBOURS, len(points)))
    vertices = samples.standard_vertices()
    if samples.vertex_normals is None:
        owners = nearest(vertices, points)
    else:
        owners = nearest(
            np.column_stack([vertices, NORMAL_LENGTH * samples.vertex_normals]), oriented
        )
    return Encoding(samples, field, spread, trust, neighbours, distances, owners, confidence, doubt)
