"""The STPC paper's data processing, which is RandLA-Net's, and its benchmarks' submissions."""

import zipfile

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import gauss_jax
from gauss_jax import GaussJaxError, tasks
from gauss_jax.segmentation.data.catalogue import open_data
from gauss_jax.segmentation.segmenter import Segmenter
from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.runs import work_path
from tests.helpers import tiny_config


def write_scans(root, *names):
    scan = np.random.default_rng(0).uniform((-9, -9, -9, 0), (9, 9, 9, 1), (700, 4)).astype("f4")
    scan[:, 2] = np.linspace(-9, 9, 700)  # So that its height names a point.
    for name in names:
        sequence, frame = name.split("_")
        for part in ("velodyne", "labels"):
            (root / "sequences" / sequence / part).mkdir(parents=True, exist_ok=True)
        scan.tofile(root / f"sequences/{sequence}/velodyne/{frame}.bin")
        labels = np.resize([10, 40], 700).astype("u4")
        labels.tofile(root / f"sequences/{sequence}/labels/{frame}.label")


def write_stations(root, *names):
    rows = np.random.default_rng(0).uniform(0, 9, (600, 7))
    for name in names:
        np.savetxt(root / f"{name}_xyz_intensity_rgb.txt", rows, "%.3f")
        np.savetxt(root / f"{name}_xyz_intensity_rgb.labels", np.resize([1, 5], 600), "%d")


def held_out(name, path, validation):
    data = gauss_jax.load_config(name, f"--config.data.validation={validation}").data
    source = open_data(data, str(path))
    assert not {c.name for c in source.training} & {c.name for c in source.validation}
    return [cloud.name for cloud in source.validation]


def test_validation_names_sequences_scans_or_stations(tmp_path):
    write_scans(tmp_path, "00_000000", "05_000000", "05_000001", "08_000000")
    assert held_out("semantickitti", tmp_path, "auto") == ["08_000000"]
    assert held_out("semantickitti", tmp_path, "05") == ["05_000000", "05_000001"]
    assert held_out("semantickitti", tmp_path, "05_000001,00") == ["00_000000", "05_000001"]
    assert held_out("semantickitti", tmp_path, "") == []
    with pytest.raises(GaussJaxError, match="names 03"):
        held_out("semantickitti", tmp_path, "03")
    write_stations(tmp_path, "bildstein_station1", "bildstein_station3")
    for validation, station in (("auto", 3), ("bildstein_station1", 1)):
        expected = [f"bildstein_station{station}_xyz_intensity_rgb"]
        assert held_out("semantic3d", tmp_path, validation) == expected


def test_s3dis_trains_on_every_room_of_the_other_areas(tmp_path):
    for area, number in [(5, 0), *((1, number) for number in range(9))]:
        (room := tmp_path / f"Area_{area}/office_{number}/Annotations").mkdir(parents=True)
        (room / "wall_1.txt").write_text("7 8 9 1 1 1\n")
    source = open_data(gauss_jax.load_config("s3dis").data, str(tmp_path))
    assert [len(role) for role in (source.training, source.validation, source.test)] == [9, 0, 1]


def test_semantic3d_augments_the_coordinates_that_are_features_and_no_offsets(tmp_path):
    write_stations(tmp_path, "bildstein_station1")
    settings = f"data.path={tmp_path}", "data.crop_points=512", "train.batch_size=2"
    config = gauss_jax.load_config("semantic3d", *(f"--config.{s}" for s in settings))
    augmented = tasks.build_task(config).batch(0)["levels"][0]
    config.data.augment_coordinates = False
    plain = tasks.build_task(config).batch(0)["levels"][0]
    np.testing.assert_array_equal(augmented.points, plain.points)
    np.testing.assert_array_equal(plain.coordinates, plain.points)
    for points, moved in zip(plain.points, augmented.coordinates, strict=True):
        assert np.quantile(abs(pdist(moved) / pdist(points) - 1), 0.99) < 0.21
        assert np.abs(moved - points).max() > 1
        assert np.corrcoef(moved[:, 2], points[:, 2])[0, 1] > 0.999


@pytest.mark.slow
def test_only_the_chosen_split_is_labelled_and_a_submission_resumes(tmp_path, monkeypatch):
    write_scans(tmp_path, "00_000000", "08_000000", "11_000000", "11_000001", "12_000000")
    keys = "source=semantickitti", f"path={tmp_path}", "attributes=none", "steps_per_epoch=0"
    config = tiny_config("stpc", *(f"data.{key}" for key in keys), f"train.test_data={tmp_path}")
    gauss_jax.train(config, run := tmp_path / "run")
    calls, label = [], Segmenter.label

    def counted(self, chunks, name, votes):
        calls.append((str(name).split("sequences/")[1][:2], votes))
        return label(self, chunks, name, votes)

    monkeypatch.setattr(Segmenter, "label", counted)
    score = gauss_jax.evaluate(run, votes=1).data["headline"]["mIoU"]
    assert read_metrics(work_path(run))[-1]["test_error"] == pytest.approx(1 - score)
    gauss_jax.evaluate(run, split="00", votes=2)
    assert calls == [("08", 1), ("00", 2)]
    calls.clear()
    gauss_jax.evaluate(run, split="test", votes=1, limit=2)
    report = gauss_jax.evaluate(run, split="test", votes=1)
    assert calls == [("11", 1), ("11", 1), ("12", 1)]
    assert "needs all 20,351" in report.text
    with zipfile.ZipFile(run / "submission.zip") as archive:
        assert archive.namelist()[:4] == [
            "sequences/",
            "sequences/11/",
            "sequences/11/predictions/",
            "sequences/11/predictions/000000.label",
        ]
        assert len(archive.read("sequences/12/predictions/000000.label")) == 4 * 700


def test_a_mixed_crop_has_a_third_from_another_spot(tmp_path):
    write_scans(tmp_path, "00_000000")
    settings = f"data.path={tmp_path}", "data.crop_points=90", "data.mix=1", "data.rotate=False"
    settings += "data.stretch=0", "data.slope=0", "data.focus=0"
    config = gauss_jax.load_config("semantickitti.fast", *(f"--config.{s}" for s in settings))
    scan = np.fromfile(tmp_path / "sequences/00/velodyne/000000.bin", "f4").reshape(-1, 4)
    batch = tasks.build_task(config).batch(0)
    for points, features in zip(batch["levels"][0].points, batch["features"], strict=True):
        is_host = cdist(points, scan[:, :3]).min(1) < 1e-3
        assert is_host.sum() == 60
        guests = points[~is_host]
        sources = scan[cdist(guests[:, 2:], scan[:, 2:3]).argmin(1)]  # Heights are kept.
        np.testing.assert_allclose(pdist(guests), pdist(sources[:, :3]), atol=1e-3)
        np.testing.assert_allclose(features[~is_host, 0], sources[:, 3], atol=3e-3)
