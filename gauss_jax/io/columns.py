"""Which columns of a table are the coordinates."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import ASSUMED_METRES, Units
from gauss_jax.io.tables import Header, Table, find_header, open_table

# For each axis, its names from the surest down.
AXIS_NAMES = (
    ("x", r"(pos|position|coord|point)\W?_?x|x\W?_?(pos|coord|m)|points[:_]0", "east(ing)?|e"),
    ("y", r"(pos|position|coord|point)\W?_?y|y\W?_?(pos|coord|m)|points[:_]1", "north(ing)?|n"),
    (
        "z",
        r"(pos|position|coord|point)\W?_?z|z\W?_?(pos|coord|m)|points[:_]2",
        "height|elev(ation)?|alt(itude)?|h",
    ),
)
OTHER_NAMES = r"id|index|(gps\W?_?)?time|intensity|lon(gitude)?|lat(itude)?"
KNOWN_NAMES = re.compile("|".join([*(name for names in AXIS_NAMES for name in names), OTHER_NAMES]))
COLOUR_NAMES = (("r", "g", "b"), ("red", "green", "blue"))
UNIT_NAMES = {"feet": "ft", "foot": "ft", "usft": "us-ft", "metre": "m", "meter": "m"}
LEAST_RISING = 20  # So many rows do not rise by chance.


class PointTable(NamedTuple):
    table: Table
    header: Header
    xyz: list[int]

    @property
    def rgb(self) -> list[int]:
        """Without a header, six columns are `x y z r g b` and seven `x y z intensity r g b`."""
        names, width = self.header.names, self.table.width
        for colours in COLOUR_NAMES:
            if {*colours} <= {*names}:
                return [names.index(name) for name in colours]
        last = list(range(width - 3, width))
        is_free = not names and width in (6, 7) and not {*last} & {*self.xyz}
        return last if is_free and all(self.table.numbers(c) is not None for c in last) else []

    @property
    def units(self) -> Units:
        stated = [self.header.units[column].lower() for column in self.xyz]
        if not any(stated):
            return ASSUMED_METRES
        names = [UNIT_NAMES.get(unit.removesuffix("s"), unit) for unit in stated]
        if not {*names} <= {*METRES_PER_UNIT}:
            raise GaussJaxError(
                f"{self.table.path}: its header has x, y and z in {stated}; give --units"
            )
        factors = np.array([METRES_PER_UNIT[name] for name in names])
        return Units(factors, f"{', '.join(dict.fromkeys(names))}, from its header")


def open_points(path: Path, columns: str | None) -> PointTable:
    """`columns` is X,Y,Z: three names, or three numbers from 1."""
    table = open_table(path, 3)
    header = find_header(table, KNOWN_NAMES)
    xyz = _given(table, header, columns) if columns else coordinate_columns(table, header)
    return PointTable(table, header, xyz)


def _given(table: Table, header: Header, columns: str) -> list[int]:
    numbers = {str(column + 1): column for column in range(table.width)}
    known = numbers | {
        name: column for column, name in enumerate(header.names) if not name.isdigit()
    }
    found = [known.get(name.strip().lower(), -1) for name in columns.split(",")]
    if len(found) != 3 or len({*found} - {-1}) != 3:
        raise _unsure(table, header, f"--columns {columns} does not name three of its columns")
    return found


def named_columns(names: list[str]) -> list[int] | None:
    found = []
    for patterns in AXIS_NAMES:
        matches = ([c for c, name in enumerate(names) if re.fullmatch(p, name)] for p in patterns)
        found.append(next(filter(None, matches), []))
    return [column for (column,) in found] if all(len(axis) == 1 for axis in found) else None


def coordinate_columns(table: Table, header: Header) -> list[int]:
    if named := named_columns(header.names):
        return named
    values = {c: found for c in range(table.width) if (found := table.numbers(c)) is not None}
    numeric = list(values)
    if header.names and (table.width > 3 or any(map(KNOWN_NAMES.fullmatch, header.names))):
        raise _unsure(table, header, "its header does not name one x, one y and one z")
    if len(numeric) == 3 and not (table.width > 3 and _counts(values[numeric[0]])):
        return numeric
    first, *rest = values.values()
    if len(numeric) > 3 and _counts(first) and not _is_whole(rest[0]):
        return numeric[1:4]
    if len(numeric) <= 3 or _may_be_id_or_time(first, rest):
        raise _unsure(table, header, "its first column may be an id or a time")
    return numeric[:3]


def _is_whole(values: np.ndarray) -> bool:
    return not (values % 1).any()


def _counts(values: np.ndarray) -> bool:
    return len(values) > 3 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _may_be_id_or_time(first: np.ndarray, rest: list[np.ndarray]) -> bool:
    if len(rest) == 5:  # x y z, then colours or a normal. Neither leaves room for a fourth axis.
        is_colour = all(_is_whole(v) and 0 <= v.min() <= v.max() <= 255 for v in rest[2:])
        if is_colour or all(np.abs(values).max() <= 1.001 for values in rest[2:]):
            return False
    if _is_whole(first):
        return len(np.unique(first)) == len(first) or not (_is_whole(rest[0]) or _is_whole(rest[1]))
    is_rising = len(first) >= LEAST_RISING and bool((np.diff(first) >= 0).all())
    return is_rising and not _is_whole(rest[2])


def _unsure(table: Table, header: Header, cause: str) -> GaussJaxError:
    seen = [
        f"{column + 1}: {header.names[column]} = {cell}"
        if header.names
        else f"{column + 1}: {cell}"
        for column, cell in enumerate(table.preview[0][:12])
    ]
    example = "2,3,4" if table.width > 3 else "1,2,3"
    return GaussJaxError(
        f"{table.path}: {cause}. Its columns are {', '.join(seen)}. Say which are x, y and z, by "
        f"name or number, as in --columns {example}"
    )
