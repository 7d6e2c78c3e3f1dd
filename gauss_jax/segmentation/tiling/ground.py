"""The terrain of labelled ground: its mean height in each cell, triangulated across gaps."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
from scipy.spatial import QhullError
lazy from scipy.interpolate import LinearNDInterpolator

from gauss_jax.geometry.points import search_tree

HALF = 1 << 30  # Cell numbers may be negative.


def cell_keys(xy: np.ndarray, cell: float) -> np.ndarray:
    """Cells lie at multiples of their size, so that those of adjoining tiles agree."""
    x, y = (np.floor(xy[:, axis] / cell).astype(np.int64) + HALF for axis in (0, 1))
    return x << 31 | y


def key_cells(keys: np.ndarray) -> np.ndarray:
    return np.stack([keys >> 31, keys & 2 * HALF - 1], axis=1) - HALF


class Ground:
    """From chunks of ground points, in metres."""

    def __init__(self, chunks: Iterable[np.ndarray], cell: float) -> None:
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
            triangles = LinearNDInterpolator(corners, values)
        except QhullError:  # The ground is a line or a point.
            triangles = None

        def span(gaps: np.ndarray) -> np.ndarray:
            heights = triangles(gaps - origin) if triangles else np.full(len(gaps), np.nan)
            heights[np.isnan(heights)] = values[tree.query(gaps[np.isnan(heights)] - origin)[1]]
            return heights

        return span
