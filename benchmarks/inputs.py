"""Generated inputs of any size."""

from pathlib import Path

import laspy
import numpy as np

from gauss_jax.bodies.creatures import creature
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import sample_surface
from gauss_jax.io.ply import write_ply
from gauss_jax.io.points import read_points
from gauss_jax.matching.data.collection import generated_members
from gauss_jax.samples import CORNER
from gauss_jax.segmentation.data.scenes import generate_scene


def write_scans(folder: Path, points: int) -> list[Path]:
    paths = [folder / f"{name}_{points}.ply" for name in "ab"]
    for path in paths:
        vertices, faces = generated_members(path.name, 2, coarse=False)[0].shape
        write_ply(
            path,
            Shape(sample_surface(vertices, faces, points, np.random.default_rng(0)) @ vertices),
        )
    return paths


def write_creatures(folder: Path, count: int) -> Path:
    """Not in correspondence."""
    (place := folder / f"creatures_{count}").mkdir(exist_ok=True)
    for number in range(count):
        rng = np.random.default_rng(number)
        write_ply(place / f"{number}.ply", creature(rng).shuffled(rng))
    return place


def write_tile(folder: Path, points: int, density: float = 15) -> Path:
    """A square tile of repeated scenes, each of 100,000 points."""
    path, side, scenes = folder / f"tile_{points}.laz", (1e5 / density) ** 0.5, points // 100_000
    if path.exists():
        return path
    kinds = [generate_scene(np.random.default_rng(seed), side, density) for seed in range(3)]
    header = laspy.LasHeader(point_format=6)
    header.offsets = CORNER
    with laspy.open(path, "w", header=header) as writer:
        for index in range(scenes):
            scene = kinds[index % 3]
            xyz = scene.xyz + side * np.array([*divmod(index, int(np.ceil(scenes**0.5))), 0])
            record = laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header)
            record.x, record.y, record.z = (xyz + CORNER).T
            record.classification = scene.labels
            writer.write_points(record)
    return path


def write_text(folder: Path, points: int) -> Path:
    path = folder / f"cloud_{points}.xyz"
    with path.open("w") as file:
        for chunk in read_points(write_tile(folder, points)):
            np.savetxt(file, chunk.xyz, "%.2f")
    return path
