"""Whole surveys: seams, terrain models, failures, resuming and Dask."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
import rasterio
from distributed import Client

import gauss_jax
from gauss_jax.segmentation.folders import plan
from gauss_jax.segmentation.folders.plan import Tile, neighbours
from tests.helpers import ROOT, command, finish, free_address, refusal

CORNER = np.array([770_600.0, 6_277_500, 100])
SIDE = 40


def height(xy):
    return CORNER[2] + (xy - CORNER[:2]) @ (0.1, -0.05)


def landscape(count=3):
    """A row of tiles. A roof covers all of the second, and 8 m of those beside it."""
    rng = np.random.default_rng(0)
    xy = CORNER[:2] + rng.uniform(0, (SIDE * count, SIDE), (4000 * count, 2))
    is_roof = np.abs(xy[:, 0] - CORNER[0] - 1.5 * SIDE) < SIDE / 2 + 8
    z = np.where(is_roof, CORNER[2] + 18, height(xy)) + rng.normal(0, 0.02, len(xy))
    return np.column_stack([xy, z]), np.where(is_roof, 6, 2)


def write(path, xyz, labels=0, crs="EPSG:2154", point_format=6):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = xyz.min(0).round(), [0.001] * 3
    header.add_crs(pyproj.CRS(crs))
    data = laspy.LasData(header)
    data.x, data.y, data.z = xyz.T
    data.classification = np.broadcast_to(labels, len(xyz))
    path.parent.mkdir(parents=True, exist_ok=True)
    data.write(path)


def write_survey(folder, count=3):
    xyz, labels = landscape(count)
    for index in range(count):
        own = (xyz[:, 0] - CORNER[0]) // SIDE == index
        write(folder / f"{index}.laz", xyz[own], labels[own])


def classes(path):
    return np.array(laspy.read(path).classification)


def report(out):
    with (out / "report.csv").open() as file:
        return {row["file"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize("block_points", [1, 10**6], ids=["one by one", "together"])
def test_a_roof_cut_by_seams_is_a_roof_on_a_seamless_terrain(block_points, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "BLOCK_POINTS", block_points)
    write_survey(source := tmp_path / "in")
    command(
        "segment",
        source,
        "--out",
        out := tmp_path / "out",
        "--terrain",
        "--height-above-ground",
        "--votes=1",
    )
    for name in ("0.laz", "1.laz", "2.laz"):
        result = laspy.read(out / name)
        assert np.mean(result.classification == classes(source / name)) > 0.97
        misses = result.HeightAboveGround - (result.z - height(result.xyz[:, :2]))
        assert np.quantile(np.abs(misses), 0.8) < 0.2
    with rasterio.open(out / "0.tif") as first, rasterio.open(out / "1.tif") as second:
        assert first.crs.to_epsg() == 2154
        assert tuple(first.bounds) == (*CORNER[:2], *(CORNER[:2] + SIDE))
        assert np.median(np.abs(second.read(1)[:, 0] - first.read(1)[:, -1] - 0.1)) < 0.05
        place = CORNER[:2] + np.array([5.5, 30.5])
        assert next(first.sample([place]))[0] == pytest.approx(height(place), abs=0.06)


@pytest.mark.parametrize("rim", [2, 9], ids=["on land", "in water"])
def test_a_terrain_keeps_the_files_feet_and_fills_voids_on_land(rim, tmp_path):
    xyz = landscape(1)[0]
    radii = np.linalg.norm(xyz[:, :2] - CORNER[:2] - 15, axis=1)
    xyz, labels = xyz[radii > 8], np.where(radii < 10, rim, 0)[radii > 8]
    write(tmp_path / "a.las", xyz * 3937 / 1200, labels, "EPSG:2263", point_format=1)
    command(
        "segment", tmp_path / "a.las", "--out", tmp_path / "b.las", "--cell-size=3", "--preview"
    )
    with rasterio.open(tmp_path / "b.tif") as raster:
        assert (raster.crs.to_epsg(), raster.res) == (2263, (3, 3))
        places = CORNER[:2] + np.array([[15, 15], [5, 35]])
        void, found = (value[0] for value in raster.sample(places * 3937 / 1200))
        filled = pytest.approx(height(places[0]) * 3937 / 1200, abs=0.4)
        assert void == (raster.nodata if rim == 9 else filled)
        assert found * 1200 / 3937 == pytest.approx(height(places[1]), abs=0.12)


def test_chosen_classes_make_a_terrain_that_ends_at_the_tiles_edge(tmp_path):
    """A river bed, class 40, lies 2 m under water, and points lie on the very edges."""
    xy = CORNER[:2] + np.indices((41, 41)).reshape(2, -1).T / 2
    xyz = np.vstack([np.column_stack([xy, np.full(len(xy), z)]) for z in (100, 98)])
    write(tmp_path / "a.las", xyz, np.repeat([9, 40], len(xy)))
    for options, level in ((["--terrain"], 100), (["--terrain", "--terrain-classes=2,40"], 98)):
        command("segment", tmp_path / "a.las", "--out", tmp_path / "b.las", "--votes=1", *options)
        with rasterio.open(tmp_path / "b.tif") as raster:
            np.testing.assert_array_equal(raster.read(1), np.full((20, 20), level))


def test_a_vendors_noise_keeps_its_code_and_does_not_widen_the_terrain(tmp_path):
    xyz = landscape(1)[0]
    xyz = np.vstack([xyz, CORNER + np.array([90, 20, -30])])
    write(tmp_path / "a.las", xyz, 65 * (np.arange(len(xyz)) == len(xyz) - 1))
    command("segment", tmp_path / "a.las", "--out", tmp_path / "b.las", "--votes=1", "--terrain")
    assert classes(tmp_path / "b.las")[-1] == 65
    with rasterio.open(tmp_path / "b.tif") as raster:
        assert raster.shape == (SIDE, SIDE)


def test_only_tiles_of_one_survey_adjoin():
    def adjoining(*specs):
        tiles = [
            Tile(name, Path(), Path(), 1, np.array([[x, 0, 0], [x + 100, 100, 9]]), crs)
            for name, x, crs in specs
        ]
        return neighbours(tiles)

    assert adjoining(("a", 0, ""), ("b", 100.3, ""), ("c", 180, ""), ("d", 300, "")) == [
        [1],
        [0, 2],
        [1],
        [],
    ]
    assert adjoining(("a", 0, "one"), ("b", 100, "another")) == [[], []]
    dates = [(f"{year}/{x}", x, "") for year in (2019, 2023) for x in (100, 200)]
    assert adjoining(*dates) == [[1], [0], [3], [2]]
    assert adjoining(("a", 0, ""), ("b", 0, ""), ("c", 100, "")) == [[], [], []]
    box = np.array([[0, 0, 0], [100, 100, 9]])
    offset = [Tile(str(k), Path(), Path(), 1, box + np.array([k, k, 0])) for k in (0, 50)]
    assert neighbours(offset) == [[], []]


def test_one_crs_has_one_name_as_wkt_and_as_geokeys(tmp_path):
    for point_format in (1, 6):
        write(tmp_path / "a.las", landscape()[0], point_format=point_format)
        assert plan.read_tile("a", tmp_path / "a.las", Path(), None).crs == "EPSG:2154"


def test_a_corrupt_scale_costs_only_its_tile(tmp_path, stored_runs):
    write_survey(source := tmp_path / "in")
    with (source / "1.laz").open("r+b") as file:
        file.seek(131)
        file.write(np.float64(1e5).tobytes())
    (source / "notes").mkdir()
    (source / "notes/README.txt").write_text("Flown in May.")
    with pytest.raises(SystemExit, match="1"):
        command("segment", source, "--out", tmp_path / "out", "--model", stored_runs / "stpc")
    assert [row["status"] for row in report(tmp_path / "out").values()] == [
        "done",
        "failed",
        "done",
        "left out",
    ]


def test_bad_tiles_cost_only_themselves_and_only_what_is_outdated_is_redone(
    tmp_path, capsys, stored_runs, monkeypatch
):
    monkeypatch.setattr(plan, "BLOCK_POINTS", 1)
    source, out = tmp_path / "in", tmp_path / "out"
    write_survey(source, 5)
    whole = (source / "4.laz").read_bytes()
    (source / "4.laz").write_bytes(whole[:-5000])
    (source / "=empty.las").touch()
    arguments = "segment", source, "--out", out, "--model", stored_runs / "stpc", "--votes=1"

    def redone(*more):
        before = {path.name: path.stat().st_mtime_ns for path in out.glob("*.laz")}
        command(*arguments, *more)
        return sorted(
            p.stem for p in out.glob("*.laz") if p.stat().st_mtime_ns != before.get(p.name)
        )

    with pytest.raises(SystemExit, match="1"):
        redone()
    assert "4.laz: is truncated" in capsys.readouterr().err
    rows = report(out)
    assert [row["status"] for row in rows.values()] == ["done"] * 4 + ["failed"] * 2
    assert "is empty" in rows["'=empty.las"]["cause"]
    assert float(rows["0.laz"]["share of ground"]) == pytest.approx(
        np.mean(classes(out / "0.laz") == 2), abs=1e-5
    )
    assert rows["0.laz"]["units"] == "metre, from its WKT"

    (source / "=empty.las").unlink()
    (source / "4.laz").write_bytes(whole)
    assert redone() == ["3", "4"]
    assert redone() == []
    labels = classes(out / "1.laz")
    (out / "1.laz").unlink()
    assert redone() == ["1"]
    np.testing.assert_array_equal(classes(out / "1.laz"), labels)
    assert redone("--confidence") == ["0", "1", "2", "3", "4"]


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], **pipes, **options)


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def many(tmp_path, stored_runs):
    """A command for 30 tiles that lie apart, and a check that its results are the local ones."""
    xyz = landscape(1)[0]
    for index in range(30):
        write(tmp_path / f"in/{index}.laz", xyz[index:] + np.array([100 * index, 0, 0]))
    arguments = "segment", tmp_path / "in", "--model", stored_runs / "stpc", "--out"

    def check(out):
        command(*arguments, tmp_path / "local")
        for path in (tmp_path / "local").glob("*.laz"):
            assert (out / path.name).read_bytes() == path.read_bytes()
        assert not [*tmp_path.rglob("*scratch*")]

    return ("-c", "from gauss_jax.cli import main; main()", *arguments), check


@pytest.mark.slow
def test_a_killed_or_interrupted_survey_resumes(many, tmp_path):
    (arguments, check), out = many, tmp_path / "out"
    for stop, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (None, 0)):
        done = len([*out.glob("*.laz")])
        process = start(*arguments, out, env=os.environ | {"TMPDIR": str(tmp_path)})
        if stop:
            wait_for(lambda done=done: len([*out.glob("*.laz")]) > done + 1, process)
            process.send_signal(stop)
        assert "Traceback" not in finish(process, status)
    check(out)


@pytest.mark.slow
def test_dask_gives_the_local_labels_though_a_worker_is_killed(many, tmp_path):
    (arguments, check), out, address = many, tmp_path / "out", free_address()
    local = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": tmp_path}
    dask = [sys.executable, "-m", "dask"]
    cluster = [
        subprocess.Popen([*dask, "scheduler", *local, f"--port={address.split(':')[1]}"], **quiet)
    ]
    try:
        for nanny in (["--no-nanny"], ["--memory-limit=0"]):
            cluster.append(
                subprocess.Popen(
                    [*dask, "worker", address, *local, "--nthreads=1", *nanny], **quiet
                )
            )
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        process = start(*arguments, out, "--scheduler", address)
        wait_for(lambda: len([*out.glob("*.laz")]) > 2, process)
        cluster[1].kill()
        finish(process)
    finally:
        for member in cluster:
            member.terminate()  # A killed nanny would leave its worker behind.
            member.wait()
    check(out)


def test_kept_ground_stays_and_informs_the_rest(tmp_path):
    """A bare mound that the vendor calls ground at its foot only is a heap of something."""
    xyz = landscape(1)[0]
    xyz = xyz[xyz[:, 0] < CORNER[0] + 30]
    rise = np.maximum(0, 1.5 - np.square(xyz[:, :2] - CORNER[:2] - 15).sum(1) / 40)
    heap = (xyz + np.outer(rise, (0, 0, 1)))[rise > 1]
    write(tmp_path / "a.las", np.vstack([xyz[::3], heap]), [2] * len(xyz[::3]) + [0] * len(heap))
    found = gauss_jax.segment(tmp_path / "a.las", keep=[2])
    assert (found[: len(xyz[::3])] == 2).all()
    assert np.mean(found[len(xyz[::3]) :] == 2) < 0.03
    edited = np.where(np.linalg.norm(xyz[:, :2] - CORNER[:2] - 15, axis=1) < 4, 1, 2)
    write(tmp_path / "edited.las", xyz, edited)
    np.testing.assert_array_equal(
        gauss_jax.segment(tmp_path / "edited.las", keep=[2]) == 2, edited == 2
    )
    write(tmp_path / "b.las", xyz, 6)
    assert (gauss_jax.segment(tmp_path / "b.las", keep=[6], relabel_all=True) == 6).all()


def test_score_compares_files_in_any_order_and_merges_codes(tmp_path, capsys):
    xyz, true = landscape()
    true[:100], predicted = 3, true.copy()
    predicted[:100], predicted[np.flatnonzero(true == 6)[:50]] = 5, 2
    write(tmp_path / "true/a.laz", xyz, true)
    write(tmp_path / "result/a.las", xyz[::-1], predicted[::-1])

    def scored(result, reference, *options):
        command(
            "score", tmp_path / result, tmp_path / reference, "--out", tmp_path / "out", *options
        )
        return json.loads((tmp_path / "out/score.json").read_text())

    assert scored("result", "true")["headline"]["OA"] == pytest.approx(1 - 150 / len(xyz))
    merged = scored("result", "true", "--merge=3,4,5", "--name=6=roof")
    assert merged["confusion"] == [
        [np.sum(true == 2), 0, 0],
        [0, 100, 0],
        [50, 0, np.sum(true == 6) - 50],
    ]
    assert [row["class"] for row in merged["classes"]] == ["ground", "3+4+5", "roof"]
    assert merged["headline"]["ground error"] == pytest.approx(50 / len(xyz))
    assert merged["headline"]["terrain error"] > 0.1
    assert (tmp_path / "out/a.differences.png").exists()

    np.savetxt(tmp_path / "bare.labels", np.where(true == 2, 2, 1), "%d")
    assert "3-class mIoU" not in scored("true/a.laz", "bare.labels")["headline"]
    write(tmp_path / "partly.laz", xyz, np.where(np.arange(len(true)) % 2, true, 0))
    assert scored("true/a.laz", "partly.laz")["headline"]["ground error"] == 0
    write(tmp_path / "moved.laz", xyz + 1, true)
    assert "in any order" in refusal(
        capsys, "score", tmp_path / "moved.laz", tmp_path / "true/a.laz", "--out", tmp_path / "out"
    )


def scored(tmp_path, result, reference):
    command("score", tmp_path / result, tmp_path / reference, "--out", tmp_path / "out")
    return json.loads((tmp_path / "out/score.json").read_text())


def test_scores_mean_what_they_say(tmp_path):
    xyz, true = landscape()
    is_car = (true == 2) & (np.arange(len(true)) % 10 == 0)
    for name in ("a.las", "a.laz"):
        write(tmp_path / "result" / name, xyz, np.where(is_car, 6, true))
    write(tmp_path / "true/a.las", xyz, np.where(is_car, 1, true))
    write(tmp_path / "true/a.laz", xyz, np.where(is_car | (true == 6), 1, 2))
    full, bare = scored(tmp_path, "result", "true")["files"]
    roofs = np.sum(true == 6)
    assert full["3-class mIoU"] == pytest.approx((1 + roofs / (roofs + is_car.sum())) / 2)
    assert (bare["file"], bare["OA"], bare["mIoU"]) == ("a.laz", 1, 1)


@pytest.mark.parametrize("missed", [0, 1])
def test_a_score_names_classes_that_may_have_been_kept_from_the_reference(missed, tmp_path, capsys):
    xyz, true = landscape(1)
    write(tmp_path / "true.las", xyz, np.where(np.arange(len(true)) < 50, 17, true))
    write(tmp_path / "result.las", xyz, np.where(np.arange(len(true)) < 50 - missed, 17, true))
    scored(tmp_path, "result.las", "true.las")
    assert ("point of class 17 has" in capsys.readouterr().out) == (not missed)


def test_a_terrain_has_a_bias_and_an_rmse_against_a_cloud_or_checkpoints(tmp_path):
    xy = CORNER[:2] + np.indices((60, 60)).reshape(2, -1).T / 2 + 0.25
    layers = np.vstack([np.column_stack([xy, height(xy) + rise]) for rise in (0, 0.3)])
    for name, codes in (("true.las", [2, 3]), ("result.las", [1, 2])):
        write(tmp_path / name, layers * 3937 / 1200, np.repeat(codes, len(xy)), "EPSG:2263")
    found = scored(tmp_path, "result.las", "true.las")["headline"]
    assert (found["bias"], found["RMSE"]) == pytest.approx((0.3, 0.3), abs=1e-3)
    assert (tmp_path / "out/true.las.heights.png").exists()

    places = CORNER[:2] + np.array([[5.2, 7.9], [20.1, 11.4], [500, 0]])
    checkpoints = np.column_stack([places, height(places) + np.array([0, 0.4, 0])]) * 3937 / 1200
    rows = "".join(f"GCP {k},{y},{x},{z}\n" for k, (x, y, z) in enumerate(checkpoints))
    (tmp_path / "checks.csv").write_text(f"name,northing,easting,elevation\n{rows}")
    found = scored(tmp_path, "result.las", "checks.csv")
    assert [row["checkpoint"] for row in found["checkpoints"]] == ["GCP 0", "GCP 1", "GCP 2"]
    assert [row["error"] for row in found["checkpoints"]] == pytest.approx(
        [0.3, -0.1, None], abs=2e-3
    )
    assert found["headline"]["RMSE"] == pytest.approx(0.05**0.5, abs=2e-3)


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not on the PATH")
def test_the_documented_pdal_line_converts_and_withholds(tmp_path):
    xyz, labels = landscape(1)
    labels[:20] = np.resize([7, 18], 20)
    write(tmp_path / "in.laz", xyz, labels, point_format=1)
    line = re.search(r"pdal translate[^`]*", (ROOT / "docs/surveys.md").read_text())[0]
    subprocess.run(line, shell=True, cwd=tmp_path, check=True)
    found = laspy.read(tmp_path / "out.laz")
    assert (str(found.header.version), found.header.parse_crs().to_epsg()) == ("1.4", 2154)
    np.testing.assert_array_equal(found.classification, labels)
    np.testing.assert_array_equal(found.withheld, np.isin(labels, (7, 18)))
    np.testing.assert_allclose(found.xyz, xyz, atol=1e-3, rtol=0)
