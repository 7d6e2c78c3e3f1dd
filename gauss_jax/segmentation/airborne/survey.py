"""Running the coarse network over a region, and clearing it of the noise that it finds."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.special import softmax

from gauss_jax.geometry.points import search_tree
from gauss_jax.prefetch import prefetched
from gauss_jax.segmentation.airborne.model import AirborneNetwork, Survey
from gauss_jax.segmentation.asprs import HIGH_NOISE, LOW_NOISE
from gauss_jax.segmentation.tiling.grid import Grid, shuffle_keys
from gauss_jax.segmentation.tiling.pillars import (
    NOISE_KIND,
    PILLAR_CELLS,
    Pillars,
    build_pillars,
    pillar_pyramid,
)
from gauss_jax.segmentation.tiling.pyramid import padded
from gauss_jax.segmentation.tiling.regions import Region
from gauss_jax.segmentation.tiling.windows import cover, window_size

ROUNDS = 3  # A pillar shows only its lowest cell, so one stray can hide another.
MOST_STRAYS, LEAST_CLOUD = 10, 1000  # Points in a region.
REACH = 40  # Metres around a stray within which the network looks again once it is gone.


class Surveyed(NamedTuple):
    """A region without its noise."""

    grid: Grid
    pillars: Pillars
    survey: Survey  # Unturned.
    noise: np.ndarray  # For each cell of the whole grid: its class if it is noise, or else 0,
    chance: np.ndarray  # and the probability of that.


@functools.partial(jax.jit, static_argnums=0)
def _survey(model: AirborneNetwork, variables: Any, features: Any, levels: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return model.apply(variables, features, levels, method="survey")


class Surveyor(NamedTuple):
    model: AirborneNetwork
    variables: Any
    config: ConfigDict

    def cleared(self, whole: Grid) -> Surveyed:
        """Noise is taken out and the rest surveyed again, so that it disturbs nothing."""
        side = PILLAR_CELLS * self.config.data.grid
        noise, chance = np.zeros(len(whole.keys), np.int8), np.zeros(len(whole.keys), np.float16)
        grid, pillars = whole, build_pillars(whole, side)
        survey = self.survey(grid, pillars)
        for _ in range(ROUNDS):
            chances = softmax(survey.logits, 1)[:, NOISE_KIND]
            strays = pillars.feet[chances > 0.5]
            if not 0 < len(strays) < len(grid.keys):
                break
            feet, cells = grid.points[pillars.feet], np.flatnonzero(noise == 0)[strays]
            is_low = grid.points[strays, 2] < _usual_heights(feet, grid.points[strays])
            noise[cells], chance[cells] = (
                np.where(is_low, LOW_NOISE, HIGH_NOISE),
                chances[chances > 0.5],
            )

            gone, before = search_tree(grid.points[strays, :2]), pillars
            is_kept = np.bincount(strays, minlength=len(grid.keys)) == 0
            grid = grid.only(is_kept)
            pillars = build_pillars(grid, side)
            earlier = before.of_cells[is_kept][pillars.feet]
            gaps = gone.query(grid.points[pillars.feet, :2], distance_upper_bound=REACH)[0]
            known = Survey._make(part[earlier] for part in survey)
            survey = self.survey(grid, pillars, known=known, wanted=np.isfinite(gaps))
        return Surveyed(grid, pillars, survey, noise, chance)

    def survey(
        self,
        grid: Grid,
        pillars: Pillars,
        turn: np.ndarray | None = None,
        vote: int = 0,
        known: Survey | None = None,
        wanted: np.ndarray | None = None,
    ) -> Survey:
        """Of all pillars; or of those `wanted`, written into what is `known` of the others."""
        data, feet = self.config.data, grid.points[pillars.feet]
        turn = np.eye(3, dtype=np.float32) if turn is None else turn
        wanted = np.ones(len(feet), bool) if wanted is None else wanted
        size = window_size(min(len(feet), 3 * wanted.sum()), data.terrain_points, data.window_crops)
        order = np.lexsort((shuffle_keys(grid.keys[pillars.feet], vote), -pillars.ranks))
        places = np.argsort(order)

        def prepare(window: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, Any]:
            taken = np.sort(places[np.concatenate(window)])
            points = feet[order[taken]]
            levels = pillar_pyramid((points - np.median(points, 0)) @ turn, size, self.config.model)
            features = padded(pillars.features[order[taken]], size)
            return window[0], np.searchsorted(taken, places[window[0]]), (features, levels)

        for core, rows, inputs in prefetched(prepare, cover((feet @ turn)[:, :2], wanted, size)):
            found = jax.device_get(_survey(self.model, self.variables, *inputs))
            known = known or Survey._make(np.zeros((len(feet), p.shape[1]), p.dtype) for p in found)
            for whole, part in zip(known, found, strict=True):
                np.asarray(whole)[core] = part[rows]
        assert known is not None
        return known


def _usual_heights(feet: np.ndarray, points: np.ndarray) -> np.ndarray:
    ranks = list(range(1, min(len(feet), 200) + 1, 8))  # Wider than a clump of noise.
    return np.median(feet[search_tree(feet[:, :2]).query(points[:, :2], ranks)[1], 2], axis=1)


def label_far_strays(regions: list[Region], labels: np.ndarray, confidence: np.ndarray) -> None:
    """A few points with a region to themselves, such as one at the origin, have nothing to be
    compared with. Beside a real cloud they are noise."""
    if max((region.point_count for region in regions), default=0) >= LEAST_CLOUD:
        for region in (region for region in regions if region.point_count <= MOST_STRAYS):
            for chunk in region.chunks():
                rows = chunk["index"][chunk["is_core"]]
                labels[rows], confidence[rows] = LOW_NOISE, 0.5
