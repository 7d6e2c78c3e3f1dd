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
from gauss_jax.matching.pipeline.refinement import PLACE_WEIGHT, deform
from gauss_jax.matching.pipeline.relief import Slide
from gauss_jax.matching.pipeline.search import nearest_keys, one_to_one
from gauss_jax.matching.result import LOW_CONFIDENCE, Match

CAUTION, SAFE_SPREAD = 0.8, 0.08  # A spread beyond the second counts as so much distance.
LEAST_AGREEMENT = 0.3  # Unrelated reliefs can be slid into a correlation of about this much.


class _Vertices(NamedTuple):
    """Of one shape, at standard size."""

    own: np.ndarray
    moved: np.ndarray  # Onto the other shape.
    places: np.ndarray
    has_match: np.ndarray
    key_channels: int | None

    def keys(self, is_first: bool) -> np.ndarray:
        both = (self.own, self.moved) if is_first else (self.moved, self.own)
        return np.column_stack([*both, PLACE_WEIGHT * self.places[:, : self.key_channels]])


def match_encodings(
    a: Encoding,
    b: Encoding,
    refine: bool,
    names: tuple[str, str] = ("A", "B"),
    one_way: bool = False,
) -> Match:
    """`one_way` saves time where only `a_on_b` matters: B's vertices do not follow the relief."""
    shared = shared_samples(a, b), shared_samples(b, a)
    fields = deform(a, b, shared, refine)
    first, second = map(_vertices, (a, b), fields, shared, strict=True)
    risks = tuple(CAUTION * (side.spread - SAFE_SPREAD).clip(0)[side.owners] for side in (a, b))
    if not refine:
        keys = first.places, second.places
    elif copies := _as_copies(first, second):
        (first, second), risks = copies, (0 * risks[0], 0 * risks[1])
        keys = first.moved, second.own
    else:
        if a.verdict.follows_relief and b.verdict.follows_relief:
            with ThreadPoolExecutor(1) as pool:  # Its searches and solves leave Python free.
                back = None if one_way else pool.submit(_slid, b, a, fields[1], second, first)
                first = _slid(a, b, fields[0], first, second)
                second = back.result() if back else second
        keys = first.keys(True), second.keys(False)
    found = nearest_keys(*keys, risks[1]), nearest_keys(keys[1], keys[0], risks[0])
    (a_misfit, a_to_b), (b_misfit, b_to_a) = one_to_one(keys, risks, found) if refine else found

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
    return _Vertices(own, *fields, shared_vertices(side, shared, own), side.key_channels)


def _slid(
    side: Encoding, other: Encoding, moved: LocalAffine, own: _Vertices, theirs: _Vertices
) -> _Vertices:
    """With each vertex taking the match of the point nearby that suits its relief, if any do."""
    rows, their_rows = (
        np.unique(each.net[1], return_index=True)[1][each.relief.rows] for each in (side, other)
    )
    tree = search_tree(theirs.keys(False)[their_rows])

    def at(points: np.ndarray, nodes: np.ndarray) -> _Vertices:
        owners = side.owners[rows[nodes]]
        return own._replace(
            own=points, moved=moved.at(points, owners), places=side.places.at(points, owners)
        )

    def seen(slide: Slide) -> np.ndarray:
        return other.relief.heights[tree.query(at(*slide).keys(True), eps=0.5)[1]]

    slide, agreement = side.relief.slide(seen, own.has_match[rows])
    if agreement < LEAST_AGREEMENT:
        return own
    cells = side.relief.cells[side.net[1]]
    slid = at(own.own + (slide.points - own.own[rows])[cells], slide.nodes[cells])
    # The other side's places slide too, so each goes half the way.
    return own._replace(moved=slid.moved, places=(own.places + slid.places) / 2)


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
