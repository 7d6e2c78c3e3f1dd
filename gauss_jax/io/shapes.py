"""Read a shape from any supported file, with its vertices in the file's own order."""

import importlib.util
import io
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
lazy import trimesh
lazy from pypcd4 import PointCloud
lazy from scipy.io import loadmat

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.geometry.shape import Shape, checked_shape, finite_part
from gauss_jax.io import ply, tables
from gauss_jax.io.cloud import are_colours, colour_bytes
from gauss_jax.io.columns import array_coordinates, open_points
from gauss_jax.io.glb import read_glb
from gauss_jax.io.listing import UNREAD_SUFFIXES, check_file, files_in, left_out
from gauss_jax.io.mesh_file import MeshFile, Polygons
from gauss_jax.io.text_meshes import read_obj, read_off

log = logging.getLogger(__name__)

LARGEST_FILE = 4_000_000_000  # Bytes. A shape is held in memory whole.
MOST_FIELDS = 12  # Of a point in an array.
PIXEL_STEP = 0.02  # Of a depth image's size, the most that a usual pixel lies from the next.
VERTEX_NAMES = ("vertices", "verts", "vert", "points", "xyz", "v", "pos")
FACE_NAMES = ("faces", "triangles", "triv", "tri", "f")
COLOUR_NAMES = ("colors", "colours", "vertex_colors", "rgb")


def _read_table(path: Path, columns: str | None = None) -> MeshFile:
    points = open_points(path, columns)
    return MeshFile(
        np.concatenate([*points.chunks(points.xyz)]),
        colours=lambda: np.concatenate([*points.chunks(points.rgb)]) if points.rgb else None,
    )


def _read_stl(path: Path) -> MeshFile:
    """STL repeats shared corners; vertices are numbered in order of first appearance."""
    corners = trimesh.load_mesh(path, file_type="stl", process=False).triangles.reshape(-1, 3)
    _, first, inverse = np.unique(corners, axis=0, return_index=True, return_inverse=True)
    return MeshFile(corners[np.sort(first)], np.argsort(np.argsort(first))[inverse].reshape(-1, 3))


def _read_pcd(path: Path) -> MeshFile:
    if not importlib.util.find_spec("pypcd4"):
        raise GaussJaxError(f'{path}: PCD needs another library: pip install ".[pcd]"')
    *start, text = path.read_bytes().partition(b"DATA ascii")
    # PCL takes any white space between numbers, and the library only single spaces.
    lines = (b" ".join(line.split()) for line in text.splitlines())
    cloud = PointCloud.from_fileobj(
        io.BufferedReader(io.BytesIO(b"".join(start) + b"\n".join(lines)))
    )
    rows, header = np.atleast_1d(cloud.pc_data), cloud.metadata
    if len(rows) != header.points:
        raise GaussJaxError(f"{path}: announces {header.points} points but holds {len(rows)}")
    points = np.column_stack([rows[axis] for axis in "xyz"])
    # Four bytes, blue first, whether their type is given as a float or a whole number.
    packed = [rows[name].copy() for name in ("rgb", "rgba") if name in header.fields]
    rgb = packed[0].view(np.uint8).reshape(len(rows), -1)[:, 2::-1] if packed else None
    return MeshFile(_without_zeros(points) if header.height > 1 else points, colours=lambda: rgb)


def _named(path: Path, arrays: dict[str, Any]) -> MeshFile:
    arrays = {name.lower(): np.asarray(a) for name, a in arrays.items() if name[0] != "_"}
    faces = next((arrays.pop(name) for name in FACE_NAMES if name in arrays), None)
    rgb = next((np.atleast_1d(arrays[n])[..., :3] for n in COLOUR_NAMES if n in arrays), None)
    if {"x", "y", "z"} <= arrays.keys():
        return MeshFile(np.stack([arrays[axis].ravel() for axis in "xyz"], 1), faces, lambda: rgb)
    named = [arrays[name] for name in VERTEX_NAMES if name in arrays][:1]
    candidates = named or [a for a in arrays.values() if a.ndim > 1 and 3 in a.shape]
    if len(candidates) != 1:
        raise GaussJaxError(
            f"{path}: cannot tell which array holds the points among {sorted(arrays)}; "
            "name it 'vertices'"
        )
    return MeshFile(candidates[0], faces, lambda: rgb)


def _read_numpy(path: Path) -> MeshFile:
    stored = np.load(path, mmap_mode="r")  # Mapping checks the header against the file's size.
    if isinstance(stored, np.ndarray):
        return MeshFile(stored, colours=lambda: np.array(as_rows(stored, path)[:, 3:]))
    with stored:
        return _named(path, dict(stored))


def _read_mat(path: Path) -> MeshFile:
    arrays = loadmat(path, simplify_cells=True)
    for struct in [value for value in arrays.values() if isinstance(value, dict)]:
        arrays |= struct
    found = _named(path, arrays)
    # MATLAB counts from 1, but a file saved from Python may not.
    if found.faces is None or found.faces.min() == 0:
        return found
    return found._replace(faces=found.faces.astype(np.int64) - 1)


READERS: dict[str, Callable[[Path], MeshFile]] = {
    ".obj": read_obj,
    ".off": read_off,
    ".ply": ply.read_ply_mesh,
    ".stl": _read_stl,
    ".glb": read_glb,
    ".pcd": _read_pcd,
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".mat": _read_mat,
} | dict.fromkeys(tables.SUFFIXES, _read_table)
SHAPE_SUFFIXES = tuple(READERS)


def read_arrays(path: Path, columns: str | None = None) -> MeshFile:
    """What the file holds, unchecked. `columns` is for text tables."""
    check_file(path, READERS)
    if path.stat().st_size > LARGEST_FILE:
        raise GaussJaxError(f"{path}: is larger than {LARGEST_FILE / 1e9:.0f} GB; thin it first")
    with reading(path, path.suffix[1:].upper()):
        if path.suffix.lower() in tables.SUFFIXES:
            return _read_table(path, columns)
        return READERS[path.suffix.lower()](path)


def as_rows(array: np.ndarray, name: object) -> np.ndarray:
    """Arrays of points or faces may be stored with a column for each."""
    if array.ndim != 2 or array.shape[1] <= max(MOST_FIELDS, len(array)):
        return array
    if len(array) == 3 or 3 < len(array) <= MOST_FIELDS < array.shape[1] / 8:
        return array.T
    raise GaussJaxError(f"{name}: has shape {array.shape}; save it with a row for each point")


def _without_zeros(pixels: np.ndarray) -> np.ndarray:
    """Some cameras write 0 for no depth."""
    return np.where(pixels.any(-1, keepdims=True), pixels, np.nan)


def _organised(image: np.ndarray) -> np.ndarray:
    """A depth camera's (height, width, 3) array, row by row. A stack of shapes, whose neighbours
    in the array are not neighbours in space, stays as it is."""
    if image.shape[2] != 3 or min(image.shape[:2]) < 8:
        return image
    points = _without_zeros(image)
    steps = [np.linalg.norm(np.diff(points, axis=axis), axis=2) for axis in (0, 1)]
    if not all(np.isfinite(step).any() for step in steps):
        return image
    size = np.linalg.norm(np.nanmax(points, (0, 1)) - np.nanmin(points, (0, 1)))
    return points.reshape(-1, 3) if max(map(np.nanmedian, steps)) < PIXEL_STEP * size else image


class ShapeFile:
    """A file that has been read once, and its shape checked."""

    def __init__(
        self, path: str | os.PathLike[str], columns: str | None = None, allow_missing: bool = False
    ) -> None:
        """With `allow_missing`, points may be NaN, as those are that a depth camera missed."""
        self._path, self._file = path, read_arrays(Path(path), columns)
        vertices, faces = self._file[:2]
        if vertices.ndim == 3 and faces is None:
            vertices = _organised(vertices)
        if vertices.ndim == 2:  # Further columns are normals or colours.
            vertices = array_coordinates(as_rows(vertices, path), path)
        self._faces = None if faces is None else as_rows(faces, path)
        self.shape = checked_shape(vertices, self._faces, path, allow_missing)

    def polygons(self) -> Polygons:
        """Of a mesh."""
        assert self._faces is not None
        with reading(self._path, "polygons"):
            if self._file.polygons:
                return self._file.polygons()
        return Polygons(self._faces.astype(np.int64).ravel(), np.full(*self._faces.shape))

    def side_files(self) -> list[Path]:
        """Those that its colours come from, whether they exist or not."""
        with suppress(GaussJaxError), reading(self._path, "colours"):
            return self._file.side_files()
        return []

    def colours(self) -> np.ndarray | None:
        """RGB bytes for each vertex, if there are any."""
        with reading(self._path, "colours"):
            found = self._file.colours()
        if found is None or found.shape != self.shape.vertices.shape or not are_colours(found):
            return None
        is_fraction = found.dtype.kind == "f" and found.max() <= 1
        return (
            np.rint(255 * found if is_fraction else colour_bytes(found)).clip(0, 255).astype("u1")
        )


def read_shape(
    path: str | os.PathLike[str], columns: str | None = None, allow_missing: bool = False
) -> Shape:
    return ShapeFile(path, columns, allow_missing).shape


def read_finite(path: Path) -> Shape:
    """Without any missing points, for uses in which the numbers of the others do not count."""
    return finite_part(read_shape(path, allow_missing=True))[0]


def shape_files(folder: Path) -> list[Path]:
    found = files_in(folder, (*SHAPE_SUFFIXES, *UNREAD_SUFFIXES))
    if left := [*left_out(found, SHAPE_SUFFIXES)]:
        names = ", ".join(path.name for path in left[:5]) + ", …" * (len(left) > 5)
        log.warning("%s: %d files are left out (%s).", folder, len(left), names)
    return [path for path in found if path not in left]
