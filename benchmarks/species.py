"""Write six-legged animals of many builds, to choose the settings of `custom` on.

    python -m benchmarks.species FOLDER

`train` has meshes alone, and `test` others with .vts files. Each is meshed on its own, and
nothing here is shared with the poses that training makes.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from gauss_jax.geometry.coarsening import coarsened, connected
from gauss_jax.geometry.points import nearest, unit
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.ply import write_ply

COUNTS, VERTICES = {"train": 24, "test": 12}, 5000
BALLS, RAYS, VOXEL, FILLET = 12, 12, 0.0125, 0.02  # Balls of a bone, and marks around each.


class Bone(NamedTuple):
    parent: int
    start: tuple[float, ...]  # Along the parent, as a share; then sideways, in its radii.
    heading: tuple[float, ...]
    length: float
    radii: tuple[float, ...]
    agility: float
    twin: int  # The bone whose build it shares.
    side: int = 1


def skeleton() -> list[Bone]:
    bones = [
        Bone(0, (0, 0), (0, 0, 1), 0.6, (0.2, 0.22, 0.19), 0, 0),
        Bone(0, (1, 0), (0, 0, 1), 0.6, (0.19, 0.24, 0.2), 0.12, 1),
        Bone(1, (1, 0), (0, 1, 1), 0.45, (0.15, 0.09, 0.09), 0.25, 2),
        Bone(2, (1, 0), (0, -0.3, 1), 0.3, (0.13, 0.08, 0.06), 0.25, 3),
        Bone(0, (0, 0), (0, 0.5, -1), 0.45, (0.08, 0.05, 0.04), 0.3, 4),
        Bone(4, (1, 0), (0, -0.3, -1), 0.3, (0.04, 0.03, 0.04), 0.4, 5),
    ]
    bones += [Bone(3, (0, 0.6), (0.6, 1, 0), 0.2, (0.04, 0.04, 0.03), 0.2, 6, s) for s in (1, -1)]
    for parent, along, knee in ((0, 0.05, -0.25), (1, 0.05, 0), (1, 0.95, 0.25)):
        twin = len(bones)
        for side in (1, -1):
            hip = len(bones)
            bones += [
                Bone(parent, (along, 0.7), (0.45, -1, knee), 0.42, (0.11, 0.08, 0.06), 0.12, twin),
                Bone(hip, (1, 0), (0.15, -1, 0), 0.38, (0.06, 0.04, 0.04), 0.18, twin + 1),
                Bone(hip + 1, (1, 0), (0, -0.3, 1), 0.1, (0.045, 0.05, 0.04), 0.25, twin + 2),
            ]
            bones[hip:] = [bone._replace(side=side) for bone in bones[hip:]]
    return bones


def balls_and_rays(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(balls, 4) centres and radii; and (rays, 6) starts and directions, alike for all animals."""
    bones, along = skeleton(), np.linspace(0, 1, BALLS)
    # Muscles are where they are for the whole family, but some animals lack some.
    muscles = np.random.default_rng(0).random((len(bones), 3, 2))
    builds = np.exp(rng.normal(0, (0.15, 0.1, 0.06, 0.06, 0.06), (len(bones), 5)))
    builds *= np.exp(rng.normal() * np.array([-0.06, 0.12, 0, 0, 0]))
    bulges, placed, balls, rays = rng.uniform(0.9, 1.3, (len(bones), 3)), [], [], []
    for number, bone in enumerate(bones):
        mirror, (length, girth, *profile) = np.array([bone.side, 1, 1]), builds[bone.twin]
        turn, start = Rotation.identity(), np.zeros(3)
        if number:
            turn, centres, radii = placed[bone.parent]
            row = round(bone.start[0] * (BALLS - 1))
            start = centres[row] + turn.apply(mirror * (bone.start[1] * radii[row], 0, 0))
        turn = turn * Rotation.from_rotvec(rng.normal(0, bone.agility, 3) * (1.5, 0.7, 0.5))
        heading = unit(np.array(bone.heading, float))
        across = unit(np.cross(heading, (1, 0, 0)))
        frame = turn.apply(mirror * np.stack([np.cross(across, heading), across, heading]))
        centres = start + np.outer(along * bone.length * length, frame[2])
        radii = girth * np.interp(along, (0, 0.5, 1), np.multiply(bone.radii, profile))
        placed.append((turn, centres, radii))
        balls.append(np.column_stack([centres, radii]))
        for (share, angle), bulge in zip(muscles[bone.twin], bulges[bone.twin], strict=True):
            row, angle = int(share * BALLS), 2 * np.pi * angle
            for side in (1, -1) if number < 6 else (1,):
                out = side * np.cos(angle) * frame[0] + np.sin(angle) * frame[1]
                balls.append([[*centres[row] + 0.55 * bulge * radii[row] * out, 0.55 * radii[row]]])
        count = int(RAYS * 400 * bone.length * bone.radii[1])
        angles, shares = 2.4 * np.arange(count), np.linspace(0, 1, count)
        starts = start + np.outer(shares, centres[-1] - start)
        rays.append(np.hstack([starts, np.stack([np.cos(angles), np.sin(angles)], 1) @ frame[:2]]))
    return np.concatenate(balls), np.concatenate(rays)


def animal(rng: np.random.Generator) -> tuple[Shape, np.ndarray, np.ndarray]:
    """The mesh, the vertex where each ray leaves it, and how far that ray went."""
    balls, rays = balls_and_rays(rng)
    low, high = balls[:, :3].min(0) - 0.5, balls[:, :3].max(0) + 0.5
    field = np.full(((high - low) / VOXEL).astype(int), 1e-9, np.float32)
    for *centre, radius in balls:
        middle, reach = (centre - low) / VOXEL, (radius + 6 * FILLET) / VOXEL
        box = tuple(slice(max(int(at - reach), 0), int(at + reach)) for at in middle)
        squares = sum(np.square(axis - at) for axis, at in zip(np.ogrid[box], middle, strict=True))
        inside = field[box]
        inside += np.exp((radius - VOXEL * np.sqrt(squares)) / (FILLET / 2))[
            tuple(map(slice, inside.shape))
        ]
    field = np.log(field)
    vertices, faces = marching_cubes(field, 0)[:2]
    fine = connected(Shape(low + VOXEL * vertices, faces))[0]
    mesh, _, cells = coarsened(fine, VERTICES)
    steps = rays[:, :3] + np.arange(0, 0.5, 0.004)[:, None, None] * rays[:, 3:]
    first = (
        map_coordinates(field, ((steps - low) / VOXEL).transpose(2, 0, 1), order=1) < 0
    ).argmax(0)
    return mesh.shape, cells[nearest(steps[first, np.arange(len(rays))], fine.vertices)], first


def main() -> None:
    rng = np.random.default_rng(1)
    for role, count in COUNTS.items():
        (folder := Path(sys.argv[1]) / role).mkdir(parents=True)
        shapes, ground_truth, depths = zip(*(animal(rng) for _ in range(count)), strict=True)
        # A ray that runs on into another part, in any of them, marks nothing.
        is_clear = np.max(depths, 0) < 2 * np.min(depths, 0) + 6
        for number, (shape, own) in enumerate(zip(shapes, ground_truth, strict=True)):
            write_ply(folder / f"{number:02}.ply", shape)
            if role == "test":
                np.savetxt(folder / f"{number:02}.vts", own[is_clear] + 1, "%d")


if __name__ == "__main__":
    main()
