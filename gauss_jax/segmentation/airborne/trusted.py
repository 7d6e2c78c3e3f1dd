"""Ground that is known rules out some classes around it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gauss_jax.geometry.points import search_tree
from gauss_jax.segmentation import asprs
from gauss_jax.segmentation.tiling.regions import TICKS_PER_METRE, Region

THICKNESS = 0.25  # Metres: of the ground, where it is known exactly.
STEEPEST = 0.5  # Rise over run, by which it may depart from the known between them.
NEIGHBOURS = 4
STANDING = (asprs.MEDIUM, asprs.HIGH, asprs.BUILDING, asprs.WIRE, asprs.BRIDGE, *asprs.NOISE)


class Trusted(NamedTuple):
    tree: KDTree  # Of x and y, in metres.
    heights: np.ndarray


def kept_ground(region: Region, cell: float) -> Trusted | None:
    """One of the points labelled as ground in each cell."""
    parts = []
    for chunk in region.chunks():
        xyz = chunk["ticks"][chunk["label"] == asprs.GROUND] / TICKS_PER_METRE
        parts.append(xyz[np.unique(xyz[:, :2] // cell @ [1e6, 1], return_index=True)[1]])
    ground = np.concatenate(parts)
    return Trusted(search_tree(ground[:, :2]), ground[:, 2]) if len(ground) >= NEIGHBOURS else None


def allowed_classes(trusted: Trusted | None, records: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(points, classes). What lies far from that ground is not ground, and what lies on it does
    not stand."""
    allowed = np.ones((len(records), len(codes)), bool)
    if trusted:
        xyz = records["ticks"] / TICKS_PER_METRE
        gaps, nearest = trusted.tree.query(xyz[:, :2], NEIGHBOURS)
        above = xyz[:, 2:] - trusted.heights[nearest]
        slack = THICKNESS + STEEPEST * gaps
        is_off = (above > slack).all(1) | (above < -slack).all(1)
        is_on = (np.abs(above[:, 0]) < THICKNESS) & (gaps[:, 0] < 2 * THICKNESS)
        allowed[np.ix_(is_off, np.isin(codes, asprs.TERRAIN))] = False
        allowed[np.ix_(is_on & ~is_off, np.isin(codes, STANDING))] = False
    return allowed | ~allowed.any(1, keepdims=True)
