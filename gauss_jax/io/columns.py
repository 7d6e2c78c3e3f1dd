"""Which columns of a table are the coordinates.

They are those that the header names; or the only three; or the first three, after any column that
numbers the rows. Where the first might be an id or a time, the user must say. See docs/files.md.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError
from gauss_jax.io.cloud import ASSUMED_METRES, COLOUR_NAMES, Units
from gauss_jax.io.headers import Header, find_header, plain_name
from gauss_jax.io.tables import Table, open_table, read_columns

# For each axis, its names from the surest down.
AXIS_NAMES = (
    ("x", r"(pos|position|coord|point)\W?_?x|x\W?_?(pos|coord)|points[:_]0", "east(ing)?|e"),
    ("y", r"(pos|position|coord|point)\W?_?y|y\W?_?(pos|coord)|points[:_]1", "north(ing)?|n"),
    (
        "z",
        r"(pos|position|coord|point)\W?_?z|z\W?_?(pos|coord)|points[:_]2",
        "height|elev(ation)?|alt(itude)?|h",
    ),
)
OTHER_NAMES = r"id|index|(gps\W?_?)?time|intensity|lon(gitude)?|lat(itude)?"
KNOWN_NAMES = re.compile("|".join([*(name for names in AXIS_NAMES for name in names), OTHER_NAMES]))
UNIT_NAMES = {"feet": "ft", "foot": "ft", "usft": "us-ft", "metre": "m", "meter": "m"}
HIGHEST = 30_000  # No height on land is larger, in metres or feet.
LEAST_RISING = 20  # So many rows do not rise by chance.


class PointTable(NamedTuple):
    table: Table
    header: Header
    xyz: list[int]

    def chunks(self, columns: list[int]) -> Iterator[np.ndarray]:
        return read_columns(self.table, columns, self.header.declared_rows)

    @property
    def rgb(self) -> list[int]:
        """Without a header, six columns are `x y z r g b`. Seven are `x y z intensity r g b`, or
        `x y z r g b a` if the last is opaque throughout."""
        names, width = self.header.names, self.table.width
        for colours in COLOUR_NAMES:
            if {*colours} <= {*names}:
                return [names.index(name) for name in colours]
        alphas = self.table.numbers(6) if width == 7 and self.xyz[0] == 0 else None
        has_alpha = (
            alphas is not None
            and alphas[0] in (255, 1)
            and all((own == alphas[0]).all() for own in self.chunks([6]))
        )
        last = list(range(width - 3 - has_alpha, width - has_alpha))
        is_free = not names and width in (6, 7) and not {*last} & {*self.xyz}
        return last if is_free and all(self.table.numbers(c) is not None for c in last) else []

    @property
    def units(self) -> Units:
        stated = [self.header.units[column].lower() for column in self.xyz]
        if not any(stated):
            return ASSUMED_METRES
        names = [UNIT_NAMES.get(unit.removesuffix("s"), unit) for unit in stated]
        names = ["m"] * 3 if {*names} == {"m", ""} else names
        if not {*names} <= {*METRES_PER_UNIT}:
            raise GaussJaxError(
                f"{self.table.path}: its header has x, y and z in {stated}; give --units"
            )
        factors = np.array([METRES_PER_UNIT[name] for name in names])
        return Units(factors, f"{', '.join(dict.fromkeys(names))}, from its header")


def open_points(path: Path, columns: str | None) -> PointTable:
    """`columns` is X,Y,Z: three names, or three numbers from 1."""
    table = open_table(path, 3)
    header = find_header(table, KNOWN_NAMES, allow_misfit=bool(columns))
    xyz = _given(table, header, columns) if columns else coordinate_columns(table, header)
    return PointTable(table, header, xyz)


def _given(table: Table, header: Header, columns: str) -> list[int]:
    numbers = {str(column + 1): column for column in range(table.width)}
    known = numbers | {
        name: column for column, name in enumerate(header.names) if not name.isdigit()
    }
    found = [known.get(plain_name(name), -1) for name in columns.split(",")]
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
        if numeric[-1] < table.width - 1 and table.preview[0][-1]:
            raise _unsure(table, header, "it may be a surveyor's PNEZD or PENZD file")
        numeric, (first, *rest) = numeric[1:], rest
        if len(numeric) == 3:
            return numeric
    if len(numeric) <= 3 or _may_be_id_or_time(first, rest) or _is_out_of_scale(first, rest):
        raise _unsure(table, header, "its first column may be an id or a time")
    return numeric[:3]


def _is_whole(values: np.ndarray) -> bool:
    return not (values % 1).any()


def _counts(values: np.ndarray) -> bool:
    return len(values) > 3 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _may_be_id_or_time(first: np.ndarray, rest: list[np.ndarray]) -> bool:
    if len(rest) in (5, 8):  # Colours, a normal or both leave no room for a fourth axis.
        is_colour = all(_is_whole(v) and 0 <= v.min() <= v.max() <= 255 for v in rest[2:5])
        if is_colour or all(np.abs(values).max() <= 1.001 for values in rest[2:5]):
            return False
    if _is_whole(first):
        return len(np.unique(first)) == len(first) or not (_is_whole(rest[0]) or _is_whole(rest[1]))
    is_rising = len(first) >= LEAST_RISING and bool((np.diff(first) >= 0).all())
    return is_rising and not _is_whole(rest[2])


def _is_out_of_scale(first: np.ndarray, rest: list[np.ndarray]) -> bool:
    """Whether the next three columns look more like x, y and z than the first three do."""
    sizes, spans = (
        [float(measure(v)) for v in (first, *rest[:3])]
        for measure in (lambda v: np.abs(v).max(), np.ptp)
    )
    if sizes[2] > HIGHEST > sizes[3] or sizes[0] > max(HIGHEST, 100 * sizes[1]):
        return True
    may_be_height = not _is_whole(rest[2]) and sizes[3] > 1.001
    return may_be_height and spans[2] > max(spans[1] / 2, 2 * spans[3])


def array_coordinates(rows: np.ndarray, name: object) -> np.ndarray:
    """The first three columns, unless they may start with an id or a time."""
    if rows.shape[1] > 3 and len(rows):
        first, *rest = np.nan_to_num(rows[:: 1 + len(rows) // 1000].T.astype(float))
        # The x of a grid rises too, but seldom from one row to the next.
        is_time = np.mean(np.diff(rows[:1000, 0], prepend=-np.inf) > 0) > 0.3
        is_time = is_time and not _is_whole(first) and _may_be_id_or_time(first, rest)
        if is_time or _counts(rows[:LEAST_RISING, 0]) or _is_out_of_scale(first, rest):
            raise GaussJaxError(
                f"{name}: its first column may be an id or a time; save x, y and z alone"
            )
    return rows[:, :3]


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
