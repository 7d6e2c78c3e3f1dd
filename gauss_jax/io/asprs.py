"""The class codes of airborne LiDAR, as in table 17 of LAS 1.4."""

import enum
from typing import NamedTuple

import numpy as np

NEVER_CLASSIFIED, OTHER, GROUND, LOW, MEDIUM, HIGH, BUILDING = range(7)
LOW_NOISE, WATER, RAIL, WIRE, BRIDGE, HIGH_NOISE = 7, 9, 10, 14, 17, 18
VEGETATION, NOISE, TERRAIN = (LOW, MEDIUM, HIGH), (LOW_NOISE, HIGH_NOISE), (GROUND, WATER)
ANY_GROUND = (*TERRAIN, 8, 11)  # With a vendor's key points and road surface.
VEGETATION_STEPS = (0.5, 1.5)  # Metres above the ground at which IGN starts medium and high.


class Kind(enum.IntEnum):
    """The broad classes that the coarse airborne network tells apart, in its outputs' order."""

    GROUND, WATER, NOISE, BUILDING, BRIDGE, OTHER = range(6)


class LasClass(NamedTuple):
    name: str
    kind: Kind
    may_be_flat: bool  # Whether its points can lie on the ground's surface.


CLASSES = {
    OTHER: LasClass("other", Kind.OTHER, True),
    GROUND: LasClass("ground", Kind.GROUND, True),
    LOW: LasClass("low vegetation", Kind.OTHER, True),
    MEDIUM: LasClass("medium vegetation", Kind.OTHER, False),
    HIGH: LasClass("high vegetation", Kind.OTHER, False),
    BUILDING: LasClass("building", Kind.BUILDING, False),
    LOW_NOISE: LasClass("low noise", Kind.NOISE, False),
    WATER: LasClass("water", Kind.WATER, True),
    RAIL: LasClass("rail", Kind.OTHER, True),
    WIRE: LasClass("wire", Kind.OTHER, False),
    BRIDGE: LasClass("bridge", Kind.BRIDGE, False),
    HIGH_NOISE: LasClass("high noise", Kind.NOISE, False),
}
STANDING = [code for code, own in CLASSES.items() if not own.may_be_flat]
NAMES = {code: own.name for code, own in CLASSES.items()}


def are_asprs(codes: tuple[int, ...]) -> bool:
    """A user's own codes need not mean what these do, unless they hold all of the first six."""
    return set(range(OTHER, BUILDING + 1)) <= set(codes) <= set(CLASSES)


def is_vegetation(codes: np.ndarray | int) -> np.ndarray:
    return np.asarray((codes >= LOW) & (codes <= HIGH))


def vegetation_class(heights: np.ndarray) -> np.ndarray:
    return LOW + np.digitize(heights, VEGETATION_STEPS)
