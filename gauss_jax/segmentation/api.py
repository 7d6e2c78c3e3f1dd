"""`gauss_jax.segment`, and which points of a file keep their class."""

import logging
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError, choose
from gauss_jax.geometry.shape import checked_points
from gauss_jax.io import asprs
from gauss_jax.io.cloud import UNLABELLED, Points, colour_bytes, in_chunks
from gauss_jax.io.points import read_points
from gauss_jax.segmentation.classes import vendor_noise
from gauss_jax.segmentation.segmenter import Labelling, Segmenter, load_model
from gauss_jax.training.runs import as_model
lazy from gauss_jax.io.crs import given_crs

log = logging.getLogger(__name__)


class Keeping(NamedTuple):
    """Which of a file's own classes stay."""

    codes: tuple[int, ...]  # These always do.
    relabel_all: bool  # No others do.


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
        path, keeping = Path(points), Keeping(tuple(keep), relabel_all)
        chunks = read_points(path, units, model.own_codes, columns, crs)
        result, is_kept = label_points(model, chunks, path, keeping, votes)
        report_kept(path, result.labels, is_kept, keeping)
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
        result = model.label(chunks, "points", votes)
    labels = result.labels.astype(np.int32)
    return (labels, result.confidence.astype(np.float32)) if return_confidence else labels


def label_points(
    model: Segmenter,
    chunks: Iterable[Points],
    path: Path,
    keeping: Keeping,
    votes: int | None,
    quiet: bool = False,
) -> tuple[Labelling, np.ndarray]:
    """Labels for the points of a file, and a mask of those that kept their own."""
    kept: list[tuple[np.ndarray, np.ndarray]] = []
    noise = vendor_noise(model.config.data, path)

    def marked() -> Iterable[Points]:
        for points in chunks:
            keeps = np.zeros(len(points.xyz), bool)
            if (labels := points.labels) is None:
                if keeping.codes:
                    raise GaussJaxError(f"{path}: has no classes to keep")
                labels = np.zeros(len(keeps), np.int32)
            # Only LAS marks noise, and only LAS gives the classes already there a fixed meaning.
            if points.is_noise is not None:
                is_noise = points.is_noise | np.isin(labels, noise)
                if keeping.relabel_all:
                    is_noise &= np.isin(labels, keeping.codes)
                else:
                    keeps = is_noise | ~np.isin(labels, [UNLABELLED, 1, *model.own_codes])
                points = points._replace(is_noise=is_noise)
            keeps |= np.isin(labels.clip(0), keeping.codes)
            kept.append((keeps, labels[keeps].clip(0)))
            yield points

    keeps_ground = model.scheme.is_asprs and asprs.GROUND in keeping.codes
    result = model.label(marked(), path, votes, keeps_ground, quiet)
    is_kept, labels = map(np.concatenate, zip(*kept, strict=True))
    result.labels[is_kept], result.confidence[is_kept] = labels, 0
    return result, is_kept


def report_kept(path: Path, labels: np.ndarray, is_kept: np.ndarray, keeping: Keeping) -> None:
    if len(unasked := labels[is_kept & ~np.isin(labels, keeping.codes)]):
        log.log(
            logging.WARNING if len(unasked) > len(labels) / 2 else logging.INFO,
            "%s: %s points keep their class (%s); --relabel-all labels them too.",
            path,
            f"{len(unasked):,}",
            ", ".join(map(str, np.unique(unasked))),
        )
