"""Tables of numbers in text files, as scanners, spreadsheets and people write them."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError, reading

SUFFIXES = (".xyz", ".pts", ".csv", ".tsv", ".txt", ".asc")
PREVIEW_LINES = 200
CHUNK_ROWS = 1_000_000
COMMENT = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # But not a spreadsheet's #N/A or #DIV/0!.


class Layout(NamedTuple):
    separator: str | None  # None is any run of white space.
    decimal: str
    skipped: int  # Lines before the first row.
    names: list[str]  # Lower case; empty without a header.
    columns: int
    declared_rows: int | None  # From a count line, as in PTS files.


def _fields(line: str, separator: str | None) -> list[str]:
    fields = (
        line.split() if separator is None else next(csv.reader([line], delimiter=separator), [])
    )
    fields = [field.strip().strip('"') for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _is_number(field: str, decimal: str) -> bool:
    try:
        float(field.replace(decimal, "."))
    except ValueError:
        return False
    return True


def _refuse_damaged_rows(path: Path, lines: list[str], separator: str | None, width: int) -> None:
    """A first row with a bad value must not pass for a title: every index would shift."""
    for number, line in enumerate(lines, 1):
        fields = _fields(line, separator)
        numbers = [field for field in fields if re.fullmatch(r"\W?\d[\d.,eE+-]*\W?", field)]
        is_title = COMMENT.match(line) or numbers[:3] == ["0", "1", "2"]
        if len(numbers) >= max(2, width - 1) and not is_title:
            raise GaussJaxError(f"{path}: line {number} is not a whole row of numbers: {line[:60]}")


def find_layout(path: Path, least_columns: int) -> Layout:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip("\r\n") for line in itertools.islice(file, PREVIEW_LINES)]
    for number, line in enumerate(lines):
        # A comma is a decimal mark only where something else separates the columns.
        for separator, decimal in ((";", ","), ("\t", ","), (None, ","), (",", "."), ("|", ".")):
            fields = _fields(line, separator)
            numbers = sum(_is_number(f, decimal) and not f.endswith(",") for f in fields)
            if numbers < least_columns or COMMENT.match(line):
                continue
            is_counting = [field for field in fields if field] == [*map(str, range(numbers))]
            if is_counting and numbers >= 3 and number == 0 and "." in "".join(lines[1:]):
                break  # Not a point: pandas writes "0,1,2" above unnamed columns.
            has_commas = any("," in later.partition("#")[0] for later in lines[number:])
            if separator is None and len(fields) != numbers and has_commas:
                continue
            above = [text for text in lines[:number] if text.strip(" \t,;")]
            _refuse_damaged_rows(path, lines[:number], separator, len(fields))
            header = above[-1].lstrip("#/ ").lower() if above else ""
            names = _fields(re.sub(r"\s*[(\[].*?[)\]]", "", header), separator)
            return Layout(
                separator,
                decimal if has_commas else ".",
                number,
                names if len(names) == len(fields) else [],
                len(fields),
                int(header) if header.strip().isdigit() and "#" not in above[-1] else None,
            )
    cause = "is empty" if not "".join(lines).strip() else "has no row of numbers near its start"
    raise GaussJaxError(f"{path}: {cause}; at least {least_columns} numbers to a row are needed")


def read_columns(path: Path, layout: Layout, columns: list[int]) -> Iterator[np.ndarray]:
    """The given columns, a million rows at a time."""
    import pandas as pd

    rows = 0
    with (
        reading(path, "a table of numbers"),
        pd.read_csv(
            path,
            sep=layout.separator or r"\s+",
            decimal=layout.decimal,
            header=None,
            skiprows=layout.skipped,
            usecols=columns,
            index_col=False,
            dtype=np.float64,
            comment=None if layout.separator else "#",
            skipinitialspace=True,
            encoding="utf-8-sig",
            encoding_errors="replace",
            chunksize=CHUNK_ROWS,
        ) as chunks,
    ):
        for chunk in chunks:
            table = chunk[columns].to_numpy()
            if (
                layout.separator
            ):  # Spreadsheets end with empty rows; elsewhere, that is a lost point.
                table = table[: 1 + np.flatnonzero(~np.isnan(table).all(1)).max(initial=-1)]
            if not np.isfinite(table).all():
                bad = np.argmin(np.isfinite(table).all(1))
                raise GaussJaxError(
                    f"{path}: data row {rows + bad + 1} has a NaN, infinite or missing value"
                )
            rows += len(table)
            yield table
    if layout.declared_rows not in (None, rows):
        raise GaussJaxError(f"{path}: announces {layout.declared_rows} rows but holds {rows}")


def coordinate_columns(path: Path, layout: Layout) -> list[int]:
    """The columns named x, y and z, or else the first three after any rising point numbers."""
    if set("xyz") <= set(layout.names):
        return [layout.names.index(axis) for axis in "xyz"]
    if layout.columns > 3:
        first = next(read_columns(path, layout, [0]))[:, 0]
        if len(first) > 3 and not (first % 1).any() and (np.diff(first) > 0).all():
            return [1, 2, 3]
    return [0, 1, 2]
