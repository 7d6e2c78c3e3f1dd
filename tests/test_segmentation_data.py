import itertools
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax

import gauss_jax
from gauss_jax import GaussJaxError, tasks
from gauss_jax.io import cloud as cloud_chunks
from gauss_jax.io.cloud import Points, in_chunks
from gauss_jax.segmentation.batches.cache import cached_regions
from gauss_jax.segmentation.batches.crops import Crops, least_visited_centres
from gauss_jax.segmentation.classes import class_sets, interpreted
from gauss_jax.segmentation.data.catalogue import open_data
from gauss_jax.segmentation.data.scheme import ClassScheme
from gauss_jax.segmentation.evaluation.ground import height_errors, terrain_error
from gauss_jax.segmentation.evaluation.scoring import confusion_matrix, scores, three_class_miou
from gauss_jax.segmentation.loss import crop_loss, label_weights
from gauss_jax.segmentation.tiling import covariance, regions
from gauss_jax.segmentation.tiling.dtm import Dtm, cell_keys
from gauss_jax.segmentation.tiling.grid import cell_features, subsample
from gauss_jax.segmentation.tiling.pyramid import build_pyramid
from gauss_jax.segmentation.tiling.settings import Tiling
from gauss_jax.segmentation.tiling.windows import cover
from tests.helpers import command, tiny, tiny_config

GENERATORS = st.integers(0, 2**31).map(np.random.default_rng)


def test_streamed_regions_give_each_cells_centroid_once(monkeypatch):
    for module in (cloud_chunks, regions):
        monkeypatch.setattr(module, "CHUNK_ROWS", 700)
    data = tiny_config("stpc", "data.region_cells=16", "data.heights=False").data
    xyz = np.random.default_rng(0).uniform(0, (40, 20, 3), (5000, 3)).round(3)
    xyz[0] = 0
    with regions.split_regions(in_chunks(Points(xyz + 6e6)), Tiling.of(data), "cloud") as split:
        records = np.concatenate([chunk for region in split.parts for chunk in region.chunks()])
        grids = [subsample(region, Tiling.of(data)) for region in split.parts]
    assert len(grids) == 6
    assert len(records) > 5000
    assert sorted(records["index"][records["is_core"]]) == list(range(5000))
    found = np.concatenate([grid.points[grid.is_core] + grid.corner / 1e5 for grid in grids])
    expected = pd.DataFrame(xyz).groupby(list(np.floor(xyz).T)).mean().to_numpy()
    assert len(found) == len(expected)
    assert cdist(expected, found).min(1).max() < 1e-4


def test_heights_see_a_roof_and_not_the_slope_under_it():
    xy = np.random.default_rng(0).uniform(0, 100, (40_000, 2))
    is_roof = (np.abs(xy - 50) < 5).all(1)
    data = tiny_config("stpc").data
    with regions.split_regions(
        [Points(np.column_stack([xy, 0.3 * xy[:, 0] + 12 * is_roof]))], Tiling.of(data), ""
    ) as split:
        grid = subsample(split.parts[0], Tiling.of(data))
    metres = np.expm1(2 * cell_features(grid, Tiling.of(data))[:, -3]) / 4
    from_centre = np.abs(grid.points[:, :2] - 50).max(1)
    assert metres[from_centre < 4].min() > 8
    assert metres[(from_centre > 6) & (from_centre < 38)].max() < 0.7


@given(GENERATORS, st.integers(1, 90))
def test_pyramids_equal_brute_force(rng, count):
    model = gauss_jax.load_config("s3dis").model
    levels = build_pyramid(rng.normal(size=(count, 3)).astype("f4"), 96, model)
    for level, coarser in itertools.pairwise(levels):
        points, kept = level.points[level.mask], coarser.points[coarser.mask]
        for own, expected in zip(
            level.neighbours, np.argsort(cdist(points, points))[:, :16], strict=False
        ):
            assert set(own) == set(expected)
        np.testing.assert_array_equal(
            level.nearest_coarser[level.mask], cdist(points, kept).argmin(1)
        )


@given(GENERATORS, st.integers(1, 900), st.booleans())
def test_windows_cover_each_wanted_point_once(rng, count, duplicates):
    points, wanted = rng.normal(size=(count, 2)) * (not duplicates), rng.random(count) < 0.8
    windows = list(cover(points, wanted, 64))
    assert sorted(index for core, _ in windows for index in core) == np.flatnonzero(wanted).tolist()
    assert all(
        len({*core, *context}) == len(core) + len(context) <= 64 for core, context in windows
    )


def test_crops_are_the_nearest_points_and_visits_spread():
    config = tiny_config("stpc")
    regions = cached_regions(open_data(config.data, None).training, config.data)
    chosen = least_visited_centres(regions, 48, config.data, np.random.default_rng(0))
    assert {index for index, _ in chosen} == set(range(len(regions)))
    crop = Crops(config, regions, np.arange(7)).crop(
        chosen[0], np.random.default_rng(0), augment=False
    )
    everything = np.load(regions[chosen[0][0]].path)["point"] - chosen[0][1]
    found, expected = (
        np.sort(np.linalg.norm(p[:, :2], axis=1)) for p in (crop["levels"][0].points, everything)
    )
    np.testing.assert_allclose(found, expected[:512], atol=1e-4)
    first, second = tasks.build_task(config), tasks.build_task(config)
    first.batch(0)
    jax.tree.map(np.testing.assert_array_equal, first.batch(9), second.batch(9))


def test_a_terrain_spans_its_gaps_with_the_plane_that_its_ground_lies_on():
    cells = np.argwhere(np.ones((30, 30)))
    is_ground = (np.random.default_rng(0).random(900) < 0.1) | (cells % 29 == 0).any(1)
    xyz = np.column_stack([cells + 0.5, cells @ (0.3, -0.7)])
    found = Dtm([xyz[is_ground]]).heights(cell_keys(xyz, 1))
    np.testing.assert_allclose(found, xyz[:, 2], atol=0.002)


def test_scores_of_a_small_case():
    confusion = confusion_matrix(
        np.array([0, 0, 0, 1, 2, 2, -1]), np.array([0, 0, 3, 2, 2, 2, 1]), 4
    )
    found = scores(confusion)
    assert found.pop("IoU") == [2 / 3, 0, 2 / 3, None]
    assert found == pytest.approx({"OA": 4 / 6, "mAcc": 5 / 9, "mIoU": 4 / 9})
    assert three_class_miou(confusion, [2, 3, 5, 1]) == pytest.approx((2 / 3 + 1) / 2)


def joined(cloud):
    return [
        np.concatenate(field) for field in zip(*(chunk[:3] for chunk in cloud.read()), strict=True)
    ]


def test_s3dis_loads_with_the_downloads_flaws(tmp_path):
    for area in (1, 5):
        room = tmp_path / f"Stanford3dDataset_v1.2/Area_{area}/hallway_6/Annotations"
        room.mkdir(parents=True)
        (room / "ceiling_1.txt").write_bytes(b"\n1.5 2 3 18\x005 2 3\n4 5 6 7.0\x108.0 9.0\n")
        for name in ("wall_3", "wall_3 (1)", "stairs_1"):
            (room / f"{name}.txt").write_text("7 8 9 1 1 1\n")
    data = open_data(gauss_jax.load_config("s3dis").data, str(tmp_path))
    assert [cloud.name for cloud in data.training + data.validation] == ["Area_1_hallway_6"]
    xyz, labels, rgb = joined(data.test[0])
    assert (xyz[:, 0].tolist(), labels.tolist()) == ([1.5, 4, 7, 7], [0, 0, 12, 2])
    assert rgb[:2].tolist() == [[185, 2, 3], [7, 8, 9]]


def test_semantic3d_is_split_and_labelled(tmp_path):
    for name in ("bildstein_station1_xyz_intensity_rgb", "sg27_station2_intensity_rgb"):
        (tmp_path / f"{name}.txt").write_text("0 1 2 -1210 9 8 7\n3 4 5 0.5 6 5 4\n")
        (tmp_path / f"{name}.labels").write_text("0\n8\n")
    (tmp_path / "MarketplaceFeldkirch_Station4_rgb_intensity-reduced.txt").write_text(
        "0 1 2 3 4 5 6"
    )
    data = open_data(gauss_jax.load_config("semantic3d").data, str(tmp_path))
    assert [cloud.name[:4] for cloud in data.training + data.validation] == ["bild", "sg27"]
    assert data.test[-1].submission == "marketsquarefeldkirch4-reduced.labels"
    _, labels, rgb = joined(data.training[0])
    assert (labels.tolist(), rgb.tolist()) == ([-1, 8], [[9, 8, 7], [6, 5, 4]])
    (tmp_path / "neugasse_station1_xyz_intensity_rgb.labels").write_text("1\n")
    with pytest.raises(GaussJaxError, match=r"neugasse.*has no cloud"):
        open_data(gauss_jax.load_config("semantic3d").data, str(tmp_path))
    (tmp_path / "station1_xyz_intensity_rgb.txt").write_text("0 1 2 3 4 5 6")
    assert len(open_data(gauss_jax.load_config("semantic3d").data, str(tmp_path)).training) == 2
    data.training[0].files[1].write_text("1\n")
    with pytest.raises(GaussJaxError, match="one label for each point"):
        joined(data.training[0])


def test_semantic_kitti_trains_scores_and_submits(tmp_path):
    scan = np.random.default_rng(0).uniform(-9, 9, (700, 4)).astype("f4")
    for sequence in ("00", "08", "11"):
        folder = tmp_path / "dataset/sequences" / sequence
        for name in ("velodyne", "labels"):
            (folder / name).mkdir(parents=True)
        scan.tofile(folder / "velodyne/000003.bin")
        (np.resize([252, 60, 60, 99], 700) + (5 << 16)).astype("u4").tofile(
            folder / "labels/000003.label"
        )
    keys = "source=semantickitti", f"path={tmp_path}", "attributes=none", "steps_per_epoch=0"
    command(
        "train",
        "--config",
        tiny("stpc"),
        "--workdir",
        tmp_path / "run",
        *(f"--config.data.{s}" for s in keys),
    )
    report = gauss_jax.evaluate(tmp_path / "run")
    assert {row["class"]: row["points"] for row in report.data["classes"] if row["points"]} == {
        "car": 175,
        "road": 350,
    }
    gauss_jax.evaluate(tmp_path / "run", split="test")
    submitted = np.fromfile(tmp_path / "run/submission/sequences/11/predictions/000003.label", "u4")
    assert len(submitted) == 700
    assert set(submitted) <= {row["code"] for row in report.data["classes"]}


def test_codes_mean_what_the_rules_say_and_a_files_own_rule_wins():
    data = tiny_config("stpc").data
    data.update(meanings=("north*:1=3+4", "1=2+3", "26=17", "17=6"), ignore=("south.laz:26", 9))
    sets, codes = class_sets(data), np.array([1, 26, 17, 9, 2])
    for name, expected in (
        ("north_2.laz", [(3, 4), 17, 6, -1, 2]),
        ("south.laz", [(2, 3), -1, 6, -1, 2]),
    ):
        assert [
            sets.get(label, label) for label in interpreted(codes, data, Path(name))
        ] == expected
    data.meanings = ("1=2,3",)
    with pytest.raises(GaussJaxError, match=r"data.meanings holds '1=2,3'"):
        class_sets(data)


@given(GENERATORS)
def test_the_loss_is_of_the_summed_probability_over_labelled_points(rng):
    data = tiny_config("stpc").data
    data.meanings = ("1=5+9",)
    allowed = ClassScheme.of(data, [2, 5, 9]).allowed
    logits, weights = rng.normal(0, 3, (2, 4, 3)), label_weights(allowed, np.ones(3) / 3, 1.0)
    chances = softmax(logits[0], axis=1)
    labels = np.array([[0, 3, -1, -1], [-1] * 4])
    found = [crop_loss(*crop, allowed, weights) for crop in zip(logits, labels, strict=True)]
    expected = -np.log([chances[0, 0], chances[1, 1:].sum()]).mean()
    np.testing.assert_allclose(found, [expected, 0], atol=1e-5)


@settings(max_examples=8)
@given(GENERATORS)
def test_terrain_error_counts_the_cells_where_two_planes_part(rng):
    xy = np.indices((20, 20)).reshape(2, -1).T + 0.5
    ground = np.column_stack([xy, xy @ rng.normal(size=2)]) + np.array([7e5, 6e6, 0])
    is_roof = (np.abs(xy - 10) < rng.integers(1, 6)).all(1)
    for height, error in ((0.4, 0), (0.6, is_roof.mean())):
        xyz = ground + np.outer(is_roof, (0, 0, height))
        errors = height_errors(partial(np.array_split, xyz, 3), ~is_roof, np.ones(400, bool))[1]
        assert terrain_error(errors) == error


@settings(max_examples=8)
@given(GENERATORS)
def test_covariance_features_are_those_of_the_raw_points_in_the_nearest_cells(rng):
    data = tiny_config("stpc", "data.heights=False", "data.covariance_scales=(1, 4)").data
    xyz = rng.uniform(0, (5, 4, 1.6), (900, 3)).round(3)
    xyz[0] = 0
    with regions.split_regions([Points(xyz + 6e6)], Tiling.of(data), "") as split:
        grid = subsample(split.parts[0], Tiling.of(data))
    cells, features = np.unique(np.floor(xyz), axis=0, return_inverse=True)[1], grid.covariance
    np.testing.assert_array_equal(cell_features(grid, Tiling.of(data))[:, 3:], features)
    for cell, nearest in enumerate(np.argsort(cdist(grid.points, grid.points))[:, :4]):
        points = xyz[np.isin(cells, nearest)]
        _, spreads, axes = np.linalg.svd((points - points.mean(0)) / len(points) ** 0.5)
        found = np.exp(features[cell, 4:7] + covariance.USUAL_LOGS) - covariance.NOISE
        np.testing.assert_allclose(found, spreads[::-1], rtol=1e-3)
        assert 1.001 - np.exp(3 * features[cell, 7] - 3) == pytest.approx(abs(axes[2, 2]), abs=1e-3)


def test_remission_keeps_its_level_and_must_lie_below_one():
    data, xyz = tiny_config("stpc", "data.attributes=remission").data, np.eye(3)
    with regions.split_regions(
        [Points(xyz, intensity=np.array([0, 0.2, 1]))], Tiling.of(data), ""
    ) as split:
        assert next(split.parts[0].chunks())["attributes"][:, 0].tolist() == [0, 51, 255]
    with (
        pytest.raises(GaussJaxError, match="above 1"),
        regions.split_regions(
            [Points(xyz, intensity=np.array([0, 51, 255]))], Tiling.of(data), "scan"
        ),
    ):
        pass
