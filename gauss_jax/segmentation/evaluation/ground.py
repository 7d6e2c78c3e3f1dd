"""Scores of the ground alone. Water counts as ground; bridges do not."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import KDTree, QhullError

CELL, TOLERANCE = 1.0, 0.5  # Metres.


def ground_error(is_true: np.ndarray, is_predicted: np.ndarray) -> float:
    """The ISPRS filter test's total error: the share of points wrong as ground or not."""
    return float(np.mean(is_true != is_predicted))


def terrain_error(
    chunks: Iterable[np.ndarray], is_true: np.ndarray, is_predicted: np.ndarray
) -> float:
    """The share of occupied cells where the two sides' terrains differ by more than `TOLERANCE`.

    Unlike IoU, it does not depend on how thickly a provider labels its ground. `chunks` are the
    coordinates, in order. A side's terrain is its mean height in each cell, triangulated.
    """
    parts, start = [], 0
    for xyz in chunks:
        rows, start = slice(start, start + len(xyz)), start + len(xyz)
        masks = is_true[rows], is_predicted[rows]
        sums = pd.DataFrame(np.column_stack([*masks, *(mask * xyz[:, 2] for mask in masks)]))
        parts.append(sums.groupby(list((xyz[:, :2] // CELL).T)).sum())
    totals = pd.concat(parts).groupby(level=[0, 1]).sum()
    cells = totals.index.to_frame().to_numpy()
    counts, heights = np.split(totals.to_numpy().T, 2)
    if not counts.any(1).all():
        return 1.0
    true, predicted = (
        _terrain(cells - cells.min(0), *side) for side in zip(heights, counts, strict=True)
    )
    return float(np.mean(np.abs(true - predicted) > TOLERANCE))


def _terrain(cells: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A height for every cell; beyond the triangles, that of the nearest ground."""
    has_ground, heights = counts > 0, sums / counts.clip(1)
    known, gaps = cells[has_ground], cells[~has_ground]
    # Only cells on the rim of a gap can be corners of the triangles that span it.
    is_rim = KDTree(known).query_ball_point(known, 1.5, return_length=True) < 9
    corners, values = known[is_rim], heights[has_ground][is_rim]
    nearest = values[KDTree(corners).query(gaps)[1]]
    try:
        spanned = LinearNDInterpolator(corners, values)(gaps)
    except QhullError:  # The ground is a line or a point.
        spanned = nearest
    heights[~has_ground] = np.where(np.isnan(spanned), nearest, spanned)
    return heights
