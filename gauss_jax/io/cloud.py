"""A chunk of a point cloud, as every reader gives it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gauss_jax.io import tables

UNLABELLED = -1


class Points(NamedTuple):
    xyz: np.ndarray  # (n, 3) float64, in metres
    labels: np.ndarray | None = None  # Class codes, or UNLABELLED.
    rgb: np.ndarray | None = None  # (n, 3), 0 to 255
    returns: np.ndarray | None = None  # (n, 2): return number, number of returns
    is_noise: np.ndarray | None = None


def colour_bytes(rgb: np.ndarray) -> np.ndarray:
    """Colours from 0 to 255. Files hold them so, or in 16 bits, or from 0 to 1."""
    brightest = rgb.max(initial=0)
    if brightest > 255:
        return rgb // 257
    return rgb * 255 if brightest <= 1 and (rgb % 1).any() else rgb


def in_chunks(points: Points) -> Iterator[Points]:
    for start in range(0, len(points.xyz), tables.CHUNK_ROWS):
        rows = slice(start, start + tables.CHUNK_ROWS)
        yield Points._make(None if field is None else field[rows] for field in points)
