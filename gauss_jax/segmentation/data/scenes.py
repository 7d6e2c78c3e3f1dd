"""Generated airborne scans, for the demo and the tests: hills, houses, trees, shrubs and cars."""

import numpy as np

from gauss_jax.io.asprs import BUILDING, GROUND, HIGH, LOW, OTHER
from gauss_jax.io.cloud import Points

RECIPE = "demo scenes 1"  # Keys their cache: count it up when they change.


def generate_scene(rng: np.random.Generator, side: float = 60.0, density: float = 10.0) -> Points:
    xy = rng.uniform(0, side, (int(density * side**2), 2))
    waves, phases = rng.normal(0, 0.06, (2, 4)), rng.uniform(0, 2 * np.pi, 4)
    z, labels = np.sin(xy @ waves + phases).sum(1), np.full(len(xy), GROUND)
    ground = z.copy()

    def footprints(
        per_hectare: float, smallest: tuple[float, float], spread: float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each object, the points of a square around it and their positions from −1 to 1."""
        found = []
        for _ in range(max(1, round(per_hectare * side**2 / 1e4))):
            angle, half = rng.uniform(0, np.pi), np.array(smallest) * rng.uniform(1, spread, 2)
            axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            local = (xy - rng.uniform(0, side, 2)) @ axes / half
            rows = np.flatnonzero((np.abs(local) < 1).all(1) & (labels == GROUND))
            found += [(rows, local[rows])] if len(rows) else []
        return found

    for rows, local in footprints(15, (4, 3), 2.2):
        ridge = rng.choice([0, 2.5]) * (1 - np.abs(local[:, 1]))
        z[rows], labels[rows] = ground[rows].max() + rng.uniform(3, 9) + ridge, BUILDING
    for rows, local in footprints(30, (2.0, 0.85), 1.15):
        z[rows], labels[rows] = ground[rows] + 1.5 - 0.6 * (np.abs(local[:, 0]) > 0.55), OTHER
    for code, per_hectare, low, high in (
        (HIGH, 50, 5, 16),
        (LOW, 40, 0.4, 0.6),
    ):
        for rows, local in footprints(per_hectare, (2, 2), 2.0):
            dome = np.sqrt(np.maximum(1 - np.square(local).sum(1), 0))
            hit = (dome > 0) & (rng.random(len(rows)) < 0.75)  # The rest reach the ground.
            height = rng.uniform(low, high) * (0.45 + 0.55 * dome * rng.random(len(rows)) ** 0.4)
            z[rows[hit]], labels[rows[hit]] = (ground[rows] + height)[hit], code
    return Points(np.column_stack([xy, z + rng.normal(0, 0.02, len(z))]), labels)
