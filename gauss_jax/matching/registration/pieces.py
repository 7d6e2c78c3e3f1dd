"""Small loose pieces of a template, such as buttons and eyes, follow the skin under them."""

import numpy as np

from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.points import dot, search_tree
from gauss_jax.geometry.rigid import fit_similarity
from gauss_jax.geometry.surface import mesh_pieces, vertex_normals

LARGEST = 0.1  # Across, at standard size.
MOST_LOOSE = 0.5  # Of the vertices. Beyond it, the pieces are the skin.
NEIGHBOURS = 16


def with_pieces_carried(mesh: MeshGraph, positions: np.ndarray) -> np.ndarray:
    """The match would send a piece that lies in a fold to either side of it."""
    pieces = mesh_pieces(mesh.faces, len(mesh.vertices))
    if not pieces.any():
        return positions
    groups = np.split(np.argsort(pieces, kind="stable"), np.cumsum(np.bincount(pieces))[:-1])
    is_small = np.array([np.ptp(mesh.vertices[rows], axis=0).max() < LARGEST for rows in groups])
    skin = np.flatnonzero(~is_small[pieces])
    if len(skin) < max(NEIGHBOURS, (1 - MOST_LOOSE) * len(pieces)):
        return positions
    tree, normals = (
        search_tree(mesh.vertices[skin]),
        vertex_normals(mesh.vertices, mesh.faces)[skin],
    )
    positions = positions.copy()
    for rows in (rows for rows, small in zip(groups, is_small, strict=True) if small):
        gaps, near = tree.query(mesh.vertices[rows], NEIGHBOURS)
        closest, near = near[gaps[:, 0].argmin(), 0], np.unique(near)
        under = skin[near[dot(normals[near], normals[closest]) >= 0]]  # Not across the fold.
        weights = np.linalg.norm(mesh.vertices[under] - mesh.vertices[skin[closest]], axis=1)
        weights = np.exp(-2 * np.square(weights / (np.median(weights) + 1e-9)))
        carry = fit_similarity(mesh.vertices[under], positions[under], weights)
        positions[rows] = carry(mesh.vertices[rows])
    return positions
