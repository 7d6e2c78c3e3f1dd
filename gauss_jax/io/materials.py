"""The diffuse colours and textures of an OBJ file's MTL libraries."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.mesh_file import Polygons
from gauss_jax.io.tables import NUMBER, read_lines
from gauss_jax.io.textures import file_beside, sampled_image

# An option of a map takes one word, or up to three numbers.
OPTION = re.compile(rf"-(\w+)((?:\s+{NUMBER.pattern}(?=\s)){{1,3}}|\s+\S+)\s+")


class Material(NamedTuple):
    colour: np.ndarray | None = None
    image: Path | None = None
    options: dict[str, list[str]] | None = None


def read_materials(libraries: tuple[Path, ...]) -> dict[str, Material]:
    found: dict[str, Material] = defaultdict(Material)
    for path in filter(Path.is_file, libraries):
        name = ""
        for line in read_lines(path):
            keyword, rest = [*line.split(None, 1), "", ""][:2]
            if keyword == "newmtl":
                found[name := rest.strip()] = Material()
            elif keyword == "Kd" and NUMBER.match(rest):  # One number is a grey.
                colour = np.resize(np.array(rest.partition("#")[0].split(), float), 3)
                found[name] = found[name]._replace(colour=colour)
            elif keyword.lower() == "map_kd" and rest.strip():
                options = {}
                while option := OPTION.match(rest):
                    options[option[1]], rest = option[2].split(), rest[option.end() :]
                found[name] = found[name]._replace(image=file_beside(path, rest), options=options)
    return found


def corner_colours(polygons: Polygons, materials: dict[str, Material]) -> np.ndarray:
    """From 0 to 1, or NaN. A texture stands alone, since scanners write any colour beside it."""
    if not materials and polygons.uvs is not None and polygons.libraries:
        raise GaussJaxError(f"{polygons.libraries[0]}: this material library is missing or empty")
    uses = [
        (n, line.split(None, 1)) for n, line in polygons.statements if line.startswith("usemtl")
    ]
    names = [next(iter(materials), "") * (not uses), *("".join(own[1:]).strip() for _, own in uses)]
    faces = np.searchsorted([n for n, _ in uses], np.arange(len(polygons.sizes)), "right")
    distinct, numbers = np.unique(names, return_inverse=True)
    owners, colours = (
        numbers[faces].repeat(polygons.sizes),
        np.full((len(polygons.corners), 3), np.nan),
    )
    for number, name in enumerate(distinct):
        colour, image, options = materials.get(name, Material())
        colours[rows := np.flatnonzero(owners == number)] = np.nan if colour is None else colour
        if image and polygons.uvs is not None and polygons.uv_corners is not None and len(rows):
            rows, options = rows[polygons.uv_corners[rows] >= 0], options or {}
            scale, shift = (
                np.array([*options.get(key, ()), usual, usual][:2], float)
                for key, usual in (("s", 1), ("o", 0))
            )
            uvs = polygons.uvs[polygons.uv_corners[rows]] * scale + shift
            colours[rows] = sampled_image(
                image, uvs.clip(0, 1) if options.get("clamp") == ["on"] else uvs
            )
    return colours
