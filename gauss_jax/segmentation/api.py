"""`gauss_jax.segment`, and which points of a file keep their class."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.geometry.shape import checked_points
from gauss_jax.io.cloud import UNLABELLED, Points, in_chunks
from gauss_jax.io.points import read_points
from gauss_jax.segmentation.classes import vendor_noise
from gauss_jax.segmentation.segmenter import Labelling, Segmenter, load_model
from gauss_jax.training.runs import as_model

log = logging.getLogger(__name__)


def segment(
    points: Any,
    model: str | os.PathLike[str] | Segmenter = "aerial",
    *,
    rgb: Any = None,
    units: str | None = None,
    votes: int | None = None,
    relabel_all: bool = False,
    return_confidence: bool = False,
    columns: str | None = None,
) -> Any:
    """Class codes, one for each row of an (n, 3) array or each point of a file.

    `model` is "aerial", a run folder, an exported `.npz` or the result of `gauss_jax.load`. In a
    LAS file, noise, withheld points, classes that the model cannot give and, with "aerial", codes
    above 6 stay as they are, unless `relabel_all` is set. With `return_confidence`, the result is
    (codes, confidence).
    """
    choose("units", units, (None, *METRES_PER_UNIT))
    if votes is not None and votes < 1:
        raise GaussJaxError(f"votes is {votes}; it must be at least 1")
    model = as_model(model, load_model)
    if not isinstance(model, Segmenter):
        raise GaussJaxError(f"model: is a {type(model).__name__}, not a segmentation model")
    if isinstance(points, str | os.PathLike):
        result = label_file(model, Path(points), units, votes, relabel_all, columns)
    else:
        xyz = checked_points(points, "points") * METRES_PER_UNIT[units or "m"]
        if rgb is not None and np.shape(rgb) != xyz.shape:
            raise GaussJaxError(f"rgb: has shape {np.shape(rgb)}, but the points have {xyz.shape}")
        result = model.label(
            in_chunks(Points(xyz, rgb=None if rgb is None else np.asarray(rgb))), "points", votes
        )
    labels = result.labels.astype(np.int32)
    return (labels, result.confidence.astype(np.float32)) if return_confidence else labels


def label_file(
    model: Segmenter,
    path: Path,
    units: str | None,
    votes: int | None,
    relabel_all: bool,
    columns: str | None,
) -> Labelling:
    kept: list[tuple[np.ndarray, np.ndarray]] = []
    noise = vendor_noise(model.config.data, path)

    def chunks() -> Iterable[Points]:
        start = 0
        for points in read_points(path, units, model.own_codes, columns):
            # Only LAS marks noise, and only LAS gives the classes already there a fixed meaning.
            if not relabel_all and points.is_noise is not None and points.labels is not None:
                labels, is_noise = points.labels, points.is_noise | np.isin(points.labels, noise)
                keeps = is_noise | ~np.isin(labels, [UNLABELLED, 1, *model.own_codes])
                points = points._replace(is_noise=is_noise)
                kept.append((start + np.flatnonzero(keeps), labels[keeps].clip(0)))
            start += len(points.xyz)
            yield points._replace(is_noise=None) if relabel_all else points

    result = model.label(chunks(), path, votes)
    for rows, labels in kept:
        result.labels[rows], result.confidence[rows] = labels, 0
    if count := sum(len(rows) for rows, _ in kept):
        log.log(
            logging.WARNING if count > len(result.labels) / 2 else logging.INFO,
            "%s: %s points keep their class (%s); --relabel-all labels them too.",
            path,
            f"{count:,}",
            ", ".join(map(str, sorted({code for _, labels in kept for code in np.unique(labels)}))),
        )
    return result
