"""Files of landmarks: tables, and the markups of 3D Slicer."""

import itertools
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io import columns, headers, tables

SLICER_SUFFIXES = (".mrk.json", ".json", ".fcsv")
SUFFIXES = (*SLICER_SUFFIXES, *tables.SUFFIXES)
INDEX_NAMES = re.compile(
    r"(vertex|point)?\W?_?(index|idx|vertex|point)|vid|vertex\W?_?(id|no|nr|number)"
)
LABEL_NAMES = re.compile(
    r"(label|class|name|value|part|segment|region|landmark|marker|lm|id|no|nr|num|number)s?\.?"
    r"|(landmark|marker|lm)\W?_?(id|no|nr|number|name)\.?"
)
KNOWN_NAMES = re.compile(
    "|".join(p.pattern for p in (INDEX_NAMES, LABEL_NAMES, columns.KNOWN_NAMES))
)
MISSING = re.compile(r"|nan?|n/a|#n/a|null|none|\?", re.IGNORECASE)
WHOLE = re.compile(r"\d+(\.0*)?")
RAS_TO_LPS = np.array([-1, -1, 1])
MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)


class LandmarkTable(NamedTuple):
    values: np.ndarray  # A column of indices, or three of coordinates; NaN for one not placed.
    names: list[str]  # Empty where there is none,
    numbers: list[str]  # as are these.
    is_from_slicer: bool = False  # If so, the coordinates are LPS, as Slicer saves its meshes.


def read_landmark_table(path: Path) -> LandmarkTable:
    with reading(path, "landmarks"):
        if not path.name.lower().endswith(SLICER_SUFFIXES):
            return _read_table(path)
        is_ras, rows = _fcsv(path) if path.suffix.lower() == ".fcsv" else _markups(path)
        values = np.array([position for _, position in rows], float).reshape(len(rows), 3)
        labels = [[label.strip() for label, _ in rows]]
        return LandmarkTable(values * RAS_TO_LPS**is_ras, *_identifiers(labels, len(rows)), True)


def write_markups(
    path: Path, positions: np.ndarray, labels: list[str], mesh: Path, description: str = ""
) -> None:
    """For 3D Slicer, which takes a mesh for LPS unless its header says that it is RAS."""
    with reading(mesh, "a shape"), mesh.open("rb") as file:
        system = "RAS" if b"SPACE=RAS" in file.read(1000) else "LPS"
    points = [
        {
            "id": str(number),
            "label": label,
            "description": description,
            "position": np.nan_to_num(position).tolist(),
            "positionStatus": "defined" if np.isfinite(position).all() else "undefined",
        }
        for number, (label, position) in enumerate(zip(labels, positions, strict=True), 1)
    ]
    markup = {"type": "Fiducial", "coordinateSystem": system, "controlPoints": points}
    path.write_text(json.dumps({"@schema": MARKUPS_SCHEMA, "markups": [markup]}, indent=2) + "\n")


def _markups(path: Path) -> tuple[bool, list[tuple[str, list[float]]]]:
    (markup, *others) = json.loads(path.read_bytes())["markups"]
    if others:
        raise GaussJaxError(f"{path}: holds several point lists; save one to a file")
    return markup.get("coordinateSystem") == "RAS", [
        (
            point.get("label", ""),
            point["position"]
            if point.get("positionStatus", "defined") == "defined"
            else [np.nan] * 3,
        )
        for point in markup["controlPoints"]
    ]


def _fcsv(path: Path) -> tuple[bool, list[tuple[str, list[float]]]]:
    """Its columns are id, x, y, z, seven others and the label. Old files are RAS."""
    lines = [line for line in tables.read_lines(path) if line.strip()]
    is_lps = any(re.match(r"#\s*CoordinateSystem\s*=\s*(LPS|1)", line) for line in lines)
    rows = [tables.split_cells(line, ",") for line in lines if not line.startswith("#")]
    return not is_lps, [(row[11], [float(cell or "nan") for cell in row[1:4]]) for row in rows]


def _read_table(path: Path) -> LandmarkTable:
    table = tables.open_table(path, 1)
    # Rows without a number, before the first that has one, are landmarks that were not placed.
    last_first = itertools.takewhile(lambda own: _is_unplaced(table, own[1]), reversed(table.above))
    early = list(last_first)[::-1]
    table = table._replace(above=[own for own in table.above if own not in early])
    header = headers.find_header(table, KNOWN_NAMES, allow_titles=False)
    lines = [*early, *tables.numbered_rows(table)]
    if header.declared_rows not in (None, len(lines)):
        raise GaussJaxError(f"{path}: announces {header.declared_rows} rows but holds {len(lines)}")
    rows = [table.cells(line) for _, line in lines]
    if table.separator is None and not header.names:
        rows = _with_whole_names(rows)
    width = len(header.names) or len(rows[len(early)])
    for line, row in zip(lines, rows, strict=True):
        if len(row) != width:
            raise tables.bad_row(table, *line)
    cells = [list(column) for column in zip(*rows, strict=True)]
    chosen = _value_columns(path, cells, header.names)
    for line, row in zip(lines, rows, strict=True):
        if not all(_is_value(row[column]) for column in chosen):
            raise tables.bad_row(table, *line)

    headings = header.names or [""] * width
    others = [column for column in range(width) if column not in chosen]
    labelled = [cells[c] for c in others if LABEL_NAMES.fullmatch(headings[c])]
    # Under any other heading, only distinct whole numbers can be the landmarks' own. Those of our
    # results are vertices, and those under no heading are pandas' index.
    is_ours = headings[:5] == ["point", "x", "y", "z", "confidence"]
    spare = [
        cells[c]
        for c in others
        if not all(map(_is_value, cells[c]))
        or (
            headings[c]
            and not (is_ours or "vertex" in headings[c])
            and _is_numbering(cells[c], True)
        )
    ]
    names, numbers = _identifiers(labelled, len(rows))
    if not (any(names) and any(numbers)):
        spare_names, spare_numbers = _identifiers(spare, len(rows))
        names, numbers = (
            (names if any(names) else spare_names),
            (numbers if any(numbers) else spare_numbers),
        )
    remarks = ["".join(tables.REMARK.findall(line)).lstrip("# \t") for _, line in lines]
    values = [
        ["nan" if MISSING.fullmatch(row[c]) else row[c].replace(",", ".") for c in chosen]
        for row in rows
    ]
    return LandmarkTable(np.array(values, float), names if any(names) else remarks, numbers)


def _is_value(cell: str) -> bool:
    return bool(tables.NUMBER.fullmatch(cell) or MISSING.fullmatch(cell))


def _is_unplaced(table: tables.Table, line: str) -> bool:
    cells = [headers.plain_name(cell) for cell in table.cells(line)]
    is_heading = tables.COMMENT.match(line) or tables.count_matches(KNOWN_NAMES, cells)
    return not is_heading and any(map(MISSING.fullmatch, cells))


def _with_whole_names(rows: list[list[str]]) -> list[list[str]]:
    """Between blanks, a name of several words is all that follows the numbers, or precedes them."""
    for count in (3, 1):
        for split in (lambda r, n: (r[:n], r[n:]), lambda r, n: (r[-n:], r[:-n])):
            parts = [split(row, count) for row in rows]
            is_split = all(
                len(values) == count
                and all(map(_is_value, values))
                and not (name and _is_value(name[0]))
                for values, name in parts
            )
            # If every name ended in a number, that might be a column of its own.
            if is_split and not all(name and _is_value(name[-1]) for _, name in parts):
                return [[*values, " ".join(name)] for values, name in parts]
    return rows


def _value_columns(path: Path, cells: list[list[str]], names: list[str]) -> list[int]:
    if named := columns.named_columns(names):
        return named
    numeric = [
        column
        for column, own in enumerate(cells)
        if tables.count_matches(tables.NUMBER, own) and all(map(_is_value, own))
    ]
    indices = [column for column, name in enumerate(names) if INDEX_NAMES.fullmatch(name)]
    if len(indices) == 1:
        others = [c for c in numeric if c not in indices and not LABEL_NAMES.fullmatch(names[c])]
        if not (others and _counts(cells[indices[0]])):
            return indices
    elif len(numeric) in (1, 3):
        return numeric
    raise GaussJaxError(
        f"{path}: has {len(numeric)} columns of numbers ({' '.join(own[0] for own in cells)}); "
        "keep the points' indices alone, or call three columns x, y and z"
    )


def _is_numbering(cells: list[str], is_complete: bool = False) -> bool:
    pattern = WHOLE if is_complete else re.compile(f"{WHOLE.pattern}|")
    is_distinct = len({*cells}) == len(cells) or not is_complete
    return any(cells) and is_distinct and all(map(pattern.fullmatch, cells))


def _identifiers(cells: list[list[str]], count: int) -> tuple[list[str], list[str]]:
    """Names, from the columns of text; and numbers. Of several columns of those it takes the last,
    and one that merely counts the rows only if all do."""
    words = [own for own in cells if not _is_numbering(own)]
    numberings = [[c and str(int(float(c))) for c in own] for own in cells if _is_numbering(own)]
    telling = [own for own in numberings if not _counts(own)]
    return (
        [" ".join(" ".join(row).split()) for row in zip(*words, strict=True)] or [""] * count,
        (telling or numberings or [[""] * count])[-1],
    )


def _counts(cells: list[str]) -> bool:
    return any(cells == [str(start + k) for k in range(len(cells))] for start in (0, 1))
