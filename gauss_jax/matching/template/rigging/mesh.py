"""Any mesh remeshed evenly at standard size, and the choice of a template among several."""

import numpy as np
import trimesh
from scipy.spatial.distance import cdist

from gauss_jax.geometry.closest import closest_on_mesh
from gauss_jax.geometry.coarsening import MeshGraph, coarsened, connected
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import face_areas, geodesics, vertex_areas
from gauss_jax.matching.pipeline.samples import RADIUS
from gauss_jax.prefetch import side_by_side

VERTICES, VERTEX_AREA_POWER = 2500, 0.8
MOST_SUBDIVIDED = 100_000
LONG_EDGE, LONG_FACES = 1.5, 0.02  # In spacings of the mesh; and the share of the area that may be.
COMPARED_VERTICES = 600
FAULT_WEIGHTS = 1, 0.5, 0.03  # Of asymmetry, parts that touch, and oddity.
TOUCHING = 0.2  # Of their distance along the surface: points this near are on parts that touch.


def remeshed(given: Shape, count: int = VERTICES) -> MeshGraph:
    mesh = coarsened(connected(given)[0], 8 * count, VERTEX_AREA_POWER)[0]
    while len(mesh.vertices) < MOST_SUBDIVIDED:
        areas = face_areas(mesh.vertices, mesh.faces)
        sides = mesh.vertices[mesh.faces] - mesh.vertices[np.roll(mesh.faces, 1, axis=1)]
        is_long = np.square(sides).sum(2).max(1) > LONG_EDGE**2 * areas.sum() / count
        if areas[is_long].sum() < LONG_FACES * areas.sum():
            break
        mesh = connected(Shape(*trimesh.remesh.subdivide(mesh.vertices, mesh.faces)[:2]))[0]
    mesh = coarsened(mesh, count, VERTEX_AREA_POWER)[0]
    weights = vertex_areas(mesh.vertices, mesh.faces)
    centre = np.average(mesh.vertices, 0, weights)
    squares = np.square(mesh.vertices - centre).sum(1)
    return mesh.scaled(RADIUS / np.sqrt(np.average(squares, weights=weights)), centre)


def choose_template(meshes: list[Shape]) -> int:
    """The one that is most nearly typical of all, symmetric, and free of parts that touch."""
    profiles, faults = zip(*side_by_side(_profile_and_faults, meshes), strict=True)
    oddity = np.linalg.norm(np.array(profiles) - np.median(profiles, axis=0), axis=1)
    return int((np.column_stack([faults, oddity]) @ FAULT_WEIGHTS).argmin())


def _profile_and_faults(given: Shape) -> tuple[np.ndarray, list[float]]:
    """Quantiles of the geodesic distances; and the asymmetry and the share of parts that touch."""
    vertices, faces, graph = remeshed(given, COMPARED_VERTICES)
    along = geodesics(graph, np.arange(len(vertices)))
    root_area = np.sqrt(face_areas(vertices, faces).sum())
    centred = (vertices - vertices.mean(0)) * np.sqrt(vertex_areas(vertices, faces))[:, None]
    images = (vertices - 2 * np.outer(vertices @ a, a) for a in np.linalg.svd(centred, False)[2])
    asymmetry = min(closest_on_mesh(image, Shape(vertices, faces))[2].mean() for image in images)
    touching = np.mean(cdist(vertices, vertices) < TOUCHING * along)
    return np.quantile(along, np.linspace(0.1, 1, 10)) / root_area, [asymmetry, touching]
