"""Write a mesh with new positions, keeping its polygons, UVs and groups."""

import itertools
import os
import re
from pathlib import Path

import numpy as np

from gauss_jax.io import ply
from gauss_jax.io.mesh_file import Polygons

MESH_SUFFIXES = (".obj", ".ply")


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
    lines = [
        f"mtllib {Path(os.path.relpath(p.parent.resolve() / p.name, home.resolve())).as_posix()}"
        for p in polygons.libraries
    ]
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
