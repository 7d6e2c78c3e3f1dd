"""Ground that is known rules out some classes around it."""

import numpy as np

from gauss_jax.geometry.points import search_tree
from gauss_jax.io import asprs
from gauss_jax.segmentation.stages import KnownGround
from gauss_jax.segmentation.tiling.dtm import CELL, Dtm
from gauss_jax.segmentation.tiling.regions import Region


class KeptGround:
    """The points of a region that their file labels as ground."""

    def __init__(self, region: Region, stage: KnownGround) -> None:
        self._region, self._stage = region, stage
        self._dtm = Dtm(region.metres(c[c["label"] == asprs.GROUND]) for c in region.chunks())
        self._tree = search_tree(self._dtm.centres)

    def allowed(self, records: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """(points, classes)."""
        allowed, stage = np.ones((len(records), len(codes)), bool), self._stage
        if self._tree.n:
            xyz = self._region.metres(records)
            gaps = (self._tree.query(xyz[:, :2], p=np.inf)[0] - CELL / 2).clip(0)  # From a cell.
            above, room = self._dtm.heights_above(xyz), stage.thickness + stage.steepest * gaps
            is_on = (np.abs(above) < stage.thickness) & (gaps < stage.thickness)
            allowed[np.ix_(np.abs(above) > room, codes == asprs.GROUND)] = False
            allowed[np.ix_(above > room, codes == asprs.WATER)] = False  # It lies below its banks.
            allowed[np.ix_(is_on, np.isin(codes, asprs.STANDING))] = False
        return allowed | ~allowed.any(1, keepdims=True)


def demote_added_ground(labels: np.ndarray, region: Region) -> None:
    """Changes the cloud's `labels` in place, so that only the file's own ground is ground."""
    for chunk in region.chunks():
        rows = chunk["index"][chunk["label"] != asprs.GROUND]
        labels[rows[labels[rows] == asprs.GROUND]] = asprs.OTHER
