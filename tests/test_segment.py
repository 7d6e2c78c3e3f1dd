"""The shipped airborne model, through the interfaces that users call."""

from types import SimpleNamespace

import laspy
import numpy as np
import pyproj
import pytest
from laspy.vlrs.vlrlist import VLRList
from plyfile import PlyData

import gauss_jax
from gauss_jax import GaussJaxError
from gauss_jax.errors import writing
from gauss_jax.geometry.shape import Shape
from gauss_jax.io import asprs
from gauss_jax.io.las.writing import write_las
from gauss_jax.io.ply import write_ply
from gauss_jax.segmentation.airborne.rules import Patches
from gauss_jax.segmentation.data.scenes import generate_scene
from gauss_jax.segmentation.stages import Stages
from tests.helpers import ROOT, command, refusal, tiny, tiny_config

SCENE = generate_scene(np.random.default_rng(0), side=35, density=6)
XYZ = SCENE.xyz.round(3)


@pytest.fixture(scope="module")
def labels():
    return gauss_jax.segment(XYZ)


def tile(xyz=XYZ, point_format=6, crs=None, scale=0.001):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = xyz.min(0).round(), [scale, scale, 0.001]
    if crs:
        header.add_crs(pyproj.CRS(crs))
    data = laspy.LasData(header)
    data.x, data.y, data.z = xyz.T
    return data


@pytest.mark.parametrize("slope", [0, 0.7])
def test_bare_coordinates_give_ground_trees_and_buildings(slope):
    labels = gauss_jax.segment(XYZ + slope * XYZ[:, :1] * (0, 0, 1))
    for code in (2, 5, 6):
        assert np.mean(labels[SCENE.labels == code] == code) > 0.8


def test_a_hillside_is_labelled_like_level_ground(labels):
    assert np.mean(gauss_jax.segment(XYZ + 0.7 * XYZ[:, :1] * (0, 0, 1)) == labels) > 0.93


def test_vegetation_is_divided_by_its_height_above_the_ground():
    rng = np.random.default_rng(0)
    ground = rng.uniform(0, (20, 20, 0), (6000, 3))
    bushes = rng.uniform((6, 6, 0), (14, 14, 2.5), (3000, 3))
    found = gauss_jax.segment(np.vstack([ground, bushes]) @ [[1, 0, 0.2], [0, 1, 0], [0, 0, 1]])
    is_clear = (np.abs(bushes[:, 2:] - (0.5, 1.5)) > 0.05).all(1) & np.isin(found[6000:], (3, 4, 5))
    assert is_clear.mean() > 0.6
    expected = 3 + (bushes[:, 2] > 0.5) + (bushes[:, 2] > 1.5)
    np.testing.assert_array_equal(found[6000:][is_clear], expected[is_clear])


def test_vegetation_classes_agree_with_the_heights_beside_them(tmp_path):
    tile(np.add(XYZ, (770_600.3, 6_277_550.7, 0))).write(tmp_path / "a.las")
    command("segment", tmp_path / "a.las", "--out", tmp_path / "b.las", "--height-above-ground")
    result = laspy.read(tmp_path / "b.las")
    codes, heights = np.array(result.classification), np.array(result.HeightAboveGround)
    is_plant = np.isin(codes, (3, 4, 5))
    assert {*codes[is_plant]} == {3, 4, 5}
    np.testing.assert_array_equal(codes[is_plant], 3 + np.digitize(heights[is_plant], (0.5, 1.5)))


def test_points_on_kept_ground_are_no_roof(tmp_path):
    data, is_roof = tile(), SCENE.labels == 6
    is_kept = is_roof & (np.arange(len(XYZ)) % 2 == 0)
    data.z = np.where(is_roof, 8, 0)
    data.classification = np.where(is_kept, 2, 1)
    data.write(tmp_path / "a.las")
    assert np.mean(gauss_jax.segment(tmp_path / "a.las")[is_roof] == 6) > 0.9
    assert np.mean(gauss_jax.segment(tmp_path / "a.las", keep=[2])[is_roof] == 6) < 0.02


def test_a_lake_is_water_and_a_field_as_level_is_not():
    rng = np.random.default_rng(0)
    xy = rng.uniform(-70, 70, (80_000, 2))
    inland = np.hypot(*xy.T) - 40 - 4 * np.sin(3 * np.arctan2(*xy.T))
    rough = rng.normal(0, 0.04, len(xy)) + 0.1 * np.sin(xy / 5).sum(1)
    banks = np.clip(inland / 6, 0, 1) * (1.5 + rough) + rng.normal(0, 0.01, len(xy))
    is_returned = (inland > 0) | (rng.random(len(xy)) < 0.3)  # Water mirrors most pulses away.
    lake = gauss_jax.segment(np.column_stack([xy, banks])[is_returned], votes=1)
    assert np.mean(lake[inland[is_returned] < -2] == 9) > 0.95
    assert np.mean(lake[inland[is_returned] > 2] == 2) > 0.95
    assert np.mean(gauss_jax.segment(np.column_stack([xy, -banks]), votes=1) == 9) < 0.01


def test_the_rules_leave_ground_that_shares_a_cell_with_water():
    points = np.column_stack([np.argwhere(np.ones((20, 20))) * 0.4, np.zeros(400)])
    patches = Patches(SimpleNamespace(keys=np.arange(400), points=points))
    records = np.rec.fromarrays([np.arange(800), np.zeros(800)], names="index,label")
    labels, confidence = np.tile([2, 9], 400), np.ones(800)
    patches.add(records, np.arange(800) // 2, labels, confidence, False)
    patches.apply_rules(labels, confidence, Stages())
    np.testing.assert_array_equal(labels, np.tile([2, 9], 400))


def test_noise_is_found_and_disturbs_nothing(labels):
    rng = np.random.default_rng(0)
    shifts = np.concatenate([-rng.uniform(3, 50, 8), rng.uniform(60, 400, 8), [-9999]])
    noise = XYZ[SCENE.labels == 2][: len(shifts)] + np.outer(shifts, (0, 0, 1))
    found = gauss_jax.segment(np.vstack([XYZ, noise]))
    np.testing.assert_array_equal(found[len(XYZ) :], np.where(shifts < 0, 7, 18))
    assert np.mean(found[: len(XYZ)] != labels) < 0.01


def test_noise_in_clumps_is_found():
    rng, centre = np.random.default_rng(0), XYZ[SCENE.labels == 2].mean(0)
    low = centre + rng.normal((0, 0, -8), (1.5, 1.5, 0.3), (120, 3))
    high = centre + rng.normal((0, 0, 150), (5, 5, 2), (400, 3))
    found = gauss_jax.segment(np.vstack([XYZ, low, high]))[len(XYZ) :]
    assert np.mean(found[:120] == 7) > 0.95
    assert np.mean(found[120:] == 18) > 0.95


def test_a_deck_that_the_road_runs_on_to_is_a_bridge():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-60, 60, (2, 60_000))
    valley = -9 * np.clip((25 - np.abs(x)) / 14, 0, 1) + 0.2 * np.sin(y / 9)
    is_road = np.abs(y) < 5
    is_parapet = is_road & (np.abs(y) > 4.6) & (np.abs(x) < 25)
    z = np.where(is_road, is_parapet, valley) + rng.normal(0, 0.02, len(x))
    found = gauss_jax.segment(np.column_stack([x, y, z]), votes=1)
    assert np.mean(found[is_road & (np.abs(x) < 22)] == 17) > 0.75
    assert np.mean(np.isin(found[~is_road | (np.abs(x) > 28)], (2, 9))) > 0.97


def test_brush_that_stops_most_pulses_does_not_raise_the_terrain():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 50, (25_000, 2))
    tops = 1.3 + 0.4 * np.sin(xy * (1.1, 0.8)).sum(1)
    heights = tops * rng.beta(2, 2, len(xy)) * (rng.random(len(xy)) > 0.08)
    found = gauss_jax.segment(np.column_stack([xy, 0.2 * xy[:, 0] + heights]), votes=1)
    assert np.mean(heights[found == 2] < 0.3) > 0.9
    assert np.mean(found[heights == 0] == 2) > 0.7


def test_keeping_code_2_has_no_meaning_of_ground_for_other_classes(tmp_path, stored_runs):
    model, data = gauss_jax.load(stored_runs / "stpc"), tile()
    model.scheme = model.scheme._replace(is_asprs=False)
    data.classification = is_kept = 2 * (np.arange(len(XYZ)) % 3 == 0)
    data.write(tmp_path / "a.las")
    kept, plain = (gauss_jax.segment(tmp_path / "a.las", model, keep=keep) for keep in ([2], []))
    np.testing.assert_array_equal(kept, np.where(is_kept, 2, plain))


def test_a_stray_at_the_origin_is_noise():
    assert gauss_jax.segment(np.vstack([XYZ + 7e5, np.zeros(3)]))[-1] == 7


@pytest.mark.parametrize("kind", ["roof", "plateau"])
def test_a_flat_roof_200_m_wide_is_a_building_and_a_plateau_is_ground(kind):
    rng = np.random.default_rng(0)
    x, y = xy = rng.uniform(-160, 160, (2, 100_000))
    if kind == "roof":
        inside = 100 - np.abs(xy).max(0)
    else:
        inside = 100 + 8 * np.sin(5 * np.arctan2(y, x)) + np.sin(x / 2) - np.hypot(x, y)
    z = 10 * (inside > 0) if kind == "roof" else 20 * np.clip(inside / 8, 0, 1) + np.sin(y / 17) / 3
    found = gauss_jax.segment(np.column_stack([x, y, z + rng.normal(0, 0.03, len(x))]), votes=1)
    assert np.mean(found[inside > 10] == (6 if kind == "roof" else 2)) > 0.97
    assert np.mean(found[inside < -3] == 2) > 0.97


def test_millimetres_are_refused_by_their_spacing():
    with pytest.raises(GaussJaxError, match="give --units"):
        gauss_jax.segment(XYZ * 1000)


def test_position_and_point_order_change_nothing(labels):
    order = np.random.default_rng(0).permutation(len(XYZ))
    np.testing.assert_array_equal(
        gauss_jax.segment(XYZ[order] + (770_600, 6_277_550, 1200)), labels[order]
    )


@pytest.mark.parametrize(
    "xyz", [XYZ[:1], XYZ[:5], np.vstack([XYZ[:2]] * 5000 + [XYZ[:1] + 9e4])], ids=len
)
def test_tiny_duplicate_and_isolated_points_each_get_a_class(xyz):
    found = gauss_jax.segment(xyz)
    assert found.shape == (len(xyz),)
    assert set(found) <= set(asprs.NAMES)


@pytest.mark.parametrize(("point_format", "name"), [(1, "in.las"), (8, "IN.LAZ")])
def test_only_the_class_changes(point_format, name, labels, tmp_path, capsys):
    noise = XYZ[:40] - (5, 5, 30)
    data = tile(
        np.vstack([XYZ, noise]) + np.array([770_600, 6_277_550, 0]), point_format, "EPSG:2154"
    )
    data.add_extra_dim(laspy.ExtraBytesParams("echo", "f4"))
    data.echo = data.gps_time = data.intensity = np.arange(len(data))
    data.synthetic = np.arange(len(data)) % 2
    data.classification = before = np.concatenate(
        [np.resize([0, 1, 6, 9], len(XYZ)), [7, 18, 2, 2] * 10]
    )
    data.withheld = np.concatenate([np.zeros(len(XYZ), int), [0, 0, 1, 1] * 10])
    data.vlrs.append(laspy.VLR("survey", 7, record_data=b"kept"))
    data.evlrs = VLRList([laspy.VLR("late", 8, record_data=b"too")]) if point_format > 5 else None
    data.write(tmp_path / name)
    command("segment", tmp_path / name, "--out", tmp_path / "out.laz", "--confidence", "--preview")

    assert "keep their class (2, 7, 9, 18)" in capsys.readouterr().err
    result = laspy.read(tmp_path / "out.laz")
    expected = np.concatenate([np.where(before[: len(XYZ)] == 9, 9, labels), before[len(XYZ) :]])
    np.testing.assert_array_equal(result.classification, expected)
    for field in set(data.point_format.dimension_names) - {"classification"}:
        np.testing.assert_array_equal(result[field], data[field], field)
    np.testing.assert_array_equal(result.x, data.x)
    assert result.header.parse_crs().to_epsg() == 2154
    assert result.vlrs.get_by_id("survey")[0].record_data == b"kept"
    assert point_format < 6 or result.evlrs[0].record_data == b"too"
    assert 0.6 < np.median(result.label_confidence) <= 1
    assert 9 not in gauss_jax.segment(tmp_path / name, relabel_all=True)


@pytest.mark.parametrize(
    ("point_format", "crs", "units"),
    [(6, "EPSG:2263", None), (1, "EPSG:2263", None), (6, None, "us-ft")],
)
def test_feet_are_converted(point_format, crs, units, labels, tmp_path):
    tile(XYZ * 3937 / 1200, point_format, crs).write(tmp_path / "feet.las")
    assert np.mean(gauss_jax.segment(tmp_path / "feet.las", units=units) == labels) > 0.95


def test_copc_is_written_as_plain_laz(tmp_path, capsys):
    source = ROOT / "tests/files/scene.copc.laz"  # A generated scene, written by PDAL.
    command("segment", source, "--out", tmp_path)
    assert "plain LAZ" in capsys.readouterr().err
    assert b"copc" not in (tmp_path / "scene.laz").read_bytes()
    before, after = laspy.read(source), laspy.read(tmp_path / "scene.laz")
    np.testing.assert_array_equal(after.xyz, before.xyz)
    np.testing.assert_array_equal(after.classification, gauss_jax.segment(before.xyz))
    assert after.header.parse_crs().to_epsg() == 2154


def test_a_full_disk_is_a_refusal(tmp_path):
    tile().write(tmp_path / "a.las")
    (tmp_path / "full.laz").symlink_to("/dev/full")
    with pytest.raises(GaussJaxError, match="cannot be written"), writing("out"):
        write_las(tmp_path / "a.las", tmp_path / "full.laz", np.ones(len(XYZ), int), {})


def test_a_folder_of_ply_and_arrays(labels, tmp_path):
    write_ply(tmp_path / "a.ply", Shape(XYZ), intensity=XYZ[:, 0])
    np.save(tmp_path / "b.npy", XYZ)
    command("segment", tmp_path, "--out", tmp_path / "out")
    vertices = PlyData.read(tmp_path / "out/a.ply")["vertex"]
    np.testing.assert_array_equal(vertices["label"], labels)
    np.testing.assert_array_equal(vertices["intensity"], XYZ[:, 0])
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "out/b.labels"), labels)


def test_refusals_name_the_cause_and_write_nothing(tmp_path, capsys):
    def refused(name, out="out.laz"):
        return refusal(capsys, "segment", tmp_path / name, "--out", tmp_path / out)

    for crs in ("EPSG:4326", None):
        tile(XYZ * (1e-5, 1e-5, 1) + (2, 48, 0), crs=crs, scale=1e-8).write(tmp_path / "a.las")
        assert "degrees" in refused("a.las")
    tile().write(tmp_path / "a.las")
    whole = (tmp_path / "a.las").read_bytes()
    assert "is also an input" in refused("a.las", "a.las")
    billion = (10**9).to_bytes(4, "little")
    for damaged in (
        whole[:-3000],
        whole[:247] + billion + whole[251:],
        whole[:100] + billion + whole[104:],
    ):
        (tmp_path / "a.las").write_bytes(damaged)
        assert "truncated" in refused("a.las")
    assert [path.name for path in tmp_path.iterdir()] == ["a.las"]
    with pytest.raises(GaussJaxError, match="NaN"):
        gauss_jax.segment(XYZ * (1, np.nan, 1))


@pytest.mark.slow
def test_own_codes_come_back_and_an_edited_file_is_read_afresh(tmp_path, capsys):
    data, run, path = tile(), tmp_path / "run", f"data.path={tmp_path / 'a.laz'}"
    data.classification = SCENE.labels
    data.write(tmp_path / "a.laz")
    gauss_jax.tasks.build_task(tiny_config("stpc", path))
    data.classification = codes = np.select([SCENE.labels == 5, SCENE.labels == 6], [12, 40], 4)
    data.write(tmp_path / "a.laz")
    command(
        "train",
        "--config",
        tiny("stpc"),
        "--workdir",
        run,
        f"--config.{path}",
        "--config.train.steps=80",
    )
    found = gauss_jax.segment(XYZ, run)
    assert set(found) == {4, 12, 40}
    assert np.mean(found == codes) > 0.85
    tile(point_format=1).write(tmp_path / "old.las")
    assert "up to 31" in refusal(
        capsys, "segment", tmp_path / "old.las", "--out", tmp_path / "o.las", "--model", run
    )


@pytest.mark.slow
def test_a_model_reads_intensity_on_any_scale_and_names_its_classes(tmp_path):
    data, is_paint = tile(XYZ * (1, 1, 0)), XYZ[:, 0] % 8 < 3
    data.classification, data.intensity = 11 + is_paint, np.where(is_paint, 900, 200)
    data.write(tmp_path / "a.laz")
    settings = f"data.path={tmp_path / 'a.laz'}", "data.attributes=intensity", "train.steps=200"
    gauss_jax.train(tiny_config("stpc", *settings, "data.names=('12=paint',)"), tmp_path / "run")
    found = gauss_jax.segment(data.xyz, tmp_path / "run", intensity=data.intensity / 1000)
    assert np.mean(found == data.classification) > 0.95
    command("export", "--workdir", tmp_path / "run", "--out", tmp_path / "mine.npz")
    assert "| paint" in gauss_jax.evaluate(tmp_path / "mine.npz", tmp_path / "a.laz", tmp_path).text


@pytest.mark.slow
def test_a_model_reads_colour_returns_and_intensity_together_and_learns_rail(tmp_path):
    """On level ground, each of three classes differs from it in one attribute alone."""
    data, stripe = tile(XYZ * (1, 1, 0), 7), (XYZ[:, 0] // 3 % 4).astype(int)
    data.classification = np.array([2, 10, 9, 1])[stripe]
    data.intensity = np.where(stripe == 1, 900, 200)
    data.red, data.green, data.blue = np.where(stripe == 2, [[0], [0], [60_000]], 30_000)
    data.return_number, data.number_of_returns = np.ones_like(stripe), 1 + (stripe == 3)
    data.write(path := tmp_path / "a.laz")
    settings = "data.attributes=rgb,returns,intensity", "data.classes=(1,2,3,4,5,6,7,9,10,18)"
    config = tiny_config("aerial", f"data.path={path}", "data.source=folder", *settings)
    config.train.update(steps=200, log_every=100, checkpoint_every=200)
    gauss_jax.train(config, tmp_path / "run")
    found = gauss_jax.evaluate(tmp_path / "run", path).data["clouds"][0]["IoU"]
    assert min(found[name] for name in ("ground", "rail", "water", "other")) > 0.9


def test_training_names_the_reserved_codes_that_it_leaves_out(tmp_path, capsys):
    data = tile()
    data.classification = np.where(SCENE.labels == 6, 7, SCENE.labels)
    data.write(tmp_path / "a.laz")
    settings = f"--config.data.path={tmp_path / 'a.laz'}", "--config.train.init_from=human"
    with pytest.raises(SystemExit):  # The wrong start saves training; the data is read first.
        command("train", "--config", tiny("stpc"), "--workdir", tmp_path / "run", *settings)
    assert f"{np.mean(SCENE.labels == 6):.0%} of its points are left out" in capsys.readouterr().err
