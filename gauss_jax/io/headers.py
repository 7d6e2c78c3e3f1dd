"""The lines above a table's rows: names, units, titles and counts."""

import re
from typing import NamedTuple

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.tables import COMMENT, NUMBER, Table, bad_row, count_matches

# What stands where a number should: a missing value, or a number that is damaged.
FAILED_NUMBER = re.compile(r"[+-]?(nan?|n/a|null|none|inf\w*|\?)|#.*|\W*\d[\d\W]*", re.IGNORECASE)
DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d?(:\d\d)+")
UNIT = re.compile(r"\s*[(\[](.*?)[)\]]")
UNIT_SUFFIX = re.compile(r"_([cm]?m|ft|feet|usft)\b", re.IGNORECASE)
UNIT_ROW_CELL = re.compile(
    r"\W*(|[cmk]?m|f(ee|oo)?t|us-?ft|met(re|er)s?|s|deg|db|units?)\W*", re.IGNORECASE
)


class Header(NamedTuple):
    names: list[str]  # In lower case; empty if there is no header.
    units: list[str]  # Empty for a column that states none.
    declared_rows: int | None  # From a count line, as in PTS files.


def find_header(
    table: Table, known: re.Pattern[str], allow_titles: bool = True, allow_misfit: bool = False
) -> Header:
    """Every line above the rows must be the header, a comment, a title, the units or a count.

    A misfit is a header of another width than the rows; it then counts as a title.
    """
    at = _header_line(table, known, allow_titles, allow_misfit)
    header = Header([], [""] * table.width, None)
    for number, line in table.above:
        cells = table.cells(line)
        is_units = any(cells) and count_matches(UNIT_ROW_CELL, cells) == len(cells) == table.width
        if number == at:
            header = header._replace(names=_names(table, line), units=_units(table, line))
        elif COMMENT.match(line):
            continue
        elif line.strip().isdigit() and table.width > 2:
            header = header._replace(declared_rows=int(line))
        elif at and number > at and is_units:
            header = header._replace(units=[cell.strip("()[] ") for cell in cells])
        elif _may_be_row(cells) or (number > at if at else not (allow_titles and any(cells))):
            raise bad_row(table, number, line)
    return header


def _header_line(
    table: Table, known: re.Pattern[str], allow_unknown: bool, allow_misfit: bool
) -> int | None:
    """Of the lines as wide as the rows: the last with a known name, or else the last of words."""
    named, unknown = None, None
    for number, line in table.above:
        names, is_comment = _names(table, line), COMMENT.match(line)
        if len(names) == table.width and not _may_be_row(names):
            if count_matches(known, names) >= (min(3, table.width) if is_comment else 1):
                named = number
            elif allow_unknown and all(names[1:]) and not is_comment:
                unknown = number
        elif count_matches(known, names) >= 3 and not (
            allow_misfit or is_comment or _may_be_row(names)
        ):
            raise GaussJaxError(
                f"{table.path}: line {number} names {len(names)} columns, but the rows have "
                f"{table.width}; say which are x, y and z by number, as in --columns 1,2,3"
            )
    return named or unknown


def _may_be_row(cells: list[str]) -> bool:
    """A damaged first row must not pass for a title: every index would shift."""
    numbers = sum(_is_numeric(cell) and not DATE_OR_TIME.fullmatch(cell) for cell in cells)
    return numbers > 1 or (numbers == 1 and "" in cells)


def _is_numeric(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or FAILED_NUMBER.fullmatch(cell))


def plain_name(cell: str) -> str:
    return UNIT.sub("", UNIT_SUFFIX.sub("", cell)).strip().lower()


def _header_cells(table: Table, line: str) -> list[str]:
    text = re.sub(r"^\s*(#|//|%)+([a-zA-Z\s]+:(?!\d))?", "", line)  # As in "# columns: x y z".
    # A unit becomes one word, joined to its name.
    text = UNIT.sub(
        lambda unit: f"({(unit[1].split() or [''])[0]})", UNIT_SUFFIX.sub(r"(\1)", text)
    )
    cells = table.cells(text)
    if len(cells) != table.width and COMMENT.match(line):
        return re.findall(r"[^\s,;|]+", text)
    # Either the header or the rows may end with a separator.
    if len(cells) == table.width - 1 and not any(row[-1] for row in table.preview):
        return [*cells, ""]
    return cells[:-1] if cells[table.width :] == [""] else cells


def _names(table: Table, line: str) -> list[str]:
    return [plain_name(cell) for cell in _header_cells(table, line)]


def _units(table: Table, line: str) -> list[str]:
    return ["".join(UNIT.findall(cell)[-1:]) for cell in _header_cells(table, line)]
