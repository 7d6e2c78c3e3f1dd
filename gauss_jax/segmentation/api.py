"""`gauss_jax.segment`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.geometry.shape import checked_points
from gauss_jax.io.cloud import Points, colour_bytes, in_chunks
from gauss_jax.io.points import read_points
from gauss_jax.segmentation.keeping import Keeping, label_points, report_kept
from gauss_jax.segmentation.segmenter import Segmenter, load_model
from gauss_jax.training.runs import as_model
lazy from gauss_jax.io.crs import given_crs


def segment(
    points: Any,
    model: str | os.PathLike[str] | Segmenter = "aerial",
    *,
    rgb: Any = None,
    intensity: Any = None,
    units: str | None = None,
    crs: str | None = None,
    votes: int | None = None,
    relabel_all: bool = False,
    keep: Collection[int] = (),
    return_confidence: bool = False,
    columns: str | None = None,
) -> Any:
    """Class codes, one for each row of an (n, 3) array or each point of a file.

    `model` is "aerial", a run folder, an exported `.npz` or the result of `gauss_jax.load`. In a
    LAS file, noise, withheld points, classes that the model cannot give and, with "aerial", codes
    above 6 stay as they are, unless `relabel_all` is set; the codes in `keep` always do. With
    `return_confidence`, the result is (codes, confidence). `crs`, such as "EPSG:2263", overrides
    that of the file, and `units` overrides the units of either.
    """
    choose("units", units, (None, *METRES_PER_UNIT))
    if votes is not None and votes < 1:
        raise GaussJaxError(f"votes is {votes}; it must be at least 1")
    model = as_model(model, load_model)
    if not isinstance(model, Segmenter):
        raise GaussJaxError(f"model: is a {type(model).__name__}, not a segmentation model")
    if isinstance(points, str | os.PathLike):
        if rgb is not None or intensity is not None:
            raise GaussJaxError("rgb and intensity are for an array of points; a file has its own")
        path, keeping = Path(points), Keeping(tuple(keep), relabel_all)
        chunks = read_points(path, units, model.own_codes, columns, crs)
        labels, confidence, is_kept, _ = label_points(model, chunks, path, keeping, votes)
        report_kept(path, labels, is_kept, keeping)
    elif keep:
        raise GaussJaxError("keep: an array has no classes to keep; give a file")
    else:
        xyz = checked_points(points, "points")
        if crs:
            xyz = (
                xyz
                * given_crs(crs).in_units(units).units(np.median(xyz[:, :2], 0), "points").metres
            )
        else:
            xyz = xyz * METRES_PER_UNIT[units or "m"]
        if rgb is not None and np.shape(rgb) != xyz.shape:
            raise GaussJaxError(f"rgb: has shape {np.shape(rgb)}, but the points have {xyz.shape}")
        if intensity is not None and np.shape(intensity) != (len(xyz),):
            raise GaussJaxError(
                f"intensity: has shape {np.shape(intensity)}, for {len(xyz)} points"
            )
        rgb = None if rgb is None else colour_bytes(np.asarray(rgb))
        intensity = None if intensity is None else np.asarray(intensity)
        chunks = in_chunks(Points(xyz, rgb=rgb, intensity=intensity))
        labels, confidence = model.label(chunks, "points", votes)
    labels = labels.astype(np.int32)
    return (labels, confidence.astype(np.float32)) if return_confidence else labels
