"""The DTM of labelled tiles, and each one's raster of it."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.io.cloud import chosen_rows
from gauss_jax.segmentation.tiling.dtm import (
    Dtm,
    cell_keys,
    key_cells,
    occupied_keys,
    points_per_square_metre,
)

MOST_CELLS = 100_000_000
GAP_SPACINGS = 2.5  # A gap between points is a void if it is twice this wide.
MOST_WET = 0.2  # A void with water along more of its rim than this share is water too.
VOID_REACH = 30.0  # Metres around a tile in which a void is followed.

Chunks = Callable[[], Iterable[np.ndarray]]


class Raster(NamedTuple):
    """In metres."""

    heights: np.ndarray  # By x and y; NaN beyond the survey, and on water without returns.
    corner: np.ndarray
    cell: float


class Terrain:
    """Of a labelled cloud: one tile or several, and their context. `codes` make the ground."""

    def __init__(
        self,
        chunks: Chunks,
        labels: np.ndarray,
        codes: tuple[int, ...],
        is_noise: np.ndarray,
        cell: float,
        more_ground: list[np.ndarray],
    ) -> None:
        ground = chosen_rows(chunks(), np.isin(labels, codes) & ~is_noise)
        self._dtm = Dtm(itertools.chain(ground, more_ground), cell)
        self._occupied, self._wet = (
            key_cells(occupied_keys(chosen_rows(chunks(), mask), cell))
            for mask in (~is_noise, labels == asprs.WATER)
        )
        self._reach = round(GAP_SPACINGS * points_per_square_metre(chunks()) ** -0.5 / cell) + 1

    def heights_above(self, own: Iterable[np.ndarray], name: object) -> np.ndarray:
        if not len(self._dtm.keys):
            raise _no_ground(name)
        return np.concatenate([self._dtm.heights_above(xyz).astype("f4") for xyz in own])

    def raster(self, own: Iterable[np.ndarray], name: object) -> Raster:
        """Over the cells that these points span."""
        cell = self._dtm.cell
        bounds = [f(xyz[:, :2], axis=0) for xyz in own if len(xyz) for f in (np.min, np.max)]
        if not bounds or not len(self._dtm.keys):
            raise _no_ground(name)
        # A point on the tile's very edge opens no further cell, which the next tile would share.
        edges = np.round(np.array([np.min(bounds, axis=0), np.max(bounds, axis=0)]) / cell, 5)
        low = np.floor(edges[0]).astype(int)
        shape = np.maximum(np.ceil(edges[1]).astype(int) - low, 1)
        if np.prod(shape * 1.0) > MOST_CELLS:
            raise GaussJaxError(
                f"{name}: its terrain has over {MOST_CELLS:,} cells; raise --cell-size"
            )
        margin = 2 * self._reach + min(round(VOID_REACH / cell), 1000)
        has_points = self._covered(low - margin, shape + 2 * margin)[margin:-margin, margin:-margin]
        heights = np.full(has_points.shape, np.nan)
        heights[has_points] = self._dtm.heights(cell_keys(np.argwhere(has_points) + low, 1))
        return Raster(heights, low * cell, cell)

    def _covered(self, low: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """The cells with points, the gaps between them, and the voids that land encloses."""

        def marked(cells: np.ndarray) -> np.ndarray:
            mask = np.zeros(shape, bool)
            mask[tuple((cells[((cells >= low) & (cells < low + shape)).all(1)] - low).T)] = True
            return ndimage.maximum_filter(mask, window)

        window = 2 * self._reach + 1
        has_points = ndimage.minimum_filter(marked(self._occupied), window)
        voids, count = ndimage.label(ndimage.binary_fill_holes(has_points) & ~has_points)
        is_rim = ndimage.maximum_filter(has_points, 3) & (voids > 0)
        rims, is_wet = voids[is_rim], marked(self._wet)[is_rim]
        is_dry = np.bincount(rims, is_wet, count + 1) < MOST_WET * np.bincount(
            rims, None, count + 1
        )
        return has_points | is_dry[voids]


def _no_ground(name: object) -> GaussJaxError:
    return GaussJaxError(f"{name}: has no ground, so it has no terrain")
