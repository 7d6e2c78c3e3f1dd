"""`gauss-jax score` against surveyed checkpoints: the vertical accuracy of a terrain."""

import argparse
import itertools
from pathlib import Path

import numpy as np

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.geometry.points import search_tree
from gauss_jax.io import asprs, tables
from gauss_jax.io.cloud import ASSUMED_METRES
from gauss_jax.io.columns import open_points
from gauss_jax.io.output import staged_folder
from gauss_jax.io.points import file_units, read_points
from gauss_jax.segmentation.evaluation.ground import height_figures
from gauss_jax.segmentation.tiling.dtm import CELL, SAME_GROUND, Dtm
from gauss_jax.viz.clouds import height_error_picture
from gauss_jax.viz.report import Report, table

REACH = 30.0  # Metres around a checkpoint, whose ground makes the terrain there.
MOST_CHECKPOINTS = 2000
COVERED = 3.0  # A checkpoint with no point this near lies outside the survey.


def is_checkpoint_table(path: Path) -> bool:
    """Labels come one to a line."""
    if not (path.is_file() and path.suffix.lower() in tables.SUFFIXES):
        return False
    with reading(path, "a table"):
        return tables.open_table(path, 1).width >= 3


def score_checkpoints(clouds: list[Path], args: argparse.Namespace) -> Report:
    """The checkpoints are in the CRS of the clouds."""
    units = {tuple((own := file_units(path, args.units)).metres): own for path in clouds}
    if len(units) != 1:
        raise GaussJaxError(f"{args.result}: must hold LAS, LAZ or PLY files, all in one CRS")
    (cloud_units,) = units.values()
    with reading(args.reference, "checkpoints"):
        points = open_points(args.reference, args.columns)
        given = np.concatenate([*points.chunks(points.xyz)])
        first = next(c for c in itertools.count() if c not in points.xyz)
        name = slice(first, None if first > max(points.xyz) else first + 1)
        rows = [points.table.cells(line) for _, line in tables.numbered_rows(points.table)]
    if len(rows) > MOST_CHECKPOINTS:
        raise GaussJaxError(
            f"{args.reference}: has over {MOST_CHECKPOINTS:,} rows, too many for checkpoints; "
            "give a labelled cloud as LAS or PLY, or its labels alone"
        )
    names = [" ".join(row[name]).strip() or str(k) for k, row in enumerate(rows, 1)]
    if points.units is not ASSUMED_METRES and not np.isclose(
        points.units.metres[2], cloud_units.metres[2], 1e-4
    ):
        raise GaussJaxError(f"{args.reference}: is in {points.units.origin}, unlike {args.result}")
    xyz = given * cloud_units.metres
    errors = _errors(xyz, clouds, args.units)
    if not (is_covered := np.isfinite(errors)).any():
        raise GaussJaxError(
            f"{args.reference}: no checkpoint lies on the ground of {args.result}; check its CRS, "
            "and name easting, northing and height with --columns"
        )

    headline = {"checkpoints": int(is_covered.sum()), **height_figures(errors[is_covered])}
    headline["95th percentile"] = float(np.quantile(np.abs(errors[is_covered]), 0.95))
    listed = [
        {"checkpoint": name, "error": float(error) if np.isfinite(error) else None}
        for name, error in zip(names, errors, strict=True)
    ]
    text = [table([headline], 3), table(listed, 3)]
    text.append(
        "Errors are in metres: the terrain minus the checkpoint. "
        + f"{np.sum(~is_covered)} lie outside the survey, and are left out. "
        * (not is_covered.all())
        + f"Units of the files: {cloud_units.origin}."
    )
    picture = height_error_picture(xyz[is_covered, :2], errors[is_covered], args.reference.name)
    report = Report("\n\n".join(text), {"headline": headline, "checkpoints": listed}, picture)
    with staged_folder(args.out, [*clouds, args.reference]) as scratch:
        report.save(scratch / "score")
    return report


def _errors(checkpoints: np.ndarray, clouds: list[Path], units: str | None) -> np.ndarray:
    tree, ground, own_errors = search_tree(checkpoints[:, :2]), [], []
    is_covered = np.zeros(len(checkpoints), bool)
    for path in clouds:
        parts = []
        for points in read_points(path, units):
            if points.labels is None:
                raise GaussJaxError(f"{path}: holds no labelled points")
            is_near = np.isfinite(tree.query(points.xyz[:, :2], distance_upper_bound=REACH)[0])
            near = points.only(is_near if points.is_noise is None else is_near & ~points.is_noise)
            is_covered |= search_tree(near.xyz[:, :2]).query(checkpoints[:, :2])[0] < COVERED
            parts.append(near.xyz[np.isin(np.asarray(near.labels), asprs.ANY_GROUND)])
        own_errors.append(_terrain_minus(checkpoints, parts, CELL))
        ground += parts
    by_file = np.array(own_errors)
    shared = by_file.compress(np.isfinite(by_file).sum(0) > 1, axis=1)
    if shared.size and np.median(np.nanmax(shared, 0) - np.nanmin(shared, 0)) > SAME_GROUND:
        raise GaussJaxError(
            f"{clouds[0].parent}: has files that overlap and differ; score each date alone"
        )
    return np.where(is_covered, _terrain_minus(checkpoints, ground, REACH), np.nan)


def _terrain_minus(checkpoints: np.ndarray, ground: list[np.ndarray], reach: float) -> np.ndarray:
    """NaN for those with no ground within reach."""
    if not len((dtm := Dtm(ground)).keys):
        return np.full(len(checkpoints), np.nan)
    is_near = search_tree(dtm.centres).query(checkpoints[:, :2])[0] < reach
    return np.where(is_near, -dtm.heights_above(checkpoints), np.nan)
