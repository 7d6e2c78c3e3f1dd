"""The mirror symmetry of a shape in any pose.

Trained on one lopsided pose, a network would learn that the leading leg is the left one. So the
template is also shown in the opposite pose, which takes knowing the twin of each of its points.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gauss_jax.geometry.closest import closest_on_mesh
from gauss_jax.geometry.coarsening import MeshGraph, coarsened
from gauss_jax.geometry.points import dot, nearest, row_matrix, search_tree, unit
from gauss_jax.geometry.rigid import fit_similarity
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import (
    geodesics,
    neighbour_means,
    vertex_normals,
)
from gauss_jax.matching.registration.arap import Arap, DataTerm
from gauss_jax.matching.stages import Stages
from gauss_jax.matching.template.rigging.fits import fitted
from gauss_jax.prefetch import side_by_side

LANDMARKS, SPREADING_ROUNDS, SPREADING_DETAIL = 120, 80, 0.1
TIP_REACH, MOST_TIPS, TRIED_PAIRINGS = 0.25, 8, 3
TRIED_PLANES, PLANE_PROBES, PLANE_ROUNDS = 100, 200, 8
TWIN_NORMAL_LENGTH, SPACE_WEIGHT = 0.06, 0.5
MOST_STRETCH = 0.35  # From the edges to their twins.
MIRROR = np.array([-1, 1, 1])


class Symmetry(NamedTuple):
    twins: csr_array  # From values of the vertices to the values at their twins.

    def opposite(self, vertices: np.ndarray) -> np.ndarray:
        """The same shape with left and right exchanged, laid over this one."""
        mirrored = self.twins @ vertices * MIRROR
        return fit_similarity(mirrored, vertices)(mirrored)


class _Plane(NamedTuple):
    across: np.ndarray
    middle: np.ndarray

    def turned(self, vectors: np.ndarray) -> np.ndarray:
        return vectors - 2 * dot(vectors, self.across)[..., None] * self.across

    def mirrored(self, points: np.ndarray) -> np.ndarray:
        return self.turned(points - self.middle) + self.middle

    @classmethod
    def between(cls, points: np.ndarray, twins: np.ndarray) -> _Plane:
        """The best for each of several sets of pairs, (sets, pairs, 3)."""
        middle = (points + twins).mean(1, keepdims=True) / 2
        products = np.einsum("pna,pnb->pab", points - middle, twins - middle)
        return cls(np.linalg.eigh(products + products.swapaxes(1, 2))[1][:, None, :, 0], middle)

    def number(self, index: int) -> _Plane:
        return _Plane(self.across[index, 0], self.middle[index, 0])


def find_symmetry(mesh: MeshGraph, is_certain: bool = False) -> Symmetry | None:
    """With its limbs spread, a symmetric shape roughly mirrors in a plane, whatever its pose was.

    For each of a few likely planes it is registered onto its mirror image. The fit that
    stretches it least is its symmetry, if that is little or if it `is_certain` to have one.
    """
    spread = mesh._replace(vertices=_spread(mesh))
    points, normals, tips = (
        spread.vertices,
        vertex_normals(spread.vertices, mesh.faces),
        _tips(mesh),
    )
    along = geodesics(mesh.graph, tips).T / len(tips) ** 0.5

    def tried(option: tuple[_Plane, np.ndarray | None]) -> tuple[float, Symmetry]:
        plane, order = option
        image = Shape(plane.mirrored(points), mesh.faces)
        own = [SPACE_WEIGHT * points, TWIN_NORMAL_LENGTH * normals]
        theirs = [SPACE_WEIGHT * image.vertices, TWIN_NORMAL_LENGTH * plane.turned(normals)]
        if order is not None:  # A twin is as far from each tip's twin as its point is from the tip.
            own, theirs = [*own, 2 * along], [*theirs, 2 * along[:, order]]
        moved = fitted(
            spread, image, image.vertices[nearest(np.hstack(own), np.hstack(theirs))], 0.7, Stages()
        )
        faces, weights, _ = closest_on_mesh(moved, image)
        symmetry = Symmetry(row_matrix(mesh.faces[faces], weights, len(points)))
        return mesh.stretch(symmetry.twins @ mesh.vertices), symmetry

    options = [(_mirror_plane(points, normals), None), *_exchanged_tips(points[tips])]
    least, symmetry = min(side_by_side(tried, options), key=lambda found: found[0])
    return symmetry if is_certain or least < MOST_STRETCH else None


def _tips(mesh: MeshGraph) -> np.ndarray:
    """The ends of limbs: the vertices that are further from all others than those around them."""
    remoteness = geodesics(mesh.graph, coarsened(mesh, LANDMARKS)[1]).mean(0)
    is_peak = (neighbour_means(mesh.graph) > 0).multiply(remoteness).max(1).toarray() <= remoteness
    peaks = np.flatnonzero(is_peak)
    is_near = geodesics(mesh.graph, peaks, TIP_REACH) < TIP_REACH
    tips = peaks[remoteness[peaks] >= (is_near * remoteness).max(1)]
    return tips[np.argsort(-remoteness[tips])[:MOST_TIPS]]


def _exchanged_tips(tips: np.ndarray) -> list[tuple[_Plane, np.ndarray | None]]:
    """The few pairings of these points that come nearest to being mirrorings."""
    orders = np.array([*itertools.permutations(range(len(tips)))])
    orders = orders[(np.take_along_axis(orders, orders, 1) == orders[0]).all(1)][1:]
    planes = _Plane.between(np.broadcast_to(tips, (*orders.shape, 3)), tips[orders])
    misses = np.linalg.norm(planes.mirrored(tips) - tips[orders], axis=-1).sum(1)
    return [(planes.number(k), orders[k]) for k in np.argsort(misses)[:TRIED_PAIRINGS]]


def _spread(mesh: MeshGraph) -> np.ndarray:
    """The pose in which distances in space come nearest to those along the surface."""
    landmarks = coarsened(mesh, LANDMARKS)[1]
    along = geodesics(mesh.graph, landmarks).T.astype(np.float32)
    arap, positions = Arap(mesh, SPREADING_DETAIL), mesh.vertices
    for _ in range(SPREADING_ROUNDS):  # Stress majorisation, held to the local shape.
        ratios = along / np.maximum(cdist(positions, positions[landmarks]), 1e-6)
        outward = positions * ratios.mean(1)[:, None] - ratios @ positions[landmarks] / len(
            landmarks
        )
        data_term = DataTerm.towards(outward, arap.areas / SPREADING_DETAIL**2)
        positions = arap.relax(positions, arap.frames(positions, 1, freedom=0), data_term, 1)
    return positions.astype(float)


def _mirror_plane(points: np.ndarray, normals: np.ndarray) -> _Plane:
    """ICP from many planes, half of which are dropped in each round."""
    rng, tree = (
        np.random.default_rng(0),
        search_tree(np.hstack([points, TWIN_NORMAL_LENGTH * normals])),
    )
    probes = rng.permutation(len(points))[:PLANE_PROBES]
    own, facing = points[probes], TWIN_NORMAL_LENGTH * normals[probes]
    planes = _Plane(unit(rng.normal(size=(TRIED_PLANES, 1, 3))), points.mean(0))
    for _ in range(PLANE_ROUNDS):
        images = np.concatenate([planes.mirrored(own), planes.turned(facing)], axis=-1)
        gaps, twins = tree.query(images, eps=0.5)
        better = np.argsort(np.square(gaps).sum(1))[: max(3, len(gaps) // 2)]
        planes = _Plane.between(own[None], points[twins[better]])
    return planes.number(0)


def straightened(mesh: MeshGraph, opposite: np.ndarray) -> np.ndarray:
    """Halfway between a pose and its opposite, with the lengths that averaging would shorten."""
    arap, positions = Arap(mesh, 0.3), (mesh.vertices + opposite) / 2
    data_term = DataTerm.towards(positions, arap.areas / 0.2**2)
    for _ in range(10):
        positions = arap.relax(positions, arap.frames(positions, 1, freedom=0), data_term, 2)
    return positions
