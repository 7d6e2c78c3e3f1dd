"""Values of one shape's points, such as labels, which users want on the other."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io import headers, tables
from gauss_jax.io.landmarks import KNOWN_NAMES
from gauss_jax.matching.result import Match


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
        all(KNOWN_NAMES.fullmatch(cell) for cell in cells if cell)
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
