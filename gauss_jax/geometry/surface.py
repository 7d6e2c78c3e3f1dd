"""Areas, normals, samples and geodesic distances of surfaces."""

import numpy as np
from scipy.sparse import csgraph, csr_array, eye_array
from scipy.spatial import KDTree

from gauss_jax.geometry.points import row_matrix, spatial_order, systematic_sample, unit
from gauss_jax.geometry.shape import Shape

CLOUD_NEIGHBOURS = 8


def area_vectors(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each face's normal, as long as its area."""
    first = vertices[faces[:, 0]]
    return np.cross(vertices[faces[:, 1]] - first, vertices[faces[:, 2]] - first) / 2


def face_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    return np.linalg.norm(area_vectors(vertices, faces), axis=1)


def vertex_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    return np.bincount(faces.ravel(), face_areas(vertices, faces).repeat(3), len(vertices)) / 3


def vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    corners = np.repeat(area_vectors(vertices, faces), 3, axis=0)
    sums = [np.bincount(faces.ravel(), corners[:, axis], len(vertices)) for axis in range(3)]
    return unit(np.stack(sums, axis=1))


def directed_edges(faces: np.ndarray) -> np.ndarray:
    return np.stack([faces.ravel(), faces[:, [1, 2, 0]].ravel()], axis=1)


def mesh_pieces(faces: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` vertices, the number of its connected piece."""
    joins = np.ones(2 * len(faces), bool), (faces[:, :2].ravel(), faces[:, 1:].ravel())
    return csgraph.connected_components(csr_array(joins, (count, count)), directed=False)[1]


def outward_faces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray | None:
    """The faces wound so that normals point outwards; None if their winding is inconsistent."""
    edges = np.sort(directed_edges(faces) @ np.array([len(vertices), 1]))
    if np.mean(edges[1:] == edges[:-1]) > 0.002:  # Neighbours run along an edge in opposite ways.
        return None
    volume = np.vdot(area_vectors(vertices, faces), vertices[faces[:, 0]] - vertices.mean(0))
    return faces if volume >= 0 else faces[:, ::-1]


def sample_surface(
    vertices: np.ndarray,
    faces: np.ndarray,
    count: int,
    rng: np.random.Generator,
    area_power: float = 1.0,
) -> csr_array:
    """The matrix that interpolates vertex values at `count` well-spread points.

    They are even by area at `area_power` 1, and even by face at 0.
    """
    areas = face_areas(vertices, faces) ** area_power
    candidates = np.arange(len(faces))
    if len(faces) > 32 * count:  # Ordering every face of a large scan would be the main cost.
        candidates = rng.choice(len(faces), 32 * count, p=areas / areas.sum())
        areas = np.ones(len(faces))
    order = candidates[spatial_order(vertices[faces[candidates]].mean(1))]
    corners = faces[order[systematic_sample(areas[order], count, rng.random())]]
    matrix = row_matrix(corners, rng.dirichlet(np.ones(3), count), len(vertices))
    matrix.sort_indices()
    return matrix


def scattered_points(
    vertices: np.ndarray,
    faces: np.ndarray,
    count: int,
    rng: np.random.Generator,
    area_power: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Independent random points of the surface, and the face of each."""
    shares = face_areas(vertices, faces) ** area_power
    rows = rng.choice(len(faces), count, p=shares / shares.sum())
    return np.einsum("nk,nkc->nc", rng.dirichlet(np.ones(3), count), vertices[faces[rows]]), rows


def edge_graph(shape: Shape) -> csr_array:
    """Edge lengths of a mesh, or of the nearest-neighbour graph of a cloud."""
    vertices, count = shape.vertices, len(shape.vertices)
    if shape.faces is None:
        ends = KDTree(vertices).query(vertices, min(CLOUD_NEIGHBOURS + 1, count))[1]
        edges = np.stack([np.repeat(np.arange(count), ends.shape[1]), ends.ravel()], axis=1)
    else:
        edges = directed_edges(shape.faces)
    return graph_of(vertices, edges)


def graph_of(vertices: np.ndarray, edges: np.ndarray) -> csr_array:
    """The length of each distinct edge, in the upper triangle."""
    count, keys = (
        len(vertices),
        np.sort(np.minimum(*edges.T) * len(vertices) + np.maximum(*edges.T)),
    )
    starts, ends = np.divmod(keys[np.diff(keys, prepend=-1) > 0], count)
    lengths = np.linalg.norm(vertices[starts] - vertices[ends], axis=1)
    return csr_array((np.maximum(lengths, 1e-30), (starts, ends)), (count, count))


def neighbour_means(graph: csr_array) -> csr_array:
    """The matrix that averages each vertex's value with those of its neighbours."""
    links = csr_array(graph + graph.T + eye_array(graph.shape[0]) > 0, dtype=np.float32)
    return csr_array(links / links.sum(1)[:, None])


def geodesics(graph: csr_array, sources: np.ndarray, limit: float = np.inf) -> np.ndarray:
    """Dijkstra distances, (sources, vertices); infinite between components or past `limit`."""
    return csgraph.dijkstra(graph, directed=False, indices=sources, limit=limit)


def nearest_along(graph: csr_array, sources: np.ndarray, limit: float = np.inf) -> np.ndarray:
    """For each vertex, the position in `sources` of the nearest along the edges; -1 if none is."""
    distinct, first = np.unique(sources, return_index=True)
    found = csgraph.dijkstra(graph, False, distinct, True, limit=limit, min_only=True)[2]
    return np.where(found < 0, -1, first[np.searchsorted(distinct, found)])


def geodesic_diameter(graph: csr_array) -> float:
    """The largest finite distance, exactly, without computing all pairs.

    A search from s bounds the eccentricity of each vertex v by d(s, v) + eccentricity(s);
    searching ends when no bound exceeds the largest distance found.
    """
    bounds, diameter = np.where((graph + graph.T).sum(0) > 0, np.inf, 0), 0.0
    reach = np.zeros(graph.shape[0])
    while bounds.max() > diameter:
        # Far vertices raise the diameter; central ones tighten the bounds.
        central = np.where(bounds > diameter, reach, np.inf).argmin()
        for distances in geodesics(graph, np.array([bounds.argmax(), central])):
            known = np.where(np.isfinite(distances), distances, 0)
            diameter = max(diameter, known.max())
            bounds = np.minimum(bounds, distances + known.max())
            reach = np.maximum(reach, known)
    return float(diameter)


def is_mesh(shape: Shape) -> bool:
    """False too for a cloud that happens to carry a few faces."""
    if shape.faces is None:
        return False
    is_used = np.bincount(shape.faces.ravel(), minlength=len(shape.vertices)) > 0
    return bool(is_used.mean() > 0.3 and face_areas(shape.vertices, shape.faces[::7]).any())
