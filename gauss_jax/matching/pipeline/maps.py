"""From two encodings to the maps between all the vertices of their shapes."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.local_affine import LocalAffine
from gauss_jax.geometry.points import search_tree
from gauss_jax.matching.pipeline.confidence import pair_confidence, point_confidence
from gauss_jax.matching.pipeline.copies import find_copy
from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.pipeline.overlap import shared_samples, shared_vertices
from gauss_jax.matching.pipeline.refinement import deform
from gauss_jax.matching.pipeline.search import Matches, nearest_keys, one_to_one
from gauss_jax.matching.pipeline.surface_flow import Flow
from gauss_jax.matching.result import LOW_CONFIDENCE, Match


class _Side(NamedTuple):
    """All the vertices of one shape, at standard size."""

    encoding: Encoding
    deformation: LocalAffine  # Onto the other shape.
    own: np.ndarray
    moved: np.ndarray
    embedding: np.ndarray
    has_match: np.ndarray

    @classmethod
    def of(cls, encoding: Encoding, deformation: LocalAffine, shared: np.ndarray) -> _Side:
        own = encoding.samples.standard_vertices()
        has_match = shared_vertices(encoding, shared, own)
        return cls(encoding, deformation, own, own, own, has_match).at(own, encoding.owners)

    def at(self, points: np.ndarray, owners: np.ndarray) -> _Side:
        moved, embedding = (
            f.at(points, owners) for f in (self.deformation, self.encoding.embedding)
        )
        return self._replace(own=points, moved=moved, embedding=embedding)

    def keys(self, is_first: bool) -> np.ndarray:
        """Corresponding vertices agree in their position on A, on B and in the embedding."""
        both = (self.own, self.moved) if is_first else (self.moved, self.own)
        weight = self.encoding.stages.non_rigid_icp.embedding_weight
        return np.column_stack([*both, weight * self.embedding[:, : self.encoding.key_channels]])

    def penalties(self) -> np.ndarray:
        stage, spread = self.encoding.stages.uncertainty_penalty, self.encoding.spread
        excess = stage.enabled * stage.weight * (spread - stage.safe_spread).clip(0)
        return excess[self.encoding.owners]


def match_encodings(
    a: Encoding,
    b: Encoding,
    refine: bool,
    names: tuple[str, str] = ("A", "B"),
    one_way: bool = False,
) -> Match:
    """`one_way` saves time where only `a_on_b` matters: surface flow then moves only A."""
    shared = shared_samples(a, b), shared_samples(b, a)
    first, second = map(_Side.of, (a, b), deform(a, b, shared, refine), shared, strict=True)
    penalties = first.penalties(), second.penalties()
    if not refine:
        keys = first.embedding, second.embedding
    elif a.stages.rigid_icp.enabled and (copies := _as_copies(first, second)):
        (first, second), penalties = copies, (0 * penalties[0], 0 * penalties[1])
        keys = first.moved, second.own
    else:
        if a.stages.surface_flow.enabled and a.quality.uses_flow and b.quality.uses_flow:
            first, second = _both_flowed(first, second, one_way)
        keys = first.keys(True), second.keys(False)
    found = nearest_keys(*keys, penalties[1]), nearest_keys(keys[1], keys[0], penalties[0])
    if refine and a.stages.assignment.enabled:
        found = one_to_one(keys, penalties, found, a.stages.assignment)
    return _result(first, second, found, shared, names)


def _result(
    first: _Side,
    second: _Side,
    found: tuple[Matches, Matches],
    shared: tuple[np.ndarray, np.ndarray],
    names: tuple[str, str],
) -> Match:
    (a, b), ((a_misfit, a_to_b), (b_misfit, b_to_a)) = (first.encoding, second.encoding), found
    a_gaps = first.embedding - second.embedding[a_to_b]
    b_gaps = second.embedding - first.embedding[b_to_a]
    confidence_a = point_confidence(a, b, a_to_b, a_misfit, a_gaps)
    confidence_b = point_confidence(b, a, b_to_a, b_misfit, b_gaps)
    matched = confidence_a[first.has_match], confidence_b[second.has_match]
    overall, warnings = pair_confidence((a, b), matched, shared, names)
    # Never quite 0, so that the confidence still ranks the points of a doubted map.
    ceiling = max(overall, 1e-5) if overall < LOW_CONFIDENCE else 1.0
    return Match(
        a=a.samples.shape,
        b=b.samples.shape,
        a_to_b=a_to_b,
        b_to_a=b_to_a,
        confidence_a=ceiling * confidence_a * first.has_match,
        confidence_b=ceiling * confidence_b * second.has_match,
        has_match_a=first.has_match,
        has_match_b=second.has_match,
        a_on_b=b.samples.original(first.moved),
        b_on_a=a.samples.original(second.moved),
        upright_a=a.quality.upright,
        upright_b=b.quality.upright,
        confidence=overall,
        warnings=tuple(warnings),
        mirrored=a.quality.is_mirrored != b.quality.is_mirrored,
    )


def _both_flowed(first: _Side, second: _Side, one_way: bool) -> tuple[_Side, _Side]:
    with ThreadPoolExecutor(1) as pool:  # Its searches and solves leave Python free.
        back = None if one_way else pool.submit(_flowed, second, first)
        return _flowed(first, second), back.result() if back else second


def _flowed(side: _Side, other: _Side) -> _Side:
    """With each vertex taking the match of the point nearby that suits its curvature."""
    own, theirs = side.encoding, other.encoding
    rows, their_rows = (each.mesh_rows[each.curvature.rows] for each in (own, theirs))
    tree, stage = search_tree(other.keys(False)[their_rows]), own.stages.surface_flow

    def seen(flow: Flow) -> np.ndarray:
        keys = side.at(flow.points, own.owners[rows[flow.nodes]]).keys(True)
        return theirs.curvature.curvatures[tree.query(keys, eps=0.5)[1]]

    flow, correlation = own.curvature.flow(seen, side.has_match[rows], stage)
    if correlation < stage.least_correlation:
        return side
    cells = own.curvature.cells[own.mesh[1]]
    points = side.own + (flow.points - side.own[rows])[cells]
    flowed = side.at(points, own.owners[rows[flow.nodes[cells]]])
    # The other side's embedding moves too, so each goes half the way.
    return side._replace(moved=flowed.moved, embedding=(side.embedding + flowed.embedding) / 2)


def _as_copies(first: _Side, second: _Side) -> tuple[_Side, _Side] | None:
    """Both moved exactly, if the points of the smaller are points of the larger."""
    if len(first.own) > len(second.own):
        found = _as_copies(second, first)
        return found and (found[1], found[0])
    rows, stage = first.has_match, first.encoding.stages.rigid_icp
    motion = rows.any() and find_copy(first.own[rows], first.moved[rows], second.own, stage)
    if not motion:
        return None
    return first._replace(moved=motion(first.own)), second._replace(
        moved=motion.inverse(second.own)
    )
