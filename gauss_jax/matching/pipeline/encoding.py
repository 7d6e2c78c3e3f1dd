"""A shape's samples, each with a "place": a vector that corresponding points have in common."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gauss_jax.geometry.coarsening import Net, connected
from gauss_jax.geometry.local_affine import LocalAffine, fit_local_affine
from gauss_jax.geometry.points import nearest, row_matrix
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import edge_graph, nearest_along
from gauss_jax.matching.pipeline.relief import Relief
from gauss_jax.matching.pipeline.samples import Samples

NORMAL_LENGTH = 0.025  # Opposed normals keep touching surfaces twice this far apart.
SAME_PART = 0.1  # Places much further apart than this are on different parts.
OTHER_LIMB = 3 * SAME_PART
FIT_NEIGHBOURS, SURFACE_NEIGHBOURS = 16, 48
SPACING_RANK = 4  # The neighbour whose distance is the spacing of the samples.
SPACINGS_PER_RIDGE = 6
SPACE_SHARE, PLACE_SHARE = 0.8, 0.6  # Their squares sum to 1, so that distances keep their scale.
LEAST_TRUST, SURE_TRUST = 0.05, 0.8
LONGEST_PATH = 0.25  # Along the edges, to a sure sample.
MOST_GRAPH_VERTICES = 200_000


class Verdict(NamedTuple):
    """What a network makes of a shape as a whole."""

    confidence: float  # That it was understood.
    doubt: str  # In words, why it may not have been.
    upright: np.ndarray  # The rotation of its rows that shows it best: y up, seen from +z.
    is_partial: bool = False
    follows_relief: bool = False  # Whether its curvature may correct its places.


@dataclass(frozen=True)
class Encoding:
    samples: Samples
    places: LocalAffine
    spread: np.ndarray  # Of each sample's place, as a length.
    trust: np.ndarray  # 0 to 1.
    neighbours: np.ndarray  # Of each sample along the surface, and
    distances: np.ndarray  # how far they are.
    verdict: Verdict
    key_channels: int | None = None  # See `build_encoding`.

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The sample that speaks for each vertex."""
        return _owners(self.samples, self.places.values, self.trust)

    @functools.cached_property
    def net(self) -> tuple[Net, np.ndarray]:
        """Of a mesh, in its own units, and the number there of each of its vertices."""
        return connected(self.samples.shape)

    @functools.cached_property
    def relief(self) -> Relief:
        return Relief(self.net[0].scaled(self.samples.scale, self.samples.centre))

    def of_samples(self) -> Encoding:
        """The same, as if the shape had no other points than its samples."""
        shape = Shape(self.samples.original(self.samples.points))
        bare = self.samples._replace(shape=shape, normals=0 * shape.vertices, vertex_normals=None)
        return replace(self, samples=bare, verdict=self.verdict._replace(follows_relief=False))


def oriented_points(points: np.ndarray, normals: np.ndarray | None) -> np.ndarray:
    """Coordinates in which touching surfaces are apart, if their normals are known."""
    if normals is None or not normals.any():
        return points
    return np.column_stack([points, NORMAL_LENGTH * normals])


def build_encoding(
    samples: Samples,
    places: np.ndarray,
    spread: np.ndarray,
    trust: np.ndarray,
    verdict: Verdict,
    key_channels: int | None = None,
) -> Encoding:
    """`places` are any descriptors of the samples, scaled so that near ones are about as far apart
    as the samples are along the surface. If the first few channels alone tell touching parts apart,
    as a position on a template does, give their count as `key_channels`: searches are then quicker.
    """
    trust = np.maximum(trust, LEAST_TRUST)
    field = _smoothed_places(samples, places, trust)
    # Neighbours in space and in place at once are neighbours along the surface.
    joint = np.column_stack([SPACE_SHARE * samples.points, PLACE_SHARE * field.values])
    joint = joint.astype(np.float32)
    distances, neighbours = KDTree(joint).query(joint, min(SURFACE_NEIGHBOURS, len(joint)))
    return Encoding(samples, field, spread, trust, neighbours, distances, verdict, key_channels)


def _smoothed_places(samples: Samples, places: np.ndarray, trust: np.ndarray) -> LocalAffine:
    """Each sample's place, fitted to those of its neighbours on the same part."""
    oriented = oriented_points(samples.points, samples.normals)
    distances, close = KDTree(oriented).query(oriented, FIT_NEIGHBOURS)
    spacing = np.median(distances[:, SPACING_RANK])
    same_part = np.square(places[close] - places[:, None]).sum(-1) / (SAME_PART + spacing) ** 2
    kernel = row_matrix(close, np.exp(-np.square(distances / spacing) - same_part))
    return fit_local_affine(samples.points, places, trust, kernel, spacing / SPACINGS_PER_RIDGE)


def _owners(samples: Samples, places: np.ndarray, trust: np.ndarray) -> np.ndarray:
    vertices = oriented_points(samples.standard_vertices(), samples.vertex_normals)
    points = oriented_points(samples.points, samples.normals)
    owners = nearest(vertices, points)
    if samples.vertex_normals is None or len(owners) > MOST_GRAPH_VERTICES:
        return owners
    # Where limbs touch, the nearest sample may be on the wrong one; edges never cross the gap.
    seats = nearest(points, vertices)
    sure = np.flatnonzero(
        (trust > SURE_TRUST) & (np.linalg.norm(places[owners[seats]] - places, axis=1) < SAME_PART)
    )
    if len(sure) == 0:
        return owners
    reached = nearest_along(edge_graph(samples.shape), seats[sure], LONGEST_PATH / samples.scale)
    is_astray = np.linalg.norm(places[sure[reached]] - places[owners], axis=1) > OTHER_LIMB
    return np.where((reached >= 0) & is_astray, sure[reached], owners)
