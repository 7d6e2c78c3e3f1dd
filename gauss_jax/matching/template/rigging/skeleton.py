"""A skeleton for any mesh: bands of equal distance from its middle, cut into connected bones."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.surface import geodesics, neighbour_means, vertex_areas

BANDS, WAIST_SHARE = 9, 0.05
LEAST_VERTICES = 8  # A smaller piece is a bump, and joins its parent.
BLENDING_ROUNDS = 5
# A joint's usual turn, in radians, at these radii: thin parts bend more.
RADII, TURNS = (0.05, 0.16), (0.33, 0.12)
LIMB_RADIUS = 0.13
CREASE = 0.25  # A band would crease if such a turn shortened its inside by a larger share.


class Skeleton(NamedTuple):
    """Parents come before their children. Bone 0 is the root, and its own parent."""

    parents: np.ndarray
    skinning: np.ndarray  # (vertices, bones)
    joints: np.ndarray  # (bones, vertices): times the vertices, where each bone meets its parent,
    middles: np.ndarray  # and likewise its middle.
    turns: np.ndarray
    suppleness: np.ndarray  # Below 1 for a bone so stout that it must change less, or crease.


def build_skeleton(mesh: MeshGraph) -> Skeleton:
    distances, before, _ = csgraph.dijkstra(mesh.graph, False, _waist(mesh), True, min_only=True)
    bands = np.minimum(np.rint(distances * BANDS / distances.max()), BANDS - 1).astype(int)
    pieces, (starts, ends) = _pieces(mesh, bands), mesh.graph.nonzero()
    bones, parents = np.zeros(len(pieces), int), [0]
    order = np.argsort(distances)
    for entry in order[np.sort(np.unique(pieces[order], return_index=True)[1])][1:]:
        is_own, parent = pieces == pieces[entry], bones[before[entry]]
        if is_own.sum() >= LEAST_VERTICES:
            parents.append(parent)
        bones[is_own] = len(parents) - 1 if is_own.sum() >= LEAST_VERTICES else parent

    members = np.eye(len(parents))[bones]
    rings = np.zeros_like(members.T)
    for own, other in ((starts, ends), (ends, starts)):
        is_ring = bones[own] > bones[other]
        rings[bones[own[is_ring]], own[is_ring]] = rings[bones[own[is_ring]], other[is_ring]] = 1
    rings[0] = members[:, 0]
    joints, middles = (array / array.sum(1, keepdims=True) for array in (rings, members.T))
    offsets = np.linalg.norm(mesh.vertices - (joints @ mesh.vertices)[:, None], axis=-1)
    turns = np.interp(radii := (joints * offsets).sum(1), RADII, TURNS)
    suppleness = np.minimum(CREASE * distances.max() / BANDS / (radii * turns + 1e-9), 1) ** 2
    averaging = neighbour_means(mesh.graph)
    for _ in range(BLENDING_ROUNDS):
        members = averaging @ members
    arrays = (array.astype(np.float32) for array in (members, joints, middles, turns, suppleness))
    return Skeleton(np.array(parents), *arrays)


def limb_share(mesh: MeshGraph) -> float:
    """The share of its area that lies on thin bones."""
    skeleton = build_skeleton(mesh)
    is_thin = skeleton.turns > np.interp(LIMB_RADIUS, RADII, TURNS)
    return float(np.average(is_thin[skeleton.skinning.argmax(1)], 0, vertex_areas(*mesh[:2])))


def _waist(mesh: MeshGraph) -> np.ndarray:
    """A ring around the middle. Bands that spread from one point would cut a trunk lengthwise."""
    along = geodesics(mesh.graph, np.arange(0, len(mesh.vertices), 1 + len(mesh.vertices) // 100))
    middle = np.square(along).sum(0).argmin()
    centred = np.square(along) - np.square(along).mean(0)
    length = np.linalg.svd(centred - centred.mean(1, keepdims=True), full_matrices=False)[2][0]
    offsets = np.abs(length - length[middle])
    pieces = _pieces(mesh, offsets <= np.quantile(offsets, WAIST_SHARE))
    return np.flatnonzero(pieces == pieces[middle])


def _pieces(mesh: MeshGraph, bands: np.ndarray) -> np.ndarray:
    starts, ends = mesh.graph.nonzero()
    is_within = bands[starts] == bands[ends]
    within = np.ones(is_within.sum()), (starts[is_within], ends[is_within])
    return csgraph.connected_components(csr_array(within, mesh.graph.shape), directed=False)[1]
