"""Scores of the ground alone. Water counts as ground; bridges do not."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gauss_jax.io import asprs
from gauss_jax.io.cloud import UNLABELLED, chosen_rows
from gauss_jax.segmentation.tiling.dtm import CELL, Dtm, cell_keys

TOLERANCE = 0.5  # Metres.


def ground_error(is_true: np.ndarray, is_predicted: np.ndarray) -> float:
    """The ISPRS filter test's total error: the share of points wrong as ground or not."""
    return float(np.mean(is_true != is_predicted))


def terrain_error(
    chunks: Callable[[], Iterable[np.ndarray]], is_true: np.ndarray, is_predicted: np.ndarray
) -> float:
    """The share of occupied cells where the two sides' terrains differ by more than `TOLERANCE`.

    Unlike IoU, it does not depend on how thickly a provider labels its ground. `chunks` gives the
    coordinates, in order.
    """
    if not (is_true.any() and is_predicted.any()):
        return 1.0
    occupied = np.unique(np.concatenate([np.unique(cell_keys(xyz, CELL)) for xyz in chunks()]))
    true, predicted = (
        Dtm(chosen_rows(chunks(), mask)).heights(occupied) for mask in (is_true, is_predicted)
    )
    return float(np.mean(np.abs(true - predicted) > TOLERANCE))


def has_ground_label(true: np.ndarray) -> np.ndarray:
    """Where only the ground is labelled, as in the ISPRS samples, the rest is not ground."""
    return (true != UNLABELLED) | np.isin(true, (UNLABELLED, *asprs.ANY_GROUND, *asprs.NOISE)).all()


def ground_figures(
    true: np.ndarray,
    predicted: np.ndarray,
    chunks: Callable[[], Iterable[np.ndarray]] | None,
    unsure: Sequence[int] = (),
) -> dict[str, float]:
    """Points with an `unsure` label may be ground or not. The terrain error needs `chunks`."""
    is_known = has_ground_label(true)
    is_true, is_predicted = (np.isin(s[is_known], asprs.ANY_GROUND) for s in (true, predicted))
    if not is_true.any():
        return {}
    is_sure = ~np.isin(true[is_known], unsure)
    figures = {"ground error": ground_error(is_true[is_sure], is_predicted[is_sure])}
    if chunks:
        figures["terrain error"] = terrain_error(
            lambda: chosen_rows(chunks(), is_known), is_true, is_predicted
        )
    return figures


def mean_ground_figures(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Over the clouds that have them, each counted alike, as in the ISPRS test."""
    found = {
        key: [row[key] for row in rows if key in row] for key in ("ground error", "terrain error")
    }
    return {key: float(np.mean(values)) for key, values in found.items() if values}
