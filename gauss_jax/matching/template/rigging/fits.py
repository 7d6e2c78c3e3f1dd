"""Fits of the template onto other meshes, judged without ground truth."""

from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.closest import closest_on_mesh
from gauss_jax.geometry.coarsening import Net
from gauss_jax.geometry.points import nearest, rms_radius
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import face_areas, vertex_normals
from gauss_jax.matching.pipeline.encoding import oriented_points
from gauss_jax.matching.pipeline.maps import match_encodings
from gauss_jax.matching.pipeline.samples import RADIUS, Samples, is_mesh
from gauss_jax.matching.registration.fitting import fit
from gauss_jax.matching.registration.guide import Guide
from gauss_jax.matching.registration.registering import register_encodings
from gauss_jax.matching.registration.scan import draw_scan
from gauss_jax.matching.template.network import TemplateNetwork

SCAN_POINTS = 12_000
GAP_WEIGHT = 20  # At standard size, a mean gap of 0.01 is as bad as a stretch of 0.2.


class Attempt(NamedTuple):
    fault: float
    vertices: np.ndarray


def fitted(
    net: Net, mesh: Shape, targets: np.ndarray, confidence: np.ndarray | float
) -> np.ndarray:
    """The net's vertices on a mesh of standard size, starting from roughly where they go."""
    assert mesh.faces is not None
    normals = vertex_normals(mesh.vertices, mesh.faces)
    samples = Samples(mesh.vertices, normals, np.zeros(3), 1, mesh, normals)
    scan = draw_scan(samples, np.ones(len(normals), bool), SCAN_POINTS)
    size = np.sqrt(face_areas(mesh.vertices, mesh.faces).sum() / face_areas(*net[:2]).sum())
    guide = Guide(targets, confidence * np.ones(len(targets)), np.ones(len(targets), bool))
    return fit(net.scaled(size), guide, scan, None)[0]


class Fitter:
    """Fits a net with one network. `detailed` is the same shape with enough vertices for relief."""

    def __init__(self, network: TemplateNetwork, net: Net, detailed: Shape) -> None:
        self._network, self._net, self._template = network, net, network.encode(detailed)
        assert detailed.faces is not None
        meshes = (net.vertices, net.faces), (detailed.vertices, detailed.faces)
        oriented = (oriented_points(v, vertex_normals(v, f)) for v, f in meshes)
        self._rows = nearest(*oriented)

    def __call__(self, other: Shape, name: str) -> Attempt:
        """At standard size, which a mesh must have already."""
        net, encoding = self._net, self._network.encode(other, name)
        if not is_mesh(other):
            found = register_encodings(self._template, encoding)
            scale = RADIUS / rms_radius(vertices := found.vertices[self._rows])
            vertices = scale * (vertices - vertices.mean(0))
            return Attempt(found.stretch + GAP_WEIGHT * scale * found.distance, vertices)
        match = match_encodings(self._template, encoding, refine=True, one_way=True)
        confidence = match.confidence_a[self._rows] / (match.confidence_a.max() + 1e-9)
        vertices = fitted(net, other, match.a_on_b[self._rows], confidence)
        gaps = closest_on_mesh(other.vertices, Shape(vertices, net.faces), 4)[2]
        return Attempt(net.stretch(vertices) + GAP_WEIGHT * gaps.mean(), vertices)
