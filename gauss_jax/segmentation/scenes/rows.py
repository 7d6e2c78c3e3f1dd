"""The points of a scene in the making. All lengths in this package are in metres."""

from collections.abc import Callable

import numpy as np

from gauss_jax.geometry.points import turn_about_z
from gauss_jax.io.asprs import BRIDGE, BUILDING, TERRAIN

ROW = np.dtype(
    [
        ("xy", "f4", 2),
        ("z", "f4"),
        ("height", "f4"),  # Above the very ground.
        ("to_anchor", "f4", 2),  # A roof moves as one piece, with the ground at this offset.
        ("label", "i4"),
        ("returns", "u1", 2),
    ]
)

# A structure first shapes the land. This then builds it among the rows, once they lie on that land.
Builder = Callable[[np.ndarray], np.ndarray]


def new_rows(xy: np.ndarray, z: np.ndarray | float, label: int) -> np.ndarray:
    rows = np.zeros(len(xy), ROW)
    rows["xy"], rows["z"], rows["label"], rows["returns"] = xy, z, label, 1
    return rows


def joined(*parts: np.ndarray) -> np.ndarray:
    """As bytes, which is many times faster than field by field."""
    return np.concatenate([part.view(f"V{ROW.itemsize}") for part in parts]).view(ROW)


def only(rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return rows.take(np.flatnonzero(mask))


def is_terrain(rows: np.ndarray) -> np.ndarray:
    return np.isin(rows["label"], TERRAIN)


def is_solid(rows: np.ndarray) -> np.ndarray:
    return np.isin(rows["label"], (BUILDING, BRIDGE))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def heading(rng: np.random.Generator) -> np.ndarray:
    """A random frame: its rows are the unit vectors along and across."""
    return turn_about_z(rng.uniform(0, 2 * np.pi))[:2, :2]


def outside(local: np.ndarray, half_sides: np.ndarray) -> np.ndarray:
    """The distance from a rectangle around the origin; negative within it."""
    return np.maximum(np.abs(local[..., 0]) - half_sides[0], np.abs(local[..., 1]) - half_sides[1])


def pulses(half_sides: np.ndarray, density: float, rng: np.random.Generator) -> np.ndarray:
    """Where a scanner hits a rectangle around the origin: in rows, more or less regular."""
    spacing = density**-0.5 * log_uniform(rng, 0.7, 1.4) ** np.array([1, -1])
    reach = np.linalg.norm(half_sides)
    axes = [np.arange(-reach, reach + step, step) for step in spacing]
    xy = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    xy = (xy + rng.normal(0, rng.uniform(0.05, 0.6), xy.shape) * spacing) @ heading(rng)
    return xy[(np.abs(xy) < half_sides).all(1)]
