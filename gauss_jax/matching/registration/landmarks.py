"""Landmarks that users give, checked against their shapes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import rms_radius, search_tree
from gauss_jax.geometry.shape import Shape, checked_points

FARTHEST_LANDMARK = 0.4  # In RMS radii: 20 cm on a body, which leaves room for joint centres.


class Pairs(NamedTuple):
    vertices: np.ndarray  # Of the template, and
    positions: np.ndarray  # where they lie in the scan's frame.


def checked_pairs(landmarks: Mapping[int, Any], template: Shape, scan: Shape) -> Pairs:
    vertices, count = np.array([*landmarks]), len(template.vertices)
    if vertices.dtype.kind not in "iu" or vertices.min() < 0 or vertices.max() >= count:
        raise GaussJaxError(
            f"landmarks: its keys must be vertices of the template, 0 to {count - 1}"
        )
    positions = checked_points([*landmarks.values()], "landmarks")
    nearest_to_landmarks(positions, scan.vertices, "landmarks", "the scan")
    return Pairs(vertices, positions)


def nearest_to_landmarks(
    landmarks: np.ndarray, points: np.ndarray, source: object, name: str
) -> np.ndarray:
    gaps, rows = search_tree(points).query(landmarks)
    if gaps.max() > FARTHEST_LANDMARK * rms_radius(points):
        raise GaussJaxError(
            f"{source}: landmark {gaps.argmax() + 1} is far from {name}; use its frame and units"
        )
    return rows
