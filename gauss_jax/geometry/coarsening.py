"""Any mesh as one connected graph, and lighter meshes of the same surface."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from gauss_jax.geometry.points import dot, search_tree, spatial_order, systematic_sample
from gauss_jax.geometry.shape import Shape, proper_faces
from gauss_jax.geometry.surface import (
    area_vectors,
    directed_edges,
    graph_of,
    nearest_along,
    outward_faces,
    vertex_areas,
)

LINKS_PER_PIECE = 6


class MeshGraph(NamedTuple):
    """A mesh whose edges, with links between its pieces, join all its vertices."""

    vertices: np.ndarray
    faces: np.ndarray
    graph: csr_array  # Lengths, in the upper triangle.

    @property
    def shape(self) -> Shape:
        return Shape(self.vertices, self.faces)

    def scaled(self, factor: float, centre: np.ndarray | float = 0) -> MeshGraph:
        """With `centre` at the origin."""
        return MeshGraph(factor * (self.vertices - centre), self.faces, factor * self.graph)

    def stretch(self, moved: np.ndarray, is_counted: np.ndarray | None = None) -> float:
        """How unevenly the edges change: the deviation of the logarithm of `length_ratios`."""
        ratios = self.length_ratios(moved, is_counted)
        return float(np.log(ratios.clip(0.1, 10)).std())

    def length_ratios(self, moved: np.ndarray, is_counted: np.ndarray | None = None) -> np.ndarray:
        """The change in length of each edge, or of each that touches a counted vertex."""
        edges = self.graph.tocoo()
        ratios = np.linalg.norm(moved[edges.row] - moved[edges.col], axis=1) / edges.data
        return (
            ratios if is_counted is None else ratios[is_counted[edges.row] | is_counted[edges.col]]
        )


def welded(mesh: Shape) -> tuple[Shape, np.ndarray]:
    """Without the twin vertices of seams, and the new number of each vertex."""
    assert mesh.faces is not None
    order = np.lexsort(mesh.vertices.T)
    is_new = np.r_[True, np.diff(mesh.vertices[order], axis=0).any(1)]
    first = np.empty(len(order), int)
    first[order] = order[is_new][np.cumsum(is_new) - 1]
    kept, numbers = np.unique(first, return_inverse=True)
    return Shape(mesh.vertices[kept], proper_faces(numbers[mesh.faces])), numbers


def connected(mesh: Shape) -> tuple[MeshGraph, np.ndarray]:
    """Welded, wound outwards, and linked; and the new number of each vertex."""
    (vertices, faces), numbers = welded(mesh)
    assert faces is not None
    outward, edges = outward_faces(vertices, faces), directed_edges(faces)
    faces = _rewound(vertices, faces) if outward is None else outward
    while True:
        graph = graph_of(vertices, edges)
        count, pieces = csgraph.connected_components(graph, directed=False)
        if count == 1:
            return MeshGraph(vertices, faces, graph), numbers
        edges = np.concatenate([edges, _links(vertices, pieces)])


def _rewound(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each face is two nodes, itself and its reverse; a shared edge joins those that agree."""
    edges, count = directed_edges(faces), len(faces)
    keys = np.sort(edges, axis=1) @ (len(vertices), 1)
    order = np.argsort(keys)
    first, second = np.stack([order[:-1], order[1:]])[:, np.diff(keys[order]) == 0]
    across = count * (edges[first, 0] == edges[second, 0])
    starts = np.r_[first // 3, first // 3 + count]
    ends = np.r_[second // 3 + across, second // 3 + count - across]
    joins = csr_array((np.ones(len(starts)), (starts, ends)), (2 * count, 2 * count))
    sides = csgraph.connected_components(joins, directed=False)[1]
    volumes = dot(area_vectors(vertices, faces), vertices[faces[:, 0]] - vertices.mean(0))
    is_inward = np.bincount(sides, np.r_[volumes, -volumes])[sides[:count]] < 0
    return np.where(is_inward[:, None], faces[:, ::-1], faces)


def _links(vertices: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """The shortest few edges from each piece to other pieces.

    Any two pieces differ in a bit of their numbers, so one search for each bit finds them all.
    """
    gaps, ends = np.full(len(vertices), np.inf), np.zeros(len(vertices), int)
    is_minor = pieces != np.bincount(pieces).argmax()
    for bit in range(int(pieces.max()).bit_length()):
        for side in (0, 1):
            is_own = (pieces >> bit & 1) == side
            own, others = np.flatnonzero(is_own & is_minor), np.flatnonzero(~is_own)
            distances, found = search_tree(vertices[others]).query(vertices[own], eps=0.5)
            closer = distances < gaps[own]
            gaps[own[closer]], ends[own[closer]] = distances[closer], others[found[closer]]
    order = np.lexsort((gaps, pieces))
    ranks = np.arange(len(order)) - np.searchsorted(pieces[order], pieces[order])
    starts = order[(ranks < LINKS_PER_PIECE) & is_minor[order]]
    return np.stack([starts, ends[starts]], axis=1)


def coarsened(
    mesh: MeshGraph, count: int, area_power: float = 1.0
) -> tuple[MeshGraph, np.ndarray, np.ndarray]:
    """A mesh of about `count` of the vertices; which those are; and the one nearest each vertex.

    Cells grow along the edges, so parts that touch stay apart. `area_power` is `sample_surface`'s.
    """
    vertices, every = mesh.vertices, np.arange(len(mesh.vertices))
    if len(vertices) <= count:
        return mesh, every, every
    areas = vertex_areas(vertices, mesh.faces) ** area_power
    order = spatial_order(vertices)
    seeds = np.unique(order[systematic_sample(areas[order], count)])
    cells = nearest_along(mesh.graph, seeds)
    # Moving each seed to the middle of its cell evens out the triangles.
    members = csr_array((areas + 1e-9 * areas.mean(), (cells, every)))
    offsets = vertices - (members @ vertices / members.sum(1)[:, None])[cells]
    order = np.lexsort((dot(offsets, offsets), cells))
    seeds = order[np.searchsorted(cells[order], np.arange(len(seeds)))]
    cells = nearest_along(mesh.graph, seeds)
    edges = cells[np.stack(mesh.graph.nonzero(), axis=1)]
    graph = graph_of(vertices[seeds], edges[edges[:, 0] != edges[:, 1]])
    return MeshGraph(vertices[seeds], proper_faces(cells[mesh.faces]), graph), seeds, cells
