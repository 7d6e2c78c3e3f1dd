"""PLY files."""

import functools
import io
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from plyfile import PlyData, PlyElement, PlyElementParseError

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.geometry.shape import Shape, proper_faces, triangulate
from gauss_jax.io.cloud import COLOUR_NAMES
from gauss_jax.io.mesh_file import MeshFile, Polygons
from gauss_jax.io.textures import file_beside, sampled_image, vertex_means

FACE_LISTS = ("vertex_indices", "vertex_index")
UV_NAMES = "st", "uv", ("texture_u", "texture_v"), ("texture_s", "texture_t")
MASKED = bytes(range(128)) + b"?" * 128


class _AsciiHeader(io.BufferedReader):
    """The library reads the header byte by byte, and refuses any that is not ASCII."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._length = len(_header(path))

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        return data.translate(MASKED) if self.tell() <= self._length else data


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 20).partition(b"end_header")[0]


def read_ply(path: Path) -> PlyData:
    with reading(path, "PLY"):
        declared = sum(map(int, re.findall(rb"element\s+\S+\s+\+?(\d+)", _header(path))))
        if declared > path.stat().st_size:  # The reader would allocate for them first.
            raise GaussJaxError(f"{path}: is truncated; its header announces {declared} elements")
        try:  # Binary triangles are mapped at once; other polygons are parsed one by one.
            return _read(path, known_list_len={"face": dict.fromkeys(FACE_LISTS, 3)})
        except PlyElementParseError:
            return _read(path)


def _read(path: Path, **options: Any) -> PlyData:
    if _header(path).isascii():
        return PlyData.read(path, **options)
    with (
        _AsciiHeader(path) as file,
        warnings.catch_warnings(action="ignore", category=ResourceWarning),
    ):
        return PlyData.read(file, **options)  # For text, it drops a wrapper without closing it.


def write_changed_ply(data: PlyData, source: Path, target: Path) -> None:
    """Write what `read_ply` gave, with the accents of its header put back."""
    data.write(target)
    header = data.header.encode()
    for line in _header(source).splitlines():
        header = header.replace(line.strip().translate(MASKED), line.strip())
    with target.open("r+b") as file:
        file.write(header)


def ply_vertices(ply: PlyData, path: Path) -> np.ndarray:
    if "vertex" not in ply or any(axis not in ply["vertex"] for axis in "xyz"):
        raise GaussJaxError(f"{path}: has no vertex properties x, y and z")
    return ply["vertex"].data


def records(fields: dict[str, np.ndarray]) -> np.ndarray:
    types = [(name, field.dtype) for name, field in fields.items()]
    return np.rec.fromarrays(list(fields.values()), dtype=types)


def columns(rows: np.ndarray, names: Iterable[str]) -> np.ndarray:
    return np.stack([rows[name] for name in names], axis=1)


def face_list(ply: PlyData, *names: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The values of a list property of all faces in turn, and how many each face has."""
    lists = [ply["face"][name] for name in names if "face" in ply and name in ply["face"]]
    if not lists or len(lists[0]) == 0:
        return None
    if lists[0].ndim == 2:
        return np.array(lists[0]).ravel(), np.full(*lists[0].shape)
    return np.concatenate(lists[0]), np.fromiter(map(len, lists[0]), int)


def read_ply_mesh(path: Path) -> MeshFile:
    data = read_ply(path)
    rows, found = ply_vertices(data, path), face_list(data, *FACE_LISTS) or _strips(data)
    vertices, own = columns(rows, "xyz"), functools.partial(named_columns, rows, COLOUR_NAMES)
    if found is None:
        return MeshFile(vertices, None, own)
    names = re.findall(rb"(?im)^comment\s+texturefile\s+(.*\S)", _header(path))
    images = [file_beside(path, os.fsdecode(name)) for name in names]
    polygons = functools.partial(_polygons, data, path, *found)

    def colours() -> np.ndarray | None:
        """Beside a texture, MeshLab writes one colour for all vertices."""
        if not images or ((rgb := own()) is not None and np.ptp(rgb, axis=0).any()):
            return own()
        corners, sizes, uvs, uv_corners = polygons()[:4]
        if uvs is None or uv_corners is None:
            return own()
        has_numbers = "face" in data and "texnumber" in data["face"]
        numbers = np.repeat(data["face"]["texnumber"] if has_numbers else 0 * sizes, sizes)
        painted = np.full((len(corners), 3), np.nan)
        for number, image in enumerate(images):
            is_own = (numbers == number) & (uv_corners >= 0)
            painted[is_own] = sampled_image(image, uvs[uv_corners[is_own]])
        return vertex_means(corners, painted, len(vertices))

    return MeshFile(vertices, triangulate(*found), colours, polygons, lambda: images)


def _strips(data: PlyData) -> tuple[np.ndarray, np.ndarray] | None:
    """Triangle strips, in which -1 starts the next, as `face_list` would give their triangles."""
    if "tristrips" not in data or not data["tristrips"].count:
        return None
    lists = next(data["tristrips"][name] for name in FACE_LISTS if name in data["tristrips"])
    corners = np.concatenate([np.r_[-1, own] for own in lists]).astype(np.int64)
    steps = np.arange(len(corners) - 2)
    starts = np.maximum.accumulate(np.where(corners[:-2] < 0, steps + 1, 0))
    is_odd = (steps - starts) % 2  # Every other triangle is wound the other way.
    faces = corners[np.stack([steps, steps + 1 + is_odd, steps + 2 - is_odd], axis=1)]
    faces = proper_faces(faces[(faces >= 0).all(1)])
    return faces.ravel(), np.full(len(faces), 3)


def named_columns(rows: np.ndarray, options: Iterable[Iterable[str]]) -> np.ndarray | None:
    """By the first of these sets of names that the rows have."""
    return next(
        (columns(rows, own) for own in options if {*own} <= {*(rows.dtype.names or ())}), None
    )


def _polygons(data: PlyData, path: Path, corners: np.ndarray, sizes: np.ndarray) -> Polygons:
    corners = corners.astype(np.int64)
    if (listed := face_list(data, "texcoord")) and listed[1].any():
        has_uv = np.repeat(listed[1] > 0, sizes)
        if (listed[1] != 2 * sizes)[listed[1] > 0].any():
            raise GaussJaxError(f"{path}: a face's texcoord list does not fit its corners")
        uvs, rows = np.unique(listed[0].reshape(-1, 2), axis=0, return_inverse=True)
        return Polygons(corners, sizes, uvs, np.where(has_uv, rows[np.cumsum(has_uv) - 1], -1))
    return Polygons(corners, sizes, named_columns(data["vertex"].data, UV_NAMES), corners)


def colour_columns(rgb: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(("red", "green", "blue"), rgb.astype(np.uint8).T, strict=True))


def write_ply(path: Path, shape: Shape, **extra: np.ndarray) -> None:
    """Binary, with float64 coordinates and any further per-vertex columns."""
    faces = np.zeros((0, 3), int) if shape.faces is None else shape.faces
    write_polygon_ply(path, shape.vertices, faces.ravel(), np.full(*faces.shape), None, extra)


def write_polygon_ply(
    path: Path,
    vertices: np.ndarray,
    corners: np.ndarray,
    sizes: np.ndarray,
    corner_uvs: np.ndarray | None,
    extra: dict[str, np.ndarray],
) -> None:
    rows = records(dict(zip("xyz", vertices.T, strict=True)) | extra)
    header = PlyData([PlyElement.describe(rows, "vertex")], byte_order="<").header
    lists = [("int vertex_indices", corners.astype("<i4"), sizes)]
    if corner_uvs is not None:
        lists.append(("float texcoord", corner_uvs.astype("<f4").ravel(), 2 * sizes))
    kind, counter = ("uchar", "u1") if sizes.max(initial=0) < 128 else ("int", "<i4")
    if len(sizes):
        declared = "".join(f"property list {kind} {name}\n" for name, _, _ in lists)
        header = header.replace("end_header", f"element face {len(sizes)}\n{declared}end_header")
    # plyfile writes lists one row at a time, which takes minutes.
    parts = [p for _, v, n in lists for p in ((n.astype(counter), np.ones_like(n)), (v, n))]
    widths = np.stack([counts * values.itemsize for values, counts in parts], axis=1)
    owners = np.tile(np.arange(len(parts), dtype=np.uint8), len(sizes)).repeat(widths.ravel())
    faces = np.empty(len(owners), np.uint8)
    for number, (values, _) in enumerate(parts):
        faces[owners == number] = values.view(np.uint8)
    with path.open("wb") as file:
        file.writelines([header.encode() + b"\n", rows.tobytes(), faces.tobytes()])
