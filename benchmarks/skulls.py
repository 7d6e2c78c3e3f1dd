"""Write hollow, symmetric shapes like small skulls, with landmarks, to choose settings on.

    python -m benchmarks.skulls FOLDER

Each is one base shape under a smooth warp, with bumps of its own, and is meshed on its own.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from gauss_jax.geometry.points import farthest_points
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.ply import write_ply

COUNT, LANDMARKS, VOXEL, CORNER = 11, 50, 0.2, np.array([7.5, 5.5, 13.5])  # In millimetres.
# Centres and radii, on one side: braincase, snout, forehead, ear and cheek teeth.
LOBES = [
    ((0, 0.5, -6), (5, 3.6, 5)),
    ((0, 0, 6), (2, 2.2, 5.5)),
    ((0, 0.8, 0), (2.6, 2.6, 4)),
    ((3, -2.4, -7), (1.5, 1.4, 1.8)),
    ((1.6, -2, 1), (0.8, 1.3, 2.2)),
]


def waves(rng: np.random.Generator, length: float, size: float) -> Callable:
    steps, phases = rng.normal(0, 3.6 / length, (3, 12)), rng.uniform(0, 2 * np.pi, 12)
    weights = rng.normal(0, size / 6**0.5, (12, 3))
    return lambda points: np.sin((points @ steps + phases).astype(np.float32)) @ weights


def depth(points: np.ndarray) -> np.ndarray:
    """Negative within the bone."""
    points = np.concatenate([np.abs(points[..., :1]), points[..., 1:]], -1)
    lobes = [(np.linalg.norm((points - c) / r, axis=-1) - 1) * min(r) for c, r in LOBES]
    outside = np.min(lobes, 0) + waves(np.random.default_rng(0), 3, 0.13)(points)[..., 0]
    opening = 1.5 - np.linalg.norm(points - (0, -1, -10.5), axis=-1)
    x, y, z = np.moveaxis(points, -1, 0)
    arch = np.hypot(np.hypot(x - 2, 0.8 * (z + 0.5)) - 3.7, y + 0.8) - 0.4
    return np.minimum(
        np.maximum(np.abs(outside + 0.25) - 0.25, opening), np.maximum(arch, -outside)
    )


def meshed(field: Callable[[np.ndarray], np.ndarray]) -> Shape:
    grid = np.stack(np.meshgrid(*(np.arange(-c, c, VOXEL) for c in CORNER), indexing="ij"), -1)
    vertices, faces = marching_cubes(field(grid), 0)[:2]
    return Shape(VOXEL * vertices - CORNER, faces)


def write(folder: Path, number: int, marks: np.ndarray) -> None:
    rng = np.random.default_rng(number + 1)
    wide, narrow, bumps = waves(rng, 25, 0.25), waves(rng, 7, 0.07), waves(rng, 2, 0.04)

    def to_base(points: np.ndarray) -> np.ndarray:
        return points + wide(points) + narrow(points)

    shape, own = meshed(lambda grid: depth(to_base(grid) + bumps(grid))), marks
    for _ in range(20):
        own = own + marks - to_base(own)
    turn = Rotation.random(rng=rng).as_matrix()
    write_ply(folder / f"meshes/{number:02}.ply", shape.turned(turn))
    rows = np.column_stack([np.arange(1, LANDMARKS + 1), own @ turn])
    np.savetxt(
        folder / f"landmarks/{number:02}.csv", rows, "%.6g", ",", header="id,x,y,z", comments=""
    )


def main() -> None:
    folder, base = Path(sys.argv[1]), meshed(depth).vertices
    for name in ("meshes", "landmarks"):
        (folder / name).mkdir(parents=True)
    for number in range(COUNT):
        write(folder, number, base[farthest_points(base, LANDMARKS)])


if __name__ == "__main__":
    main()
