"""The shipped matcher, through the interfaces that users call."""

import csv
import json

import numpy as np
import pytest
import trimesh
from scipy.sparse import load_npz
from scipy.spatial.transform import Rotation
from scipy.stats import spearmanr

import gauss_jax
from gauss_jax.bodies.body import load_body
from gauss_jax.bodies.creatures import creature
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import sample_surface, vertex_areas
from gauss_jax.io.ply import write_ply
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.config import template_config
from gauss_jax.matching.data.collection import generated_members
from gauss_jax.matching.evaluation.scoring import GeodesicError
from gauss_jax.training.config import completed
from gauss_jax.training.export import export_run
from gauss_jax.training.runs import open_run
from tests.helpers import command, refusal
from tests.scans import A, B, chair, part_of, visible

METRIC, EVERY = GeodesicError(B), np.arange(len(B.vertices))
GOOD = 0.012


def error(a_to_b):
    return METRIC.errors(a_to_b[EVERY[::9]], EVERY[::9]).mean()


def test_any_frame_units_and_order_match_as_well():
    order = np.random.default_rng(0).permutation(EVERY)
    moved = 1000 * Rotation.from_rotvec([2, -1, 1]).apply(B.vertices[order]) + 6e6
    result = gauss_jax.match(
        trimesh.Trimesh(*A, process=False), (moved, np.argsort(order)[B.faces])
    )
    assert error(order[result.a_to_b]) < GOOD
    assert error(result.b_to_a[np.argsort(order)]) < GOOD
    assert np.median(np.linalg.norm(result.a_on_b[order] - moved, axis=1)) < 25
    assert not result.low_confidence


def test_a_floor_strays_and_holes_do_not_disturb():
    rng = np.random.default_rng(0)
    floor = rng.uniform(-1, 1, (9000, 3)) * (1.2, 0.002, 1.2) + (0, A.vertices[:, 1].min(), 0)
    assert (
        error(gauss_jax.match(np.vstack([A.vertices, floor, rng.normal(0, 3, (150, 3))]), B).a_to_b)
        < 1.5 * GOOD
    )
    holed = A.faces[np.linalg.norm(A.vertices[A.faces[:, 0]] - A.vertices[2000], axis=1) > 0.08]
    assert (
        error(gauss_jax.match((A.vertices, np.vstack([holed, holed[:9]])), B).a_to_b) < 1.5 * GOOD
    )


def test_few_points_match_many():
    rng = np.random.default_rng(0)
    few, many = (sample_surface(*A, count, rng) for count in (300, 60_000))
    result = gauss_jax.match(few @ A.vertices, many @ B.vertices)
    assert (
        np.linalg.norm((many @ B.vertices)[result.a_to_b] - few @ B.vertices, axis=1).mean() < 0.04
    )
    assert len(result.b_to_a) == 60_000
    assert not result.low_confidence


def test_confidence_falls_where_the_error_is_large():
    noise = np.random.default_rng(0).normal(0, 0.04, A.vertices.shape) * (A.vertices[:, :1] > 0.1)
    result = gauss_jax.match((A.vertices + noise)[::3], B.vertices)
    assert spearmanr(result.confidence_a, METRIC.errors(result.a_to_b, EVERY[::3])).statistic < -0.3


@pytest.mark.parametrize(
    "other",
    [
        creature(np.random.default_rng(0)),
        trimesh.sample.sample_surface(trimesh.creation.box((1, 2, 0.5)), 3000, seed=0)[0],
        chair(),
    ],
    ids=["animal", "box", "chair"],
)
def test_what_is_not_a_body_gets_low_confidence(other):
    result = gauss_jax.match(other, B)
    assert result.low_confidence
    assert result.warnings[0].startswith("A: ")
    assert result.confidence_a.max() < 0.5


@pytest.mark.parametrize("kind", ["view", "bust", "headless"])
def test_a_part_matches_and_the_rest_is_marked(kind):
    rest = load_body().template
    is_kept = {
        "view": visible(A, (0.3, 0.1, 1)),
        "bust": rest[:, 1] > np.quantile(rest[:, 1], 0.45),
        "headless": rest[:, 1] < rest[:, 1].max() - 0.26,
    }[kind]
    part = part_of(A, is_kept)
    result = gauss_jax.match(part.vertices if kind == "view" else part, B)
    assert not result.low_confidence
    assert METRIC.errors(result.a_to_b[::5], EVERY[is_kept][::5]).mean() < 1.5 * GOOD
    assert result.has_match_a.mean() > 0.98
    right = np.average(result.has_match_b == is_kept, weights=vertex_areas(*B))
    assert right > (0.75 if kind == "view" else 0.92)
    assert not result.confidence_b[~result.has_match_b].any()
    np.testing.assert_allclose(result.b_to_a_matrix.sum(1), result.has_match_b, atol=1e-9)


def test_a_turned_copy_matches_exactly():
    order = np.random.default_rng(0).permutation(EVERY)
    copy = (7 * Rotation.from_rotvec([2, -1, 1]).apply(A.vertices[order])).round(4)
    result = gauss_jax.match((copy, np.argsort(order)[A.faces]), A)
    np.testing.assert_array_equal(result.a_to_b, order)
    # In the pictures both stand the same way up.
    first, second = copy @ result.upright_a / 7, A.vertices[order] @ result.upright_b
    assert np.corrcoef(first[:, 1], second[:, 1])[0, 1] > 0.85


def test_values_move_more_smoothly_over_faces_than_between_vertices():
    coarse = generated_members("a", 2)[0].shape
    result, body = gauss_jax.match(coarse, B), load_body()
    heights = body.template[:, 1]
    stepped, smooth = (result.transfer(heights[body.coarse_vertices], s) for s in (False, True))
    assert np.nanmean(np.abs(smooth - heights)) < 0.8 * np.nanmean(np.abs(stepped - heights))


def test_the_command_writes_every_output(tmp_path):
    a, out = tmp_path / "<b>$a$.ply", tmp_path / "out/b"
    (tmp_path / "many/later").mkdir(parents=True)
    write_ply(a, A)
    write_ply(tmp_path / "many/b.ply", B)
    np.save(tmp_path / "many/later/c.npy", B.vertices[::5])
    (tmp_path / "parts.csv").write_text("part,n\n" + "".join(f"left arm,{i}\n" for i in EVERY))
    (tmp_path / "marks.txt").write_text("7\n900\n")
    options = "--transfer", tmp_path / "parts.csv", "--landmarks", tmp_path / "marks.txt"
    command("match", a, tmp_path / "many", "--out", out.parent, "--one-based", *options)

    a_to_b, b_to_a = (np.loadtxt(out / name, int) for name in ("a_to_b.txt", "b_to_a.txt"))
    np.testing.assert_array_equal(a_to_b, gauss_jax.match(A, B).a_to_b)
    np.testing.assert_array_equal(np.loadtxt(out / "a_to_b.map"), a_to_b + 1)
    assert (out / "b_values.csv").read_text().splitlines() == [
        "part,n",
        *(f"left arm,{i}" for i in b_to_a),
    ]
    marks = np.loadtxt(out / "b_landmarks.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(marks[:, 1:4], B.vertices[a_to_b[[7, 900]]])
    colours = [
        trimesh.load_mesh(out / f"{side}_colours.ply", process=False).visual.vertex_colors
        for side in "ab"
    ]
    np.testing.assert_array_equal(colours[1], colours[0][b_to_a])
    assert (
        np.median(np.linalg.norm(read_shape(out / "a_on_b.ply").vertices - B.vertices, axis=1))
        < 0.025
    )
    faces, weights = np.split(np.loadtxt(out / "a_to_b_faces.txt"), [1], axis=1)
    landed = (weights[:, :, None] * B.vertices[B.faces[faces[:, 0].astype(int)]]).sum(1)
    np.testing.assert_allclose(load_npz(out / "a_to_b.npz") @ B.vertices, landed, atol=1e-4)
    assert json.loads((out / "summary.json").read_text())["low_confidence"] is False
    assert "<title>&lt;b&gt;$a$.ply and b.ply" in (out / "match.html").read_text()
    assert len(np.loadtxt(out.parent / "later/c/b_to_a.txt")) == len(EVERY[::5])
    rows = list(csv.DictReader((out.parent / "report.csv").read_text().splitlines()))
    assert [(row["file"], row["low_confidence"]) for row in rows] == [
        ("b.ply", "False"),
        ("later/c.npy", "False"),
    ]

    (out / "notes.txt").write_text("mine")
    command("match", a, tmp_path / "many/later/c.npy", "--out", out, "--no-pictures")
    assert {path.suffix for path in out.iterdir()} == {".txt", ".json", ".npz", ".ply", ""}
    assert [path.name for path in out.glob("*.ply")] == ["a_on_b.ply"]
    assert (out / "notes.txt").exists()


def test_refusals_leave_nothing_behind_and_damage_nothing(tmp_path, capsys, stored_runs):
    a, out = tmp_path / "a_on_b.ply", tmp_path / "out"
    write_ply(a, Shape(A.vertices[::5]))
    before = a.read_bytes()
    assert "gone.ply: no such file" in refusal(
        capsys, "match", a, tmp_path / "gone.ply", "--out", out
    )
    assert "segmentation model" in refusal(
        capsys, "match", a, a, "--out", out, "--model", stored_runs / "stpc"
    )
    assert "cannot be written" in refusal(capsys, "match", a, a, "--out", a)
    assert "is also an input" in refusal(capsys, "match", a, a, "--out", tmp_path)
    assert list(tmp_path.iterdir()) == [a]
    assert a.read_bytes() == before


@pytest.mark.parametrize(
    "name", ["test_scan.obj", "human_neutral.obj", "human_vita.stl", "target.ply"]
)
def test_everyday_files_are_recognised(name, real_data):
    result = gauss_jax.match(real_data / "matching/everyday_files" / name, B)
    assert not result.low_confidence
    trips = np.linalg.norm(B.vertices[result.a_to_b[result.b_to_a]] - B.vertices, axis=1)
    assert np.median(trips) < 0.02


def test_landmarks_in_other_units_are_refused(tmp_path, capsys):
    np.save(a := tmp_path / "a.npy", A.vertices)
    np.savetxt(marks := tmp_path / "marks.txt", A.vertices[[7, 900]] * [[1], [1000]])
    line = refusal(capsys, "match", a, a, "--out", tmp_path / "out", "--landmarks", marks)
    assert "landmark 2 is far from A" in line


def test_a_run_keeps_the_settings_of_its_stages(tmp_path):
    run = open_run("human")
    config = completed(run.config, template_config())
    config.stages.overlap.enabled = False
    export_run(run._replace(config=config), tmp_path / "changed.npz")
    bust = part_of(A, load_body().template[:, 1] > np.median(load_body().template[:, 1]))
    assert gauss_jax.match(bust, B).has_match_b.mean() < 0.7
    assert gauss_jax.match(bust, B, tmp_path / "changed.npz").has_match_b.mean() > 0.98


def test_the_paper_model_takes_any_heading_and_doubts_what_it_cannot_match():
    backwards = gauss_jax.match(A, B.turned(np.diag([-1, 1, -1])), "paper")
    assert error(backwards.a_to_b) < 0.04
    assert not backwards.low_confidence
    upside_down, z_up = B.turned(np.diag([-1, -1, 1])), B.turned(np.roll(np.eye(3), 1, 1))
    for other in (upside_down, z_up, creature(np.random.default_rng(3))):
        assert gauss_jax.match(A, other, "paper").low_confidence


def test_missing_points_have_no_match_and_keep_their_numbers(tmp_path):
    is_missing = EVERY % 50 == 3
    write_ply(tmp_path / "a.ply", A)
    write_ply(tmp_path / "b.ply", Shape(np.where(is_missing[:, None], np.nan, B.vertices), B.faces))
    command("match", tmp_path / "a.ply", tmp_path / "b.ply", "--out", out := tmp_path / "out")
    a_to_b, b_to_a = (np.loadtxt(out / name, int) for name in ("a_to_b.txt", "b_to_a.txt"))
    np.testing.assert_array_equal(b_to_a == -1, is_missing)
    assert not is_missing[a_to_b].any()
    assert error(a_to_b) < GOOD
    assert np.isfinite(
        load_npz(out / "a_to_b.npz") @ read_shape(tmp_path / "b.ply", None, True).vertices
    ).all()
    assert json.loads((out / "summary.json").read_text())["b"]["missing_points"] == is_missing.sum()
