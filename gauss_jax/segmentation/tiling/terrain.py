"""Surfaces of the ground."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import ndimage

PIXEL_CELLS = 16
WIDEST_OBJECT = 9  # In pixels: anything narrower is not terrain.
SMOOTHING = 2.5

Surface = Callable[[np.ndarray], np.ndarray]  # From positions to heights.


def filled(raster: np.ndarray, is_empty: np.ndarray) -> np.ndarray:
    """Each empty pixel gets the value of the nearest other."""
    return raster[tuple(ndimage.distance_transform_edt(is_empty, None, False, True))]


def _sampled(raster: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(raster, pixels, order=1, mode="nearest")


def surface_through(
    chunks: Iterable[np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
    pixel: float,
    smoothing: float = 0,
) -> Surface | None:
    """The mean height of the points in each pixel, carried on across gaps. None without points."""
    totals, counts = np.zeros((2, *((high - low) // pixel).astype(int) + 1))
    for points in chunks:
        cells = tuple(((points[:, :2] - low) // pixel).astype(int).T)
        np.add.at(totals, cells, points[:, 2].astype(float))
        np.add.at(counts, cells, 1.0)
    if not counts.any():
        return None
    raster = ndimage.gaussian_filter(filled(totals / counts.clip(1), counts == 0), smoothing)
    return lambda xy: _sampled(raster, (xy - low).T / pixel - 0.5)


def terrain_trend(chunks: Callable[[], Iterable[np.ndarray]], cell: int) -> Surface:
    """A smooth surface along the lowest points, in ticks. With it subtracted, a hillside looks
    to the network like the plain beside it."""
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
    rest = ndimage.median_filter(filled(rest, is_empty), 3)  # Against noise far below the ground.
    rest = ndimage.gaussian_filter(ndimage.grey_opening(rest, WIDEST_OBJECT), SMOOTHING)

    def height(ticks: np.ndarray) -> np.ndarray:
        where = (ticks[:, :2] - low).T / pixel - 0.5
        found = slope @ where + _sampled(rest, where)
        return np.rint(found).astype(np.int64)

    return height


def points_per_square_metre(chunks: Iterable[np.ndarray]) -> float:
    """Of chunks of positions in metres, over the 4 m squares that hold any."""
    count, squares = 0, set()
    for xy in chunks:
        count += len(xy)
        squares |= {*np.unique((xy[:, :2] // 4).astype(np.int64) @ [1 << 31, 1])}
    return count / (16 * len(squares))
