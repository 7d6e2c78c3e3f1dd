"""The digital terrain model (DTM): the ground's mean height in each cell, and a TIN across gaps.

Terrain rasters, heights above the ground, vegetation classes and the terrain error all use it.
"""

import functools
from collections.abc import Callable, Iterable

import numpy as np
from scipy.spatial import Delaunay, QhullError
lazy from scipy.interpolate import LinearNDInterpolator

from gauss_jax.geometry.points import search_tree

HALF = 1 << 30  # Cell numbers may be negative.
SAME_GROUND = 0.25  # Metres. Files of one date agree this well.
CELL = 1.0  # Metres, unless a raster is asked for at another size.


def cell_keys(xy: np.ndarray, cell: float) -> np.ndarray:
    """Cells lie at multiples of their size, so that those of adjoining tiles agree."""
    x, y = (np.floor(xy[:, axis] / cell).astype(np.int64) + HALF for axis in (0, 1))
    return x << 31 | y


def occupied_keys(chunks: Iterable[np.ndarray], cell: float) -> np.ndarray:
    keys = [np.unique(cell_keys(xyz, cell)) for xyz in chunks]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *keys]))


def key_cells(keys: np.ndarray) -> np.ndarray:
    return np.stack([keys >> 31, keys & 2 * HALF - 1], axis=1) - HALF


class _Triangulation(Delaunay):
    @functools.cached_property
    def transform(self) -> np.ndarray:
        """To barycentric coordinates. SciPy's own calls LAPACK for each triangle, and waking its
        threads that often takes several times as long as triangulating."""
        first, second, origin = self.points[self.simplices].swapaxes(0, 1)
        (a, c), (b, d) = (first - origin).T, (second - origin).T
        determinant = a * d - b * c
        inverse = np.array([d, -b, -c, a]) / np.where(determinant == 0, np.nan, determinant)
        return np.ascontiguousarray(np.column_stack([inverse.T, origin])).reshape(-1, 3, 2)


class Dtm:
    """From chunks of ground points, in metres."""

    def __init__(self, chunks: Iterable[np.ndarray], cell: float = CELL) -> None:
        self.cell, self.keys = cell, np.zeros(0, np.int64)
        sums: np.ndarray = np.zeros(0)
        counts: np.ndarray = np.zeros(0)
        for xyz in chunks:
            self.keys, rows = np.unique(
                np.append(self.keys, cell_keys(xyz, cell)), return_inverse=True
            )
            sums = np.bincount(rows, np.append(sums, xyz[:, 2]))
            counts = np.bincount(rows, np.append(counts, np.ones(len(xyz))))
        self._means = sums / counts

    def heights(self, keys: np.ndarray) -> np.ndarray:
        """Of these cells; beyond the triangles, that of the nearest ground. There must be some."""
        rows, is_known = self._find(keys)
        heights = self._means[rows]
        if not is_known.all():
            heights[~is_known] = self._span(key_cells(keys[~is_known]))
        return heights

    def heights_above(self, xyz: np.ndarray) -> np.ndarray:
        """Of points, above the bilinear surface through the cells' centres."""
        where = xyz[:, :2] / self.cell - 0.5
        (x, y), (keys, rows) = (where % 1).T, np.unique(cell_keys(where, 1), return_inverse=True)
        corners, back = np.unique(keys + np.c_[[0, 1, 2 * HALF, 2 * HALF + 1]], return_inverse=True)
        a, b, c, d = self.heights(corners)[back].take(rows, axis=1)
        return xyz[:, 2] - (a + (b - a) * y) * (1 - x) - (c + (d - c) * y) * x

    @property
    def centres(self) -> np.ndarray:
        """Of the cells that have ground."""
        return (key_cells(self.keys) + 0.5) * self.cell

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return rows, self.keys[rows] == keys

    @functools.cached_property
    def _span(self) -> Callable[[np.ndarray], np.ndarray]:
        # Only cells on the rim of a gap can be corners of the triangles that span it.
        is_inner = np.all(
            [self._find(self.keys + step)[1] for step in (1, -1, 2 * HALF, -2 * HALF)], 0
        )
        cells, values = key_cells(self.keys[~is_inner]), self._means[~is_inner]
        origin = cells.min(0)
        # Cells lie on circles, where the triangles would depend on what else the tile holds.
        corners = cells - origin + np.sin(cells @ [[12.9898, 39.346], [78.233, 11.135]]) / 1000
        tree = search_tree(corners)
        try:
            triangles = LinearNDInterpolator(_Triangulation(corners), values)
        except QhullError:  # The ground is a line or a point.
            triangles = None

        def span(gaps: np.ndarray) -> np.ndarray:
            heights = triangles(gaps - origin) if triangles else np.full(len(gaps), np.nan)
            heights[np.isnan(heights)] = values[tree.query(gaps[np.isnan(heights)] - origin)[1]]
            return heights

        return span


def points_per_square_metre(chunks: Iterable[np.ndarray]) -> float:
    """Of chunks of positions in metres, over the 4 m squares that hold any."""
    count, squares = 0, set()
    for xy in chunks:
        count += len(xy)
        squares |= {*np.unique(cell_keys(xy, 4))}
    return count / (16 * len(squares))
