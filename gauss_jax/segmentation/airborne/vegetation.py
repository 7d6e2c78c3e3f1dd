"""Low, medium and high vegetation are heights above the ground, so they can be measured."""

from collections.abc import Iterator

import numpy as np

from gauss_jax.io.cloud import UNLABELLED
from gauss_jax.segmentation import asprs
from gauss_jax.segmentation.tiling.grid import Grid
from gauss_jax.segmentation.tiling.regions import TICKS_PER_METRE, Region
from gauss_jax.segmentation.tiling.terrain import surface_through

PIXEL_CELLS = 2
SURE_GROUND = 0.5  # Under a closed canopy, a few doubtful points would set the whole ground.


def divide_vegetation(
    region: Region, grid: Grid, labels: np.ndarray, confidence: np.ndarray
) -> None:
    """Corrects the region's `labels` in place, by at most one class."""

    def cores() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chunk in region.chunks():
            yield chunk, np.where(chunk["is_core"], labels[chunk["index"]], UNLABELLED)

    ground = (
        chunk["ticks"][(codes == asprs.GROUND) & (confidence[chunk["index"]] > SURE_GROUND)]
        for chunk, codes in cores()
    )
    low = grid.corner[:2]
    high = low + grid.points[:, :2].max(0) * TICKS_PER_METRE + grid.cell
    surface = surface_through(ground, low, high, PIXEL_CELLS * grid.cell)
    if surface is None:
        return
    for chunk, codes in cores():
        plants = chunk.take(np.flatnonzero(asprs.is_vegetation(codes)))
        heights = (plants["ticks"][:, 2] - surface(plants["ticks"][:, :2])) / TICKS_PER_METRE
        measured, predicted = asprs.vegetation_class(heights), labels[plants["index"]]
        labels[plants["index"]] = np.where(np.abs(measured - predicted) <= 1, measured, predicted)
