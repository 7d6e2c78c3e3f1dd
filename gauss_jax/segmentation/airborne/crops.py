"""Training crops with the pillars around them, for the coarse network."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.io import asprs
from gauss_jax.segmentation.batches.crops import (
    Augmented,
    CropCentre,
    Crops,
    mapped,
    smallest,
    squared_distances,
)
from gauss_jax.segmentation.tiling.pillars import SHAPE_FEATURES, pillar_pyramid
from gauss_jax.segmentation.tiling.pyramid import padded
from gauss_jax.training.source import Batch


class AirborneCrops(Crops):
    @staticmethod
    def check(data: ConfigDict) -> None:
        if data.mix:
            raise GaussJaxError("data.mix needs data.terrain_points to be 0")
        is_asprs = asprs.are_asprs(data.classes) and {*asprs.NOISE} <= {*data.classes}
        needs = data.columns and data.rotate and data.heights and is_asprs
        if not (needs and data.terrain_points >= data.crop_points):
            raise GaussJaxError(
                "data.terrain_points must be 0, or at least data.crop_points; it needs "
                "data.columns, data.rotate, data.heights, and ASPRS codes with 7 and 18 as "
                f"data.classes, which may hold {', '.join(map(str, asprs.CLASSES))}"
            )

    @property
    def points(self) -> int:
        return super().points + int(self._config.data.terrain_points)

    def _context(
        self, where: CropCentre, cells: np.ndarray, augmented: Augmented, rng: np.random.Generator
    ) -> dict[str, Any]:
        """The pillars of these cells, and as many around them as there is room for."""
        data, (index, centre) = self._config.data, where
        stored = mapped(self._regions[index].pillar_path)
        distances, size = squared_distances(stored["point"], centre, data), data.terrain_points
        distances[cells["pillar"]] = -1
        near = rng.permutation(smallest(distances, size))
        near = near[np.argsort(-stored["rank"][near], kind="stable")]
        rows, positions = stored.take(near), np.zeros(len(stored), np.int32)
        positions[near] = np.arange(len(near))
        of_cells, features = positions[cells["pillar"]], rows["features"].astype(np.float32)
        features[:, : 2 * augmented.dropped] = 0
        lowest = (rows["point"] - centre).astype(np.float32) @ augmented.transform
        from_lowest = (cells["point"] - rows["point"][of_cells]) @ augmented.transform
        pillars = {
            "features": padded(features, size),
            "levels": pillar_pyramid(lowest, size, self._config.model),
            "classes": self._numbers(rows["label"], size),
            "of_cells": padded(of_cells, data.crop_points),
            "from_lowest": padded(from_lowest, data.crop_points),
        }
        return {"pillars": pillars}

    @staticmethod
    def network_inputs(crop: Batch) -> list[Any]:
        coarse = "features", "levels", "of_cells", "from_lowest"
        return Crops.network_inputs(crop) + [crop["pillars"][key] for key in coarse]

    def blank_inputs(self) -> list[Any]:
        fine, width = super().blank_inputs(), SHAPE_FEATURES + 2 * len(self._tiling.attributes)
        return [*fine, np.zeros((3, width), np.float32), fine[1], np.arange(3), fine[1][0].points]
