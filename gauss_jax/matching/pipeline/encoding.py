"""A shape's samples in a canonical embedding, in which corresponding points coincide."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gauss_jax.geometry.coarsening import MeshGraph, connected
from gauss_jax.geometry.local_affine import LocalAffine, fit_local_affine
from gauss_jax.geometry.points import nearest, row_matrix
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import edge_graph, is_mesh, nearest_along
from gauss_jax.matching.pipeline.rigid.features import Features
from gauss_jax.matching.pipeline.samples import Samples
from gauss_jax.matching.pipeline.surface_flow import CurvatureImage
from gauss_jax.matching.stages import Stages

NORMAL_LENGTH = 0.025  # Opposed normals keep touching surfaces twice this far apart.
SAME_PART = 0.1  # Embeddings much further apart than this are on different parts.
FIT_NEIGHBOURS, SURFACE_NEIGHBOURS = 16, 48
SPACING_RANK = 4  # The neighbour whose distance is the spacing of the samples.
SPACINGS_PER_RIDGE = 6
SPACE_SHARE, EMBEDDING_SHARE = 0.8, 0.6  # Their squares sum to 1, which keeps the scale.
LEAST_TRUST = 0.05
MOST_GRAPH_VERTICES = 200_000
LIFE_SIZE = 0.55, 1.4  # Beside an average adult: from a small child to a giant in a coat.


class ShapeQuality(NamedTuple):
    """What a network makes of a shape as a whole."""

    confidence: float  # That it was understood.
    doubt: str  # In words, why it may not have been.
    upright: np.ndarray  # The rotation of its rows that shows it best: y up, seen from +z.
    is_partial: bool = False
    uses_flow: bool = False  # Whether surface flow may correct its matches.
    is_rigid: bool = False  # Whether shapes of its kind hardly bend.
    may_be_mirrored: bool = False  # Whether they lack a symmetry, and come as mirror images too.
    is_mirrored: bool = False  # From the network's template.
    # Only for a human body: the length on an average adult of one of the file's units, in metres.
    body_scale: float | None = None


@dataclass(frozen=True)
class Encoding:
    samples: Samples
    embedding: LocalAffine
    spread: np.ndarray  # Of each sample's embedding, as a length.
    trust: np.ndarray  # 0 to 1.
    neighbours: np.ndarray  # Of each sample along the surface, and
    distances: np.ndarray  # how far they are.
    quality: ShapeQuality
    stages: Stages
    key_channels: int | None = None  # See `build_encoding`.

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """For each vertex, the sample whose local affine map it uses."""
        return _owners(self)

    @functools.cached_property
    def mesh(self) -> tuple[MeshGraph, np.ndarray]:
        """Of a mesh, in its own units, and the number there of each of its vertices."""
        return connected(self.samples.shape)

    @functools.cached_property
    def mesh_rows(self) -> np.ndarray:
        """For each vertex of `mesh`, the first of the shape's that it stands for."""
        return np.unique(self.mesh[1], return_index=True)[1]

    @property
    def spacing(self) -> float:
        return float(np.median(self.distances[:, SPACING_RANK]))

    @functools.cached_property
    def curvature(self) -> CurvatureImage:
        return CurvatureImage(self.mesh[0].scaled(self.samples.scale, self.samples.centre))

    @functools.cached_property
    def features(self) -> Features:
        if is_mesh(self.samples.shape):
            return Features.of_mesh(self.curvature)
        return Features.of_cloud(self.samples.points)

    def of_samples(self) -> Encoding:
        """The same, as if the shape had no other points than its samples."""
        shape = Shape(self.samples.original(self.samples.points))
        bare = self.samples._replace(shape=shape, normals=0 * shape.vertices, vertex_normals=None)
        return replace(self, samples=bare, quality=self.quality._replace(uses_flow=False))


def is_life_size(stature: float) -> bool:
    return LIFE_SIZE[0] < stature < LIFE_SIZE[1]


def oriented_points(points: np.ndarray, normals: np.ndarray | None) -> np.ndarray:
    """Coordinates in which touching surfaces are apart, if their normals are known."""
    if normals is None or not normals.any():
        return points
    return np.column_stack([points, NORMAL_LENGTH * normals])


def build_encoding(
    samples: Samples,
    embedding: np.ndarray,
    spread: np.ndarray,
    trust: np.ndarray,
    quality: ShapeQuality,
    key_channels: int | None = None,
    stages: Stages | None = None,
) -> Encoding:
    """`embedding` may be any descriptors, scaled so that near ones are about as far apart as their
    samples are along the surface. If the first few channels alone tell touching parts apart, as a
    position on a template does, give their count as `key_channels`: searches are then quicker.
    """
    trust = np.maximum(trust, LEAST_TRUST)
    field = _smoothed(samples, embedding, trust)
    # Neighbours both in space and in the embedding are neighbours along the surface.
    joint = np.column_stack([SPACE_SHARE * samples.points, EMBEDDING_SHARE * field.values])
    joint = joint.astype(np.float32)
    distances, neighbours = KDTree(joint).query(joint, min(SURFACE_NEIGHBOURS, len(joint)))
    return Encoding(
        samples,
        field,
        spread,
        trust,
        neighbours,
        distances,
        quality,
        stages or Stages(),
        key_channels,
    )


def _smoothed(samples: Samples, embedding: np.ndarray, trust: np.ndarray) -> LocalAffine:
    """Moving least squares over each sample's neighbours on the same part."""
    oriented = oriented_points(samples.points, samples.normals)
    distances, close = KDTree(oriented).query(oriented, FIT_NEIGHBOURS)
    spacing = np.median(distances[:, SPACING_RANK])
    same_part = (
        np.square(embedding[close] - embedding[:, None]).sum(-1) / (SAME_PART + spacing) ** 2
    )
    kernel = row_matrix(close, np.exp(-np.square(distances / spacing) - same_part))
    return fit_local_affine(samples.points, embedding, trust, kernel, spacing / SPACINGS_PER_RIDGE)


def _owners(side: Encoding) -> np.ndarray:
    samples, embedding, stage = side.samples, side.embedding.values, side.stages.geodesic_voronoi
    vertices = oriented_points(samples.standard_vertices(), samples.vertex_normals)
    points = oriented_points(samples.points, samples.normals)
    owners = nearest(vertices, points)
    if not stage.enabled or samples.vertex_normals is None or len(owners) > MOST_GRAPH_VERTICES:
        return owners
    # Where limbs touch, the nearest sample may be on the wrong one; edges never cross the gap.
    anchored = nearest(points, vertices)
    sure = np.flatnonzero(
        (side.trust > stage.least_trust)
        & (np.linalg.norm(embedding[owners[anchored]] - embedding, axis=1) < SAME_PART)
    )
    if len(sure) == 0:
        return owners
    reached = nearest_along(
        edge_graph(samples.shape), anchored[sure], stage.longest_path / samples.scale
    )
    is_astray = (
        np.linalg.norm(embedding[sure[reached]] - embedding[owners], axis=1) > stage.other_limb
    )
    return np.where((reached >= 0) & is_astray, sure[reached], owners)
