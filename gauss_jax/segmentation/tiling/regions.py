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
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError, choose, writing
from gauss_jax.geometry.points import search_tree
from gauss_jax.geometry.shape import checked_points
from gauss_jax.io.cloud import CHUNK_ROWS, UNLABELLED, Points, check_point_count
from gauss_jax.io.scratch import scratch_folder
from gauss_jax.segmentation.tiling.terrain import terrain_trend

TICKS_PER_METRE = 100_000
WIDEST_SPACING, LEAST_TO_JUDGE = 20, 200  # In grid cells, to the fourth neighbour; in points.
STEPS_PER_OCTAVE, INTENSITY_GAIN = 8, 4
OVERLAP = 1 / 16  # Of a region's side, on each edge.
_FIELDS = [("attributes", "u1", 3), ("label", "i4"), ("index", "i8")]
_SPILLED = np.dtype([("xyz", "f8", 3), *_FIELDS])
RECORD = np.dtype([("ticks", "i8", 3), *_FIELDS, ("is_core", "?")])


class Region(NamedTuple):
    path: Path
    origin: np.ndarray  # Of the ticks, in metres.

    @property
    def point_count(self) -> int:
        return self.path.stat().st_size // RECORD.itemsize

    def chunks(self) -> Iterator[np.ndarray]:
        """Arrays of RECORD. Each point of the cloud is in the core of exactly one region."""
        return _read(self.path, RECORD)


class Regions(NamedTuple):
    parts: list[Region]
    point_count: int  # Noise included.


def _read(path: Path, dtype: np.dtype) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        while len(chunk := np.fromfile(file, dtype, CHUNK_ROWS)):
            yield chunk


def _attributes(points: Points, kind: str, name: object) -> np.ndarray:
    """Three bytes to a point; all zero where there is nothing to tell."""
    choose("data.attributes", kind, ("rgb", "returns", "intensity", "remission", "none"))
    if kind == "rgb":
        if points.rgb is None:
            raise GaussJaxError(f"{name}: has no colours, which this model needs")
        return np.clip(points.rgb, 0, 255)
    if kind in ("intensity", "remission"):
        if points.intensity is None:
            raise GaussJaxError(f"{name}: has no intensities, which this model needs")
        if kind == "remission":  # It is calibrated, so its level counts too.
            if points.intensity.max(initial=0) > 1:
                raise GaussJaxError(f"{name}: has intensities above 1; this model needs 0 to 1")
            return np.repeat(np.rint(255 * points.intensity.clip(0))[:, None], 3, axis=1)
        octaves = np.log2(np.maximum(points.intensity, 2.0**-16), dtype=np.float32)
        first, _, last = _attributes(points, "returns", name).T
        return np.stack([np.clip(128 + STEPS_PER_OCTAVE * octaves, 0, 255), first, last], axis=1)
    if kind == "returns" and points.returns is not None:
        # Single returns look like a file without return numbers, whose writer put 1 of 1 or 0 of 0.
        number, count = points.returns.T
        flags = [(number == 1), (number > 1) & (number < count), (number >= count)]
        return np.stack([flag & (count > 1) for flag in flags], axis=1) * np.uint8(255)
    return np.zeros((len(points.xyz), 3), np.uint8)


@contextmanager
def split_regions(chunks: Iterable[Points], data: ConfigDict, name: object) -> Iterator[Regions]:
    temporary = f"{tempfile.gettempdir()} (TMPDIR)"
    with writing(temporary), scratch_folder(Path(tempfile.gettempdir())) as scratch:
        spill = scratch / "all"
        count, low, high = _spill(chunks, spill, data.attributes, name)
        _check_spacing(spill, high - low, data.grid, name)
        side = data.region_cells * cell_ticks(data)
        # Equal regions, because a sliver at the edge would be nearly all overlap.
        extent = np.nan_to_num((high - low)[:2], neginf=0) * TICKS_PER_METRE + 2
        sides = np.ceil(extent / np.ceil(extent / side) / cell_ticks(data)).astype(
            int
        ) * cell_ticks(data)
        usual = _usual_intensity(spill, name) if data.attributes == "intensity" else None
        paths: dict[tuple[int, int], Path] = {}
        for chunk in _read(spill, _SPILLED):
            records = np.empty(len(chunk), RECORD)
            records["ticks"] = np.rint((chunk["xyz"] - low) * TICKS_PER_METRE)
            for field, *_ in _FIELDS:
                records[field] = chunk[field]
            if usual is not None:  # Scanners' scales differ a hundredfold.
                contrast = INTENSITY_GAIN * (chunk["attributes"][:, 0].astype(int) - usual)
                records["attributes"][:, 0] = np.clip(128 + contrast, 0, 255)
            for square, members in _by_square(records, sides, int(side * OVERLAP), extent):
                path = paths.setdefault(square, scratch / f"{square[0]}_{square[1]}")
                with path.open("ab") as file:
                    file.write(members.data)
        spill.unlink()
        parts = [Region(paths[square], low) for square in sorted(paths)]
        if data.heights and not data.terrain_points:  # Else the network finds the terrain itself.
            parts = [_levelled(part, data) for part in parts]
        yield Regions(parts, count)


def _usual_intensity(spill: Path, name: object) -> int:
    chunks = _read(spill, _SPILLED)
    counts = sum((np.bincount(c["attributes"][:, 0], minlength=256) for c in chunks), np.zeros(256))
    if counts[0] and not counts[1:].any():
        raise GaussJaxError(f"{name}: its intensities are all 0, and this model needs them")
    return int(np.searchsorted(np.cumsum(counts), counts.sum() / 2))


def _levelled(region: Region, data: ConfigDict) -> Region:
    trend, path = terrain_trend(region.chunks, cell_ticks(data)), region.path.with_suffix(".level")
    with path.open("wb") as file:
        for chunk in region.chunks():
            chunk["ticks"][:, 2] -= trend(chunk["ticks"])
            file.write(chunk.data)
    region.path.unlink()
    return region._replace(path=path)


def cell_ticks(data: ConfigDict) -> int:
    if data.grid < 1e-4:
        raise GaussJaxError(f"data.grid is {data.grid}; it must be at least 0.0001 m")
    return round(data.grid * TICKS_PER_METRE)


def _spill(
    chunks: Iterable[Points], path: Path, attributes: str, name: object
) -> tuple[int, np.ndarray, np.ndarray]:
    """Write all but noise to one file. Returns the count with noise, and the bounds without."""
    count, kept, low, high = 0, 0, np.full(3, np.inf), np.full(3, -np.inf)
    with path.open("wb") as file:
        for points in (chunk for chunk in chunks if len(chunk.xyz)):
            records = np.empty(len(points.xyz), _SPILLED)
            records["xyz"] = checked_points(points.xyz, name)
            records["attributes"] = _attributes(points, attributes, name)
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


def _check_spacing(spill: Path, extent: np.ndarray, grid: float, name: object) -> None:
    """Millimetres taken for metres would be minutes of work, and every label wrong."""
    count, widest = spill.stat().st_size // _SPILLED.itemsize, WIDEST_SPACING * grid
    if count < LEAST_TO_JUDGE or extent[:2].prod() < count * widest**2 / 4:
        return
    # A stray far away makes the bounds wide too, so ask the neighbours.
    xyz = np.unique(next(_read(spill, _SPILLED))["xyz"], axis=0)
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
        square, within = np.divmod(records["ticks"][:, axis], sides[axis])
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
