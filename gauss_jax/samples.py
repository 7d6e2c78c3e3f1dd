"""`gauss-jax samples`: generated inputs on which to try every command."""

from pathlib import Path

import laspy
import numpy as np

from gauss_jax.bodies.body import load_body
from gauss_jax.bodies.creatures import creature
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import area_vectors, scattered_points
from gauss_jax.io.output import staged_folder
from gauss_jax.io.ply import write_ply
from gauss_jax.matching.data.collection import generated_members
from gauss_jax.segmentation.data.scenes import generate_scene

SCAN_POINTS, CREATURES, SURVEY_SIDE = 40_000, 4, 120
CORNER = np.array([700_000.0, 6_200_000, 0])


def write_samples(out: Path) -> None:
    rng = np.random.default_rng(0)
    with staged_folder(out) as folder:
        for name in ("scans", "creatures", "tiles", "reference"):
            (folder / name).mkdir()
        _write_bodies(folder, rng)
        for number in range(CREATURES):  # Each in an order of its own, as real meshes are.
            write_ply(folder / f"creatures/{number}.ply", creature(rng).shuffled(rng))
        _write_survey(folder, rng)


def _write_bodies(folder: Path, rng: np.random.Generator) -> None:
    body = load_body()
    write_ply(folder / "template.ply", body.rest)
    whole, front, bust = (
        member.shape.vertices for member in generated_members("samples", 6, False)[::2]
    )
    write_ply(folder / "scans/whole.ply", Shape(whole, body.faces))
    is_front = area_vectors(front, body.faces)[:, 2] > 0
    is_bust = body.template[body.faces[:, 0], 1] > np.median(body.template[:, 1])
    for name, vertices, is_kept in (("front", front, is_front), ("bust", bust, is_bust)):
        points = scattered_points(vertices, body.faces[is_kept], SCAN_POINTS, rng)[0]
        write_ply(folder / f"scans/{name}.ply", Shape(points))


def _write_survey(folder: Path, rng: np.random.Generator) -> None:
    """Four adjoining tiles, with and without their classes."""
    scene = generate_scene(rng, SURVEY_SIDE, 8)
    assert scene.labels is not None
    quarters = (scene.xyz[:, :2] > np.median(scene.xyz[:, :2], axis=0)) @ (1, 2)
    for number, name in enumerate(("south_west", "south_east", "north_west", "north_east")):
        tile = laspy.create(point_format=6)
        tile.header.offsets = CORNER
        tile.x, tile.y, tile.z = (scene.xyz[quarters == number] + CORNER).T
        tile.write(folder / f"tiles/{name}.laz")
        tile.classification = scene.labels[quarters == number]
        tile.write(folder / f"reference/{name}.laz")
