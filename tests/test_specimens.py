"""Nearly rigid shapes: telling them apart, lining them up, and landmarking a folder of them."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.distance import cdist
from scipy.special import softmax

import gauss_jax
from gauss_jax.bodies.creatures import creature
from gauss_jax.geometry.points import rms_radius
from gauss_jax.geometry.rigid import fit_similarity
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import vertex_areas
from gauss_jax.io.landmarks import read_landmark_table, write_markups
from gauss_jax.io.mesh_file import Polygons
from gauss_jax.io.ply import write_ply
from gauss_jax.io.shapes import read_shape
from gauss_jax.matching.embedding import POSITION_SHARE
from gauss_jax.matching.pipeline.rigid.alignment import align, align_to_first
from gauss_jax.matching.pipeline.rigid.drift import drift
from gauss_jax.matching.pipeline.rigid.features import Features
from gauss_jax.matching.pipeline.surface_flow import CurvatureImage
from gauss_jax.matching.registration.placement import Anchors, place
from gauss_jax.matching.registration.result import Fit
from gauss_jax.matching.template.rigging.mesh import remeshed
from gauss_jax.matching.template.specimens import SpecimenFamily
from gauss_jax.matching.template.trial import trial
from gauss_jax.matching.template.unlabelled import Unlabelled
from gauss_jax.training.runs import open_run
from tests.helpers import command, refusal, tiny_config
from tests.scans import part_of, specimen


def standard(shape, tips):
    weights = vertex_areas(*shape)
    centre = np.average(shape.vertices, 0, weights)
    radius = np.sqrt(np.average(np.square(shape.vertices - centre).sum(1), weights=weights))
    return Features.of_mesh(CurvatureImage(remeshed(shape))), (tips - centre) / (2 * radius)


def test_specimens_line_up_with_their_mirror_images_and_cusps_find_cusps():
    sides = [False, True, True, False]
    features, tips = zip(
        *(standard(*specimen(k, mirrored=m)) for k, m in enumerate(sides)), strict=True
    )
    motions = align_to_first([*features], mirrors=True)
    assert [motion.is_mirrored for motion in motions] == sides
    assert not any(motion.is_mirrored for motion in align_to_first([*features], mirrors=False))
    rigid, warped = [], []
    for own, motion, marks in list(zip(features, motions, tips, strict=True))[1:]:
        warp = drift(own, features[0], motion)
        rigid.append(np.linalg.norm(motion(marks) - tips[0], axis=1))
        warped.append(np.linalg.norm(warp(marks) - tips[0], axis=1))
    assert np.mean(rigid) < 0.1
    assert np.mean(warped) < 0.5 * np.mean(rigid)


def test_a_similarity_mirrors_only_when_asked_to():
    points = np.random.default_rng(0).normal(size=(20, 3))
    targets = 3 * points[:, [1, 0, 2]] + 5
    motion = fit_similarity(points, targets, mirrored=True)
    np.testing.assert_allclose(motion(points), targets, atol=1e-9)
    np.testing.assert_allclose(motion.then(motion.inverse)(points), points, atol=1e-9)
    assert not fit_similarity(points, targets).is_mirrored


def folder_of(shapes, folder, *settings):
    for number, shape in enumerate(shapes):
        write_ply(folder / f"{number}.ply", shape)
    config = tiny_config("template", f"data.path={folder}", "data.template=0", *settings)
    return config, Unlabelled.of(config)


@pytest.mark.parametrize(
    ("symmetric", "settings", "mirrors"),
    [(False, (), True), (True, (), False), (False, ("data.symmetric=True",), False)],
)
@pytest.mark.slow
def test_stout_shapes_are_rigid_and_their_symmetry_is_found(symmetric, settings, mirrors, tmp_path):
    config, shapes = folder_of([specimen(k, symmetric)[0] for k in (0, 1)], tmp_path, *settings)
    assert not shapes.bend()
    assert SpecimenFamily(config, shapes).mirrors == mirrors


@pytest.mark.slow
def test_long_bones_are_rigid_and_have_a_side_even_if_one_is_broken(tmp_path):
    def bone(seed):
        sphere, rng = trimesh.creation.icosphere(4), np.random.default_rng(seed)
        x, y, z = sphere.vertices.T
        knobs = (
            np.exp(-8 * (np.square(x - 0.5) + np.square(z - 0.8))),
            np.exp(-8 * (np.square(y - 0.5) + np.square(z + 0.7))),
        )
        points = np.column_stack([x + 3 * knobs[0], y + 2 * knobs[1] + 1.5 * z**2 + z, 12 * z])
        return Shape(points * rng.uniform(0.98, 1.02, 3), np.array(sphere.faces))

    broken = part_of(bone(3), bone(3).vertices[:, 2] < 5)
    config, shapes = folder_of([bone(0), bone(1).mirrored(), bone(2), broken], tmp_path)
    assert not shapes.bend()
    assert {*SpecimenFamily(config, shapes).mirrored} - {"3.ply"} == {"1.ply"}


@pytest.mark.slow
def test_shapes_with_limbs_bend_unless_all_have_one_pose(tmp_path):
    animals = [creature(np.random.default_rng(k)) for k in range(3)]
    assert folder_of(animals, tmp_path)[1].bend()
    turns = np.eye(3), np.eye(3)[[1, 2, 0]], 3 * np.eye(3)[[2, 0, 1]]
    assert not folder_of([animals[0].turned(turn) for turn in turns], tmp_path)[1].bend()


SQUARE = Shape(
    np.array([[0.0, 0, 0], [9, 0, 0], [0, 9, 0], [9, 9, 0]]), np.array([[0, 1, 2], [1, 3, 2]])
)


def fit_of(shift, confidence=0.9):
    ones = np.ones(4)
    fields = SQUARE.vertices + shift, SQUARE.faces, ones > 0, confidence * ones, 0 * ones, 0, 0
    return Fit(*fields, SQUARE, np.eye(3), confidence, ("odd",) * (confidence < 0.5))


def test_templates_outvote_a_wrong_one_and_their_spread_is_the_uncertainty():
    anchors = Anchors.on(SQUARE, np.array([[2, 3, 0], [np.nan] * 3]))
    alone = place([anchors], [fit_of((1, 0, 0))])
    np.testing.assert_allclose(alone.positions, [[3, 3, 0], [np.nan] * 3])
    assert np.isnan(alone.uncertainty).all()

    fits = [fit_of((0, 0, 0)), fit_of((0.1, 0, 0)), fit_of((3, 0, 0)), fit_of((0, 5, 0), 0.1)]
    found = place([anchors] * 4, fits)
    np.testing.assert_allclose(found.positions[0], (2.1, 3, 0), atol=0.02)
    assert found.uncertainty[0] == pytest.approx(np.sqrt((0.1**2 + 2.9**2) / 3), abs=0.02)
    assert not found.warnings
    assert place([anchors] * 2, fits[2:]).warnings == ("odd",)
    assert "disagree" in place([anchors] * 2, [fits[0], fit_of((6, 5, 0))]).warnings[0]


def test_the_template_that_is_stretched_least_has_the_most_say():
    anchors = Anchors.on(SQUARE, np.array([[2.0, 3, 0]]))
    fits = [replace(fit_of((x, 0, 0)), stretch=s) for x, s in ((0, 0.1), (1, 0.2), (2, 0.2))]
    # Weights of 16 and 1. The third pulls only as hard as if it were 1 away.
    np.testing.assert_allclose(place([anchors] * 2, fits[:2]).positions, [[2 + 1 / 17, 3, 0]])
    np.testing.assert_allclose(
        place([anchors] * 3, fits).positions, [[2 + 2 / 17, 3, 0]], atol=0.002
    )


@pytest.mark.parametrize("space", ["LPS", "RAS"])
def test_markups_are_in_the_space_of_their_mesh(space, tmp_path):
    (mesh := tmp_path / "a.obj").write_text(f"# 3D Slicer output. SPACE={space}\n")
    positions = np.array([[1, 2, 3], [np.nan] * 3])
    write_markups(path := tmp_path / "a.mrk.json", positions, ['é, "', "b"], mesh)
    assert json.loads(path.read_text())["markups"][0]["coordinateSystem"] == space
    table = read_landmark_table(path)
    np.testing.assert_array_equal(table.values, positions * ((-1, -1, 1) if space == "RAS" else 1))
    assert table.names == ['é, "', "b"]


def test_reversed_polygons_keep_their_uvs():
    found = Polygons(
        np.arange(7), np.array([3, 4]), np.zeros((17, 2)), np.arange(10, 17)
    ).reversed()
    assert found.corners.tolist() == [2, 1, 0, 6, 5, 4, 3]
    assert (found.uv_corners - 10).tolist() == found.corners.tolist()


def use_geometry_as_network(monkeypatch, run, sides):
    """A network would need minutes to learn the specimens, so ICP and CPD answer in its place."""
    anchors = open_run(run).variables["constants"]["anchors"][:, :3] / POSITION_SHARE
    template = Features.of_cloud(anchors)

    def forward(model, variables, oriented, flip):
        own = Features.of_cloud(oriented[:, :3])
        start = min((align(own, template, side) for side in sides), key=lambda a: a.cost).motion
        gaps = cdist(drift(own, template, start)(oriented[:, :3]), anchors, "sqeuclidean")
        return np.pad(softmax(gaps / -0.003, 1), ((0, 0), (0, 1))).astype("f4")

    monkeypatch.setattr("gauss_jax.matching.template.network._forward", forward)


@pytest.mark.slow
def test_a_mixed_folder_is_landmarked_from_several_templates(tmp_path, capsys, monkeypatch):
    meshes, marks, out, run = (tmp_path / name for name in ("meshes", "marks", "out", "run"))
    meshes.mkdir(), marks.mkdir()
    specimens = [specimen(k, mirrored=k % 2 == 1) for k in range(5)]
    for number, (shape, tips) in enumerate(specimens):
        write_ply(meshes / f"{number}.ply", shape)
        if number < 2:  # The second lists them the other way round.
            rows = [f"cusp {'abcdef'[k]},{x},{y},{z}" for k, (x, y, z) in enumerate(tips)]
            (marks / f"{number}.csv").write_text("\n".join(rows[:: 1 - 2 * number]))
    settings = f"data.path={meshes}", "data.points=512", "model.anchors=512", "train.steps=1"
    gauss_jax.train(tiny_config("template", *settings), run)
    said = (run / "log.txt").read_text()
    assert all(
        text in said for text in ("nearly rigid", "no mirror symmetry", "Training has failed")
    )
    use_geometry_as_network(monkeypatch, run, sides=(False, True))
    named = [(shape, str(number)) for number, (shape, _) in enumerate(specimens)]
    assert trial(gauss_jax.load(run), named[0], named[1:2]).endswith("confident on all.")

    command("register", meshes, meshes, "--landmarks", marks, "--out", out, "--model", run)
    rows = list(csv.DictReader((out / "landmarks.csv").read_text().splitlines()))
    assert [row["file"] for row in rows[::6]] == ["2.ply", "3.ply", "4.ply"]
    assert [row["mirrored"] for row in rows[::6]] == ["False", "True", "False"]
    assert {row["low_confidence"] for row in rows} == {"False"}
    assert [row["landmark"] for row in rows[:6]] == [f"cusp {letter}" for letter in "abcdef"]
    found = np.array([[row[key] for key in (*"xyz", "uncertainty")] for row in rows], float)
    for own, (shape, tips) in zip(found.reshape(3, 6, 4), specimens[2:], strict=True):
        radius = rms_radius(shape.vertices)
        assert np.linalg.norm(own[:, :3] - tips, axis=1).mean() < 0.1 * radius
        assert 0 < own[:, 3].mean() < 0.1 * radius
    np.testing.assert_allclose(read_landmark_table(out / "3.mrk.json").values, found[6:12, :3])
    assert (
        trimesh.Trimesh(*read_shape(out / "3.ply")).volume > 0
    )  # Wound outwards, though mirrored.

    direct = gauss_jax.place_landmarks(specimens[:2], meshes / "3.ply", run)
    np.testing.assert_allclose(direct.positions, found[6:12, :3], atol=0.01 * radius)
    use_geometry_as_network(monkeypatch, run, sides=(False,))  # Blind to mirror images.
    assert (
        "another way round" in gauss_jax.match(specimens[0][0], specimens[1][0], run).warnings[-1]
    )
    arguments = "register", meshes / "0.ply", meshes / "1.ply", "--out", out / "a.ply"
    assert "only the model" in refusal(capsys, *arguments, "--model", run, "--units", "mm")
