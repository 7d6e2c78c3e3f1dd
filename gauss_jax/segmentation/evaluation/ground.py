"""Scores of the ground alone. Water counts as ground; bridges do not."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gauss_jax.io import asprs
from gauss_jax.io.cloud import UNLABELLED, chosen_rows
from gauss_jax.segmentation.tiling.dtm import CELL, Dtm, key_cells, occupied_keys

TOLERANCE = 0.5  # Metres.


def ground_error(is_true: np.ndarray, is_predicted: np.ndarray) -> float:
    """The ISPRS filter test's total error: the share of points wrong as ground or not."""
    return float(np.mean(is_true != is_predicted))


def height_errors(
    chunks: Callable[[], Iterable[np.ndarray]], is_true: np.ndarray, is_predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres of the occupied cells, and there the predicted terrain minus the true one.

    `chunks` gives the coordinates, in order. Each side must have some ground.
    """
    occupied = occupied_keys(chunks(), CELL)
    true, predicted = (
        Dtm(chosen_rows(chunks(), mask)).heights(occupied) for mask in (is_true, is_predicted)
    )
    return (key_cells(occupied) + 0.5) * CELL, predicted - true


def terrain_error(errors: np.ndarray) -> float:
    """Unlike IoU, it does not depend on how thickly a provider labels its ground."""
    return float(np.mean(np.abs(errors) > TOLERANCE))


def height_figures(errors: np.ndarray) -> dict[str, float]:
    return {"bias": float(errors.mean()), "RMSE": float(np.sqrt(np.square(errors).mean()))}


def has_ground_label(true: np.ndarray) -> np.ndarray:
    """Where only the ground is labelled, as in the ISPRS samples, the rest is not ground."""
    return (true != UNLABELLED) | np.isin(true, (UNLABELLED, *asprs.ANY_GROUND, *asprs.NOISE)).all()


def ground_figures(
    true: np.ndarray,
    predicted: np.ndarray,
    chunks: Callable[[], Iterable[np.ndarray]] | None,
    unsure: Sequence[int] = (),
    show: Callable[[np.ndarray, np.ndarray], object] = lambda xy, errors: None,
) -> dict[str, float]:
    """Points with an `unsure` label may be ground or not. The terrain's figures need `chunks`;
    `show` is then given the result of `height_errors`."""
    is_known = has_ground_label(true)
    is_true, is_predicted = (np.isin(s[is_known], asprs.ANY_GROUND) for s in (true, predicted))
    if not is_true.any():
        return {}
    is_sure = ~np.isin(true[is_known], unsure)
    figures = {"ground error": ground_error(is_true[is_sure], is_predicted[is_sure])}
    if not (chunks and is_predicted.any()):
        return figures | ({"terrain error": 1.0} if chunks else {})
    xy, errors = height_errors(lambda: chosen_rows(chunks(), is_known), is_true, is_predicted)
    show(xy, errors)
    return figures | {"terrain error": terrain_error(errors), **height_figures(errors)}


def mean_ground_figures(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Over the clouds that have them, each counted alike, as in the ISPRS test."""
    keys = "ground error", "terrain error", "bias", "RMSE"
    found = {key: [row[key] for row in rows if key in row] for key in keys}
    return {key: float(np.mean(values)) for key, values in found.items() if values}
