"""The coarse scale. A pillar is a square of 4 × 4 voxels, at all heights, and its lowest voxel
stands for it. Its features reach far beyond the network's own window."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy import ndimage

from gauss_jax.segmentation.tiling.grid import Grid
from gauss_jax.segmentation.tiling.pyramid import Level, build_pyramid
from gauss_jax.segmentation.tiling.surfaces import raster_edges

PILLAR_CELLS = 4
SHAPE_FEATURES = 40  # Before those come two features for each attribute.
RANKS = 6
OPENINGS = (3, 7, 15, 41, 121)  # In pillars.
STEPS = (0.05, 0.4, 1.1)  # Rise over run, beyond which a surface ends: level, smooth and rough.


class Pillars(NamedTuple):
    lowest: np.ndarray  # The lowest cell of each.
    features: np.ndarray
    ranks: np.ndarray  # A pillar of rank r is the lowest in a square of 2^r × 2^r.
    of_cells: np.ndarray  # Each cell's pillar.


def squashed(metres: np.ndarray, unit: float = 0.2) -> np.ndarray:
    """Linear up to about `unit`, then logarithmic."""
    return np.arcsinh(metres.clip(-500, 500) / unit) / 3


def build_pillars(grid: Grid, side: float) -> Pillars:
    """`side` is a pillar's, in metres."""
    x, y = grid.pixels(PILLAR_CELLS)
    shape, z = (x.max() + 1, y.max() + 1), grid.points[:, 2]
    pixels = x * shape[1] + y
    bottoms = np.full(shape[0] * shape[1], np.inf, np.float32)
    np.minimum.at(bottoms, pixels, z)
    is_occupied = np.isfinite(bottoms)
    of_cells = (np.cumsum(is_occupied, dtype=np.int32) - 1)[pixels]
    heights = z - bottoms[pixels]
    lowest = np.zeros(is_occupied.sum(), int)
    np.maximum.at(lowest, of_cells[heights == 0], np.flatnonzero(heights == 0))

    raster, where = bottoms.reshape(shape), (x[lowest], y[lowest])
    counts = np.zeros(shape, np.float32)
    counts[where] = np.bincount(of_cells, grid.counts)
    wide = (*_coverage(counts), *_morphology(raster, side))
    features = [*_contents(grid, of_cells, lowest, heights), *(layer[where] for layer in wide)]
    return Pillars(
        lowest, np.array(features, np.float32).T.copy(), _ranks(*where, z[lowest]), of_cells
    )


def _contents(
    grid: Grid, of_cells: np.ndarray, lowest: np.ndarray, heights: np.ndarray
) -> Iterator[np.ndarray]:
    """What stands on each lowest voxel. `heights` are those of the cells above that voxel."""
    total = np.bincount(of_cells, grid.counts)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(of_cells, grid.counts * values) / total

    yield from grid.attributes[lowest].T
    yield from map(mean, grid.attributes.T)
    yield np.log(grid.counts[lowest])
    yield squashed((grid.heights[lowest, 2] - grid.heights[lowest, 0]) / grid.cell, 0.05)
    for low, high in ((-1, 0.15), (0.15, 0.6), (0.6, 2), (2, 8), (8, 50)):
        yield mean((heights > low) & (heights <= high))
    gaps = np.full(len(lowest), np.inf, np.float32)
    np.minimum.at(gaps, of_cells, np.where(heights > 0, heights, np.inf))
    yield squashed(np.where(np.isinf(gaps), 0, gaps))


def _coverage(counts: np.ndarray) -> Iterator[np.ndarray]:
    """Water returns few pulses, or none."""
    yield np.log1p(counts) / 2
    yield np.log((counts + 1) / (ndimage.uniform_filter(counts, 31) + 1))
    for window in (5, 21):
        yield ndimage.uniform_filter((counts > 0).astype(np.float32), window)


def _morphology(bottoms: np.ndarray, side: float) -> Iterator[np.ndarray]:
    """How each lowest voxel lies among the others. `bottoms` is infinite where there is none."""
    is_empty = np.isinf(bottoms)
    gaps, sources = ndimage.distance_transform_edt(is_empty, return_indices=True)
    z = bottoms[tuple(sources)]
    for window in OPENINGS:
        eroded = ndimage.minimum_filter(z, window, mode="nearest")
        yield squashed(z - ndimage.maximum_filter(eroded, window, mode="nearest"))
        if window in (7, 41):
            yield squashed(z - eroded)
    for window in (3, 9):
        yield squashed(ndimage.grey_closing(z, window, mode="nearest") - z)
    bumps = z - ndimage.median_filter(z, 3, mode="nearest")
    yield squashed(bumps, 0.03)
    yield squashed(ndimage.uniform_filter(np.abs(bumps).clip(max=0.5), 5), 0.01)
    for window in (3, 9):
        yield squashed(ndimage.morphological_gradient(z, window, mode="nearest"), 0.03)
    # Past a few times the usual gap, a height is a guess: the edge of the scan, or a lake.
    is_known = gaps <= 1 + 2 * np.median(gaps[gaps < 4])
    yield from _surfaces(z, sources, is_known, side)


def _surfaces(
    z: np.ndarray, sources: np.ndarray, is_known: np.ndarray, side: float
) -> Iterator[np.ndarray]:
    """Of the unbroken surface that each pillar is on: its area, its spread in height, and how it
    ends. A roof of any size drops on all sides, and the ground does not."""
    edges, heights = raster_edges(z, sources, is_known), z.ravel().astype(float)
    runs = side * edges.runs.clip(1, 3)
    for step in STEPS:
        surface, owners, falls = edges.surfaces(np.abs(edges.drops) < step * runs)
        area, count = np.bincount(surface), surface.max() + 1
        level = np.bincount(surface, heights) / area
        spread = np.sqrt(np.bincount(surface, np.square(heights - level[surface])) / area)
        length = np.bincount(owners, minlength=count) + 2
        for feature in (
            np.log(area.clip(max=20_000)) / 5 - 1,
            squashed(spread, 0.02) / 2,
            np.bincount(owners, np.sign(falls), count) / length,
            np.bincount(owners, squashed(falls, 1), count) / length,
            np.bincount(owners, falls > 2, count) / (4 * np.sqrt(area)),
        ):
            yield feature[surface].reshape(z.shape)


def _ranks(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    ranks, rivals = np.zeros(len(z), np.int8), np.argsort(z, kind="stable")
    for rank in range(1, RANKS):
        squares = (x[rivals] >> rank) * (y.max() + 1) + (y[rivals] >> rank)
        rivals = rivals[np.sort(np.unique(squares, return_index=True)[1])]
        ranks[rivals] = rank
    return ranks


def pillar_pyramid(lowest: np.ndarray, size: int, model: ConfigDict) -> list[Level]:
    """Of pillars by falling rank, so that coarser levels keep to the ground. Neighbours are the
    nearest on the map, so that a roof's edge sees the base of its wall."""
    return build_pyramid(lowest, size, model, axes=2)
