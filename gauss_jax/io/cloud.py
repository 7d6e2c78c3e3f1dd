"""A chunk of a point cloud, as every reader gives it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError

UNLABELLED = -1
CHUNK_ROWS = 1_000_000
MOST_POINTS = 2_000_000_000
COLOUR_NAMES = ("red", "green", "blue"), "rgb", ("diffuse_red", "diffuse_green", "diffuse_blue")


class Units(NamedTuple):
    metres: np.ndarray  # In a unit of x, y and z; negative for a depth.
    origin: str  # Which they are and how that is known, for summaries.


ASSUMED_METRES = Units(np.ones(3), "metres, assumed because it states none")


def given_units(name: str) -> Units:
    return Units(np.full(3, METRES_PER_UNIT[name]), f"{name}, as given")


def check_point_count(count: int, name: object) -> None:
    if count > MOST_POINTS:
        raise GaussJaxError(f"{name}: has over {MOST_POINTS:,} points; cut it into tiles")


class Points(NamedTuple):
    xyz: np.ndarray  # (n, 3) float64, in metres
    labels: np.ndarray | None = None  # Class codes, or UNLABELLED.
    rgb: np.ndarray | None = None  # (n, 3), 0 to 255
    returns: np.ndarray | None = None  # (n, 2): return number, number of returns
    is_noise: np.ndarray | None = None
    intensity: np.ndarray | None = None  # On any scale.

    def only(self, rows: np.ndarray | slice) -> Points:
        return Points._make(None if field is None else field[rows] for field in self)


def are_colours(columns: np.ndarray) -> bool:
    """Three further columns that can be negative are normals."""
    return columns.shape[1:] == (3,) and bool((columns >= 0).all())


def colour_bytes(rgb: np.ndarray) -> np.ndarray:
    """Colours from 0 to 255. Files hold them so, or in 16 bits, or from 0 to 1."""
    brightest = rgb.max(initial=0)
    if brightest > 255:
        return rgb // 257
    return rgb * 255 if brightest <= 1 and (rgb % 1).any() else rgb


def in_chunks(points: Points) -> Iterator[Points]:
    for start in range(0, len(points.xyz), CHUNK_ROWS):
        yield points.only(slice(start, start + CHUNK_ROWS))


def chosen_rows(chunks: Iterable[np.ndarray], mask: np.ndarray) -> Iterator[np.ndarray]:
    """`mask` runs over the rows of all the chunks."""
    start = 0
    for chunk in chunks:
        yield chunk[mask[start : (start := start + len(chunk))]]
