"""The class codes of airborne LiDAR."""

import numpy as np

OTHER, GROUND, LOW, MEDIUM, HIGH, BUILDING = range(1, 7)
VEGETATION = LOW, MEDIUM, HIGH
NAMES = {
    OTHER: "other",
    GROUND: "ground",
    LOW: "low vegetation",
    MEDIUM: "medium vegetation",
    HIGH: "high vegetation",
    BUILDING: "building",
}
VEGETATION_STEPS = (0.5, 1.5)  # Metres above the ground at which IGN starts medium and high.


def is_vegetation(codes: np.ndarray | int) -> np.ndarray:
    return np.logical_and(codes >= LOW, codes <= HIGH)


def vegetation_class(heights: np.ndarray) -> np.ndarray:
    return LOW + np.digitize(heights, VEGETATION_STEPS)
