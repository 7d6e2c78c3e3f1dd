"""Training from one mesh, or from shapes that are not in correspondence."""

import json

import jax
import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

import gauss_jax
from gauss_jax import GaussJaxError
from gauss_jax.bodies.body import load_body, part_names
from gauss_jax.bodies.creatures import creature
from gauss_jax.geometry.shape import Shape
from gauss_jax.geometry.surface import vertex_areas, vertex_normals
from gauss_jax.io.ply import write_ply
from gauss_jax.matching.template.clothing import dressed
from gauss_jax.matching.template.quality import singleness
from gauss_jax.matching.template.rigging.mesh import choose_template, remeshed
from gauss_jax.matching.template.rigging.posing import random_pose
from gauss_jax.matching.template.rigging.skeleton import build_skeleton
from gauss_jax.matching.template.rigging.symmetry import find_symmetry
from gauss_jax.matching.template.scanning import mesh_surfels, simulate_scan
from gauss_jax.training.export import export_run
from gauss_jax.training.runs import open_run
from tests.helpers import assert_identical, stored_arrays, tiny_config
from tests.scans import A, B, cloud_of

REST = load_body().rest


def test_the_twins_of_a_lopsided_body_are_those_of_its_rest_pose():
    mesh, weights = remeshed(B), vertex_areas(*B)
    centred = B.vertices - np.average(B.vertices, 0, weights)
    standard = centred * 0.5 / np.sqrt(np.average(np.square(centred).sum(1), weights=weights))
    at_rest = REST.vertices[KDTree(standard).query(mesh.vertices)[1]]
    misses = np.linalg.norm(find_symmetry(mesh).twins @ at_rest - at_rest * (-1, 1, 1), axis=1)
    assert misses.mean() < 0.05  # The spacing of its vertices is 0.03.


def test_the_template_is_the_symmetric_one():
    assert choose_template([A, REST, B]) == 1


def test_poses_bend_a_mesh_without_tearing_it():
    mesh = remeshed(creature(np.random.default_rng(0)))
    skeleton = build_skeleton(mesh)
    assert (skeleton.parents[1:] < np.arange(1, len(skeleton.parents))).all()
    pose = jax.jit(
        lambda key, strength: random_pose(key, skeleton, jax.numpy.array(mesh.vertices), strength)
    )
    np.testing.assert_allclose(pose(jax.random.key(0), 0.0), mesh.vertices, atol=1e-5)
    poses = [np.asarray(pose(jax.random.key(seed), 1.0)) for seed in range(8)]
    assert np.linalg.norm(np.std(poses, axis=0), axis=1).mean() > 0.08
    assert np.mean([mesh.stretch(vertices) for vertices in poses]) < 0.3


@pytest.mark.parametrize(
    "mesh", [trimesh.creation.box((1, 2, 3)), trimesh.creation.cylinder(0.2, 3)]
)
def test_large_and_long_faces_are_evened_out(mesh):
    mesh = remeshed(Shape(mesh.vertices, mesh.faces))
    assert np.quantile(mesh.graph.data, 0.99) < 3 * np.median(mesh.graph.data)
    assert len(build_skeleton(mesh).parents) > 5


@pytest.mark.slow
def test_an_unlabelled_folder_trains_resumes_and_is_evaluated(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "gauss_jax.matching.template.rigging.family.SELF_TRAINING_ROUNDS", {0.5: 1.0}
    )
    # The fits of so young a network are bad, and would all be dropped.
    monkeypatch.setattr("gauss_jax.matching.template.rigging.family.WORST_FAULT", np.inf)
    (data := tmp_path / "data").mkdir()
    write_ply(data / "first.ply", remeshed(creature(np.random.default_rng(0)), 900).shape)
    write_ply(data / "second.ply", creature(np.random.default_rng(1)))
    np.save(data / "cloud.npy", creature(np.random.default_rng(2)).vertices[::2])
    settings = (
        f"data.path={data}",
        "data.template=second",
        "train.steps=4",
        "train.checkpoint_every=1",
    )
    gauss_jax.train(config := tiny_config("template", *settings), run := tmp_path / "run")
    whole, opened = stored_arrays(run), open_run(run)
    assert "second.ply, and 2 shapes not in correspondence" in opened.data_name
    assert np.count_nonzero(whole["training/chances"]) > 3
    assert (run / "template.png").exists()
    network = gauss_jax.load(run)
    assert network.encode(mesh := creature(np.random.default_rng(3))).quality.uses_flow
    assert not network.encode(Shape(mesh.vertices)).quality.uses_flow

    (run / "checkpoints/latest/4").rename(tmp_path / "lost")
    gauss_jax.train(config, run)
    assert_identical(stored_arrays(run), whole)

    export_run(opened, exported := tmp_path / "model.npz")
    assert "training" not in open_run(exported).variables
    gauss_jax.evaluate(run)
    record = json.loads((run / "evaluation.json").read_text())
    assert record["template"] == "second.ply"
    assert record["check"] == ["cloud.npy", "first.ply"]  # Four steps teach nothing.


def test_clouds_alone_are_refused(tmp_path):
    for count in (500, 600):
        np.save(tmp_path / f"{count}.npy", A.vertices[:count])
    with pytest.raises(GaussJaxError, match="has no mesh"):
        gauss_jax.train(tiny_config("template", f"data.path={tmp_path}"), tmp_path / "run")


@pytest.mark.parametrize("count", [100, 1000])
def test_an_extra_limb_lowers_confidence_however_sparse_the_scan(count):
    points, trust = np.random.default_rng(0).random((count, 3)) * (1.5, 1, 0), np.ones(count)
    assert singleness(points, points, trust) == 1
    limb = points[points[:, 0] < 0.3]
    both = np.vstack([points, limb + np.array([0, 0, 1])])
    assert singleness(both, np.vstack([points, limb + 0.01]), np.ones(len(both))) == 0


@pytest.mark.parametrize("partial", [0, 0.5, 1])
def test_that_share_of_simulated_scans_shows_only_a_part(partial):
    def coverage(key):
        surfels = mesh_surfels(key, REST.vertices, np.repeat(REST.faces, 2, 0), REST.vertices)
        seen = simulate_scan(key, surfels, 2048, partial).embedding
        squares = jax.numpy.square(seen[:, None] - probes).sum(-1)
        return (squares.min(0) < 0.04**2).mean()

    probes = cloud_of(REST, 200)
    covered = jax.jit(jax.vmap(coverage))(jax.random.split(jax.random.key(0), 100))
    assert np.mean(covered < 0.9) == pytest.approx(0.9 * partial, abs=0.15)


def test_clothes_lie_outside_the_skin_and_leave_the_hands_bare():
    def depths(chance):
        keys = jax.random.split(jax.random.key(0), 8)
        moved = jax.vmap(lambda key: dressed(key, load_body().template, chance))(keys)
        return ((moved - REST.vertices) * vertex_normals(*REST)).sum(-1).mean(0)

    found, parts = jax.jit(depths)(1.0), part_names()
    assert 0.008 < found[parts == "trunk"].mean() < 0.04
    assert found[REST.vertices[:, 1].argmax()] > 0.008
    assert found.min() > -0.002
    assert np.median(np.abs(found[parts == "left hand"])) < 1e-4
    assert np.abs(jax.jit(depths)(0.0)).max() < 1e-6
