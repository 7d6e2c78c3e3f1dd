"""Find what does not belong to a scanned object: stray points, far debris and a floor."""

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from gauss_jax.geometry.points import rms_radius, unit

NEIGHBOURS = 8
# The usual reach to those neighbours, which neither strays nor a finely meshed face may set.
USUAL_QUANTILE = 0.8
STRAY_REACH, WIDEST_REACH = 4, 1.5  # In usual reaches.
LARGE_PART = 0.15  # Of the largest part's area.

FLOOR_THICKNESS = 0.012  # In RMS radii.
FLOOR_SAMPLES, FLOOR_SEEDS = 600, 200
CORNER_RANKS = [1, 12, 24, 40]  # Corners from one neighbourhood are far likelier to share a plane.
LEAST_ON_FLOOR, MOST_UNDER_FLOOR = 0.08, 0.03  # Shares of the samples.
LEAST_OFF_FLOOR = 100  # Points.


def object_areas(points: np.ndarray, debris_gap: float) -> np.ndarray:
    """The relative surface area that each point stands for. It is 0 for strays, and for small
    parts that lie more than `debris_gap` RMS radii off."""
    distances, neighbours = KDTree(points).query(points, min(NEIGHBOURS + 1, len(points)))
    reach = distances[:, -1]
    usual = np.quantile(reach, USUAL_QUANTILE)
    areas = np.where(reach < STRAY_REACH * usual, np.minimum(reach, WIDEST_REACH * usual) ** 2, 0)
    starts, ranks = np.nonzero(distances < STRAY_REACH * usual)
    links = csr_array(
        (np.ones(len(starts)), (starts, neighbours[starts, ranks])), (len(points),) * 2
    )
    parts = csgraph.connected_components(links, directed=False)[1]
    return np.where(_is_debris(points, parts, np.bincount(parts, areas), debris_gap), 0, areas)


def _is_debris(points: np.ndarray, parts: np.ndarray, sizes: np.ndarray, gap: float) -> np.ndarray:
    is_large = sizes[parts] >= LARGE_PART * sizes.max()
    gaps = np.zeros(len(sizes))
    if not is_large.all():
        gaps[parts[~is_large]] = np.inf
        np.minimum.at(gaps, parts[~is_large], KDTree(points[is_large]).query(points[~is_large])[0])
    return gaps[parts] > gap * rms_radius(points[is_large])


def find_floor(
    points: np.ndarray, areas: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """By RANSAC, the points of a large plane that has nearly all the others on one side."""
    thickness = FLOOR_THICKNESS * rms_radius(points[areas > 0])
    # A floor may be wide but sparse, or small but dense.
    for weights in (areas, 1.0 * (areas > 0)):
        sample = points[rng.choice(len(points), FLOOR_SAMPLES, p=weights / weights.sum())]
        if (on_plane := _bounding_plane(sample, thickness)) is not None:
            normal = np.linalg.svd(on_plane - on_plane.mean(0), full_matrices=False)[2][-1]
            is_floor = np.abs((points - on_plane.mean(0)) @ normal) < 2 * thickness
            return is_floor if np.count_nonzero(areas[~is_floor]) >= LEAST_OFF_FLOOR else None
    return None


def _bounding_plane(sample: np.ndarray, thickness: float) -> np.ndarray | None:
    """The samples on the best plane through three of them, if it is good enough for a floor."""
    close = KDTree(sample).query(sample[:FLOOR_SEEDS], CORNER_RANKS)[1]
    corners = sample[np.concatenate([close[:, :3], close[:, [0, 2, 3]]])]
    normals = unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    heights = normals @ sample.T - (normals * corners[:, 0]).sum(1, keepdims=True)
    under = np.minimum((heights > 3 * thickness).mean(1), (heights < -3 * thickness).mean(1))
    support = (np.abs(heights) < thickness).mean(1) * (under < MOST_UNDER_FLOOR) * normals.any(1)
    if support.max() <= LEAST_ON_FLOOR:
        return None
    return sample[np.abs(heights[support.argmax()]) < 2 * thickness]
