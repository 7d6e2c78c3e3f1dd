"""Generated four-legged creatures, all in vertex correspondence."""

import numpy as np
from scipy.spatial.transform import Rotation

from gauss_jax.geometry.shape import Shape

SIDES, RINGS = 14, 22


def tube(
    start: np.ndarray,
    heading: tuple[float, ...],
    length: float,
    radii: list[float],
    bends: np.ndarray,
) -> np.ndarray:
    """(rings, sides, 3) points around a path that turns by each of `bends`, in turn, as it goes."""
    frame, centre, rings = Rotation.align_vectors(heading, (0, 0, 1))[0], start, []
    angles = np.linspace(0, 2 * np.pi, SIDES, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
    for ring, along in enumerate(np.linspace(0, 1, RINGS)):
        radius = (
            np.interp(along, np.linspace(0, 1, len(radii)), radii)
            * (1.001 - abs(2 * along - 1) ** 8) ** 0.5
        )
        rings.append(centre + frame.apply(radius * circle))
        frame = Rotation.from_rotvec(bends[ring * len(bends) // RINGS] * len(bends) / RINGS) * frame
        centre = centre + frame.apply((0, 0, length / RINGS))
    return np.array(rings)


def creature(rng: np.random.Generator) -> Shape:
    def part(
        start: np.ndarray,
        heading: tuple[float, ...],
        length: float,
        radii: list[float],
        agility: tuple[float, ...],
    ) -> np.ndarray:
        size, girth = rng.uniform(0.85, 1.15, 2)
        return tube(
            start,
            heading,
            length * size,
            [r * girth for r in radii],
            rng.normal(0, agility, (3, 3)),
        )

    trunk = part(np.zeros(3), (0, 0, 1), 1.3, [0.2, 0.22, 0.26], (0.08, 0.15, 0))
    spine = trunk.mean(1)
    parts = [trunk, part(spine[-3], (0, 1, 0.8), 0.75, [0.13, 0.08, 0.15, 0.07], (0.3, 0.3, 0.1))]
    parts.append(part(spine[1], (0, 0.3, -1), 0.7, [0.05, 0.03], (0.4, 0.4, 0)))
    for ring, thigh in ((3, 0.12), (-5, 0.08)):
        for side in (-1, 1):
            hip = spine[ring] + (0.15 * side, -0.05, 0)
            parts.append(part(hip, (0.1 * side, -1, 0), 0.85, [thigh, 0.05, 0.05], (0.45, 0, 0.1)))
    grid = np.arange(len(parts) * RINGS * SIDES).reshape(-1, RINGS, SIDES)
    turned = np.roll(grid, -1, axis=2)
    quads = np.stack([grid[:, :-1], turned[:, :-1], turned[:, 1:], grid[:, 1:]], axis=-1).reshape(
        -1, 4
    )
    # One sliver joins each part to the trunk, so that the mesh is connected.
    joins = [
        (grid[p, 0, 0], grid[p, 0, 1], grid[0, r, s])
        for p, (r, s) in enumerate([(-1, 0), (0, 0), (3, 7), (3, 0), (-5, 7), (-5, 0)], 1)
    ]
    return Shape(
        np.concatenate(parts).reshape(-1, 3),
        np.concatenate([quads[:, :3], quads[:, [0, 2, 3]], joins]),
    )
