"""The colour of each vertex of a shape file, from its columns or its texture."""

from pathlib import Path
from typing import Any

import numpy as np
lazy import trimesh

from gauss_jax.errors import reading
from gauss_jax.geometry.points import nearest
from gauss_jax.io import ply, tables, text_meshes
from gauss_jax.io.cloud import are_colours, colour_bytes
from gauss_jax.io.columns import COLOUR_NAMES, open_points
from gauss_jax.io.shapes import as_rows

PLY_NAMES = (*COLOUR_NAMES, ("diffuse_red", "diffuse_green", "diffuse_blue"))
ARRAY_NAMES = ("colors", "colours", "vertex_colors", "rgb")


def read_colours(path: Path, vertices: np.ndarray, columns: str | None) -> np.ndarray | None:
    """RGB bytes for the `vertices` that `read_shape` gave, or None if the file has no colours."""
    with reading(path, "colours"):
        found = _read(path, vertices, columns)
    if found is None or found.shape != vertices.shape or not are_colours(found):
        return None
    is_fraction = found.dtype.kind == "f" and found.max() <= 1
    return (
        np.rint(255 * found if is_fraction else colour_bytes(found)).clip(0, 255).astype(np.uint8)
    )


def _read(path: Path, vertices: np.ndarray, columns: str | None) -> np.ndarray | None:
    suffix = path.suffix.lower()
    if suffix == ".ply":
        data = ply.read_ply(path)
        if names := next((n for n in PLY_NAMES if all(c in data["vertex"] for c in n)), None):
            return ply.columns(data["vertex"].data, names)
        has_texture = any(comment.lower().startswith("texturefile") for comment in data.comments)
        return _painted(path, vertices) if has_texture else None
    if suffix in tables.SUFFIXES:
        points = open_points(path, columns)
        chunks = tables.read_columns(points.table, points.rgb, points.header.declared_rows)
        return np.concatenate([*chunks]) if points.rgb else None
    if suffix == ".obj":
        text = text_meshes.plain_text(path)
        if (
            text_meshes.obj_statements(text, "mtllib")
            and (found := _painted(path, vertices)) is not None
        ):
            return found
        return _further_columns(text_meshes.obj_statements(text, "v"), 3)
    if suffix == ".off":  # Normals come before colours.
        kind = text_meshes.plain_text(path).split(maxsplit=1)[0]
        lines = text_meshes.off_lines(path)[0]
        return _further_columns(lines, 6 if "N" in kind else 3) if "C" in kind else None
    if suffix == ".npy":
        rows = as_rows(np.load(path, mmap_mode="r"), path)
        return np.array(rows[:, 3:]) if rows.shape[1] == 6 else None
    if suffix == ".npz":
        with np.load(path) as stored:
            return next(
                (stored[key][..., :3] for key in stored if key.lower() in ARRAY_NAMES), None
            )
    return _painted(path, vertices) if suffix == ".glb" else None


def _further_columns(lines: list[str], first: int) -> np.ndarray | None:
    if any(len(line.split()) < first + 3 for line in lines):
        return None
    return np.loadtxt(lines, usecols=range(first, first + 3), ndmin=2)


def _painted(path: Path, vertices: np.ndarray) -> np.ndarray | None:
    """trimesh reads textures but renumbers vertices, so they are found again by position."""
    positions, colours = [], []
    mesh: Any
    for mesh in trimesh.load_scene(path, process=False).dump():
        visual = mesh.visual
        if visual.kind == "texture":
            images = (
                getattr(visual.material, name, None) for name in ("image", "baseColorTexture")
            )
            has_image = any(image is not None and image.size > (2, 2) for image in images)
            if not has_image or visual.uv is None:
                continue
            visual = visual.to_color()
        if visual.kind == "vertex" and len(visual.vertex_colors) == len(mesh.vertices):
            positions.append(mesh.vertices)
            colours.append(visual.vertex_colors[:, :3])
    if not colours:
        return None
    return np.concatenate(colours)[nearest(vertices, np.concatenate(positions))]
