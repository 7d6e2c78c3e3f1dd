"""Remixed training scenes, and the coarse scale's inputs."""

import jax
import numpy as np
import pytest
from scipy.spatial import KDTree

from gauss_jax import GaussJaxError, tasks
from gauss_jax.io import asprs
from gauss_jax.io.cloud import Points
from gauss_jax.segmentation.airborne.model import terrain_planes
from gauss_jax.segmentation.data.sources import Cloud
from gauss_jax.segmentation.scenes.remix import remixed_clouds
from gauss_jax.segmentation.tiling.grid import subsample
from gauss_jax.segmentation.tiling.pillars import SHAPE_FEATURES, build_pillars, pillar_pyramid
from gauss_jax.segmentation.tiling.regions import split_regions
from gauss_jax.segmentation.tiling.settings import Tiling
from tests.helpers import tiny_config


@pytest.fixture(scope="module")
def clouds():
    """From one tile of level ground, with a flat roof and a box of leaves on it."""
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 50, (50_000, 2))
    is_roof, is_leaf = ((np.abs(xy - centre) < 7).all(1) for centre in (12, 35))
    is_leaf &= rng.random(len(xy)) < 0.7
    heights = 6 * is_roof + rng.uniform(0.1, 9, len(xy)) * is_leaf
    tile = Points(np.column_stack([xy + 6e6, 300 + heights]), 2 + 4 * is_roof + 3 * is_leaf)
    data = tiny_config("aerial", "data.remixes=24").data
    return remixed_clouds([Cloud("tile", (), lambda: iter([tile]))], data)


@pytest.fixture(scope="module")
def scenes(clouds):
    return [next(cloud.read()) for cloud in clouds]


def test_scenes_are_reproducible_and_hold_what_the_tile_lacks(clouds, scenes):
    np.testing.assert_array_equal(next(clouds[0].read()).xyz, scenes[0].xyz)
    assert len({len(scene.xyz) for scene in scenes}) == len(scenes)
    assert {code for scene in scenes for code in np.unique(scene.labels)} == {*asprs.NAMES} - {
        asprs.RAIL
    }


def test_each_class_lies_where_it_should_against_the_ground(scenes):
    gaps, heights = [], []
    for xyz, labels, *_ in scenes:
        ground = xyz[np.isin(labels, asprs.TERRAIN)]
        distances, nearest = KDTree(ground[:, :2]).query(xyz[:, :2], distance_upper_bound=5)
        gaps.append(distances)
        heights.append(xyz[:, 2] - ground[nearest % len(ground), 2])
    gaps, heights = np.concatenate(gaps), np.concatenate(heights)
    labels = np.concatenate([scene.labels for scene in scenes])
    # Seen from above, they hide the ground, but for oblique pulses under the edge of a deck.
    assert np.mean(gaps[labels == asprs.BUILDING] < 0.2) < 0.05
    assert np.mean(gaps[labels == asprs.BRIDGE] < 0.2) < 0.15
    bounds = {
        3: (-0.5, 1),
        4: (0, 2.2),
        5: (1, 30),
        7: (-np.inf, -1),
        14: (2, 150),
        18: (30, np.inf),
    }
    for code, (low, high) in bounds.items():
        found = heights[(labels == code) & (gaps < 0.3)]
        assert np.mean((found > low) & (found < high)) > 0.93, code


def test_remixing_needs_asprs_codes_and_ground():
    with pytest.raises(GaussJaxError, match="ASPRS"):
        tasks.build_task(tiny_config("stpc", "data.remixes=4"))
    tile = Points(np.random.default_rng(0).random((500, 3)), np.full(500, 12))
    data = tiny_config("stpc", "data.remixes=1").data
    with pytest.raises(GaussJaxError, match="ground"):
        next(remixed_clouds([Cloud("tile", (), lambda: iter([tile]))], data)[0].read())


def test_a_pillar_stands_at_its_lowest_voxel():
    xyz, data = np.random.default_rng(0).uniform(0, 12, (3000, 3)), tiny_config("aerial").data
    with split_regions([Points(xyz)], Tiling.of(data), "") as split:
        grid = subsample(split.parts[0], Tiling.of(data))
    pillars, squares = build_pillars(grid, 1.6), grid.points[:, :2] // 1.6
    assert pillars.features.shape == (64, 6 + SHAPE_FEATURES)
    for cell, foot in enumerate(pillars.lowest[pillars.of_cells]):
        assert grid.points[foot, 2] == grid.points[(squares == squares[cell]).all(1), 2].min()
    assert np.bincount(pillars.ranks).tolist() == [48, 12, 3, 0, 0, 1]


def test_terrain_planes_pass_under_what_is_not_terrain():
    lowest = (1.6 * np.indices((9, 9, 1)).reshape(3, -1).T).astype("f4")
    is_shrub = np.arange(81) == 40
    lowest[:, 2] = lowest[:, :2] @ (0.5, -0.2) + 2 * is_shrub
    level = pillar_pyramid(lowest, 81, tiny_config("aerial").model)[0]
    plane, _ = jax.jit(terrain_planes)(level, 1.0 - is_shrub)
    np.testing.assert_allclose(plane[40], (0.5, -0.2, -2), atol=0.03)
