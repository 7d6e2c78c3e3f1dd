"""No command harms a file, and a run knows its data."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import laspy
import numpy as np
import pytest
import trimesh

import gauss_jax
from gauss_jax import GaussJaxError
from gauss_jax.geometry.shape import Shape
from gauss_jax.io.output import staged_folder
from gauss_jax.io.ply import write_ply
from gauss_jax.matching.data.collection import generated_members, read_collection
from gauss_jax.segmentation.data.scenes import generate_scene
from gauss_jax.training.runs import open_run
from gauss_jax.viz.shapes import fit_picture, lightened
from tests.helpers import command, refusal, tiny, tiny_config


def write_tile(path, seed):
    scene, tile = generate_scene(np.random.default_rng(seed), side=20), laspy.create(point_format=6)
    tile.x, tile.y, tile.z = scene.xyz.T
    tile.classification = scene.labels
    path.parent.mkdir(exist_ok=True)
    tile.write(path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_what_we_wrote_and_nobody_edited_is_replaced(tmp_path):
    def write(text):
        with staged_folder(tmp_path) as scratch:
            for name in "ab":
                (scratch / name).write_text(text)

    write("first")
    write("second")
    (tmp_path / "b").write_text("edited")
    with pytest.raises(GaussJaxError, match="b: would be replaced"):
        write("third")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["second", "edited"]


def test_commands_leave_other_files_alone(tmp_path, capsys, stored_runs):
    write_tile(tile := tmp_path / "in/tile.las", 0)
    np.savetxt(cloud := tmp_path / "station1.txt", laspy.read(tile).xyz)
    (tmp_path / "station1.labels").write_text("1\n2\n")
    (tmp_path / "in/summary.json").write_text(json.dumps({"files": ["tile.las"]}))
    np.savez(arrays := tmp_path / "mine.npz", points=np.eye(3))
    before, model = contents(tmp_path), ("--model", stored_runs / "stpc")
    for cause, *arguments in (
        ("no record of writing", "segment", cloud, *model, "--out", tmp_path),
        ("is also an input", "segment", tile, *model, "--out", tile.parent / "new/../tile.las"),
        ("another kind", "segment", tile, *model, "--out", cloud),
        ("no record of writing", "match", cloud, cloud, "--out", tile.parent),
        ("another kind", "export", "--workdir", stored_runs / "stpc", "--out", arrays),
    ):
        assert cause in refusal(capsys, *arguments)
        assert contents(tmp_path) == before
    with pytest.raises(SystemExit):
        command("segment", tmp_path, *model, "--out", tmp_path)
    assert contents(tmp_path).items() >= before.items()
    command(
        "segment", cloud, *model, "--out", tmp_path / "station1.labels"
    )  # Named, and of its kind.
    assert len(np.loadtxt(tmp_path / "station1.labels")) == 4000
    assert "Units: metres, assumed" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_follows_its_data_and_refuses_other_data(tmp_path):
    def train(folder, steps):
        gauss_jax.train(
            tiny_config("stpc", f"data.path={tmp_path / folder}", f"train.steps={steps}"), run
        )

    def scored(*data):
        return gauss_jax.evaluate(run, *data)

    run = tmp_path / "run"
    for index in range(3):
        write_tile(tmp_path / f"ours/{index}.las", index)
        write_tile(tmp_path / f"other/{index}.las", index + 3)
    train("ours", 2)
    stored = (run / "config.json").read_bytes()
    with pytest.raises(GaussJaxError, match=r"missing or changed.*init_from"):
        train("other", 2)
    assert (run / "config.json").read_bytes() == stored
    (tmp_path / "ours").rename(tmp_path / "moved")
    train("moved", 3)
    assert open_run(run).step == 3

    (held_out,) = (row["cloud"] for row in scored().data["clouds"])
    for name in ("!", "#"):
        shutil.copy(tmp_path / "other/0.las", tmp_path / f"moved/{name}.las")
    assert [row["cloud"] for row in scored().data["clouds"]] == [held_out]
    first = (run / "evaluation.json").read_bytes()
    assert "trained on 2 of these" in scored(str(tmp_path / "moved")).text
    assert (run / "evaluation.json").read_bytes() == first
    assert (run / "evaluation-moved/evaluation.json").exists()
    (tmp_path / f"moved/{held_out}.las").unlink()
    with pytest.raises(GaussJaxError, match="which the run held out"):
        scored()


def test_a_run_resumes_from_its_own_config(stored_runs):
    command(
        "train",
        "--config",
        stored_runs / "stpc/config.json",
        "--config.train.steps=7",
        "--config.train.micro_batch=3",
    )
    assert open_run(stored_runs / "stpc").step == 7


@pytest.mark.parametrize("has_faces", [True, False])
def test_equal_sizes_are_not_a_correspondence(has_faces, tmp_path):
    for index, member in enumerate(generated_members("test", 3)):
        vertices, faces = member.shape
        order = np.random.default_rng(0).permutation(1000) if index == 2 else np.arange(1000)
        write_ply(
            tmp_path / f"{index}.ply",
            Shape(vertices[order], np.argsort(order)[faces] if has_faces else None),
        )
    with pytest.raises(GaussJaxError, match=r"2.ply: .* not in correspondence"):
        read_collection(tmp_path)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("pair", "data.noise=-0.1"),
        ("pair", "model.heads=0"),
        ("template", "optimizer.learning_rate=-1"),
        ("template", "data.points=0"),
        ("stpc", "model.widths=(0,)"),
        ("stpc", "model.dropout=1"),
    ],
)
def test_a_size_of_0_or_a_negative_rate_is_refused_by_key(name, setting, tmp_path, capsys):
    line = refusal(
        capsys, "train", "--config", tiny(name), "--workdir", tmp_path, f"--config.{setting}"
    )
    assert f"{setting.partition('=')[0]} is" in line


def test_odd_names_and_code_pages_and_a_truncated_cache_entry(tmp_path, stored_runs):
    write_tile(tile := tmp_path / os.fsdecode(b"for\xeat.las"), 0)
    environment = os.environ | {
        "GAUSS_JAX_CACHE": str(tmp_path / "cache"),
        "PYTHONIOENCODING": "cp1252",
    }
    script = "import gauss_jax; gauss_jax.runtime; from gauss_jax.cli import main; main()"
    arguments = (
        "segment",
        tile,
        "--model",
        stored_runs / "stpc",
        "--out",
        tmp_path / "σ",
        "--preview",
    )

    def run():
        done = subprocess.run(
            [sys.executable, "-c", script, *arguments], env=environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    run()
    (entry,) = tmp_path.glob("cache/compiled/*embed*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert b"Warning" not in run()
    assert entry.stat().st_size > 100


def test_a_cloud_with_a_few_faces_is_drawn_as_a_cloud():
    points = np.random.default_rng(0).normal(size=(100, 3))
    drawn, rows = lightened(Shape(points, np.array([[0, 1, 2]])))
    assert drawn.faces is None
    assert sorted(rows) == [*range(100)]


def test_a_fits_picture_shows_each_landmark_from_its_own_side_only():
    ball = trimesh.creation.icosphere(3)
    shape, ones = Shape(ball.vertices, ball.faces), np.ones(len(ball.vertices))
    fit = SimpleNamespace(
        **shape._asdict(),
        scan=shape,
        upright=np.eye(3),
        seen=ones > 0,
        distances=0 * ones,
        low_confidence=True,
    )
    positions = np.array([[0, 0.6, 0.8], [0.6, 0, -0.8], [np.nan] * 3])
    _, front, back, _ = fit_picture(fit, "scan", (positions, ["near", "far", "lost"])).axes
    assert [[text.get_text() for text in a.texts] for a in (front, back)] == [["near"], ["far"]]
    assert "low confidence" in front.get_title()
