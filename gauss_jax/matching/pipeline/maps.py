"""From two encodings to the maps between all the vertices of their shapes."""

import numpy as np

from gauss_jax.geometry.local_affine import LocalAffine
from gauss_jax.geometry.points import search_tree
from gauss_jax.matching.pipeline.confidence import pair_confidence, point_confidence
from gauss_jax.matching.pipeline.encoding import Encoding
from gauss_jax.matching.pipeline.refinement import PLACE_WEIGHT, deform
from gauss_jax.matching.result import LOW_CONFIDENCE, Match

EXACT_SEARCH_POINTS = 30_000


def match_encodings(
    a: Encoding, b: Encoding, refine: bool, names: tuple[str, str] = ("A", "B")
) -> Match:
    a_field, b_field = deform(a, b, refine)
    a_own, a_moved, a_places = _vertex_fields(a, a_field)
    b_own, b_moved, b_places = _vertex_fields(b, b_field)
    if refine:  # The first three channels of a place are enough to keep touching parts apart.
        a_keys = np.column_stack([a_own, a_moved, PLACE_WEIGHT * a_places[:, :3]])
        b_keys = np.column_stack([b_moved, b_own, PLACE_WEIGHT * b_places[:, :3]])
    else:
        a_keys, b_keys = a_places, b_places
    a_misfit, a_to_b = _nearest(a_keys, b_keys)
    b_misfit, b_to_a = _nearest(b_keys, a_keys)

    confidence_a = point_confidence(a, b, a_to_b, a_misfit, a_places - b_places[a_to_b])
    confidence_b = point_confidence(b, a, b_to_a, b_misfit, b_places - a_places[b_to_a])
    overall, warnings = pair_confidence(a, b, confidence_a, confidence_b, names)
    ceiling = overall if overall < LOW_CONFIDENCE else 1.0
    return Match(
        a=a.samples.shape,
        b=b.samples.shape,
        a_to_b=a_to_b,
        b_to_a=b_to_a,
        confidence_a=ceiling * confidence_a,
        confidence_b=ceiling * confidence_b,
        a_on_b=a_moved.astype(np.float64) / b.samples.scale + b.samples.centre,
        b_on_a=b_moved.astype(np.float64) / a.samples.scale + a.samples.centre,
        confidence=overall,
        warnings=tuple(warnings),
    )


def _vertex_fields(side: Encoding, moved: LocalAffine) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each vertex's standard position, its position on the other shape, and its place."""
    vertices = side.samples.standard_vertices()
    return vertices, moved.at(vertices, side.owners), side.places.at(vertices, side.owners)


def _nearest(queries: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # On a dense scan an exact search would sift thousands of points that are equally good.
    slack = 0 if len(keys) < EXACT_SEARCH_POINTS else 3
    return search_tree(keys).query(queries, eps=slack, workers=-1 if len(queries) > 3000 else 1)
