"""Laplace-Beltrami eigenfunctions, and ZoomOut (Melzi et al. 2019), which refines a map in them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from gauss_jax.geometry.coarsening import Net
from gauss_jax.geometry.points import dot
from gauss_jax.geometry.surface import face_areas, vertex_areas

FUNCTIONS = range(20, 71, 5)
LEAST_WEIGHT = 0.02  # Of any edge, so that links between pieces count and slivers do no harm.


class Basis(NamedTuple):
    functions: np.ndarray  # (vertices, functions), orthonormal under
    areas: np.ndarray  # these, which sum to 1.


def eigenbasis(net: Net) -> Basis:
    corners, count = net.vertices[net.faces], len(net.vertices)
    areas = face_areas(net.vertices, net.faces)
    after, before = (np.roll(corners, shift, axis=1) - corners for shift in (-1, 1))
    cotangents = (dot(after, before) / (2 * areas[:, None] + 1e-12)).clip(-1, 10)
    ends = tuple(np.roll(net.faces, shift, axis=1).ravel() for shift in (-1, 1))
    weights = sparse.csr_array((cotangents.ravel() / 2, ends), (count, count))
    weights = (weights + weights.T).maximum(LEAST_WEIGHT * (net.graph + net.graph.T > 0))
    masses = vertex_areas(net.vertices, net.faces) / areas.sum() + 0.01 / count
    laplacian = sparse.diags_array(weights.sum(1)) - weights
    start = np.random.default_rng(0).random(count)
    values, functions = eigsh(laplacian, FUNCTIONS[-1], sparse.diags_array(masses), -1, v0=start)
    return Basis(functions[:, np.argsort(values)].astype(np.float32), masses.astype(np.float32))


def zoom_out(source: Basis, target: Basis, matches: np.ndarray) -> np.ndarray:
    """`matches[i]` is the target's vertex for the source's vertex i; so is the result."""
    for count in FUNCTIONS:
        own, theirs = source.functions[:, :count], target.functions[:, :count]
        moved = theirs @ (theirs[matches].T @ (source.areas[:, None] * own))
        matches = (dot(moved, moved) - 2 * own @ moved.T).argmin(1)
    return matches
