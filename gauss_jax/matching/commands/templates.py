"""The templates of `register`, each with its landmarks."""

import copy
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.landmarks import SUFFIXES
from gauss_jax.io.mesh_file import Polygons
from gauss_jax.io.output import is_ours
from gauss_jax.io.shapes import ShapeFile, shape_files
from gauss_jax.matching.commands.landmarks import Landmarks, read_landmarks, template_rows
from gauss_jax.matching.pipeline.network import NamedShape, Network
from gauss_jax.matching.registration.placement import MOST_TEMPLATES, Anchors
from gauss_jax.matching.registration.registering import check_template

TemplateFiles = tuple[tuple[Path, Path | None], ...]  # Each mesh, and its landmarks.


class Template(NamedTuple):
    network: Network  # One each, since it keeps its template's encoding.
    mesh: NamedShape
    polygons: Polygons
    landmarks: Landmarks | None
    anchors: Anchors | None  # In the order of the first template's landmarks.


def landmark_file(folder: Path, shape: Path) -> Path | None:
    """The user's own, and not a result of an earlier run."""
    found = (folder.absolute() / f"{shape.stem}{suffix}" for suffix in SUFFIXES)
    return next((p for p in found if p.is_file() and not (p.samefile(shape) or is_ours(p))), None)


def find_templates(template: Path, landmarks: Path | None) -> TemplateFiles:
    """Of a folder, the meshes that have a file of landmarks."""
    if landmarks and not landmarks.exists():
        raise GaussJaxError(f"{landmarks}: no such file or folder")
    if not template.is_dir():
        if landmarks and landmarks.is_dir():
            landmarks = landmark_file(landmarks, template) or landmarks / f"{template.stem}.csv"
        return ((template.absolute(), landmarks and landmarks.absolute()),)
    if not (landmarks and landmarks.is_dir()):
        raise GaussJaxError(
            f"{template}: is a folder of templates, so --landmarks must name the folder that has "
            "a file for each"
        )
    pairs = ((mesh, landmark_file(landmarks, mesh)) for mesh in shape_files(template.absolute()))
    if not 0 < len(found := tuple(pair for pair in pairs if pair[1])) <= MOST_TEMPLATES:
        raise GaussJaxError(
            f"{landmarks}: has landmarks for {len(found)} meshes of {template}, under the same "
            f"stem; 1 to {MOST_TEMPLATES} are needed"
        )
    return found


def read_templates(files: TemplateFiles, network: Network) -> list[Template]:
    """The one with the most landmarks comes first."""
    found = []
    for path, table in files:
        file = ShapeFile(path, allow_missing=True)
        check_template(*(mesh := (file.shape, str(path))))
        landmarks = read_landmarks(table, file.shape, "the template") if table else None
        found.append((Template(copy.copy(network), mesh, file.polygons(), landmarks, None), table))
    found.sort(key=lambda pair: -len(own.points) if (own := pair[0].landmarks) else 0)
    return [_anchored(own, found[0][0].landmarks, table) for own, table in found]


def _anchored(template: Template, first: Landmarks | None, table: Path | None) -> Template:
    if not ((own := template.landmarks) and first and table):
        return template
    positions = np.full_like(first.positions, np.nan)
    positions[slice(None) if own is first else template_rows(first, own, table)] = own.positions
    return template._replace(anchors=Anchors.on(template.mesh[0], positions))
