"""Fits of the template onto other meshes, judged without ground truth."""

from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.closest import closest_on_mesh
from gauss_jax.geometry.coarsening import Net
from gauss_jax.geometry.points import rms_radius
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.spectral import Basis, eigenbasis, zoom_out
from gauss_jax.geometry.surface import face_areas, vertex_normals
from gauss_jax.matching.pipeline.network import Network
from gauss_jax.matching.pipeline.samples import RADIUS, Samples, is_mesh
from gauss_jax.matching.registration.fitting import fit
from gauss_jax.matching.registration.guide import Guide
from gauss_jax.matching.registration.registering import register_shapes
from gauss_jax.matching.registration.scan import draw_scan
from gauss_jax.matching.template.rigging.mesh import even_net

SCAN_POINTS = 12_000
# ZoomOut evens out stretch even where it is real, as between species, so it must gain clearly.
CLEARLY_BETTER = 0.87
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
    return fit(Net(size * net.vertices, net.faces, size * net.graph), guide, scan, None)[0]


def best_fit(network: Network, net: Net, basis: Basis, other: Shape, name: str) -> Attempt:
    """At standard size. On a mesh, a spectral refinement is tried too."""
    if not is_mesh(other):
        found = register_shapes(network, (net.shape, "the template"), (other, name))
        scale = RADIUS / rms_radius(found.vertices)
        vertices = scale * (found.vertices - found.vertices.mean(0))
        return Attempt(found.stretch + GAP_WEIGHT * scale * found.distance, vertices)
    mesh = even_net(other)
    match = network.match(net.shape, mesh.shape)
    refined = mesh.vertices[zoom_out(basis, eigenbasis(mesh), match.a_to_b)]
    attempts = []
    for targets, confidence in ((match.a_on_b, match.confidence_a), (refined, 1.0)):
        vertices = fitted(net, mesh.shape, targets, confidence / np.max(confidence + 1e-9))
        gaps = closest_on_mesh(mesh.vertices, Shape(vertices, net.faces), 4)[2]
        attempts.append(Attempt(net.stretch(vertices) + GAP_WEIGHT * gaps.mean(), vertices))
    plain, spectral = attempts
    return spectral if spectral.fault < CLEARLY_BETTER * plain.fault else plain
