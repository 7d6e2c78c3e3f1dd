"""Grid subsampling of one region, and the features of each grid point."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy import ndimage

from gauss_jax.segmentation.tiling.covariance import FEATURES_PER_SCALE, covariance_features
from gauss_jax.segmentation.tiling.regions import TICKS_PER_METRE, cell_ticks

AXIS_BITS = 15  # Cells along x and y of a region.
HEIGHT_BITS = 63 - 2 * AXIS_BITS
RASTER_CELLS = 2  # Grid cells to a pixel of the height raster.
GROUND_WINDOWS = (1, 3, 9, 25, 75)  # In pixels.


class Grid(NamedTuple):
    """The occupied cells of a region. Heights are in ticks from the corner."""

    corner: np.ndarray  # In ticks.
    cell: int  # In ticks.
    keys: np.ndarray  # Sorted, by x, then y, then z.
    points: np.ndarray  # (cells, 3) float32 centroids, in metres from the corner
    heights: np.ndarray  # (cells, 3): of the lowest point, the centroid and the highest point
    counts: np.ndarray
    attributes: np.ndarray  # (cells, 3) float32 means, from 0 to 1
    is_core: np.ndarray
    covariance: np.ndarray  # (cells, features) for `data.covariance_scales`

    def cells_of(self, records: np.ndarray) -> np.ndarray:
        return _positions(self.keys, _keys(records, self.corner, self.cell))

    def offsets(self, records: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """From each raw point's centroid to the point, in metres."""
        positions = (records["ticks"] - self.corner) / TICKS_PER_METRE
        return (positions - self.points.take(cells, axis=0)).astype(np.float32)

    def pixels(self, cells_per_pixel: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's x and y in a coarser raster."""
        xy = (self.keys + (1 << HEIGHT_BITS - 1)) >> HEIGHT_BITS  # z may be negative.
        return (xy >> AXIS_BITS) // cells_per_pixel, (xy & (1 << AXIS_BITS) - 1) // cells_per_pixel

    def only(self, kept: np.ndarray) -> Grid:
        return Grid(self.corner, self.cell, *(field[kept] for field in self[2:]))


def _keys(records: np.ndarray, corner: np.ndarray, cell: int) -> np.ndarray:
    x, y, z = ((records["ticks"][:, axis] - corner[axis]) // cell for axis in range(3))
    return (((x << AXIS_BITS) + y) << HEIGHT_BITS) + z


def _positions(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Looked up in rising order, which stays in the cache however the file orders its points."""
    order, found = np.argsort(keys), np.empty(len(keys), np.intp)
    found[order] = np.searchsorted(known, keys[order])
    return found


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=keys[0] - 1) > 0]


def _corner(chunks: Callable[[], Iterable[np.ndarray]], data: ConfigDict) -> np.ndarray:
    pixel, lows, heights = cell_ticks(data) * RASTER_CELLS, [], []
    for chunk in chunks():
        lows.append([axis.min() for axis in chunk["ticks"].T])
        heights += [chunk["ticks"][:, 2].copy()] if data.terrain_points else []
    corner = np.min(lows, axis=0) // pixel * pixel
    if heights:  # From the lowest point, one stray would move every cell's floor.
        every = np.concatenate(heights)
        every.partition(len(every) // 2)
        corner[2] = every[len(every) // 2] - cell_ticks(data) // 2
    return corner


def subsample(chunks: Callable[[], Iterable[np.ndarray]], data: ConfigDict) -> Grid:
    """Streams the records three times, and never holds them all."""
    cell, corner = cell_ticks(data), _corner(chunks, data)
    keys = np.zeros(0, np.int64)
    for chunk in chunks():
        keys = _distinct(np.concatenate([keys, _keys(chunk, corner, cell)]))

    sums, is_core = np.zeros((7, len(keys))), np.zeros(len(keys), bool)
    moments = np.zeros((9 * bool(data.covariance_scales), len(keys)))
    lowest, highest = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    for chunk in chunks():
        cells = _positions(keys, _keys(chunk, corner, cell))
        ticks = (chunk["ticks"] - corner).T.astype(np.float64, order="C")  # Their sums are exact.
        for total, weights in zip(sums, [None, *ticks, *chunk["attributes"].T], strict=True):
            total += np.bincount(cells, weights, len(keys))
        for total, (first, second) in zip(moments, itertools.product(ticks, ticks), strict=False):
            total += np.bincount(cells, first * second, len(keys))
        np.minimum.at(lowest, cells, ticks[2])
        np.maximum.at(highest, cells, ticks[2])
        is_core[cells[chunk["is_core"]]] = True
    sums[1:] /= sums[0]
    covariance = np.zeros((len(keys), 0))
    if scales := data.covariance_scales:
        covariance = covariance_features(sums[1:4].T / cell, sums[0], moments.T / cell**2, scales)
    return Grid(
        corner=corner,
        cell=cell,
        keys=keys,
        points=(sums[1:4].T / TICKS_PER_METRE).astype(np.float32, order="C"),
        heights=np.stack([lowest, sums[3], highest]).T,
        counts=sums[0].astype(np.int64),
        attributes=(sums[4:].T / 255).astype(np.float32),
        is_core=is_core,
        covariance=covariance.astype(np.float32),
    )


def feature_count(data: ConfigDict) -> int:
    count = 3 * (data.attributes != "none") + (len(GROUND_WINDOWS) + 3) * data.heights
    return count + FEATURES_PER_SCALE * len(data.covariance_scales)


def cell_features(grid: Grid, data: ConfigDict) -> np.ndarray:
    """(cells, features) in float32; the attributes come first."""
    features = list(grid.attributes.T) if data.attributes != "none" else []
    if data.heights:
        (lowest, z, highest), quarter = grid.heights.T, grid.cell / 4
        features += [(z - lowest) / quarter, (highest - z) / quarter, np.log(grid.counts) / 2]
        for ground in _ground_levels(grid.pixels(RASTER_CELLS), lowest):
            features.append(np.log1p((z - ground) / quarter) / 2)
    features += list(grid.covariance.T)
    return np.array(features, np.float32).reshape(-1, len(grid.keys)).T.copy()


def _ground_levels(
    pixels: tuple[np.ndarray, np.ndarray], lowest: np.ndarray
) -> Iterable[np.ndarray]:
    """Morphological openings of the lowest points: they remove objects narrower than the window,
    and unlike a plain minimum they leave a slope where it is."""
    raster = np.full([axis.max() + 1 for axis in pixels], np.inf)
    np.minimum.at(raster, pixels, lowest)
    for window in GROUND_WINDOWS:
        eroded = ndimage.minimum_filter(raster, window, mode="nearest")
        eroded[np.isinf(eroded)] = -np.inf
        yield ndimage.maximum_filter(eroded, window, mode="nearest")[pixels]


def shuffle_keys(keys: np.ndarray, seed: int) -> np.ndarray:
    """A random number for each cell that stays the same when other cells come or go."""
    mixed = keys.astype(np.uint64) + np.uint64(seed)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # The multipliers of SplitMix64.
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(factor)
    return mixed ^ mixed >> np.uint64(31)
