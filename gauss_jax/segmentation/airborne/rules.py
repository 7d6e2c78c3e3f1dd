"""The network labels each point on its own. These rules ask what a whole patch of them can be."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gauss_jax.io import asprs
from gauss_jax.segmentation.stages import FlushRoofs, Mounds, Stages
from gauss_jax.segmentation.tiling.grid import Grid
from gauss_jax.segmentation.tiling.surfaces import raster_edges

PIXEL = 1.0  # Metres, as are all lengths here.
TERRAIN_FIRST = 64  # Above every code.
BY_RULE = 0.5  # The confidence of a label that overrules the network's.
LONGEST_RUN = 5


class Cells(NamedTuple):
    """Of a region, in any order. The rules change `labels` in place."""

    points: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray


class Patches:
    """Gathers the labels of a region's points by cell, and applies the rules to those."""

    def __init__(self, grid: Grid) -> None:
        count = len(grid.keys)
        self._cells = Cells(grid.points, np.zeros(count, np.int8), np.zeros(count, np.float32))
        self._terrain_points: list[tuple[np.ndarray, np.ndarray]] = []
        self._roof_points: list[tuple[np.ndarray, np.ndarray]] = []

    def add(
        self,
        records: np.ndarray,
        cells: np.ndarray,
        labels: np.ndarray,
        confidence: np.ndarray,
        keeps_ground: bool,
    ) -> None:
        """A cell has the code of its terrain, or else its highest, whatever the points' order."""
        is_terrain = np.isin(labels, asprs.TERRAIN)
        np.maximum.at(
            self._cells.labels, cells, (labels + TERRAIN_FIRST * is_terrain).astype(np.int8)
        )
        np.maximum.at(self._cells.confidence, cells, (confidence * is_terrain).astype(np.float32))
        is_free = is_terrain & ~(keeps_ground & (records["label"] == asprs.GROUND))
        self._terrain_points.append((records["index"][is_free], cells[is_free].astype(np.int32)))
        is_roof = (labels == asprs.BUILDING) & (not keeps_ground)
        self._roof_points.append((records["index"][is_roof], cells[is_roof].astype(np.int32)))

    def apply_rules(self, labels: np.ndarray, confidence: np.ndarray, stages: Stages) -> None:
        """To the whole cloud's labels, in place."""
        cells = self._cells._replace(labels=self._cells.labels % TERRAIN_FIRST)
        before = cells.labels.copy()
        was_roof = before == asprs.BUILDING
        lower_flush_roofs(cells, stages.flush_roofs)
        remove_mounds(cells, stages.mounds)
        roofs = [(rows[was_roof[own]], own[was_roof[own]]) for rows, own in self._roof_points]
        for rows, own in self._terrain_points + roofs:
            is_changed = cells.labels[own] != before[own]
            labels[rows[is_changed]], confidence[rows[is_changed]] = (
                cells.labels[own[is_changed]],
                BY_RULE,
            )


class _Terrain:
    """The mean height of the terrain in each pixel, or in the nearest that has any."""

    def __init__(self, cells: Cells) -> None:
        xy = (cells.points[:, :2] // PIXEL).astype(int)
        self.shape = tuple(xy.max(0) + 1)
        self.pixels = xy[:, 0] * self.shape[1] + xy[:, 1]
        self.is_terrain = np.isin(cells.labels, asprs.TERRAIN)
        self.counts = self.total(self.is_terrain)
        means = self.total(self.is_terrain * cells.points[:, 2]) / self.counts.clip(1)
        self.gaps, self.sources = ndimage.distance_transform_edt(
            self.counts == 0, return_indices=True
        )
        self.z = means[tuple(self.sources)]

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.pixels, values, np.prod(self.shape)).reshape(self.shape)


def lower_flush_roofs(cells: Cells, stage: FlushRoofs) -> None:
    """Far from its rim, a plateau looks like a wide roof. But the ground runs on into it."""
    is_roof = cells.labels == asprs.BUILDING
    if not (stage.enabled and is_roof.any()):
        return
    terrain = _Terrain(cells)
    tops = np.full(np.prod(terrain.shape), -np.inf, np.float32)
    np.maximum.at(tops, terrain.pixels[is_roof], cells.points[is_roof, 2])
    is_built = np.isfinite(tops).reshape(terrain.shape)
    nearest = ndimage.distance_transform_edt(~is_built & (terrain.counts == 0), None, False, True)
    # Courtyards say nothing about the outline, and nor does the edge of the cloud.
    roofs, count = ndimage.label(ndimage.binary_fill_holes(is_built[tuple(nearest)]))
    is_outline = (roofs > 0) & ~ndimage.binary_erosion(roofs > 0)
    steps = tops.reshape(terrain.shape)[tuple(nearest)] - ndimage.minimum_filter(terrain.z, 3)
    is_flush = (np.abs(steps) < stage.step) & (terrain.gaps <= stage.run)
    is_flush[[0, -1]] = is_flush[:, [0, -1]] = False
    flush, whole = (
        np.bincount(roofs[is_outline], w[is_outline], count + 1) for w in (is_flush, is_outline)
    )
    is_lowered = (flush > stage.share * whole)[roofs].ravel()[terrain.pixels]
    cells.labels[is_roof & is_lowered] = asprs.GROUND


def remove_mounds(cells: Cells, stage: Mounds) -> None:
    """A few roof or crown points that pass for ground would raise a mound in the terrain."""
    terrain = _Terrain(cells)
    if not (stage.enabled and terrain.is_terrain.any()):
        return
    edges = raster_edges(terrain.z, terrain.sources, np.ones(terrain.shape, bool))
    steepest = stage.step + stage.steepest * PIXEL * edges.runs.clip(1, LONGEST_RUN)
    surface, owners, falls = edges.surfaces(np.abs(edges.drops) < steepest)
    count, own = surface.max() + 1, surface[terrain.pixels]
    border = np.bincount(owners, minlength=count).clip(1)
    points = np.bincount(own, terrain.is_terrain, count).clip(1)
    is_mound = np.bincount(owners, falls > 0, count) / border > stage.dropping_share
    is_mound &= np.bincount(surface, terrain.counts.ravel() > 0) * PIXEL**2 < stage.largest_area
    is_mound &= np.bincount(own, terrain.is_terrain * cells.confidence, count) / points < stage.sure

    built, grown = (
        ndimage.uniform_filter(terrain.total(np.isin(cells.labels, codes)), 7).ravel()[
            terrain.pixels
        ]
        for codes in (asprs.BUILDING, asprs.VEGETATION)
    )
    plants = asprs.vegetation_class(np.bincount(owners, falls, count) / border)[own]
    rows = terrain.is_terrain & is_mound[own]
    cells.labels[rows] = np.where(built > grown, asprs.BUILDING, plants)[rows]
