"""The scan as the fit sees it: some tens of thousands of points with normals, at standard size."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from gauss_jax.geometry.cleaning import STRAY_REACH, USUAL_QUANTILE
from gauss_jax.geometry.points import distinct_rows, dot, row_matrix, search_tree, unit
from gauss_jax.geometry.rigid import cofactors
from gauss_jax.geometry.surface import area_vectors, is_mesh, mesh_pieces, scattered_points
from gauss_jax.matching.pipeline.samples import Samples
from gauss_jax.runtime import usable_cores

MOST_POINTS, TRIAL_POINTS = 50_000, 1000
SURPLUS = 20  # So many times more are drawn at most, since most may be of a floor.
POINT_AREA_POWER = 0.75  # Finely meshed parts have finer features.
NEIGHBOURS = 10
NOISY = 0.125  # Points this far off their planes, over their reach, need planes through more.
STEPPED = 1e-4  # So do points this flat, which lie on the steps of a depth camera.
HINT_NEIGHBOURS, SURE_HINT = 6, 0.7
USUAL_VOTE = 5  # For a piece being wound as the others are.
VOTING_ROUNDS, NEIGHBOUR_VOTE, HINT_VOTE = 60, 1 / 6, 0.05


class Target(NamedTuple):
    """Points in random order, so that the first few are a sample of all."""

    points: np.ndarray
    normals: np.ndarray  # Of either sign until `oriented`.
    reach: np.ndarray  # The distance within which each has its neighbours.
    areas: np.ndarray  # What each stands for; nothing, if it is a stray.
    noise: float  # The usual distance of a point from the surface.
    tree: KDTree
    # What ties the normals' signs together: the piece of a well-wound mesh that each point is on,
    pieces: np.ndarray | None
    agreements: csr_array | None  # or else its neighbours.


def draw_target(samples: Samples, wanted: np.ndarray, count: int = MOST_POINTS) -> Target:
    """Only what lies near the `wanted` samples, which leaves out most of a floor."""
    rng, (vertices, faces) = np.random.default_rng(0), samples.shape
    pieces = None
    if faces is not None and is_mesh(samples.shape):
        trial = samples.standard(
            scattered_points(vertices, faces, TRIAL_POINTS, rng, POINT_AREA_POWER)[0]
        )
        share = max(len(_on_the_shape(trial, samples, wanted)) / TRIAL_POINTS, 1 / SURPLUS)
        points, rows = scattered_points(vertices, faces, int(count / share), rng, POINT_AREA_POWER)
        normals = unit(area_vectors(vertices, faces[rows]))
        if samples.vertex_normals is not None:
            pieces = mesh_pieces(faces, len(vertices))[faces[rows, 0]]
    else:
        rows = rng.choice(len(vertices), min(len(vertices), SURPLUS * MOST_POINTS), replace=False)
        points, normals = vertices[rows], None
    points = samples.standard(points)
    kept = _on_the_shape(points, samples, wanted)
    points = points[kept].astype(np.float32)
    tree = search_tree(points)
    distances, neighbours = _neighbours(tree, NEIGHBOURS)
    reach, noise = distances[:, -1], 0.0
    if normals is None:
        normals, depths = _planes(points, neighbours)
        if not STEPPED < np.median(depths / reach) < NOISY:
            normals, depths = _planes(points, _neighbours(tree, 4 * NEIGHBOURS)[1])
        noise = float(np.median(depths))
    else:
        normals = normals[kept].astype(np.float32)
    pieces = None if pieces is None else pieces[kept]
    agreements = _agreements(points, normals, neighbours) if pieces is None else None
    areas = np.pi * np.minimum(reach, 2 * np.median(reach)) ** 2 / NEIGHBOURS
    areas *= reach < STRAY_REACH * np.quantile(reach, USUAL_QUANTILE)
    return Target(points, normals, reach, areas, noise, tree, pieces, agreements)


def _on_the_shape(points: np.ndarray, samples: Samples, wanted: np.ndarray) -> np.ndarray:
    """The first distinct points that are near a wanted sample, and no more than `MOST_POINTS`."""
    tree, kept = search_tree(samples.points), np.zeros(0, int)
    reach = 1.5 * np.quantile(tree.query(samples.points[::4], [8])[0], 0.9)
    for start in range(0, len(points), MOST_POINTS):
        gaps, near = tree.query(points[start:][:MOST_POINTS], eps=1, workers=usable_cores())
        kept = np.r_[kept, start + np.flatnonzero((gaps < reach) & wanted[near])]
        kept = kept[np.sort(distinct_rows(points[kept]))]
        if len(kept) > 0.9 * MOST_POINTS:
            break
    return kept[:MOST_POINTS]


def _neighbours(tree: KDTree, count: int) -> tuple[np.ndarray, np.ndarray]:
    order = tree.indices  # Queries that follow the tree's own order are twice as fast.
    found = tree.query(tree.data[order], min(count, tree.n), workers=usable_cores())
    back = np.argsort(order)
    return found[0].astype(np.float32)[back], found[1][back]


def _planes(points: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal of the plane through each point's neighbours, and their RMS distance from it."""
    offsets = points.T.take(neighbours.T, axis=1)
    offsets -= offsets.mean(1, keepdims=True)
    scatter = np.einsum("akn,bkn->abn", offsets, offsets)
    # Powers of the cofactors tend to the direction of least scatter.
    power = cofactors(scatter / (np.trace(scatter) + 1e-30))
    for _ in range(3):
        power = np.einsum("abn,bcn->acn", *[power / (np.trace(power) + 1e-30)] * 2)
    normals = unit(power[np.einsum("aan->an", power).argmax(0), :, np.arange(len(points))])
    squares = np.einsum("na,abn,nb->n", normals, scatter, normals).clip(0)
    return normals, np.sqrt(squares / max(neighbours.shape[1] - 3, 1))


def _agreements(points: np.ndarray, normals: np.ndarray, neighbours: np.ndarray) -> csr_array:
    """From -1 to 1 for each pair of neighbours: whether their normals point to the same side."""
    others = neighbours[:, 1:]
    steps, theirs = unit(points.take(others, 0) - points[:, None]), normals.take(others, 0)
    # Mirrored along the step, a neighbour's normal agrees even on the far side of a finger.
    across = dot(normals[:, None], steps) * dot(theirs, steps)
    alike = dot(normals[:, None], theirs) - 2 * across
    votes = row_matrix(others, alike * alike * alike * (1 - np.abs(across)))
    return (votes + votes.T) / 2


def oriented(target: Target, vertices: np.ndarray, normals: np.ndarray) -> Target:
    """Normals that agree with their neighbours' and, where it is thick, with a rough fit's.

    The fit may miss a thin part by its thickness, so there the signs spread from thicker parts.
    """
    tree = search_tree(vertices)
    outward = normals[tree.query(vertices, min(HINT_NEIGHBOURS, len(vertices)))[1]].mean(1)
    hints = dot(
        target.normals, outward[tree.query(target.points, eps=1, workers=usable_cores())[1]]
    )
    signs = hints = (hints * (np.abs(hints) > SURE_HINT)).astype(np.float32)
    if target.pieces is not None:
        signs = np.bincount(target.pieces, hints)[target.pieces] + USUAL_VOTE * np.sign(hints.sum())
    for _ in range(VOTING_ROUNDS if target.agreements is not None else 0):
        signs = (target.agreements @ signs * NEIGHBOUR_VOTE + HINT_VOTE * hints).clip(-1, 1)
    return target._replace(normals=np.where(signs[:, None] < 0, -target.normals, target.normals))
