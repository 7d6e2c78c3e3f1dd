"""Tables in text files. What is certain is read and the rest refused; no row is ever dropped."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import CHUNK_ROWS

SUFFIXES = (".xyz", ".pts", ".csv", ".tsv", ".txt", ".asc")
PREVIEW_LINES, LONGEST_LINE = 500, 100_000
SEPARATORS = (";", "\t", ",", "|", None)  # None is any run of white space.
# But not an id such as #6, or a spreadsheet's #N/A, #NV, #DIV/0! or ##### in place of a number.
COMMENT = re.compile(r"\s*(//|%|#(?!\d|N/A|NV\b|[A-Z/0]+[!?]|##+[\s,;|]+-?\d))")
REMARK = re.compile(r"\s+#\s.*")  # A comment at the end of a row.
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
NUMBERS = re.compile(rf"{NUMBER.pattern}( +{NUMBER.pattern})+")


class Table(NamedTuple):
    path: Path
    separator: str | None
    has_decimal_commas: bool
    first_line: int  # That of the first row, from 1.
    above: list[tuple[int, str]]  # The lines before it that are not blank.
    preview: list[list[str]]  # The cells of the first rows.

    def cells(self, line: str) -> list[str]:
        return split_cells(line, self.separator)

    @property
    def width(self) -> int:
        return len(self.preview[0])

    def numbers(self, column: int) -> np.ndarray | None:
        """A column of the preview, or None if it is one of text."""
        cells = [row[column] for row in self.preview if column < len(row)]
        found = [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]
        return np.array(found) if found else None


def read_lines(path: Path) -> Iterator[str]:
    """Without their ends. Bytes that are not UTF-8 pass through unchanged."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        if "\0" in (first := file.readline(LONGEST_LINE)):
            raise GaussJaxError(f"{path}: is UTF-16 or binary; save it as UTF-8 text")
        if len(first) == LONGEST_LINE:
            raise GaussJaxError(f"{path}: its first line has over {LONGEST_LINE:,} characters")
        for line in itertools.chain([first] * bool(first), file):
            yield line.removesuffix("\n")


def split_cells(line: str, separator: str | None) -> list[str]:
    line = REMARK.sub("", line)
    if separator is None:
        line, separator = " ".join(line.split()), " "
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def count_matches(pattern: re.Pattern[str], cells: list[str]) -> int:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells)


def open_table(path: Path, least_numbers: int) -> Table:
    """The rows start at the first line with that many numbers."""
    lines = list(enumerate(itertools.islice(read_lines(path), PREVIEW_LINES), 1))
    lines = [(number, line) for number, line in lines if line.strip()]
    plain = [(number, line) for number, line in lines if not COMMENT.match(line)]
    separator = max(
        (mark for mark in SEPARATORS if mark is None or any(mark in line for _, line in plain)),
        key=lambda mark: sum(
            count_matches(NUMBER, split_cells(line, mark)) for _, line in plain[-40:]
        ),
    )
    by_tabs = [split_cells(line, "\t") for _, line in plain[-40:]]
    is_tabbed = all(len(row) > 1 and not count_matches(NUMBERS, row) for row in by_tabs)
    if (
        not separator
        and is_tabbed
        and any(count_matches(NUMBER, row) >= least_numbers for row in by_tabs)
    ):
        separator = "\t"  # The further numbers were parts of names, such as "rib 2".
    rows = [(number, split_cells(line, separator)) for number, line in plain]
    rows = list(
        itertools.dropwhile(lambda row: count_matches(NUMBER, row[1]) < least_numbers, rows)
    )
    if not rows:
        cause = "has no row of numbers near its start" if lines else "is empty"
        raise GaussJaxError(
            f"{path}: {cause}; each row needs {least_numbers}, without marks between thousands"
        )
    if len(rows) > 1 and _is_numbered_header(path, rows[0], rows[1:]):
        lines.remove(next(line for line in lines if line[0] == rows[0][0]))
        rows = rows[1:]
    preview = [cells for _, cells in rows]
    above = [line for line in lines if line[0] < rows[0][0]]
    return Table(
        path, separator, _has_decimal_commas(path, preview, separator), rows[0][0], above, preview
    )


def _is_numbered_header(
    path: Path, first: tuple[int, list[str]], rest: list[tuple[int, list[str]]]
) -> bool:
    """pandas writes ",0,1,2" above unnamed columns or, without its index, "0,1,2"."""
    (number, cells), counting = first, [str(column) for column in range(len(first[1]))]
    if len(cells) > 2 and cells == counting and any("." in "".join(row) for _, row in rest):
        raise GaussJaxError(
            f"{path}: line {number}, {' '.join(cells)}, may be a point or the columns' numbers; "
            "delete it, or write its 0 as 0.0"
        )
    return len(cells) > 2 and cells == ["", *counting[:-1]]


def _has_decimal_commas(path: Path, rows: list[list[str]], separator: str | None) -> bool:
    numbers = [cell for row in rows for cell in row if NUMBER.fullmatch(cell)]
    commas = [cell for cell in numbers if "," in cell]
    may_group = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    if commas and (any("." in cell for cell in numbers) or (may_group and separator != ";")):
        raise GaussJaxError(
            f"{path}: the comma in {commas[0]} may mark decimals or thousands; write decimal "
            "points, and no marks between thousands"
        )
    return bool(commas)


def bad_row(table: Table, number: int, line: str) -> GaussJaxError:
    return GaussJaxError(
        f"{table.path}: line {number} is not a whole row of {table.width} columns, or has a NaN, "
        f"missing or damaged number: {line[:80]!r}"
    )


def numbered_rows(table: Table) -> Iterator[tuple[int, str]]:
    """The lines from the first row on, but for comments, blank lines and empty rows at the end."""
    empty = None
    lines = enumerate(read_lines(table.path), 1)
    for number, line in itertools.islice(lines, table.first_line - 1, None):
        if not line[:1].isdigit():  # Most lines need no further look.
            if not line.strip() or COMMENT.match(line):
                continue
            if not line.strip(' \t,;|"'):
                empty = empty or (number, line)
                continue
        if empty:
            raise bad_row(table, *empty)
        yield number, line


def read_columns(
    table: Table, columns: Sequence[int], declared_rows: int | None = None
) -> Iterator[np.ndarray]:
    """The given columns, a million rows at a time."""
    rows, count = numbered_rows(table), 0
    while chunk := list(itertools.islice(rows, CHUNK_ROWS)):
        if (values := _parsed(table, chunk, columns)) is None:
            while len(chunk) > 1:
                half = chunk[: len(chunk) // 2]
                chunk = half if _parsed(table, half, columns) is None else chunk[len(half) :]
            raise bad_row(table, *chunk[0])
        count += len(values)
        yield values
    if declared_rows not in (None, count):
        raise GaussJaxError(f"{table.path}: announces {declared_rows} rows but holds {count}")


def _parsed(table: Table, rows: list[tuple[int, str]], columns: Sequence[int]) -> np.ndarray | None:
    """None unless each line is one whole row, with finite numbers in `columns`."""
    lines = [REMARK.sub("", line) if "#" in line else line for _, line in rows]
    values = _regular(table, lines, columns)
    values = _with_descriptions(table, lines, columns) if values is None else values
    is_whole = values is not None and len(values) == len(lines) and np.isfinite(values).all()
    return values if is_whole else None


def _regular(table: Table, lines: list[str], columns: Sequence[int]) -> np.ndarray | None:
    if any(line.count('"') % 2 for line in lines if '"' in line):
        return None
    if table.has_decimal_commas and table.separator != ",":
        lines = [line.replace(",", ".") for line in lines]
    elif table.has_decimal_commas:  # They are in quotes.
        lines = [re.sub(r'"([^",]*),([^",]*)"(?=,|$)', r'"\1.\2"', line) for line in lines]
    fields = [(str(column), "f8" if column in columns else "U1") for column in range(table.width)]
    try:
        found = np.loadtxt(lines, fields, None, table.separator, quotechar='"', ndmin=1)
    except ValueError:
        return None
    return np.stack([found[str(column)] for column in columns], axis=1)


def _with_descriptions(table: Table, lines: list[str], columns: Sequence[int]) -> np.ndarray | None:
    """Rows whose numbers may be followed by any words, as in "TOP OF BANK". A further number could
    be part of a damaged one, so the first of those cells is none."""
    first, values = table.preview[0], []
    lead = next(
        (c for c in range(max(columns), table.width) if not NUMBER.fullmatch(first[c])), table.width
    )
    if count_matches(NUMBER, first[lead:]):  # Words between numbers: a shift would go unseen.
        return None
    for line in lines:
        cells, is_open = table.cells(line), line.count('"') % 2 and re.search(r'(^|[\s,;|])"', line)
        if is_open or len(cells) < lead or count_matches(NUMBER, cells[lead : lead + 1]):
            return None
        numbers = [c.replace(",", ".") if table.has_decimal_commas else c for c in cells[:lead]]
        numbers = [numbers[column] for column in columns if column < lead]
        if count_matches(NUMBER, numbers) < len(columns) or "," in "".join(numbers):
            return None
        values.append(numbers)
    return np.array(values, float)


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    is_formula = len(cell) > 1 and cell.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{cell}" if is_formula and not NUMBER.fullmatch(cell.strip()) else cell


def write_csv(path: Path, rows: Sequence[Sequence[object]], separator: str = ",") -> None:
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
