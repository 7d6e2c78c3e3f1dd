"""Rigid alignment from any pose, by ICP from many starts, with or without a reflection."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from gauss_jax.geometry.closest import closest_on_mesh
from gauss_jax.geometry.coarsening import MeshGraph
from gauss_jax.geometry.points import search_tree
from gauss_jax.geometry.rigid import Similarity, best_rotations
from gauss_jax.matching.pipeline.rigid.features import Features, comparable
from gauss_jax.matching.pipeline.surface_flow import CurvatureImage
from gauss_jax.prefetch import prefetched
from gauss_jax.runtime import usable_cores

PROBES, TARGETS = 150, 600
NORMAL_LENGTH, CURVATURE_LENGTH = 0.25, 0.06  # What a difference of 1 in each counts as.
SURVIVORS = (24, 12, 8, 6, 4, 4, 3, 3, 2, 2, 2, 1, 1)  # Of the starts, after each round.
# Every way of laying three axes along three others.
AXIS_SWAPS = np.array(
    [
        np.eye(3)[list(order)] * signs
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
)


class Alignment(NamedTuple):
    motion: Similarity
    cost: float  # The mean squared distance, in position, normal and curvature together.


def align(a: Features, b: Features, mirrored: bool) -> Alignment:
    """Of whole shapes, starting from their principal axes."""
    first, second = (np.linalg.eigh(np.cov(own.points.T))[1] for own in (a, b))
    rotations = first @ AXIS_SWAPS @ second.T
    rotations = rotations[(np.linalg.det(rotations) < 0) == mirrored]
    return improved(a, b, rotations, b.points.mean(0) - a.points.mean(0) @ rotations)


def improved(a: Features, b: Features, rotations: np.ndarray, shifts: np.ndarray) -> Alignment:
    """The best that ICP reaches from these starts, which must all be mirrored or all not."""
    a, b = comparable(a.only(slice(PROBES)), b.only(slice(TARGETS)))
    tree = search_tree(
        np.hstack([b.points, NORMAL_LENGTH * b.normals, CURVATURE_LENGTH * b.curvatures])
    )
    centre, mirrored = a.points.mean(0), np.linalg.det(rotations[0]) < 0
    for count in SURVIVORS:
        curvatures = np.broadcast_to(a.curvatures, (len(rotations), *a.curvatures.shape))
        keys = a.points @ rotations + shifts[:, None], NORMAL_LENGTH * a.normals @ rotations
        gaps, rows = tree.query(np.concatenate([*keys, CURVATURE_LENGTH * curvatures], -1), eps=0.5)
        costs = np.square(gaps).mean(1)
        found = b.only(rows[np.argsort(costs)[:count]])
        products = (a.points - centre).T @ found.points
        products += NORMAL_LENGTH**2 * a.normals.T @ found.normals
        rotations = best_rotations(products, mirrored)
        shifts = found.points.mean(1) - centre @ rotations
    return Alignment(Similarity(rotations[0], 1.0, shifts[0]), float(costs.min()))


def align_to_first(specimens: list[Features], mirrors: bool) -> list[Similarity]:
    """Unlike shapes may align wrongly, so each goes by way of like ones: along the minimum spanning
    tree of all pairs, as in Auto3dgm (Boyer et al. 2015)."""

    def best(pair: tuple[int, int]) -> Alignment:
        found = (align(specimens[pair[0]], specimens[pair[1]], m) for m in {False, mirrors})
        return min(found, key=lambda alignment: alignment.cost)

    pairs = [*itertools.combinations(range(len(specimens)), 2)]
    found = dict(zip(pairs, prefetched(best, pairs, usable_cores()), strict=True))
    costs = np.zeros((len(specimens),) * 2)
    for (i, j), alignment in found.items():
        # Costs with a cloud are of positions alone. Being lower, they would draw in all paths.
        clouds = sum(not specimens[k].normals.any() for k in (i, j))
        costs[i, j] = alignment.cost + clouds + 1e-9
    order, parents = csgraph.breadth_first_order(csgraph.minimum_spanning_tree(costs), 0, False)
    motions = [Similarity(np.eye(3), 1.0, np.zeros(3))] * len(specimens)
    for own in order[1:]:
        parent = parents[own]
        step = found[own, parent].motion if own < parent else found[parent, own].motion.inverse
        motions[own] = step.then(motions[parent])
    return motions


def rigid_gap(a: MeshGraph, b: MeshGraph, mirrored: bool) -> float:
    """Once aligned, nine tenths of the first lie within this distance of the second."""
    first, second = (Features.of_mesh(CurvatureImage(mesh)) for mesh in (a, b))
    moved = align(first, second, mirrored).motion(first.points)
    return float(np.quantile(closest_on_mesh(moved, b.shape)[2], 0.9))
