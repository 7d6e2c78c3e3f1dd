"""Level a region's terrain, so that a hillside looks to the network like the plain beside it."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import ndimage

PIXEL_CELLS = 16
WIDEST_OBJECT = 9  # In pixels: anything narrower is not terrain.
SMOOTHING = 2.5


def terrain_trend(
    chunks: Callable[[], Iterable[np.ndarray]], cell: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A smooth surface along the lowest points, as a function from ticks to its height there."""
    pixel = PIXEL_CELLS * cell
    bounds = np.array([[(axis.min(), axis.max()) for axis in c["ticks"].T[:2]] for c in chunks()])
    low = bounds[..., 0].min(0)
    lowest = np.full((bounds[..., 1].max(0) - low) // pixel + 1, np.inf)
    for chunk in chunks():
        ticks = chunk["ticks"]
        np.minimum.at(lowest, tuple(((ticks[:, :2] - low) // pixel).T), ticks[:, 2].astype(float))

    # A plane first: filters cannot continue a slope to the raster's edge.
    is_empty = np.isinf(lowest)
    known = np.where(is_empty, np.nan, lowest)
    steps = [step[np.isfinite(step)] for step in (np.diff(known, axis=0), np.diff(known, axis=1))]
    slope = np.array([np.median(step) if len(step) > 3 else 0 for step in steps])
    rest = lowest - np.tensordot(slope, np.indices(lowest.shape), 1)
    rest = rest[tuple(ndimage.distance_transform_edt(is_empty, None, False, True))]
    rest = ndimage.median_filter(rest, 3)  # Against noise far below the ground.
    rest = ndimage.gaussian_filter(ndimage.grey_opening(rest, WIDEST_OBJECT), SMOOTHING)

    def height(ticks: np.ndarray) -> np.ndarray:
        where = (ticks[:, :2] - low).T / pixel - 0.5
        found = slope @ where + ndimage.map_coordinates(rest, where, order=1, mode="nearest")
        return np.rint(found).astype(np.int64)

    return height
