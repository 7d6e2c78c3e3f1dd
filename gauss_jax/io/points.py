"""Large point clouds as streams of chunks."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io import ply, tables
from gauss_jax.io.cloud import (
    ASSUMED_METRES,
    CHUNK_ROWS,
    COLOUR_NAMES,
    UNLABELLED,
    Points,
    Units,
    are_colours,
    chosen_rows,
    colour_bytes,
    given_units,
    in_chunks,
)
from gauss_jax.io.columns import array_coordinates, open_points
from gauss_jax.io.listing import check_file
from gauss_jax.io.shapes import as_rows
lazy from gauss_jax.io.crs import Crs, given_crs
lazy from gauss_jax.io.las.georeference import las_crs
lazy from gauss_jax.io.las.layout import LasFile
lazy from gauss_jax.io.las.reading import read_las

LAS_SUFFIXES = (".las", ".laz")
LABELLED_SUFFIXES = (*LAS_SUFFIXES, ".ply")  # Files that hold classes too.
CLOUD_SUFFIXES = (*LABELLED_SUFFIXES, ".bin", ".npy", *tables.SUFFIXES)
INTENSITY_NAMES = ("intensity", "scalar_intensity")
LABEL_NAMES = (
    "label",
    "class",
    "classification",
    "scalar_label",
    "scalar_class",
    "scalar_classification",
)


def read_points(
    path: Path,
    units: str | None = None,
    codes: Collection[int] = (),
    columns: str | None = None,
    crs: str | None = None,
) -> Iterator[Points]:
    """In metres. `codes` are classes of the caller's own, even those that LAS reserves."""
    metres, suffix = file_units(path, units, columns, crs).metres, path.suffix.lower()
    with reading(path, suffix[1:].upper()):
        if suffix in LAS_SUFFIXES:
            chunks = read_las(LasFile(path), codes)
        elif suffix in tables.SUFFIXES:
            chunks = _read_text(path, columns)
        else:
            chunks = {".ply": _read_ply, ".bin": _read_velodyne, ".npy": _read_array}[suffix](path)
        for chunk in chunks:
            xyz = np.asarray(chunk.xyz, np.float64)
            yield chunk._replace(xyz=xyz if (metres == 1).all() else xyz * metres)


def file_units(
    path: Path, units: str | None = None, columns: str | None = None, crs: str | None = None
) -> Units:
    """`crs` overrides the file's own, and `units` overrides both. This also refuses what the start
    of the file shows to be unreadable."""
    check_file(path, CLOUD_SUFFIXES)
    suffix = path.suffix.lower()
    with reading(path, suffix[1:].upper()):
        file = LasFile(path) if suffix in LAS_SUFFIXES else None
        table = open_points(path, columns) if suffix in tables.SUFFIXES else None
        try:
            found = file_crs(path, units, crs) if file or crs else None
        except GaussJaxError:
            if not units:
                raise
            found = None  # Labels need no CRS.
        if not (found and any(found)) or (units and not (found.horizontal or found.vertical)):
            return given_units(units) if units else table.units if table else ASSUMED_METRES
        some = file.box if file else next(read_points(path, "m", (), columns)).xyz
        return found.units(np.median(some[:, :2], axis=0), path)


def file_crs(path: Path, units: str | None = None, crs: str | None = None) -> Crs:
    """The CRS in which `file_units` takes the coordinates to be."""
    with reading(path, "LAS"):
        is_las = path.suffix.lower() in LAS_SUFFIXES
        found = (given_crs(crs) if crs else is_las and las_crs(LasFile(path))) or Crs()
    found.check_flat(path)
    return found.in_units(units)


def label_property(vertices: np.ndarray) -> str | None:
    return next((name for name in vertices.dtype.names or () if name.lower() in LABEL_NAMES), None)


def _read_ply(path: Path) -> Iterator[Points]:
    data = ply.read_ply(path)
    vertices = ply.ply_vertices(data, path)
    name = label_property(vertices)
    for start in range(0, len(vertices), CHUNK_ROWS):
        rows = vertices[start : start + CHUNK_ROWS]
        labels = np.nan_to_num(rows[name], nan=UNLABELLED).astype(np.int32) if name else None
        rgb = None if (own := ply.named_columns(rows, COLOUR_NAMES)) is None else colour_bytes(own)
        strength = next((n for n in rows.dtype.names or () if n.lower() in INTENSITY_NAMES), None)
        intensity = np.array(rows[strength]) if strength else None
        yield Points(ply.columns(rows, "xyz"), labels, rgb, intensity=intensity)


def _read_velodyne(path: Path) -> Iterator[Points]:
    floats = np.memmap(path, "<f4", "r", shape=path.stat().st_size // 4)

    def contrast(width: int) -> float:
        """With the wrong width, every column is the same mixture."""
        rows = floats[: min(len(floats) // width, 10_000) * width].reshape(-1, width)
        return float(
            np.ptp(np.quantile(np.nan_to_num(rows), (0.2, 0.5, 0.8), axis=0), axis=1).max()
        )

    width = max((3, 5, 6, 7, 8), key=contrast) if len(floats) > 1000 else 4
    if width != 4 and contrast(width) > 2 * contrast(4) + np.nanstd(floats[:10_000]) / 4:
        raise GaussJaxError(
            f"{path}: seems to have {width} numbers to a point, where a Velodyne scan has 4; "
            "save it as NPY"
        )
    if path.stat().st_size % 16:
        raise GaussJaxError(f"{path}: is truncated; a Velodyne scan has 16 bytes to a point")
    rows = floats.reshape(-1, 4)
    return in_chunks(Points(rows[:, :3], intensity=rows[:, 3]))


def _read_array(path: Path) -> Iterator[Points]:
    return in_chunks(Points(array_coordinates(as_rows(np.load(path, mmap_mode="r"), path), path)))


def _read_text(path: Path, columns: str | None) -> Iterator[Points]:
    points = open_points(path, columns)
    for rows in points.chunks(points.xyz + points.rgb):
        further = rows[:, 3:]
        yield Points(rows[:, :3], rgb=colour_bytes(further) if are_colours(further) else None)


def preview_points(chunks: Iterable[Points], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Few enough rows to draw, and their coordinates."""
    rows = np.sort(np.random.default_rng(0).choice(count, min(count, 300_000), replace=False))
    is_drawn = np.zeros(count, bool)
    is_drawn[rows] = True
    return rows, np.concatenate([*chosen_rows((chunk.xyz for chunk in chunks), is_drawn)])
