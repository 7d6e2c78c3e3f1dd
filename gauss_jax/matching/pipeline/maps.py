"""From two encodings to the maps between all the vertices of their shapes."""

from typing import NamedTuple

import numpy as np

from gauss_jax.geometry.local_affine import LocalAffine
from gauss_jax.geometry.points import search_tree
from gauss_jax.matching.pipeline.confidence import pair_confidence, point_confidence
from gauss_jax.matching.pipeline.copies import find_copy
from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.pipeline.overlap import shared_samples, shared_vertices
from gauss_jax.matching.pipeline.refinement import PLACE_WEIGHT, deform
from gauss_jax.matching.result import LOW_CONFIDENCE, Match

EXACT_SEARCH_POINTS = 30_000


class _Vertices(NamedTuple):
    """Of one shape, at standard size."""

    own: np.ndarray
    moved: np.ndarray  # Onto the other shape.
    places: np.ndarray
    has_match: np.ndarray


def match_encodings(
    a: Encoding, b: Encoding, refine: bool, names: tuple[str, str] = ("A", "B")
) -> Match:
    shared = shared_samples(a, b), shared_samples(b, a)
    first, second = map(_vertices, (a, b), deform(a, b, shared, refine), shared)
    if not refine:
        a_keys, b_keys = first.places, second.places
    elif copies := _as_copies(first, second):
        first, second = copies
        a_keys, b_keys = first.moved, second.own
    else:  # The first three channels of a place are enough to keep touching parts apart.
        a_keys = np.column_stack([first.own, first.moved, PLACE_WEIGHT * first.places[:, :3]])
        b_keys = np.column_stack([second.moved, second.own, PLACE_WEIGHT * second.places[:, :3]])
    a_misfit, a_to_b = _nearest(a_keys, b_keys)
    b_misfit, b_to_a = _nearest(b_keys, a_keys)

    confidence_a = point_confidence(a, b, a_to_b, a_misfit, first.places - second.places[a_to_b])
    confidence_b = point_confidence(b, a, b_to_a, b_misfit, second.places - first.places[b_to_a])
    matched = confidence_a[first.has_match], confidence_b[second.has_match]
    overall, warnings = pair_confidence((a, b), matched, shared, names)
    ceiling = overall if overall < LOW_CONFIDENCE else 1.0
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
        upright_a=a.verdict.upright,
        upright_b=b.verdict.upright,
        confidence=overall,
        warnings=tuple(warnings),
    )


def _vertices(side: Encoding, moved: LocalAffine, shared: np.ndarray) -> _Vertices:
    own = side.samples.standard_vertices()
    fields = moved.at(own, side.owners), side.places.at(own, side.owners)
    return _Vertices(own, *fields, shared_vertices(side, shared, own))


def _as_copies(first: _Vertices, second: _Vertices) -> tuple[_Vertices, _Vertices] | None:
    """Both moved exactly, if the points of the smaller are points of the larger."""
    if len(first.own) > len(second.own):
        found = _as_copies(second, first)
        return found and (found[1], found[0])
    rows = first.has_match
    motion = find_copy(first.own[rows], first.moved[rows], second.own) if rows.any() else None
    if motion is None:
        return None
    return first._replace(moved=motion(first.own)), second._replace(moved=motion.undone(second.own))


def _nearest(queries: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # On a dense scan an exact search would sift thousands of points that are equally good.
    slack = 0 if len(keys) < EXACT_SEARCH_POINTS else 3
    return search_tree(keys).query(queries, eps=slack, workers=-1 if len(queries) > 3000 else 1)
