"""Landmarks on a shape: where they lie, how those of two files pair up, and where they land."""

import csv
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.geometry.points import rms_radius, search_tree
from gauss_jax.geometry.shape import Shape, finite_part
from gauss_jax.io import tables
from gauss_jax.io.landmarks import RAS_TO_LPS, read_landmark_table
from gauss_jax.matching.registration.landmarks import Pairs, nearest_to_landmarks
from gauss_jax.matching.result import Match, marked

log = logging.getLogger(__name__)

ON_SURFACE = 0.06  # In RMS radii.
PLACEHOLDERS = (0, -1, 999, -999, 9999, -9999)  # As all of x, y and z: never placed.


class Landmarks(NamedTuple):
    points: np.ndarray  # The shape's nearest to
    positions: np.ndarray  # these, which are NaN for one that was never placed.
    names: list[str]  # Empty where there is none,
    numbers: list[str]  # as are these.
    is_on_surface: np.ndarray  # A joint's centre is not.

    @property
    def is_placed(self) -> np.ndarray:
        return np.isfinite(self.positions).all(1)

    @property
    def keys(self) -> np.ndarray:
        return np.array([a or b for a, b in zip(self.names, self.numbers, strict=True)], object)

    @property
    def labels(self) -> np.ndarray:
        """For messages."""
        return np.array([key or f"row {row}" for row, key in enumerate(self.keys, 1)], object)


def read_landmarks(path: Path, shape: Shape, name: str) -> Landmarks:
    """Points of a shape, given by 0-based index or by position."""
    values, names, numbers, is_from_slicer = read_landmark_table(path)
    (vertices, _), rows = finite_part(shape)
    if values.shape[1] == 1:
        given = np.nan_to_num(values[:, 0], nan=-1)
        if (given % 1).any() or given.min() < -1 or given.max() >= len(shape.vertices):
            raise GaussJaxError(
                f"{path}: landmarks must be whole numbers from 0 to {len(shape.vertices) - 1}"
            )
        points = given.astype(int).clip(0)
        positions = marked(shape.vertices[points], given >= 0)
    else:
        positions, tree = (
            np.where(np.isnan(values).any(1)[:, None], np.nan, values),
            search_tree(vertices),
        )
        for value in PLACEHOLDERS:
            if (is_own := (positions == value).all(1)).any() and tree.query([value] * 3)[0]:
                positions[is_own] = np.nan
        placed = np.flatnonzero(np.isfinite(positions).all(1))
        if is_from_slicer and len(placed):  # Older versions saved their meshes as RAS.
            lps, ras = (tree.query(positions[placed] * s)[0].mean() for s in (1, RAS_TO_LPS))
            positions *= RAS_TO_LPS ** (2 * ras < lps)
        points = np.zeros(len(positions), int)
        points[placed] = rows[nearest_to_landmarks(positions[placed], vertices, path, name, placed)]
    gaps = np.linalg.norm(positions - shape.vertices[points], axis=1)
    found = Landmarks(points, positions, names, numbers, gaps < ON_SURFACE * rms_radius(vertices))
    if not found.is_placed.any():
        raise GaussJaxError(f"{path}: holds no landmark that was placed")
    if missing := ", ".join(found.labels[~found.is_placed]):
        log.warning("%s: never placed, and left out: %s.", path, missing)
    return found


def paired(own: Landmarks, theirs: Landmarks, path: Path) -> Pairs:
    """A template's landmarks with those of a scan, from `path`."""
    rows = template_rows(own, theirs, path)
    is_placed = own.is_placed[rows] & theirs.is_placed
    if off := ", ".join(own.labels[rows][is_placed & ~own.is_on_surface[rows]]):
        log.warning("%s: off the template's surface, and left out: %s.", path, off)
    pulls = is_placed & own.is_on_surface[rows]
    return Pairs(own.points[rows[pulls]], theirs.positions[pulls], own.labels[rows[pulls]])


def template_rows(own: Landmarks, theirs: Landmarks, path: Path) -> np.ndarray:
    """By name, or else by number, or else in order if nothing speaks against that."""
    numbers = [_numbers(side) for side in (own, theirs)]
    for ours, given in ((own.names, theirs.names), numbers):
        if all(ours + given):
            if not {*given} <= {*ours}:
                ours, given = ([key.casefold() for key in keys] for keys in (ours, given))
            if odd := [key for key in given if ours.count(key) != 1 or given.count(key) != 1]:
                raise GaussJaxError(
                    f"{path}: {odd[0]!r} must name one landmark here, and one of the template"
                )
            return np.array(list(map(ours.index, given)))
    if (any(own.names) and any(theirs.names)) or all(map(any, numbers)):
        cause = "some landmarks here or on the template have no name or number"
    elif len(own.points) != len(theirs.points):
        cause = f"has {len(theirs.points)} landmarks, but the template has {len(own.points)}"
    elif any((np.diff([int(n) for n in side if n]) < 0).any() for side in numbers):
        cause = "only one of this and the template numbers its landmarks, and not in order"
    else:
        return np.arange(len(own.points))
    raise GaussJaxError(f"{path}: {cause}; name or number them all, in both files")


def _numbers(landmarks: Landmarks) -> list[str]:
    """Names that differ only in a number, as Slicer's F-1 and F-2 do, count as numbers."""
    parts = [re.fullmatch(r"(\D*)(\d+)", name) for name in landmarks.names]
    if any(landmarks.numbers) or len({part and part[1] for part in parts}) > 1:
        return landmarks.numbers
    return [str(int(part[2])) if part else "" for part in parts]


def write_matched(landmarks: Landmarks, match: Match, path: Path) -> None:
    rows, is_placed = landmarks.points, landmarks.is_placed
    points = match.a_to_b[rows]
    positions = marked(match.b.vertices[points], match.has_match_a[rows] & is_placed)
    write_landmarks(landmarks, points, positions, match.confidence_a[rows] * is_placed, path)


def write_landmarks(
    landmarks: Landmarks,
    points: np.ndarray,
    positions: np.ndarray,
    confidence: np.ndarray,
    path: Path,
    uncertainty: np.ndarray | None = None,
) -> None:
    """One with no position has point -1."""
    columns = {"point": np.where(np.isnan(positions[:, 0]), -1, points)}
    columns |= dict(zip("xyz", positions.T, strict=True))
    columns |= {"confidence": confidence.astype(float).round(4)}
    columns |= {"name": landmarks.keys} if any(landmarks.keys) else {}
    columns |= {} if uncertainty is None else {"uncertainty": uncertainty}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    tables.write_csv(path, [[*columns], *rows])


def write_all_landmarks(path: Path, found: dict[str, tuple[Path, dict[str, Any]]]) -> None:
    """One table from each scan's own, given that file and the scan's row of the report."""
    numbers, verdicts = ["x", "y", "z", "confidence", "uncertainty"], ["mirrored", "low_confidence"]
    lines: list[list[object]] = [["file", "landmark", *numbers, *verdicts]]
    for name, (table, report) in found.items():
        with table.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            for number, row in enumerate(csv.DictReader(file), 1):
                values = (float(row.get(key, "nan")) for key in numbers)
                lines.append([name, row.get("name") or number, *values, *map(report.get, verdicts)])
    tables.write_csv(path, lines)
