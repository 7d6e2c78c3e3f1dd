"""Labelling at two scales: the coarse network first, and rules for whole patches last."""

import functools
from typing import Any

import numpy as np

from gauss_jax.io import asprs
from gauss_jax.segmentation.airborne.coarse import CoarseLabeller, Denoised
from gauss_jax.segmentation.airborne.model import AirborneNetwork, CoarsePrediction
from gauss_jax.segmentation.airborne.rules import BY_RULE, Patches
from gauss_jax.segmentation.segmenter import Labelling, Segmenter
from gauss_jax.segmentation.tiling.grid import Grid, shuffle_keys, subsample
from gauss_jax.segmentation.tiling.pyramid import padded
from gauss_jax.segmentation.tiling.regions import Region


class AirborneSegmenter(Segmenter):
    network_type = AirborneNetwork
    core_share = 0.88  # The coarse network has seen further, so windows need less overlap.

    @property
    def own_codes(self) -> list[int]:
        """A vendor knows its water and wires better."""
        return [code for code in self.scheme.names if code <= asprs.BUILDING]

    def _label_region(
        self, turns: list[np.ndarray], keeps_ground: bool, result: Labelling, region: Region
    ) -> None:
        whole = subsample(region, self.tiling)
        coarse = CoarseLabeller(self.model, self.variables, self.config)
        clean = coarse.denoised(whole, self.stages.denoising)
        predictions = [clean.prediction] + [
            coarse.predict(clean.grid, clean.pillars, turn, vote)
            for vote, turn in enumerate(turns[1:], 1)
        ]
        contexts = [
            functools.partial(_context, clean, prediction, turn)
            for prediction, turn in zip(predictions, turns, strict=True)
        ]
        embeddings, rows = (
            self._embed(clean.grid, region, turns, contexts),
            np.cumsum(clean.noise == 0) - 1,
        )
        patches = Patches(whole)
        for block, cells, found in self._classify(
            region, whole, embeddings, turns, keeps_ground, rows
        ):
            is_kept = keeps_ground & (block["label"] == asprs.GROUND)
            is_noise = (clean.noise[cells] > 0) & ~is_kept
            found.labels[is_noise] = clean.noise[cells[is_noise]]
            found.confidence[is_noise] = clean.chance[cells[is_noise]]
            result.labels[block["index"]], result.confidence[block["index"]] = found
            patches.add(block, cells, *found, keeps_ground)
        patches.apply_rules(*result, self.stages)

    def _finish(self, regions: list[Region], result: Labelling) -> None:
        stage, counts = self.stages.far_strays, [region.point_count for region in regions]
        if stage.enabled and max(counts, default=0) >= stage.least_cloud:
            for region in (r for r in regions if r.point_count <= stage.most_points):
                for chunk in region.chunks():
                    rows = chunk["index"][chunk["is_core"]]
                    result.labels[rows], result.confidence[rows] = asprs.LOW_NOISE, BY_RULE
        super()._finish(regions, result)

    def _shuffled(self, grid: Grid, cells: np.ndarray, vote: int) -> np.ndarray:
        """The same order whether or not noise has been taken out."""
        return np.argsort(shuffle_keys(grid.keys[cells], vote))


def _context(
    clean: Denoised, prediction: CoarsePrediction, turn: np.ndarray, cells: np.ndarray, size: int
) -> Any:
    """The arguments of `cell_context` for these cells."""
    points, pillars = clean.grid.points, clean.pillars.of_cells[cells]
    offsets = points.take(cells, axis=0) - points.take(clean.pillars.lowest[pillars], axis=0)
    own = CoarsePrediction._make(padded(np.take(p, pillars, axis=0), size) for p in prediction)
    return own, np.arange(size, dtype=np.int32), padded(offsets @ turn, size)
