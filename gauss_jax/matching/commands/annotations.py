"""What users attach to one shape and want on the other: values of its points, and landmarks."""

import csv
import logging
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.geometry.points import rms_radius
from gauss_jax.geometry.shape import Shape
from gauss_jax.io import columns, headers, tables
from gauss_jax.matching.registration.landmarks import Pairs, nearest_to_landmarks
from gauss_jax.matching.registration.result import Fit
from gauss_jax.matching.result import Match, marked

log = logging.getLogger(__name__)

ON_SURFACE = 0.06  # In RMS radii.
INDEX_NAMES = re.compile(r"(vertex|point)?\W?_?(index|idx|vertex|point)|vid|vertex\W?_?id")
LABEL_NAMES = re.compile(r"(label|class|name|value|part|segment|region|landmark|id)s?")
LANDMARK_NAMES = re.compile(
    "|".join(p.pattern for p in (INDEX_NAMES, LABEL_NAMES, columns.KNOWN_NAMES))
)


class Values(NamedTuple):
    """One for each point of A: rows of an array, or lines of text."""

    rows: np.ndarray
    header: list[str]
    suffix: str


def read_values(path: Path, count: int) -> Values:
    header: list[str] = []
    with reading(path, "per-point values"):
        if path.suffix.lower() == ".npy":
            rows = np.load(path)
        else:
            header, lines = _header_and_lines(path, list(tables.read_lines(path)), count)
            rows = np.array(lines, object)
        if len(rows) != count:
            below = " below its header" * bool(header)
            raise GaussJaxError(f"{path}: has {len(rows)} rows{below}, but A has {count} points")
    return Values(rows, header, path.suffix)


def _header_and_lines(path: Path, lines: list[str], count: int) -> tuple[list[str], list[str]]:
    """A blank line is an empty value, unless it comes after those of all the points."""
    first, *rest = [re.sub(tables.NUMBER, "0", line.strip()) for line in lines] or [""]
    filled = {form for form in rest if form.strip(' \t,;"')}
    cells = re.split(r"[\s,;]+", first.lower().replace('"', "").lstrip("#/ "))
    is_value = first in filled or not first
    is_header = not is_value and (
        all(LANDMARK_NAMES.fullmatch(cell) for cell in cells if cell)
        or (
            bool(filled)
            and all("0" in re.split(r'[\s,;"]+', form) for form in filled)
            and not any(map(headers.FAILED_NUMBER.fullmatch, cells))
        )
    )
    if not (is_value or is_header) and len(lines) > count:
        if not rest[count - 1].strip(' \t,;"'):
            raise GaussJaxError(
                f"{path}: line 1, {lines[0][:40]!r}, may be a header or the first value; delete "
                "either the header or the blank line at the end"
            )
        is_header = True
    header, lines = lines[: int(is_header)], lines[int(is_header) :]
    while len(lines) > count and not lines[-1].strip():
        lines.pop()
    return header, lines


def write_values(values: Values, result: Match, folder: Path) -> None:
    target, moved = folder / f"b_values{values.suffix}", result.transfer(values.rows)
    if values.rows.dtype != object:
        with target.open("wb") as file:
            np.save(file, moved)
        return
    absent = _absent(values.rows)
    lines = [*values.header, *(absent if line is None else line for line in moved)]
    if values.suffix.lower() in (".csv", ".tsv"):  # A spreadsheet will open it.
        separator = max(",;\t", key=lines[0].count)
        rows = [next(csv.reader([line], delimiter=separator), []) for line in lines]
        if any(tables.as_text(cell) != cell for row in rows for cell in row):
            tables.write_csv(target, rows, separator)
            return
    target.write_text("\n".join([*lines, ""]), "utf-8", "surrogateescape", "\n")


def _absent(lines: np.ndarray) -> str:
    """The line of a point with no match. Readers would skip a blank one, and shift the rest."""
    first = next((line for line in lines if line.strip()), "")
    if not first or tables.NUMBER.sub("", first).strip(" \t,;"):
        separator = max(",;\t", key=first.count)
        return separator.join(["NA"] * len(next(csv.reader([first or "NA"], delimiter=separator))))
    is_whole = not any(re.search(r"[.eEn]", line) for line in lines)
    return re.sub(r"[^\s,;]+", "-1" if is_whole else "nan", first)


class Landmarks(NamedTuple):
    points: np.ndarray  # The shape's nearest to
    positions: np.ndarray  # these.
    names: list[str]  # Empty where there is none.
    is_on_surface: np.ndarray  # A joint's centre is not.


def read_landmarks(path: Path, shape: Shape, name: str) -> Landmarks:
    """Points of a shape, given by 0-based index or by position."""
    with reading(path, "landmarks"):
        table = tables.open_table(path, 1)
        header = headers.find_header(table, LANDMARK_NAMES, allow_titles=False)
        chosen = _landmark_columns(table, header)
        numbers = np.concatenate([*tables.read_columns(table, chosen, header.declared_rows)])
        lines = [line for _, line in tables.numbered_rows(table)]
    others = [column for column in range(table.width) if column not in chosen]
    labelled = [c for c in others if header.names and LABEL_NAMES.fullmatch(header.names[c])]
    words = [c for c in others if table.numbers(c) is None]
    words = [c for c in words if c in labelled] or words or labelled[:1]
    names = [
        " ".join(table.cells(line)[c] for c in words).strip()
        or "".join(tables.REMARK.findall(line)).lstrip("# \t")
        for line in lines
    ]
    vertices = shape.vertices
    if len(chosen) == 3:
        points = nearest_to_landmarks(numbers, vertices, path, name)
        gaps = np.linalg.norm(numbers - vertices[points], axis=1)
        return Landmarks(points, numbers, names, gaps < ON_SURFACE * rms_radius(vertices))
    if (numbers % 1).any() or numbers.min() < 0 or numbers.max() >= len(vertices):
        raise GaussJaxError(
            f"{path}: landmarks must be whole numbers from 0 to {len(vertices) - 1}"
        )
    points = numbers[:, 0].astype(int)
    return Landmarks(points, vertices[points], names, np.ones(len(points), bool))


def paired(own: Landmarks, theirs: Landmarks, path: Path) -> Pairs:
    """A template's landmarks with those of a scan, from `path`: by name, or else in order."""
    rows = np.arange(len(own.points))
    if all(own.names + theirs.names):
        for name in theirs.names:
            if own.names.count(name) != 1 or theirs.names.count(name) != 1:
                raise GaussJaxError(
                    f"{path}: {name!r} must name one landmark here, and one of the template"
                )
        rows = np.array(list(map(own.names.index, theirs.names)))
    elif len(own.points) != len(theirs.points):
        raise GaussJaxError(
            f"{path}: has {len(theirs.points)} landmarks, but the template has "
            f"{len(own.points)}; name them all in both files, or give as many"
        )
    if not (pulls := own.is_on_surface[rows]).all():
        log.warning(
            "%s: %d landmarks lie off the template's surface, and do not pull.", path, sum(~pulls)
        )
    return Pairs(own.points[rows[pulls]], theirs.positions[pulls])


def _landmark_columns(table: tables.Table, header: headers.Header) -> list[int]:
    numeric = [column for column in range(table.width) if table.numbers(column) is not None]
    indices = [column for column, name in enumerate(header.names) if INDEX_NAMES.fullmatch(name)]
    if named := columns.named_columns(header.names):
        return named
    if len(indices) == 1:
        found = table.numbers(indices[0])
        is_counter = found is not None and found[0] in (0, 1) and (np.diff(found) == 1).all()
        if not is_counter or len(numeric) == 1:
            return indices
    elif len(numeric) in (1, 3):
        return numeric
    raise GaussJaxError(
        f"{table.path}: has {len(numeric)} columns of numbers ({' '.join(table.preview[0])}); "
        "keep the points' indices alone, or call three columns x, y and z"
    )


def write_landmarks(landmarks: Landmarks, result: Match | Fit, path: Path) -> None:
    """One with no counterpart has point -1 and no position."""
    rows = landmarks.points
    if isinstance(result, Fit):
        points, positions = rows, result.vertices[rows]
        is_found, confidence = result.seen[rows], result.vertex_confidence[rows]
    else:
        points, positions = result.a_to_b[rows], result.b.vertices[result.a_to_b[rows]]
        is_found, confidence = result.has_match_a[rows], result.confidence_a[rows]
    columns = (
        marked(points.copy(), is_found),
        *marked(positions, is_found).T,
        confidence.astype(float).round(4),
    )
    lines = [["point", "x", "y", "z", "confidence", "name"]]
    lines += map(list, zip(*(column.tolist() for column in columns), landmarks.names, strict=True))
    tables.write_csv(path, lines if any(landmarks.names) else [line[:-1] for line in lines])
