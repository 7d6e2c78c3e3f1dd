"""The class codes of airborne LiDAR, as in table 17 of LAS 1.4."""

import numpy as np

OTHER, GROUND, LOW, MEDIUM, HIGH, BUILDING = range(1, 7)
LOW_NOISE, WATER, WIRE, BRIDGE, HIGH_NOISE = 7, 9, 14, 17, 18
VEGETATION, NOISE, TERRAIN = (LOW, MEDIUM, HIGH), (LOW_NOISE, HIGH_NOISE), (GROUND, WATER)
ANY_GROUND = (*TERRAIN, 8, 11)  # With a vendor's key points and road surface.
NAMES = {
    OTHER: "other",
    GROUND: "ground",
    LOW: "low vegetation",
    MEDIUM: "medium vegetation",
    HIGH: "high vegetation",
    BUILDING: "building",
    LOW_NOISE: "low noise",
    WATER: "water",
    WIRE: "wire",
    BRIDGE: "bridge",
    HIGH_NOISE: "high noise",
}
VEGETATION_STEPS = (0.5, 1.5)  # Metres above the ground at which IGN starts medium and high.


def are_asprs(codes: tuple[int, ...]) -> bool:
    """A user's own codes need not mean what these do, unless they hold all of the first six."""
    return set(range(OTHER, BUILDING + 1)) <= set(codes) <= set(NAMES)


def is_vegetation(codes: np.ndarray | int) -> np.ndarray:
    return np.asarray((codes >= LOW) & (codes <= HIGH))


def vegetation_class(heights: np.ndarray) -> np.ndarray:
    return LOW + np.digitize(heights, VEGETATION_STEPS)
