"""Grid subsampling of one region, and the features of each grid point."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy import ndimage

from gauss_jax.segmentation.data.regions import TICKS_PER_METRE, cell_ticks

AXIS_BITS = 15  # Cells along x and y of a region; z takes the rest of 63 bits.
RASTER_CELLS = 2  # Grid cells to a pixel of the height raster.
GROUND_WINDOWS = (1, 3, 9, 25, 75)  # In pixels.


class Grid(NamedTuple):
    corner: np.ndarray  # In ticks.
    cell: int  # In ticks.
    keys: np.ndarray  # Of the occupied cells, sorted.
    points: np.ndarray  # (cells, 3) float32 centroids, in metres from the corner
    features: np.ndarray  # (cells, features) float32; the attributes come first
    is_core: np.ndarray

    def cells_of(self, records: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.keys, _keys(records, self.corner, self.cell))

    def offsets(self, records: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """From each raw point's centroid to the point, in metres."""
        return ((records["ticks"] - self.corner) / TICKS_PER_METRE - self.points[cells]).astype(
            np.float32
        )


def feature_count(data: ConfigDict) -> int:
    return 3 * (data.attributes != "none") + (len(GROUND_WINDOWS) + 3) * data.heights


def _keys(records: np.ndarray, corner: np.ndarray, cell: int) -> np.ndarray:
    x, y, z = ((records["ticks"][:, axis] - corner[axis]) // cell for axis in range(3))
    return (((x << AXIS_BITS) + y) << 63 - 2 * AXIS_BITS) + z


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def subsample(chunks: Callable[[], Iterable[np.ndarray]], data: ConfigDict) -> Grid:
    """Streams the records three times; memory grows with the cells, not the points."""
    cell = cell_ticks(data)
    lows = [[axis.min() for axis in chunk["ticks"].T] for chunk in chunks()]
    corner = np.min(lows, axis=0) // (cell * RASTER_CELLS) * (cell * RASTER_CELLS)
    keys = np.zeros(0, np.int64)
    for chunk in chunks():
        keys = _distinct(np.concatenate([keys, _keys(chunk, corner, cell)]))

    sums, is_core = np.zeros((7, len(keys))), np.zeros(len(keys), bool)
    lowest, highest = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    for chunk in chunks():
        cells = np.searchsorted(keys, _keys(chunk, corner, cell))
        ticks = (chunk["ticks"] - corner).T.astype(np.float64, order="C")  # Their sums are exact.
        for total, weights in zip(sums, [None, *ticks, *chunk["attributes"].T], strict=True):
            total += np.bincount(cells, weights, len(keys))
        np.minimum.at(lowest, cells, ticks[2])
        np.maximum.at(highest, cells, ticks[2])
        is_core[cells[chunk["is_core"]]] = True
    sums[1:] /= sums[0]
    features = list(sums[4:] / 255) if data.attributes != "none" else []
    if data.heights:
        z, pixels = sums[3], (sums[1:3] // (cell * RASTER_CELLS)).astype(int)
        features += [4 * (z - lowest) / cell, 4 * (highest - z) / cell, np.log(sums[0]) / 2]
        features += [
            np.log1p(4 * (z - ground) / cell) / 2 for ground in _ground_levels(pixels, lowest)
        ]
    table = np.array(features, np.float32).reshape(-1, len(keys)).T.copy()
    points = (sums[1:4].T / TICKS_PER_METRE).astype(np.float32, order="C")
    return Grid(corner, cell, keys, points, table, is_core)


def _ground_levels(pixels: np.ndarray, lowest: np.ndarray) -> Iterable[np.ndarray]:
    """Morphological openings of the lowest points: they remove objects narrower than the window,
    and unlike a plain minimum they leave a slope where it is."""
    raster = np.full(pixels.max(1) + 1, np.inf)
    np.minimum.at(raster, tuple(pixels), lowest)
    for window in GROUND_WINDOWS:
        eroded = ndimage.minimum_filter(raster, window, mode="nearest")
        eroded[np.isinf(eroded)] = -np.inf
        yield ndimage.maximum_filter(eroded, window, mode="nearest")[tuple(pixels)]
