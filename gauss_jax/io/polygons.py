"""What a mesh file holds beside positions: polygons, UVs and groups; and the mesh with new ones."""

import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError, reading
from gauss_jax.io import ply, text_meshes
from gauss_jax.io.glb import read_glb_uvs
from gauss_jax.io.shapes import as_rows, read_arrays
from gauss_jax.io.tables import read_lines

MESH_SUFFIXES = (".obj", ".ply")  # That can be written.
UV_NAMES = ("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t")


class Polygons(NamedTuple):
    corners: np.ndarray  # The vertices of all polygons in turn, and
    sizes: np.ndarray  # how many each has.
    uvs: np.ndarray | None = None
    uv_corners: np.ndarray | None = None  # The row of `uvs` for each corner, or -1.
    statements: tuple[
        tuple[int, str], ...
    ] = ()  # OBJ's groups and materials, by the face they precede.
    libraries: tuple[Path, ...] = ()  # Of materials.


def read_polygons(path: Path) -> Polygons:
    """Of a file that `read_shape` has found to be a mesh."""
    suffix = path.suffix.lower()
    with reading(path, suffix[1:].upper()):
        if suffix == ".obj":
            return _obj_polygons(path)
        if suffix == ".ply":
            return _ply_polygons(path)
        if suffix == ".off":
            return Polygons(*text_meshes.off_corners(path, text_meshes.off_lines(path)[1]))
        faces = as_rows(np.asarray(read_arrays(path)[1]), path).astype(np.int64)
        uvs = read_glb_uvs(path) if suffix == ".glb" else None
        return Polygons(faces.ravel(), np.full(*faces.shape), uvs, faces.ravel())


def _obj_polygons(path: Path) -> Polygons:
    text = text_meshes.plain_text(path)
    corners, sizes = text_meshes.obj_corners(path, text)
    raw = "\n".join(read_lines(path))  # Names such as Material_#25 are not comments.
    lines = re.findall(r"^[ \t]*(?:(f)[ \t]|((?:[gos]|usemtl)[ \t].*))", raw, re.MULTILINE)
    before = np.cumsum([bool(face) for face, _ in lines]).tolist()
    statements = tuple((n, line) for n, (_, line) in zip(before, lines, strict=True) if line)
    names = re.split(r"(?i)(?<=\.mtl)\s+|\n", "\n".join(text_meshes.obj_statements(raw, "mtllib")))
    libraries = tuple(path.parent / name.strip() for name in names if name.strip())
    found = Polygons(corners, sizes, None, None, statements, libraries)
    if not (uv_lines := text_meshes.obj_statements(text, "vt")):
        return found
    uvs = np.array([[*line.split(), 0][:2] for line in uv_lines], float)
    words = " ".join(text_meshes.obj_statements(text, "f")).split()
    numbers = np.array([[*word.split("/"), ""][1] or 0 for word in words], np.int64)
    uv_corners = text_meshes.obj_rows(text, "vt", numbers, sizes)
    if uv_corners.max() >= len(uvs) or uv_corners.min() < -1:
        raise GaussJaxError(f"{path}: a face names a UV outside its {len(uvs)} vt lines")
    return found._replace(uvs=uvs, uv_corners=uv_corners)


def _ply_polygons(path: Path) -> Polygons:
    data = ply.read_ply(path)
    found = ply.face_list(data, *ply.FACE_LISTS)
    assert found is not None
    corners, sizes = found[0].astype(np.int64), found[1]
    if (listed := ply.face_list(data, "texcoord")) and listed[1].any():
        has_uv = np.repeat(listed[1] > 0, sizes)
        if (listed[1] != 2 * sizes)[listed[1] > 0].any():
            raise GaussJaxError(f"{path}: a face's texcoord list does not fit its corners")
        uvs, rows = np.unique(listed[0].reshape(-1, 2), axis=0, return_inverse=True)
        return Polygons(corners, sizes, uvs, np.where(has_uv, rows[np.cumsum(has_uv) - 1], -1))
    names = next((pair for pair in UV_NAMES if all(n in data["vertex"] for n in pair)), None)
    return Polygons(corners, sizes, names and ply.columns(data["vertex"].data, names), corners)


def is_mesh_kind(path: Path) -> bool:
    """Whether an existing file is of the kind that `write_mesh` would write under its name."""
    with path.open("rb") as file:
        start = file.read(1 << 16)
    return bool(re.search(rb"\Aply\s" if path.suffix.lower() == ".ply" else rb"(?m)^v[ \t]", start))


def write_mesh(
    path: Path,
    vertices: np.ndarray,
    polygons: Polygons,
    colours: np.ndarray | None,
    extra: dict[str, np.ndarray],
    home: Path,
) -> None:
    """PLY also holds the `extra` values of each vertex. `home` is the folder it will end up in."""
    if path.suffix.lower() == ".obj":
        return _write_obj(path, vertices, polygons, colours, home)
    corners, sizes, uvs, uv_corners = polygons[:4]
    columns, corner_uvs = {} if colours is None else ply.colour_columns(colours), None
    if uvs is not None and uv_corners is not None:
        if len(uvs) == len(vertices) and np.array_equal(uv_corners, corners):
            columns |= dict(zip("st", uvs.astype(np.float32).T, strict=True))
        else:
            corner_uvs = np.where(uv_corners[:, None] < 0, 0, uvs[uv_corners])
    ply.write_polygon_ply(path, vertices, corners, sizes, corner_uvs, columns | extra)


def _write_obj(
    path: Path, vertices: np.ndarray, polygons: Polygons, colours: np.ndarray | None, home: Path
) -> None:
    rows = vertices if colours is None else np.column_stack([vertices, (colours / 255).round(4)])
    lines = [f"mtllib {Path(os.path.relpath(p, home)).as_posix()}" for p in polygons.libraries]
    lines += ["v " + " ".join(f"{value:.12g}" for value in row) for row in rows.tolist()]
    words = list(map(str, (polygons.corners + 1).tolist()))
    if polygons.uvs is not None and polygons.uv_corners is not None:
        lines += [f"vt {u:.9g} {v:.9g}" for u, v in polygons.uvs.tolist()]
        numbers = (polygons.uv_corners + 1).tolist()
        words = [f"{word}/{n}" if n else word for word, n in zip(words, numbers, strict=True)]
    ends = np.cumsum(polygons.sizes).tolist()
    faces = ["f " + " ".join(words[start:end]) for start, end in itertools.pairwise([0, *ends])]
    faces.append("")
    for number, statement in reversed(polygons.statements):
        faces[number] = f"{statement}\n{faces[number]}"
    path.write_text("\n".join(lines + faces), "utf-8", "surrogateescape", "\n")
