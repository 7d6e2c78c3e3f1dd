"""Laplace-Beltrami eigenfunctions, and ZoomOut (Melzi et al. 2019), which refines a map in them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from gauss_jax.geometry.calculus import Calculus
from gauss_jax.geometry.coarsening import Net
from gauss_jax.geometry.points import dot

FUNCTIONS = range(20, 71, 5)


class Basis(NamedTuple):
    functions: np.ndarray  # (vertices, functions), orthonormal under
    areas: np.ndarray  # these, which sum to 1.


def eigenbasis(net: Net) -> Basis:
    calculus, count = Calculus(net), len(net.vertices)
    laplacian, masses = calculus.laplacian, calculus.areas / calculus.areas.sum()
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
