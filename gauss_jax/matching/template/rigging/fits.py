"""Fits of the template onto other meshes, judged without ground truth."""

from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.closest import closest_on_mesh
from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.points import nearest, rms_radius
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import face_areas, is_mesh, vertex_normals
from gauss_jax.matching.pipeline.encoding import oriented_points
from gauss_jax.matching.pipeline.maps import match_encodings
from gauss_jax.matching.pipeline.samples import RADIUS, Samples
from gauss_jax.matching.registration.fitting import fit
from gauss_jax.matching.registration.prior import MatchPrior
from gauss_jax.matching.registration.registering import register_encodings
from gauss_jax.matching.registration.target import draw_target
from gauss_jax.matching.stages import Stages
from gauss_jax.matching.template.network import TemplateNetwork

SCAN_POINTS = 12_000
GAP_WEIGHT = 20  # At standard size, a mean gap of 0.01 is as bad as a stretch of 0.2.


class Attempt(NamedTuple):
    fault: float
    vertices: np.ndarray


def fitted(
    mesh: MeshGraph,
    other: Shape,
    targets: np.ndarray,
    confidence: np.ndarray | float,
    stages: Stages,
) -> np.ndarray:
    """The mesh's vertices on another of standard size, starting from roughly where they go."""
    assert other.faces is not None
    normals = vertex_normals(other.vertices, other.faces)
    samples = Samples(other.vertices, normals, np.zeros(3), 1, other, normals)
    target = draw_target(samples, np.ones(len(normals), bool), SCAN_POINTS)
    size = np.sqrt(face_areas(other.vertices, other.faces).sum() / face_areas(*mesh[:2]).sum())
    prior = MatchPrior(targets, confidence * np.ones(len(targets)), np.ones(len(targets), bool))
    return fit(mesh.scaled(size), prior, target, stages)[0]


class Fitter:
    """Fits a mesh with one network. `detailed` is the same shape, fine enough for surface flow."""

    def __init__(self, network: TemplateNetwork, mesh: MeshGraph, detailed: Shape) -> None:
        self._network, self._mesh, self._template = network, mesh, network.encode(detailed)
        assert detailed.faces is not None
        meshes = (mesh.vertices, mesh.faces), (detailed.vertices, detailed.faces)
        oriented = (oriented_points(v, vertex_normals(v, f)) for v, f in meshes)
        self._rows = nearest(*oriented)

    def __call__(self, other: Shape, name: str) -> Attempt:
        """At standard size, which a mesh must have already."""
        mesh, encoding = self._mesh, self._network.encode(other, name)
        if encoding.quality.is_mirrored != self._template.quality.is_mirrored:
            encoding = self._network.encode(other := other.mirrored(), name)
        if not is_mesh(other):
            found = register_encodings(self._template, encoding)
            scale = RADIUS / rms_radius(vertices := found.vertices[self._rows])
            vertices = scale * (vertices - vertices.mean(0))
            return Attempt(found.stretch + GAP_WEIGHT * scale * found.distance, vertices)
        match = match_encodings(self._template, encoding, refine=True, one_way=True)
        confidence = match.confidence_a[self._rows] / (match.confidence_a.max() + 1e-9)
        vertices = fitted(mesh, other, match.a_on_b[self._rows], confidence, encoding.stages)
        gaps = closest_on_mesh(other.vertices, Shape(vertices, mesh.faces), 4)[2]
        return Attempt(mesh.stretch(vertices) + GAP_WEIGHT * gaps.mean(), vertices)
