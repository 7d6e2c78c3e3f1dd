"""The cells of a region as a network reads them, and what becomes of its points' labels."""

import numpy as np

from gauss_jax.segmentation import asprs
from gauss_jax.segmentation.airborne.consistency import Patches
from gauss_jax.segmentation.airborne.survey import Surveyed, Surveyor
from gauss_jax.segmentation.tiling.grid import Grid

Labels = tuple[np.ndarray, np.ndarray]  # Codes, and the confidence in each.


class PlainCells:
    """All of them, with the labels that the network gives."""

    def __init__(self, whole: Grid, votes: int, keeps_ground: bool) -> None:
        self.grid, self._keeps_ground = whole, keeps_ground
        self.rows = np.arange(len(whole.keys))  # In `grid`, of each cell of the whole.
        self.surveys: list[Surveyed | None] = [None] * votes

    def settle(self, block: np.ndarray, cells: np.ndarray, found: Labels) -> Labels:
        """For a block of points, which lie in these cells of the whole."""
        if not self._keeps_ground:
            return found
        is_kept = block["label"] == asprs.GROUND
        return np.where(is_kept, asprs.GROUND, found[0]), np.where(is_kept, 1, found[1])

    def finish(self, result: Labels) -> None:
        """Once every block is in the whole cloud's `result`."""


class SurveyedCells(PlainCells):
    """Without the noise, and with the rules for whole patches."""

    def __init__(
        self, whole: Grid, turns: list[np.ndarray], keeps_ground: bool, surveyor: Surveyor
    ) -> None:
        self._cleared = cleared = surveyor.cleared(whole)
        super().__init__(cleared.grid, len(turns), keeps_ground)
        self.rows, self.surveys[0] = np.cumsum(cleared.noise == 0) - 1, cleared
        for vote in range(1, len(turns)):
            survey = surveyor.survey(cleared.grid, cleared.pillars, turns[vote], vote)
            self.surveys[vote] = cleared._replace(survey=survey)
        self._patches = Patches(whole)

    def settle(self, block: np.ndarray, cells: np.ndarray, found: Labels) -> Labels:
        noise, chance = self._cleared.noise[cells], self._cleared.chance[cells]
        found = np.where(noise, noise, found[0]), np.where(noise, chance, found[1])
        found = super().settle(block, cells, found)
        self._patches.add(block, cells, *found, self._keeps_ground)
        return found

    def finish(self, result: Labels) -> None:
        self._patches.apply_rules(*result)
