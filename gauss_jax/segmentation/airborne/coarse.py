"""Running the coarse network over a region, and clearing it of the noise that it finds."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.special import softmax

from gauss_jax.geometry.points import search_tree
from gauss_jax.io.asprs import HIGH_NOISE, LOW_NOISE, Kind
from gauss_jax.prefetch import prefetched
from gauss_jax.segmentation.airborne.model import AirborneNetwork, CoarsePrediction
from gauss_jax.segmentation.stages import Denoising
from gauss_jax.segmentation.tiling.grid import Grid, shuffle_keys
from gauss_jax.segmentation.tiling.pillars import (
    PILLAR_CELLS,
    Pillars,
    build_pillars,
    pillar_pyramid,
)
from gauss_jax.segmentation.tiling.pyramid import padded
from gauss_jax.segmentation.tiling.windows import cover, window_size


class Denoised(NamedTuple):
    """A region without its noise."""

    grid: Grid
    pillars: Pillars
    prediction: CoarsePrediction  # For the first vote, which is not rotated.
    noise: np.ndarray  # For each cell of the whole grid: its class if it is noise, or else 0,
    chance: np.ndarray  # and the probability of that.


@functools.partial(jax.jit, static_argnums=0)
def _predict(model: AirborneNetwork, variables: Any, features: Any, levels: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return model.apply(variables, features, levels, method="predict_coarse")


class CoarseLabeller(NamedTuple):
    model: Any
    variables: Any
    config: ConfigDict

    def denoised(self, whole: Grid, stage: Denoising) -> Denoised:
        """Noise is taken out and the rest read again, so that it disturbs nothing."""
        side = PILLAR_CELLS * self.config.data.grid
        noise, chance = np.zeros(len(whole.keys), np.int8), np.zeros(len(whole.keys), np.float16)
        grid, pillars = whole, build_pillars(whole, side)
        prediction = self.predict(grid, pillars)
        for _ in range(stage.rounds * stage.enabled):
            chances = softmax(prediction.logits, 1)[:, Kind.NOISE]
            strays = pillars.lowest[chances > 0.5]
            if not 0 < len(strays) < len(grid.keys):
                break
            lowest, cells = grid.points[pillars.lowest], np.flatnonzero(noise == 0)[strays]
            is_low = grid.points[strays, 2] < _usual_heights(lowest, grid.points[strays])
            noise[cells], chance[cells] = (
                np.where(is_low, LOW_NOISE, HIGH_NOISE),
                chances[chances > 0.5],
            )

            gone, before = search_tree(grid.points[strays, :2]), pillars
            is_kept = np.bincount(strays, minlength=len(grid.keys)) == 0
            grid = grid.only(is_kept)
            pillars = build_pillars(grid, side)
            earlier = before.of_cells[is_kept][pillars.lowest]
            gaps = gone.query(grid.points[pillars.lowest, :2], distance_upper_bound=stage.reach)[0]
            known = CoarsePrediction._make(part[earlier] for part in prediction)
            prediction = self.predict(grid, pillars, known=known, wanted=np.isfinite(gaps))
        return Denoised(grid, pillars, prediction, noise, chance)

    def predict(
        self,
        grid: Grid,
        pillars: Pillars,
        turn: np.ndarray | None = None,
        vote: int = 0,
        known: CoarsePrediction | None = None,
        wanted: np.ndarray | None = None,
    ) -> CoarsePrediction:
        """Of all pillars; or of those `wanted`, written into what is `known` of the others."""
        data, lowest = self.config.data, grid.points[pillars.lowest]
        turn = np.eye(3, dtype=np.float32) if turn is None else turn
        wanted = np.ones(len(lowest), bool) if wanted is None else wanted
        size = window_size(
            min(len(lowest), 3 * wanted.sum()), data.terrain_points, data.window_crops
        )
        order = np.lexsort((shuffle_keys(grid.keys[pillars.lowest], vote), -pillars.ranks))
        places = np.argsort(order)

        def prepare(window: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, Any]:
            taken = np.sort(places[np.concatenate(window)])
            points = lowest[order[taken]]
            levels = pillar_pyramid((points - np.median(points, 0)) @ turn, size, self.config.model)
            features = padded(pillars.features[order[taken]], size)
            return window[0], np.searchsorted(taken, places[window[0]]), (features, levels)

        for core, rows, inputs in prefetched(prepare, cover((lowest @ turn)[:, :2], wanted, size)):
            found = jax.device_get(_predict(self.model, self.variables, *inputs))
            known = known or CoarsePrediction._make(
                np.zeros((len(lowest), p.shape[1]), p.dtype) for p in found
            )
            for whole, part in zip(known, found, strict=True):
                np.asarray(whole)[core] = part[rows]
        assert known is not None
        return known


def _usual_heights(lowest: np.ndarray, points: np.ndarray) -> np.ndarray:
    ranks = list(range(1, min(len(lowest), 200) + 1, 8))  # Wider than a clump of noise.
    return np.median(lowest[search_tree(lowest[:, :2]).query(points[:, :2], ranks)[1], 2], axis=1)
