"""The slope that is taken out of a cloud before a network of one scale reads it."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import ndimage

PIXEL_CELLS = 16
WIDEST_OBJECT = 9  # In pixels: anything narrower is not terrain.
SMOOTHING = 2.5

HeightField = Callable[[np.ndarray], np.ndarray]  # From positions to heights.


def filled(raster: np.ndarray, is_empty: np.ndarray) -> np.ndarray:
    """Each empty pixel gets the value of the nearest other."""
    return raster[tuple(ndimage.distance_transform_edt(is_empty, None, False, True))]


def sampled(raster: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(raster, pixels, order=1, mode="nearest")


def terrain_trend(chunks: Callable[[], Iterable[np.ndarray]], cell: int) -> HeightField:
    """A smooth surface along the lowest points, in fixed-point units. With it subtracted, a
    hillside looks to the network like the plain beside it."""
    pixel = PIXEL_CELLS * cell
    bounds = np.array([[(axis.min(), axis.max()) for axis in c["fixed"].T[:2]] for c in chunks()])
    low = bounds[..., 0].min(0)
    lowest = np.full((bounds[..., 1].max(0) - low) // pixel + 1, np.inf)
    for chunk in chunks():
        fixed = chunk["fixed"]
        np.minimum.at(lowest, tuple(((fixed[:, :2] - low) // pixel).T), fixed[:, 2].astype(float))

    # A plane first: filters cannot continue a slope to the raster's edge.
    is_empty = np.isinf(lowest)
    known = np.where(is_empty, np.nan, lowest)
    steps = [step[np.isfinite(step)] for step in (np.diff(known, axis=0), np.diff(known, axis=1))]
    slope = np.array([np.median(step) if len(step) > 3 else 0 for step in steps])
    rest = lowest - np.tensordot(slope, np.indices(lowest.shape), 1)
    rest = ndimage.median_filter(filled(rest, is_empty), 3)  # Against noise far below the ground.
    rest = ndimage.gaussian_filter(ndimage.grey_opening(rest, WIDEST_OBJECT), SMOOTHING)

    def height(fixed: np.ndarray) -> np.ndarray:
        where = (fixed[:, :2] - low).T / pixel - 0.5
        found = slope @ where + sampled(rest, where)
        return np.rint(found).astype(np.int64)

    return height
