"""Cut a cloud of any size into overlapping squares on disk, so that memory stays bounded.

Coordinates become whole multiples of 10 µm from the cloud's lowest corner. That removes the
rounding noise of large offsets: a cloud gives the same numbers wherever it lies.
"""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError, writing
from gauss_jax.geometry.points import search_tree
from gauss_jax.geometry.shape import checked_points
from gauss_jax.io.cloud import CHUNK_ROWS, UNLABELLED, Points, check_point_count
from gauss_jax.io.scratch import scratch_folder
from gauss_jax.prefetch import prefetched
from gauss_jax.segmentation.attributes import ATTRIBUTES, attribute_bytes, relative_table
from gauss_jax.segmentation.tiling.detrending import terrain_trend
from gauss_jax.segmentation.tiling.settings import FIXED_PER_METRE, Tiling

WIDEST_SPACING, LEAST_TO_JUDGE = 20, 200  # In grid cells, to the fourth neighbour; in points.
OVERLAP = 1 / 16  # Of a region's side, on each edge.


class Region(NamedTuple):
    """A file of records. Each point of the cloud is in the core of exactly one region."""

    path: Path
    dtype: np.dtype
    origin: np.ndarray  # Of the fixed-point coordinates, in metres.
    share: float = 1  # Of its points, chosen at random, that `chunks` gives.

    @property
    def point_count(self) -> int:
        return self.path.stat().st_size // self.dtype.itemsize

    def chunks(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(0)
        with self.path.open("rb") as file:
            while len(chunk := np.fromfile(file, self.dtype, CHUNK_ROWS)):
                if self.share >= 1 or len(chunk := chunk[rng.random(len(chunk)) < self.share]):
                    yield chunk

    def metres(self, records: np.ndarray) -> np.ndarray:
        """In the file's frame."""
        return (records["fixed"] + np.rint(self.origin * FIXED_PER_METRE)) / FIXED_PER_METRE


class Regions(NamedTuple):
    parts: list[Region]
    point_count: int  # Noise included.


@contextmanager
def split_regions(
    chunks: Iterable[Points], tiling: Tiling, name: object, is_generated: bool = False
) -> Iterator[Regions]:
    temporary = f"{tempfile.gettempdir()} (TMPDIR)"
    fields = [("attributes", "u1", (len(tiling.attributes),)), ("label", "i4"), ("index", "i8")]
    dtype = np.dtype([("fixed", "i8", 3), *fields, ("is_core", "?")])
    with writing(temporary), scratch_folder(Path(tempfile.gettempdir())) as scratch:
        spill = Region(scratch / "all", np.dtype([("xyz", "f8", 3), *fields]), np.zeros(3))
        count, low, high = _spill(chunks, spill, tiling.attributes, name)
        if not is_generated:  # Its units are right, even if it is nearly all sea.
            _check_spacing(spill, high - low, tiling.grid, name)
        side = tiling.region_cells * tiling.cell
        # Equal regions, because a sliver at the edge would be nearly all overlap.
        extent = np.nan_to_num((high - low)[:2], neginf=0) * FIXED_PER_METRE + 2
        sides = np.ceil(extent / np.ceil(extent / side) / tiling.cell).astype(int) * tiling.cell
        tables = _relative_tables(spill, tiling.attributes, name)

        def divided(chunk: np.ndarray) -> list[tuple[tuple[int, int], np.ndarray]]:
            records = np.empty(len(chunk), dtype)
            records["fixed"] = np.rint((chunk["xyz"] - low) * FIXED_PER_METRE)
            for field, *_ in fields:
                records[field] = chunk[field]
            for column, table in tables.items():
                records["attributes"][:, column] = table[chunk["attributes"][:, column]]
            return [*_by_square(records, sides, int(side * OVERLAP), extent)]

        paths: dict[tuple[int, int], Path] = {}
        for squares in prefetched(divided, spill.chunks(), 2):
            for square, members in squares:
                path = paths.setdefault(square, scratch / f"{square[0]}_{square[1]}")
                with path.open("ab") as file:
                    file.write(members.data)
        spill.path.unlink()
        parts = [Region(paths[square], dtype, low) for square in sorted(paths)]
        if tiling.heights and not tiling.has_pillars:  # Else the network finds the terrain itself.
            parts = [_detrended(part, tiling.cell) for part in parts]
        yield Regions(parts, count)


def _relative_tables(spill: Region, names: tuple[str, ...], name: object) -> dict[int, np.ndarray]:
    """By column, for the attributes that are relative to the cloud's median."""
    tables = {}
    for column in (k for k, own in enumerate(names) if ATTRIBUTES[own].is_relative):
        counts = (np.bincount(c["attributes"][:, column], minlength=256) for c in spill.chunks())
        tables[column] = relative_table(sum(counts, np.zeros(256)), names[column], name)
    return tables


def _detrended(region: Region, cell: int) -> Region:
    trend, path = terrain_trend(region.chunks, cell), region.path.with_suffix(".level")
    with path.open("wb") as file:
        for chunk in region.chunks():
            chunk["fixed"][:, 2] -= trend(chunk["fixed"])
            file.write(chunk.data)
    region.path.unlink()
    return region._replace(path=path)


def _spill(
    chunks: Iterable[Points], spill: Region, attributes: tuple[str, ...], name: object
) -> tuple[int, np.ndarray, np.ndarray]:
    """Write all but noise to one file. Returns the count with noise, and the bounds without."""
    count, kept, low, high = 0, 0, np.full(3, np.inf), np.full(3, -np.inf)
    with spill.path.open("wb") as file:
        for points in (chunk for chunk in chunks if len(chunk.xyz)):
            records = np.empty(len(points.xyz), spill.dtype)
            records["xyz"] = checked_points(points.xyz, name)
            records["attributes"] = attribute_bytes(points, attributes, name)
            records["label"] = UNLABELLED if points.labels is None else points.labels
            records["index"] = np.arange(count, count + len(records))
            count += len(records)
            check_point_count(count, name)
            if points.is_noise is not None and points.is_noise.any():
                records = records[~points.is_noise]
            kept += len(records)
            low = np.minimum(low, [axis.min(initial=np.inf) for axis in records["xyz"].T])
            high = np.maximum(high, [axis.max(initial=-np.inf) for axis in records["xyz"].T])
            file.write(records.data)
    if count == 0:
        raise GaussJaxError(f"{name}: is empty; it holds no points")
    if kept == 0:
        return count, np.zeros(3), np.zeros(3)
    if kept > 1:
        _check_bounds(low, high, kept, name)
    return count, low, high


def _check_bounds(low: np.ndarray, high: np.ndarray, count: int, name: object) -> None:
    extent = high - low
    if not extent.any():
        raise GaussJaxError(f"{name}: all points are equal")
    if extent.max() > 4e7:
        raise GaussJaxError(
            f"{name}: spans {extent.max():.3g} m, more than the Earth; check its units"
        )
    on_globe = (np.maximum(-low, high)[:2] <= 360).all()
    if count > 20 and on_globe and 0 < extent[:2].max() < min(1, extent[2] / 100):
        raise GaussJaxError(f"{name}: has x and y in degrees; reproject it, to UTM for example")


def _check_spacing(spill: Region, extent: np.ndarray, grid: float, name: object) -> None:
    """Millimetres taken for metres would be minutes of work, and every label wrong."""
    count, widest = spill.point_count, WIDEST_SPACING * grid
    if count < LEAST_TO_JUDGE or extent[:2].prod() < count * widest**2 / 4:
        return
    # A stray far away makes the bounds wide too, so ask the neighbours.
    xyz = np.unique(next(spill.chunks())["xyz"], axis=0)
    reach = np.median(search_tree(xyz).query(xyz[:: 1 + len(xyz) // 1000], [5])[0])
    if len(xyz) >= LEAST_TO_JUDGE and reach * (min(count, CHUNK_ROWS) / count) ** 0.5 > widest:
        raise GaussJaxError(
            f"{name}: read in metres, its points are some {reach:.3g} m apart, where this model "
            f"needs under {widest:.3g} m; give --units, such as mm or cm"
        )


def _by_square(
    records: np.ndarray, sides: np.ndarray, overlap: int, extent: np.ndarray
) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
    last, own, shifts = (extent // sides).astype(int) - (extent % sides == 0), [], []
    for axis in (0, 1):
        square, within = np.divmod(records["fixed"][:, axis], sides[axis])
        is_late, is_early = within >= sides[axis] - overlap, within < overlap
        own.append(square)
        shifts.append(np.clip(square + is_late - is_early, 0, last[axis]) - square)
    # Its own square, then up to three more.
    for moves in itertools.product((False, True), repeat=2):
        needed = [shift != 0 for shift, move in zip(shifts, moves, strict=True) if move]
        rows = np.flatnonzero(np.all(needed, axis=0)) if needed else np.arange(len(records))
        x, y = (own[axis][rows] + shifts[axis][rows] * moves[axis] for axis in (0, 1))
        keys = x * (last[1] + 1) + y
        order = np.argsort(keys, kind="stable")
        members = records.take(rows[order])
        members["is_core"] = not any(moves)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        for square, part in zip(keys[order[starts]], np.split(members, starts[1:]), strict=False):
            yield divmod(int(square), int(last[1]) + 1), part
