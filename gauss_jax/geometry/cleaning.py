"""Find what does not belong to a scanned object: stray points, far debris and a floor."""

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from gauss_jax.geometry.points import rms_radius, unit

NEIGHBOURS = 8


def object_areas(points: np.ndarray) -> np.ndarray:
    """The relative surface area that each point stands for; 0 for strays and debris."""
    distances, neighbours = KDTree(points).query(points, min(NEIGHBOURS + 1, len(points)))
    reach = distances[:, -1]
    # A few hundred strays must not set the scale, nor a finely meshed face.
    usual = np.quantile(reach, 0.8)
    areas = np.where(reach < 4 * usual, np.minimum(reach, 1.5 * usual) ** 2, 0)
    starts, ranks = np.nonzero(distances < 4 * usual)
    links = csr_array(
        (np.ones(len(starts)), (starts, neighbours[starts, ranks])), (len(points),) * 2
    )
    parts = csgraph.connected_components(links, directed=False)[1]
    sizes = np.bincount(parts, areas)
    is_large = sizes[parts] >= 0.15 * sizes.max()
    if not is_large.all():  # A small part stays if it is close: it may be a hand, or a shoe.
        gaps = np.zeros(len(sizes))
        gaps[parts[~is_large]] = np.inf
        np.minimum.at(gaps, parts[~is_large], KDTree(points[is_large]).query(points[~is_large])[0])
        areas[gaps[parts] > 0.8 * rms_radius(points[is_large])] = 0
    return areas


def find_floor(
    points: np.ndarray, areas: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """A mask of the points on a large plane that has nearly all the others on one side."""
    thickness = 0.012 * rms_radius(points[areas > 0])
    for weights in (
        areas,
        1.0 * (areas > 0),
    ):  # A floor may be wide but sparse, or small but dense.
        sample = points[rng.choice(len(points), 600, p=weights / weights.sum())]
        # Corners from one neighbourhood are far likelier to share a plane.
        close = KDTree(sample).query(sample[:200], [1, 12, 24, 40])[1]
        corners = sample[np.concatenate([close[:, :3], close[:, [0, 2, 3]]])]
        normals = unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
        heights = normals @ sample.T - (normals * corners[:, 0]).sum(1, keepdims=True)
        outside = np.minimum((heights > 3 * thickness).mean(1), (heights < -3 * thickness).mean(1))
        support = (np.abs(heights) < thickness).mean(1) * (outside < 0.03) * normals.any(1)
        if support.max() > 0.08:
            on_plane = sample[np.abs(heights[support.argmax()]) < 2 * thickness]
            normal = np.linalg.svd(on_plane - on_plane.mean(0), full_matrices=False)[2][-1]
            is_floor = np.abs((points - on_plane.mean(0)) @ normal) < 2 * thickness
            return is_floor if np.count_nonzero(areas[~is_floor]) >= 100 else None
    return None
