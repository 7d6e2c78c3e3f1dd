"""Grid subsampling of one region, and the features of each grid point."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gauss_jax.segmentation.tiling.covariance import FEATURES_PER_SCALE, covariance_features
from gauss_jax.segmentation.tiling.regions import Region
from gauss_jax.segmentation.tiling.settings import FIXED_PER_METRE, Tiling

AXIS_BITS = 15  # Cells along x and y of a region.
HEIGHT_BITS = 63 - 2 * AXIS_BITS
AXIS_PAIRS = [*itertools.combinations_with_replacement(range(3), 2)]
RASTER_CELLS = 2  # Grid cells to a pixel of the height raster.
GROUND_WINDOWS = (1, 3, 9, 25, 75)  # In pixels.


class Grid(NamedTuple):
    """The occupied cells of a region. Heights are in fixed-point units from the corner."""

    corner: np.ndarray  # In fixed-point units.
    cell: int  # In fixed-point units.
    keys: np.ndarray  # Sorted, by x, then y, then z.
    points: np.ndarray  # (cells, 3) float32 centroids, in metres from the corner
    heights: np.ndarray  # (cells, 3): of the lowest point, the centroid and the highest point
    counts: np.ndarray
    attributes: np.ndarray  # (cells, attributes) float32 means, from 0 to 1
    is_core: np.ndarray
    covariance: np.ndarray  # (cells, features) for `data.covariance_scales`

    def cells_of(self, records: np.ndarray) -> np.ndarray:
        return _positions(self.keys, _keys(records, self.corner, self.cell))

    def offsets(self, records: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """From each raw point's centroid to the point, in metres."""
        positions = (records["fixed"] - self.corner) / FIXED_PER_METRE
        return (positions - self.points.take(cells, axis=0)).astype(np.float32)

    def pixels(self, cells_per_pixel: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's x and y in a coarser raster."""
        xy = (self.keys + (1 << HEIGHT_BITS - 1)) >> HEIGHT_BITS  # z may be negative.
        return (xy >> AXIS_BITS) // cells_per_pixel, (xy & (1 << AXIS_BITS) - 1) // cells_per_pixel

    def only(self, kept: np.ndarray) -> Grid:
        return Grid(self.corner, self.cell, *(field[kept] for field in self[2:]))


def _keys(records: np.ndarray, corner: np.ndarray, cell: int) -> np.ndarray:
    x, y, z = ((records["fixed"][:, axis] - corner[axis]) // cell for axis in range(3))
    return (((x << AXIS_BITS) + y) << HEIGHT_BITS) + z


def _positions(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Looked up in rising order, which stays in the cache however the file orders its points."""
    order, found = np.argsort(keys), np.empty(len(keys), np.intp)
    found[order] = np.searchsorted(known, keys[order])
    return found


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=keys[0] - 1) > 0]


def _corner(region: Region, tiling: Tiling) -> np.ndarray:
    pixel, lows, heights = tiling.cell * RASTER_CELLS, [], []
    for chunk in region.chunks():
        lows.append([axis.min() for axis in chunk["fixed"].T])
        heights += [chunk["fixed"][:, 2].copy()] if tiling.has_pillars else []
    corner = np.min(lows, axis=0) // pixel * pixel
    if heights:  # From the lowest point, one stray would move every cell's floor.
        every = np.concatenate(heights)
        every.partition(len(every) // 2)
        corner[2] = every[len(every) // 2] - tiling.cell // 2
    return corner


def subsample(region: Region, tiling: Tiling) -> Grid:
    """Streams the records three times, and never holds them all."""
    cell, corner, chunks = tiling.cell, _corner(region, tiling), region.chunks
    keys = np.zeros(0, np.int64)
    for chunk in chunks():
        keys = _distinct(np.concatenate([keys, _keys(chunk, corner, cell)]))

    sums, is_core = np.zeros((4 + len(tiling.attributes), len(keys))), np.zeros(len(keys), bool)
    moments = {axes: np.zeros(len(keys)) for axes in AXIS_PAIRS if tiling.covariance_scales}
    lowest, highest = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    for chunk in chunks():
        cells = _positions(keys, _keys(chunk, corner, cell))
        fixed = (chunk["fixed"] - corner).T.astype(np.float64, order="C")  # Their sums are exact.
        for total, weights in zip(sums, [None, *fixed, *chunk["attributes"].T], strict=True):
            total += np.bincount(cells, weights, len(keys))
        for (first, second), total in moments.items():
            total += np.bincount(cells, fixed[first] * fixed[second], len(keys))
        np.minimum.at(lowest, cells, fixed[2])
        np.maximum.at(highest, cells, fixed[2])
        is_core[cells[chunk["is_core"]]] = True
    sums[1:] /= sums[0]
    covariance = np.zeros((len(keys), 0))
    if scales := tiling.covariance_scales:
        square = np.column_stack([moments[min(a, b), max(a, b)] for a, b in np.ndindex(3, 3)])
        covariance = covariance_features(sums[1:4].T / cell, sums[0], square / cell**2, scales)
    return Grid(
        corner=corner,
        cell=cell,
        keys=keys,
        points=(sums[1:4].T / FIXED_PER_METRE).astype(np.float32, order="C"),
        heights=np.stack([lowest, sums[3], highest]).T,
        counts=sums[0].astype(np.int64),
        attributes=(sums[4:].T / 255).astype(np.float32),
        is_core=is_core,
        covariance=covariance.astype(np.float32),
    )


def feature_count(tiling: Tiling) -> int:
    count = len(tiling.attributes) + (len(GROUND_WINDOWS) + 3) * tiling.heights
    return count + FEATURES_PER_SCALE * len(tiling.covariance_scales)


def cell_features(grid: Grid, tiling: Tiling) -> np.ndarray:
    """(cells, features) in float32; the attributes come first."""
    features = list(grid.attributes.T)
    if tiling.heights:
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
