"""Random rotations: those of Riva et al., for training and for their test, and upright ones."""

import numpy as np
from scipy.spatial.transform import Rotation


def training_rotation(rng: np.random.Generator) -> np.ndarray:
    """One of five with equal chance: about x, y and z in turn; about one of them; or none."""
    axes = np.array([[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]])[rng.integers(5)]
    return rotation_in_turn(rng, axes)


def random_headings(rng: np.random.Generator, count: int, share: float = 1.0) -> np.ndarray:
    """(count, 3, 3) rotations: `share` of them about y, the vertical, by a uniform angle."""
    angles = rng.uniform(0, 2 * np.pi, count) * (rng.random(count) < share)
    return Rotation.from_rotvec(np.outer(angles, (0, 1, 0))).as_matrix()


def rotation_in_turn(rng: np.random.Generator, axes: np.ndarray | int = 1) -> np.ndarray:
    """By uniform angles about x, y and z, or about those that `axes` marks."""
    return Rotation.from_euler("xyz", rng.uniform(0, 2 * np.pi, 3) * axes).as_matrix()
