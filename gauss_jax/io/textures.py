"""The colour of each vertex, from a texture."""

from pathlib import Path
from typing import Any

import numpy as np
lazy import trimesh

from gauss_jax.geometry.points import nearest


def texture_colours(path: Path, vertices: np.ndarray) -> np.ndarray | None:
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
