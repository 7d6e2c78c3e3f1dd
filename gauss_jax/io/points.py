"""Large point clouds as streams of chunks."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from gauss_jax.choices import METRES_PER_UNIT
from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io import ply, tables
from gauss_jax.io.cloud import UNLABELLED, Points, colour_bytes, in_chunks
from gauss_jax.io.shapes import as_rows, check_file

LAS_SUFFIXES = (".las", ".laz")
CLOUD_SUFFIXES = (*LAS_SUFFIXES, ".ply", ".bin", ".npy", *tables.SUFFIXES)
LABEL_NAMES = (
    "label",
    "class",
    "classification",
    "scalar_label",
    "scalar_class",
    "scalar_classification",
)


def read_points(
    path: Path, units: str | None = None, codes: Collection[int] = ()
) -> Iterator[Points]:
    """`codes` are classes of the caller's own, even those that LAS reserves for other uses."""
    check_file(path, CLOUD_SUFFIXES)
    suffix = path.suffix.lower()
    with reading(path, suffix[1:].upper()):
        if suffix in LAS_SUFFIXES:
            from gauss_jax.io.las import read_las

            yield from read_las(path, units, codes)
            return
        read = {".ply": _read_ply, ".bin": _read_velodyne, ".npy": _read_array}.get(
            suffix, _read_text
        )
        for chunk in read(path):
            yield chunk._replace(xyz=chunk.xyz.astype(np.float64) * METRES_PER_UNIT[units or "m"])


def label_property(vertices: np.ndarray) -> str | None:
    return next((name for name in vertices.dtype.names or () if name.lower() in LABEL_NAMES), None)


def _read_ply(path: Path) -> Iterator[Points]:
    data = ply.read_ply(path)
    vertices = ply.ply_vertices(data, path)
    name = label_property(vertices)
    for start in range(0, len(vertices), tables.CHUNK_ROWS):
        rows = vertices[start : start + tables.CHUNK_ROWS]
        labels = np.nan_to_num(rows[name], nan=UNLABELLED).astype(np.int32) if name else None
        has_colour = "red" in data["vertex"]
        rgb = colour_bytes(ply.columns(rows, ("red", "green", "blue"))) if has_colour else None
        yield Points(ply.columns(rows, "xyz"), labels, rgb)


def _read_velodyne(path: Path) -> Iterator[Points]:
    if path.stat().st_size % 16:
        raise GaussJaxError(f"{path}: is truncated; a Velodyne scan has 16 bytes to a point")
    return in_chunks(Points(np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]))


def _read_array(path: Path) -> Iterator[Points]:
    return in_chunks(Points(as_rows(np.load(path, mmap_mode="r"))[:, :3]))


def _read_text(path: Path) -> Iterator[Points]:
    """Without a header, six columns are `x y z r g b` and seven `x y z intensity r g b`."""
    layout = tables.find_layout(path, 3)
    columns = tables.coordinate_columns(path, layout)
    spelt = [
        names
        for names in (("r", "g", "b"), ("red", "green", "blue"))
        if {*names} <= {*layout.names}
    ]
    if spelt:
        columns += [layout.names.index(name) for name in spelt[0]]
    elif not layout.names and layout.columns in (6, 7):
        columns += range(layout.columns - 3, layout.columns)
    for table in tables.read_columns(path, layout, columns):
        yield Points(table[:, :3], rgb=colour_bytes(table[:, 3:]) if len(columns) > 3 else None)


def preview_points(chunks: Iterator[Points], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Few enough rows to draw, and their coordinates."""
    rows = np.sort(np.random.default_rng(0).choice(count, min(count, 300_000), replace=False))
    parts, start = [], 0
    for chunk in chunks:
        parts.append(chunk.xyz[rows[(rows >= start) & (rows < start + len(chunk.xyz))] - start])
        start += len(chunk.xyz)
    return rows, np.concatenate(parts)
