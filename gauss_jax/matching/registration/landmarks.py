"""Landmarks that users give, checked against their shapes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import rms_radius, search_tree
from gauss_jax.geometry.shape import Shape, checked_points, finite_part
from gauss_jax.matching.result import LOW_CONFIDENCE

FARTHEST_FROM_MATCH = 0.15  # At standard size, which is about metres for an adult.
FARTHEST_LANDMARK = 0.4  # In RMS radii: 20 cm on a body, which leaves room for joint centres.


class Pairs(NamedTuple):
    vertices: np.ndarray  # Of the template, and
    positions: np.ndarray  # where they lie in the scan's frame.
    names: np.ndarray

    def only(self, rows: np.ndarray) -> Pairs:
        return Pairs._make(field[rows] for field in self)


def checked_pairs(landmarks: Mapping[int, Any], template: Shape, scan: Shape) -> Pairs:
    vertices, count = np.array([*landmarks]), len(template.vertices)
    if vertices.dtype.kind not in "iu" or vertices.min() < 0 or vertices.max() >= count:
        raise GaussJaxError(
            f"landmarks: its keys must be vertices of the template, 0 to {count - 1}"
        )
    positions = checked_points([*landmarks.values()], "landmarks")
    nearest_to_landmarks(positions, finite_part(scan)[0].vertices, "landmarks", "the scan")
    return Pairs(vertices, positions, np.array([f"vertex {v}" for v in vertices], object))


def nearest_to_landmarks(
    landmarks: np.ndarray,
    points: np.ndarray,
    source: object,
    name: str,
    numbers: np.ndarray | None = None,
) -> np.ndarray:
    """`numbers` are their rows in `source`, if it has others too."""
    gaps, rows = search_tree(points).query(landmarks)
    if gaps.max(initial=0) > FARTHEST_LANDMARK * rms_radius(points):
        row = gaps.argmax() if numbers is None else numbers[gaps.argmax()]
        raise GaussJaxError(
            f"{source}: landmark {row + 1} is far from {name}; use its frame and units"
        )
    return rows


def contradicting(gaps: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """The landmarks that lie far from a confident match. Where most do, it is the match that errs.

    `gaps` are at standard size.
    """
    is_far = (gaps > FARTHEST_FROM_MATCH) & (confidence > LOW_CONFIDENCE)
    return is_far & (2 * is_far.sum() <= len(gaps))
