"""The DTM of labelled tiles, and each one's raster of it."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.io.cloud import chosen_rows
from gauss_jax.segmentation.tiling.dtm import Dtm, cell_keys, key_cells, points_per_square_metre

MOST_CELLS = 100_000_000
GAP_SPACINGS = 2.5  # A gap between points is a void if it is twice this wide.

Chunks = Callable[[], Iterable[np.ndarray]]


class Raster(NamedTuple):
    """In metres."""

    heights: np.ndarray  # By x and y; NaN where there were no points.
    corner: np.ndarray
    cell: float


class Terrain:
    """Of a labelled cloud, which may be several tiles and their context."""

    def __init__(
        self,
        chunks: Chunks,
        labels: np.ndarray,
        is_noise: np.ndarray,
        cell: float,
        more_ground: list[np.ndarray],
    ) -> None:
        ground = chosen_rows(chunks(), np.isin(labels, asprs.ANY_GROUND) & ~is_noise)
        self._dtm = Dtm(itertools.chain(ground, more_ground), cell)
        keys = [np.unique(cell_keys(xyz, cell)) for xyz in chosen_rows(chunks(), ~is_noise)]
        self._occupied = key_cells(np.unique(np.concatenate(keys)))
        self._reach = round(GAP_SPACINGS * points_per_square_metre(chunks()) ** -0.5 / cell) + 1

    def heights_above(self, own: Iterable[np.ndarray], name: object) -> np.ndarray:
        if not len(self._dtm.keys):
            raise _no_ground(name)
        return np.concatenate([self._dtm.heights_above(xyz).astype("f4") for xyz in own])

    def raster(self, own: Iterable[np.ndarray], name: object) -> Raster:
        """Over the cells that these points span."""
        cell = self._dtm.cell
        bounds = [
            np.floor(f(xyz[:, :2], axis=0) / cell)
            for xyz in own
            if len(xyz)
            for f in (np.min, np.max)
        ]
        if not bounds or not len(self._dtm.keys):
            raise _no_ground(name)
        margin = 2 * self._reach
        low, high = (
            np.min(bounds, axis=0).astype(int) - margin,
            np.max(bounds, axis=0).astype(int) + margin,
        )
        if np.prod(high - low + 1.0) > MOST_CELLS:
            raise GaussJaxError(
                f"{name}: its terrain has over {MOST_CELLS:,} cells; raise --cell-size"
            )
        has_points = np.zeros(high - low + 1, bool)
        inside = self._occupied[((self._occupied >= low) & (self._occupied <= high)).all(1)]
        has_points[tuple((inside - low).T)] = True
        window = 2 * self._reach + 1
        has_points = ndimage.minimum_filter(ndimage.maximum_filter(has_points, window), window)
        has_points, low = has_points[margin:-margin, margin:-margin], low + margin
        heights = np.full(has_points.shape, np.nan)
        heights[has_points] = self._dtm.heights(cell_keys(np.argwhere(has_points) + low, 1))
        return Raster(heights, low * cell, cell)


def _no_ground(name: object) -> GaussJaxError:
    return GaussJaxError(f"{name}: has no ground, so it has no terrain")
