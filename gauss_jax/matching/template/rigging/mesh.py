"""Any mesh as an even net of standard size, and the choice of a template among several."""

import numpy as np
import trimesh
from scipy.spatial.distance import cdist

from gauss_jax.geometry.coarsening import Net, coarsened, connected
from gauss_jax.geometry.points import search_tree
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import face_areas, geodesics, vertex_areas
from gauss_jax.matching.pipeline.samples import RADIUS

VERTICES, EVENNESS = 2500, 0.7
MOST_SUBDIVIDED = 100_000
LARGE_FACES = 0.05  # The share of the area that may lie in faces larger than the net's.
COMPARED_VERTICES = 400
TOUCHING = 0.2  # Of their distance along the surface: points this near are on parts that touch.


def even_net(mesh: Shape, count: int = VERTICES) -> Net:
    net = coarsened(connected(mesh)[0], 8 * count, EVENNESS)[0]
    while len(net.vertices) < MOST_SUBDIVIDED:
        areas = face_areas(net.vertices, net.faces)
        if areas[areas > areas.sum() / count].sum() < LARGE_FACES * areas.sum():
            break
        net = connected(Shape(*trimesh.remesh.subdivide(net.vertices, net.faces)[:2]))[0]
    net = coarsened(net, count, EVENNESS)[0]
    weights = vertex_areas(net.vertices, net.faces)
    centred = net.vertices - np.average(net.vertices, 0, weights)
    scale = RADIUS / np.sqrt(np.average(np.square(centred).sum(1), weights=weights))
    return Net(scale * centred, net.faces, scale * net.graph)


def choose_template(meshes: list[Shape]) -> int:
    """The one that is most nearly typical of all, symmetric, and free of parts that touch."""
    profiles, faults = [], []
    for mesh in meshes:
        vertices, faces, graph = even_net(mesh, COMPARED_VERTICES)
        along = geodesics(graph, np.arange(len(vertices)))
        root_area = np.sqrt(face_areas(vertices, faces).sum())
        profiles.append(np.quantile(along, np.linspace(0.1, 1, 10)) / root_area)
        axes, tree = np.linalg.svd(vertices, full_matrices=False)[2], search_tree(vertices)
        asymmetry = min(
            tree.query(vertices - 2 * np.outer(vertices @ a, a))[0].mean() for a in axes
        )
        faults.append([asymmetry, np.mean(cdist(vertices, vertices) < TOUCHING * along)])
    oddity = np.linalg.norm(profiles - np.median(profiles, axis=0), axis=1)
    ranks = np.column_stack([faults, oddity]).argsort(0).argsort(0)
    return int(np.square(ranks).sum(1).argmin())
